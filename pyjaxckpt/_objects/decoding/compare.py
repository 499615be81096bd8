"""Every way in which a graph and today's classes disagree, found before anything is built."""

import platform
from collections import defaultdict

from ..._errors import MismatchError, warn
from ..._format import hints
from ..._format.graph import paths
from ..._format.graph.nodes import Graph, Node, Ref
from ..._format.graph.traversal import edges, first_visits
from ..._runtime.display import bullets, one_line
from ..._runtime.gc_pause import deferred_collection
from ..kinds.kind import FITS, Fit, Loading
from ..kinds.table import KINDS
from ..libraries import library_of
from ..reflect import lookup
from ..reflect.versions import version_of
from . import remedies
from .build import Subgraph

_MOST_REMEDIES = 20


@deferred_collection()
def fits_of(subgraph: Subgraph, loading: Loading, kept: set[int] | None) -> dict[int, Fit]:
    """How each node that does not simply fit compares. `kept` has those that will be stand-ins."""
    fits = {}
    for index in subgraph.order:
        node = subgraph.graph.nodes[index]
        # Only what names code can differ from it.
        fit = _fit(node, loading) if node.own_name and not (kept and index in kept) else FITS
        if fit is not FITS:
            fits[index] = fit
    return fits


def fitted(
    subgraph: Subgraph,
    fits: dict[int, Fit],
    missing: dict[str, str],
    prefix: str,
    loading: Loading,
    libraries: dict[str, str],
) -> Graph:
    """Return the graph with defaults for new fields, or raise one error with every difference."""
    graph = subgraph.graph
    problems: defaultdict[str, list[int]] = defaultdict(list)  # each with the nodes that have it
    refitted: dict[int, Node] = {}
    defaulted: dict[str, None] = {}
    changed: dict[str, None] = {}
    for index, fit in fits.items():
        name = graph.nodes[index].own_name
        for problem in fit.problems:
            problems[f"{name}: {problem}"].append(index)
        if fit.node is not None:
            refitted[index] = fit.node
        defaulted.update((f"{name}: {field}", None) for field in fit.defaulted)
        changed.update((f"{name}: {text}", None) for text in fit.changed_globals)
    if problems or missing:
        lines = bullets(_differences(subgraph, prefix, missing, problems))
        advice = _advice([graph.nodes[found[0]] for found in problems.values()], missing, loading)
        raise MismatchError(
            f"the checkpoint does not match this program:{lines}\n"
            f"{versions_then_and_now(libraries)}\n{advice}"
        )
    if defaulted:
        warn(f"these fields are not in the file, and got their defaults:{bullets(defaulted)}")
    if changed:
        warn(
            "these functions read globals that are not what they were at the save, and will use"
            f" today's values:{bullets(changed)}\nTo save a value with a function, pass it to the"
            " function that encloses it."
        )
    return graph.with_nodes(refitted)


def _fit(node: Node, loading: Loading) -> Fit:
    compare = KINDS[type(node)].compare
    name = node.own_name
    if compare is None or name in loading.missing:
        return FITS
    if not node.names_a_site and not lookup.is_class(loading.objects[name]):
        return Fit([f"it was a class, and is now a {type(loading.objects[name]).__name__}"])
    return compare(node, loading)


def _differences(
    subgraph: Subgraph, prefix: str, missing: dict[str, str], problems: dict[str, list[int]]
) -> list[str]:
    """A line for each, by class. It gives the first path, and counts the other instances."""
    graph = subgraph.graph
    start = subgraph.start
    node_paths = {ref.node: path for ref, path in first_visits(graph, start, prefix)}
    name_paths = {start.name: prefix} if type(start) is Ref else {}
    for index in sorted(subgraph.order):
        node = graph.nodes[index]
        here = node_paths.get(index, prefix)
        name_paths.setdefault(node.own_name, here)
        for step, value in edges(graph, node):
            if type(value) is Ref and value.name not in name_paths:
                name_paths[value.name] = paths.extend(here, step)
    lines = [
        f"{name}: {why} (at {paths.shown(name_paths.get(name, prefix))})"
        for name, why in missing.items()
    ]
    for problem in sorted(problems, key=lambda text: text.partition(": ")[0]):
        first, *others = problems[problem]
        more = f", and {len(others)} more" if others else ""
        lines.append(f"{problem} (at {paths.shown(node_paths.get(first, prefix))}{more})")
    return lines


def _advice(misfits: list[Node], missing: dict[str, str], loading: Loading) -> str:
    """The remedies that fit. A library's class cannot be given a `formerly`."""
    found: dict[str, str] = {}
    for node in misfits:
        is_editable = not library_of(node.own_name.partition(":")[0])
        found.setdefault(node.own_name, remedies.for_fields(node, loading) if is_editable else "")
    advice = [text for text in found.values() if text][:_MOST_REMEDIES]
    if missing:
        first = next(iter(missing))
        advice += [
            remedies.for_missing(first),
            f"For one load, pass rename={{{first!r}: TheNewOne}}. stand_ins=True loads what is"
            " missing as plain data.",
        ]
    if not all(found.values()):
        advice.append(
            "To supply a value, pass replace={'tree.path': value}; for a field that has moved,"
            " rename={('module:Class', 'old'): 'new' or None}. Otherwise install the versions"
            " that saved it, or take the weights with select=, load_into or load_arrays."
        )
    return "\n".join(advice)


def versions_then_and_now(libraries: dict[str, str]) -> str:
    def now(package: str) -> str:
        return platform.python_version() if package == "python" else version_of(package) or "absent"

    libraries = {
        p: version for p, version in hints.without_hints(libraries).items() if p != lookup.MAIN
    }
    changed = [f"{p} {then} then, {now(p)} now" for p, then in libraries.items() if then != now(p)]
    same = [f"{package} {then}" for package, then in libraries.items() if then == now(package)]
    parts = [*changed, *([f"then and now {', '.join(same)}"] if same else [])]
    return one_line(f"Versions: {'; '.join(parts) or 'not recorded'}.", 2000)
