"""Plain data, such as a step or a date, that a function can be traced without.

If the trace is the same with `Unread` in their places, a program does not depend on them.
"""

from collections.abc import Callable
from typing import Any

from .._format.graph import nodes, traversal
from .._format.graph.nodes import Graph
from .._objects.templates.slots import is_scalar
from .trials import Trial

CONTAINERS = (nodes.Dict, nodes.List, nodes.Tuple)


class LooseValues:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._with_arrays = traversal.nodes_with_arrays(graph)

    def is_plain(self, value: Any, is_in_object: bool) -> bool:
        if is_scalar(self._graph, value):
            return not (is_in_object and type(value) is bool)  # `is True` would pass unnoticed
        node = self._graph.node_of(value)
        is_data = isinstance(node, (nodes.Set, nodes.FrozenSet)) or (
            isinstance(node, nodes.Codec)
            and (node.traits.in_template, node.traits.hooks) == ("whole", "none")
        )
        return is_data and value.node not in self._with_arrays

    def everywhere(self) -> Trial:
        return self._without(lambda node: True, self.is_plain)

    def outer_scalars(self) -> Trial:
        """Those that are held by nothing but dictionaries, lists and tuples."""
        return self._without(
            lambda node: isinstance(node, CONTAINERS),
            lambda value, _: is_scalar(self._graph, value),
        )

    def _without(
        self, may_open: Callable[[nodes.Node], bool], is_wanted: Callable[[Any, bool], bool]
    ) -> Trial:
        found: dict[int, set[int]] = {}
        holders = set()
        pending: list[tuple[Any, bool]] = [(self._graph.root, False)]
        seen = set()
        for value, is_in_object in pending:
            node = self._graph.node_of(value)
            if node is None or not may_open(node) or (value, is_in_object) in seen:
                continue
            seen.add((value, is_in_object))
            is_inside = is_in_object or not isinstance(node, CONTAINERS)
            children = node.values()
            for position in open_positions(node):
                holders.add(value.node)
                if is_wanted(children[position], is_inside):
                    found.setdefault(value.node, set()).add(position)
                else:
                    pending.append((children[position], is_inside))
        return Trial(unread_values=found, holders=holders, needed=holders)


def open_positions(node: nodes.Node) -> set[int]:
    """Where a copy of a node can hold another value. Keys and static data must be themselves."""
    if isinstance(node, nodes.Object):
        is_open = not (node.has_setstate or node.singleton or node.same_as or node.is_function)
    else:
        is_open = isinstance(node, (nodes.List, nodes.Tuple, nodes.Keyed, nodes.NamedTuple))
    positions = range(len(node.hashed_values()), len(node.values())) if is_open else ()
    return set(positions).difference(node.static_positions())
