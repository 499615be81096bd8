"""Every way in which a graph and today's classes disagree, found before anything is built."""

import platform

from ..._errors import MismatchError, warn
from ..._format.graph import paths
from ..._format.graph.nodes import Graph, Node, Ref
from ..._format.graph.traversal import edges, first_visits
from ..._runtime.display import bullets, one_line
from ..._runtime.gc_pause import deferred_collection
from ..encoding.versions import version_of
from ..kinds.kind import FITS, Fit, Loading
from ..kinds.table import KINDS
from ..reflect import lookup
from .build import Subgraph


@deferred_collection()
def fit_to_program(
    subgraph: Subgraph,
    prefix: str,
    loading: Loading,
    libraries: dict[str, str],
    kept: set[int] | None = None,
) -> Graph:
    """Return the graph with defaults for new fields, or raise one error with every difference.

    `kept` has the nodes that will be stand-ins. Where it is given, names may be missing.
    """
    missing = loading.missing if kept is None else {}
    graph = subgraph.graph
    problems: dict[str, int] = {}  # each with the first node that has it
    refitted: dict[int, Node] = {}
    defaulted: dict[str, None] = {}
    changed: dict[str, None] = {}
    for index in subgraph.order:
        node = graph.nodes[index]
        if not node.own_name:  # only what names code can differ from it
            continue
        fit = FITS if kept and index in kept else _fit(node, loading)
        if fit is FITS:
            continue
        for problem in fit.problems:
            problems.setdefault(f"{node.own_name}: {problem}", index)
        if fit.node is not None:
            refitted[index] = fit.node
        defaulted.update((f"{node.own_name}: {name}", None) for name in fit.defaulted)
        changed.update((f"{node.own_name}: {text}", None) for text in fit.changed_globals)
    if problems or missing:
        raise _mismatch(subgraph, prefix, missing, problems, libraries)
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


def _mismatch(
    subgraph: Subgraph,
    prefix: str,
    missing: dict[str, str],
    problems: dict[str, int],
    libraries: dict[str, str],
) -> MismatchError:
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
    found = [(f"{name}: {why}", name_paths.get(name, prefix)) for name, why in missing.items()]
    found += [(problem, node_paths.get(index, prefix)) for problem, index in problems.items()]
    lines = [f"{problem} (at {paths.shown(path)})" for problem, path in found]
    return MismatchError(
        f"the checkpoint does not match this program:{bullets(lines)}\n"
        f"{versions_then_and_now(libraries)}\n"
        "For what has moved, pass rename={'old.module:Name': NewClass}; for a field,"
        " rename={('module:Class', 'old'): 'new' or None}; to supply a value,"
        " replace={'tree.path': value}. If it cannot be bridged, install the versions that"
        " saved it, or take the weights with select=, load_into or load_arrays. stand_ins=True"
        " loads what is missing as plain data."
    )


def versions_then_and_now(libraries: dict[str, str]) -> str:
    def now(package: str) -> str:
        return platform.python_version() if package == "python" else version_of(package) or "absent"

    libraries = {p: version for p, version in libraries.items() if p != lookup.MAIN}
    changed = [f"{p} {then} then, {now(p)} now" for p, then in libraries.items() if then != now(p)]
    same = [f"{package} {then}" for package, then in libraries.items() if then == now(package)]
    parts = [*changed, *([f"then and now {', '.join(same)}"] if same else [])]
    return one_line(f"Versions: {'; '.join(parts) or 'not recorded'}.", 2000)
