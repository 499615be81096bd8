"""The values that the caller has asked to leave out, and the other paths that still need them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._errors import warn
from ..._format.graph import editing, nodes, paths, patterns, traversal
from ..._format.graph.nodes import Graph
from ..._runtime.display import bullets
from ..kinds.kind import Description
from .live_paths import LiveIndex

Edge = tuple[int, int]  # the id of a holder, and a position among its values


class Cuts(NamedTuple):
    """The references that an encoder does not follow."""

    # A description holds fresh containers, so the encoder must use the very same one.
    described: Mapping[int, tuple[Any, Description]] = {}
    values: Mapping[Edge, Any] = {}

    def without(self, edges: set[Edge]) -> "Cuts":
        return self._replace(values={e: v for e, v in self.values.items() if e not in edges})


def find_cuts(
    tree: Any, skip: Sequence[tuple[str, ...]], describe: Callable[[Any], Description]
) -> Cuts:
    """Find the reference that each path ends in, among the live objects."""
    index = LiveIndex(describe)
    values = {}
    for match in patterns.Selector(index, tree, skip).checked().matches():
        editing.check_can_skip(index, tree, match.steps)
        edge, value = traversal.find_edge(tree, match.steps, index.table_of)
        if edge is not None:
            values[id(edge[0]), edge[1]] = value
    return Cuts(index.described, values)


def cut_by_path(graph: Graph, skip: Sequence[tuple[str, ...]]) -> tuple[editing.Edited, set[int]]:
    """Leave out just what the paths cover. Also returns the nodes that they end at."""
    selector = patterns.Selector(traversal.Index(graph), graph.root, skip)
    ends = {m.value.node for m in selector.matches() if graph.node_of(m.value) is not None}
    return editing.without(selector, graph, graph.root, selector.start), ends


def warn_of_kept_text(graph: Graph, skip: Sequence[tuple[str, ...]]) -> None:
    """Text may be a secret, which the caller did not know that another path leads to."""
    selector = patterns.Selector(traversal.Index(graph), graph.root, skip)
    texts = [
        paths.join(steps)
        for steps, value in selector.matches()
        if type(value) is str or isinstance(graph.node_of(value), (nodes.Bytes, nodes.CodePoints))
    ]
    if texts:
        warn(
            "this text is skipped, but the object that holds it is also at another path, where the"
            f" text is saved:{bullets(texts, most=10)}\nTo keep it out of the file, skip every path"
            " to it. `pyjaxckpt show --all` lists them."
        )
