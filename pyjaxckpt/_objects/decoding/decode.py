"""A document's graph to live objects: edit, audit, read and construct, in that order."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ..._arrays.restore import restore
from ..._arrays.targets import ArrayOptions, TargetChooser
from ..._errors import MismatchError, UntrustedError
from ..._format.graph import nodes, paths, traversal
from ..._io.document import Document
from ..._runtime.display import bullets
from ..trust.policy import Policy
from . import edits
from .build import Builder, Subgraph
from .compare import fit_to_program, versions_then_and_now
from .field_changes import rename_fields
from .renames import Renames
from .resolve import resolve
from .standing_in import StandInBuilder, nodes_to_keep


class LoadOptions(NamedTuple):
    """The options that `load` and `load_into` share, parsed and checked."""

    select: tuple[str, ...]
    policy: Policy
    renames: Renames
    arrays: ArrayOptions
    stand_ins: bool = False

    def for_file(self, libraries: Mapping[str, str]) -> Self:
        renames = self.renames.for_file(libraries, prefers_main=self.policy.mentions_main)
        return self._replace(renames=renames)


def load_tree(document: Document, options: LoadOptions, replace: edits.Replace = None) -> Any:
    """Build the selected subtree. The document is not changed."""
    options = options.for_file(document.contents.libraries)
    graph = edits.replace(document.graph, replace)
    # Paths use the file's own field names, so fields are renamed after they are looked up.
    _, start = traversal.Index(graph).find(options.select)
    edited = document._replace(graph=rename_fields(graph, options.renames, runs_upgrades=True))
    return decode(edited, start, paths.join(options.select), options)


def decode(document: Document, start: Any, prefix: str, options: LoadOptions) -> Any:
    """Build the value `start`, whose path is `prefix`, and all that it holds."""
    graph, libraries, policy = document.graph, document.contents.libraries, options.policy
    subgraph = Subgraph(graph, start)
    try:
        loading = resolve(subgraph, policy, options.renames, stand_ins=options.stand_ins)
    except UntrustedError as error:
        _check_codecs(subgraph, error, options.renames)
        raise
    kept = nodes_to_keep(subgraph, loading) if options.stand_ins else None
    graph = fit_to_program(subgraph, prefix, loading, libraries, kept)
    wanted = sorted(subgraph.arrays)
    chooser = TargetChooser(document.contents.shardings, options.arrays)
    values = restore([chooser.target(document.arrays[index]) for index in wanted], options.arrays)

    def explain(index: int) -> tuple[str, str]:
        where = traversal.path_of(graph, index, start, prefix)
        return paths.shown(where), (
            f"{versions_then_and_now(libraries)}\nSupply it with"
            f" replace={{{where!r}: value}}, or take the rest with select= or load_arrays."
        )

    arrays = dict(zip(wanted, values))
    if kept is None:
        return Builder(graph, loading, arrays).build(subgraph, explain)
    return StandInBuilder(graph, loading, arrays, kept, libraries).build(subgraph, explain)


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
