"""The values that a file has under a path, for telling what a template would lose."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._format import scalars
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Graph, Ref
from ..kinds.kind import Description

SCALARS = (bool, int, float, complex, str, bytes)


class Leaf(NamedTuple):
    path: str
    value: Any
    is_skipped: bool  # the caller has asked for it to be passed over
    is_in_function: bool = False


class StoredLeaves:
    def __init__(self, index: traversal.Index) -> None:
        self._index, self._graph = index, index.graph
        self.skipped_paths: set[str] = set()

    @functools.cached_property
    def _with_arrays(self) -> set[int]:
        return traversal.nodes_with_arrays(self._graph)

    def under(self, start: Any, prefix: str, is_data: bool, is_skipped: bool) -> Iterator[Leaf]:
        """Every array, and in data that is not static also each scalar, date, set and the like."""
        pending, seen = [(start, prefix, is_data, is_skipped)], set()
        while pending:
            value, path, is_data, is_skipped = pending.pop()
            node = self._graph.node_of(value)
            is_skipped = is_skipped or path in self.skipped_paths
            if self._index.is_array(value) or (is_data and is_whole_value(self._graph, value)):
                yield Leaf(path, value, is_skipped)
            elif node is None or value in seen or not (is_data or value.node in self._with_arrays):
                continue
            elif treatment(node) == "kept":
                if value.node in self._with_arrays:
                    for number, inner in traversal.array_paths(self._graph, value, path).items():
                        yield Leaf(inner, Ref(array=number), is_skipped, is_in_function=True)
            else:
                seen.add(value)
                static = node.static_positions()
                pending += [
                    (
                        child,
                        paths.extend(path, step),
                        is_data and position not in static,
                        is_skipped,
                    )
                    for step, (position, child) in reversed(self._index.table_of(value).items())
                    if not step.startswith("[key#")
                ]


def is_stored_scalar(graph: Graph, value: Any) -> bool:
    if type(value) is Ref:
        return bool(value.float) or isinstance(graph.node_of(value), nodes.Scalar)
    return type(value) in SCALARS


def is_whole_value(graph: Graph, value: Any) -> bool:
    """Whether it fills a template in one piece, as a number, a date or a set does."""
    return is_stored_scalar(graph, value) or treatment(graph.node_of(value)) == "whole"


def stored_scalar(graph: Graph, value: Any) -> Any:
    node = graph.node_of(value)
    if node is not None:
        return node.value()
    return scalars.parse_float(value.float) if type(value) is Ref else value


def treatment(node: Description) -> str:
    """What `load_into` does with such a node, as its traits say."""
    return node.traits.in_template if isinstance(node, nodes.Node) else "kept"
