"""A document's graph to live objects: edit, audit, read and construct, in that order."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ..._arrays.restore import restore
from ..._arrays.targets import ArrayOptions, TargetChooser
from ..._errors import MismatchError, UntrustedError
from ..._format import dtypes
from ..._format.graph import nodes, paths, patterns, traversal
from ..._format.graph.nodes import Graph
from ..._io.document import Document
from ..._runtime.display import bullets
from ..._weights import casts
from ..._weights.lazy_array import Handle, lazy
from ..history import HISTORIES
from ..kinds.kind import Loading
from ..trust.policy import Policy
from . import edits, sharding_trees
from .build import Builder, Subgraph
from .compare import fit_to_program, versions_then_and_now
from .field_changes import rename_fields
from .renames import Renames
from .resolve import resolve
from .stand_in_builder import StandInBuilder, nodes_to_keep


class LoadOptions(NamedTuple):
    """The options that `load` and `load_into` share, parsed and checked."""

    select: tuple[str, ...]
    policy: Policy
    renames: Renames
    arrays: ArrayOptions
    stand_ins: bool = False
    handle: Handle | None = None  # the hold on the file that lazy arrays share

    def for_file(self, libraries: Mapping[str, str]) -> Self:
        renames = self.renames.for_file(libraries, prefers_main=self.policy.mentions_main)
        return self._replace(renames=renames)


def load_tree(document: Document, options: LoadOptions, replace: edits.Replace = None) -> Any:
    """Build the selected subtree. The document is not changed."""
    options = options.for_file(document.contents.libraries)
    graph = edits.replace(document.graph, replace)
    # Paths use the file's own field names, so fields are renamed after they are looked up.
    steps, start = patterns.find_one(traversal.Index(graph), graph.root, options.select)
    subgraph, loading = audit_under_new_names(graph, start, options)
    return decode(document, subgraph, loading, paths.join(steps), options)


def audit_under_new_names(
    graph: Graph, start: Any, options: LoadOptions
) -> tuple[Subgraph, Loading]:
    """Give fields their names of today, and audit the result."""
    while True:
        known = len(HISTORIES)
        audited = audit(rename_fields(graph, options.renames, runs_upgrades=True), start, options)
        if len(HISTORIES) == known:  # or the audit has imported a class that has `formerly`
            return audited


def audit(graph: Graph, start: Any, options: LoadOptions) -> tuple[Subgraph, Loading]:
    """Judge and look up each name under `start`."""
    subgraph = Subgraph(graph, start)
    try:
        return subgraph, resolve(
            subgraph, options.policy, options.renames, stand_ins=options.stand_ins
        )
    except UntrustedError as error:
        _check_codecs(subgraph, error, options.renames)
        raise


def decode(
    document: Document, subgraph: Subgraph, loading: Loading, prefix: str, options: LoadOptions
) -> Any:
    """Build a subgraph that has been audited, whose path is `prefix`."""
    start, libraries = subgraph.start, document.contents.libraries
    programs = [program.name for program in document.graph.programs]
    document = document._replace(graph=subgraph.graph)
    kept = nodes_to_keep(subgraph, loading) if options.stand_ins else None
    graph = fit_to_program(subgraph, prefix, loading, libraries, kept)
    arrays = _read_arrays(document, subgraph, options, kept or set())

    def explain(index: int) -> tuple[str, str]:
        where = traversal.path_of(graph, index, start, prefix)
        return paths.shown(where), (
            f"{versions_then_and_now(libraries)}\nSupply it with"
            f" replace={{{where!r}: value}}, or take the rest with select= or load_arrays."
        )

    if kept is None:
        return Builder(graph, loading, arrays).build(subgraph, explain)
    builder = StandInBuilder(graph, loading, arrays, kept, libraries, programs)
    return builder.build(subgraph, explain)


def _read_arrays(
    document: Document, subgraph: Subgraph, options: LoadOptions, kept: set[int]
) -> dict[int, Any]:
    wanted, lazy_arrays = subgraph.arrays, {}
    rule = sharding_trees.as_function(options.arrays.sharding, document, subgraph.start)
    given = dataclasses.replace(options.arrays, sharding=rule)
    spared = casts.spared_arrays(document.graph) if given.dtype is not None else set()
    if given.arrays == "lazy":
        assert options.handle is not None
        stored = document.graph.nodes
        computing = (i for i in subgraph.order if i not in kept and _needs_values(stored[i]))
        wanted = wanted & traversal.arrays_inside(document.graph, computing)
        for index in subgraph.arrays - wanted:
            array = lazy(document.arrays[index], options.handle)
            is_cast = given.dtype is not None and dtypes.is_floating(array.dtype.name)
            is_cast = is_cast and index not in spared
            lazy_arrays[index] = array.astype(given.dtype) if is_cast else array
        given = dataclasses.replace(given, arrays="saved")
    chooser, order = TargetChooser(document.contents.shardings, given), sorted(wanted)
    targets = [chooser.target(document.arrays[i], may_cast=i not in spared) for i in order]
    return dict(zip(order, restore(targets, given))) | lazy_arrays


def _needs_values(node: nodes.Node) -> bool:
    """Whether building a node may compute with its arrays, which then cannot be lazy."""
    if isinstance(node, nodes.Codec):
        return not node.record.is_callable
    return isinstance(node, nodes.Custom) or getattr(node, "setstate", "") == "required"


def _check_codecs(subgraph: Subgraph, error: UntrustedError, renames: Renames) -> None:
    """Ask for a codec, and not for trust, where a class was saved by one. A codec implies trust."""
    used = (subgraph.graph.nodes[index] for index in subgraph.order)
    classes = {renames.apply(node.cls).name for node in used if isinstance(node, nodes.Custom)}
    lacking = sorted(classes.intersection(error.names))
    if lacking:
        raise MismatchError(
            f"each of these classes was saved by a codec, and has none here:{bullets(lacking)}\n"
            "Call pyjaxckpt.register for it before loading."
        ) from None
