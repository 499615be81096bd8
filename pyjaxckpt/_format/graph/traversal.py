"""SPEC.md, "Paths" and "Treedefs": walking a valid graph, without recursion."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, cast

from msgspec import UNSET

from ..._errors import MismatchError
from ..._runtime.display import one_line
from .. import limits, scalars
from . import nodes, ordering, paths
from .nodes import Graph, Node, Ref, Value

Edge = tuple[Any, int]  # a holder, and a position among its values


def steps_of(graph: Graph, node: Node) -> list[str]:
    def key_step(key: Any) -> str | None:
        if type(key) is str and key.isidentifier() and key.isascii():
            return key
        if type(key) is Ref:
            found = graph.node_of(key)
            if isinstance(found, nodes.Tuple) and len(found.items) <= paths.MAX_TUPLE_ITEMS:
                key = tuple(_plain_key(graph, item) for item in found.items)
            else:
                key = _plain_key(graph, key)
        return paths.key_step(key)

    return paths.distinct(node.steps(key_step))


def _plain_key(graph: Graph, key: Any) -> Any:
    """What `paths.key_step` needs to know of a key. A Ref stands for "no spelling"."""
    if type(key) is not Ref:
        return key
    if key.float:
        return paths.Spelt(f"f{key.float}")
    node = graph.node_of(key)
    if isinstance(node, nodes.Bytes) and len(node.base64) <= 2 * paths.MAX_LITERAL:
        return scalars.parse_bytes(node.base64)
    if isinstance(node, nodes.Enum) and len(node.members) == 1 and not node.bits:
        return paths.member_literal(node.members[0]) or key
    return key


def edges(graph: Graph, node: Node) -> Iterator[tuple[str, Any]]:
    return zip(steps_of(graph, node), node.values())


def _edges_that_may_refer(graph: Graph, node: Node) -> Iterator[tuple[str, Any]]:
    """`edges`, with short cuts for the commonest nodes, whose steps cannot repeat."""
    keys = node.hashed_values()
    if type(node) is nodes.Dict and set(map(type, keys)) == {str}:
        if all(map(str.isidentifier, keys)) and all(map(str.isascii, keys)):
            return zip(keys, map(itemgetter(1), node.items))
        steps = list(map(paths.key_step, keys))
        if all(steps):
            return zip(cast(list[str], steps), map(itemgetter(1), node.items))
    if type(node) is nodes.Object and node.has_only_named_values():
        named = node.fields + node.attributes
        return ((paths.name_step(name), value) for name, value in named if type(value) is Ref)
    return edges(graph, node)


def first_visits(graph: Graph, start: Any, prefix: str = "") -> Iterator[tuple[Ref, str]]:
    """Each node and array under `start`, once, with its first path."""
    seen: set[int] = set()
    budget = limits.MANIFEST_BYTES
    stack: list[tuple[str, Iterator[tuple[str, Any]]]] = [(prefix, iter([(paths.THROUGH, start)]))]
    while stack:
        path, rest = stack[-1]
        for step, value in rest:
            if type(value) is not Ref:
                continue
            number = value.array if value.node < 0 else -2 - value.node  # quicker to hash
            if number == -1 or number in seen:
                continue
            seen.add(number)
            here = paths.extend(path, step) if path else step
            budget -= len(here)
            if budget < 0:
                raise limits.exceeded("the total length of paths", limits.MANIFEST_BYTES)
            yield value, here
            if value.node >= 0:
                stack.append((here, _edges_that_may_refer(graph, graph.nodes[value.node])))
                break
        else:
            stack.pop()


def array_paths(graph: Graph, start: Any, prefix: str = "") -> dict[int, str]:
    node = graph.node_of(start)
    if type(node) is nodes.Dict and not prefix and len(graph.nodes) == 1:  # a flat table of weights
        pairs = _edges_that_may_refer(graph, node)
        found = [
            (value.array, step) for step, value in pairs if type(value) is Ref and value.array >= 0
        ]
        paths_by_array = dict(found)
        if len(paths_by_array) == len(found):  # or else a shared one must keep its first
            return paths_by_array
    return {ref.array: path for ref, path in first_visits(graph, start, prefix) if ref.array >= 0}


def arrays_inside(graph: Graph, holders: Iterable[int]) -> set[int]:
    """The arrays that can be reached from these nodes."""
    reached = ordering.finish_order(
        list(holders), lambda i: ordering.targets(graph.nodes[i].values())
    )[0]
    values = (value for index in reached for value in graph.nodes[index].values())
    return {value.array for value in values if type(value) is Ref and value.array >= 0}


def nodes_with_arrays(graph: Graph) -> set[int]:
    """The nodes from which an array can be reached."""
    return nodes_that_reach(graph, lambda value: type(value) is Ref and value.array >= 0)


def nodes_that_reach(graph: Graph, is_wanted: Callable[[Value], bool]) -> set[int]:
    """The nodes from which a wanted value can be reached."""
    holders = defaultdict(list)
    found = set()
    for index, node in enumerate(graph.nodes):
        for value in node.values():
            if is_wanted(value):
                found.add(index)
            elif type(value) is Ref and value.node >= 0:
                holders[value.node].append(index)
    return ordering.with_all_holders(found, holders.__getitem__)


def path_of(graph: Graph, index: int, start: Any = UNSET, prefix: str = "") -> str:
    """The first path of a node, from `start` or else from the root."""
    visits = first_visits(graph, graph.root if start is UNSET else start, prefix)
    return next((path for ref, path in visits if ref.node == index), prefix)


def find_edge(
    root: Any, steps: Sequence[str], table_of: Callable[[Any], dict[str, tuple[int, Any]]]
) -> tuple[Edge | None, Any]:
    """Follow steps to the edge that they end in (None for the root), and its value.

    `table_of` gives a value's own steps, each with a position and a value.
    """
    edge = None
    value = root
    for depth, step in enumerate(steps):
        offered: list[str] = []
        for _ in range(limits.DEPTH):
            table = table_of(value)
            if step in table or paths.THROUGH not in table:
                break
            offered += table
            value = table[paths.THROUGH][1]
        if step not in table:
            raise no_such_path(steps, depth, [*offered, *table])
        edge = (value, table[step][0])
        value = table[step][1]
    return edge, value


class Index:
    """Looks up paths in a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._tables: dict[int, dict[str, tuple[int, Any]]] = {}
        self._children_of: dict[int, dict[str, Any]] = {}

    def table_of(self, value: Any) -> dict[str, tuple[int, Any]]:
        node = self.graph.node_of(value)
        if node is None:
            return {}
        if value.node not in self._tables:
            pairs = enumerate(edges(self.graph, node))
            self._tables[value.node] = {step: (i, child) for i, (step, child) in pairs}
        return self._tables[value.node]

    def steps_by_value(self, value: Any) -> Mapping[str, str]:
        """Better steps for those of a node that give only a position. A graph alone has none."""
        return {}

    def node_of(self, value: Value) -> Node | None:
        return self.graph.node_of(value)

    def is_array(self, value: Any) -> bool:
        return type(value) is Ref and value.array >= 0

    def children(self, value: Any) -> Mapping[str, Any]:
        """The values one step from `value`."""
        if self.graph.node_of(value) is None:
            return {}
        if value.node not in self._children_of:
            self._children_of[value.node] = self._find_children(value)
        return self._children_of[value.node]

    def _find_children(self, value: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while value is not UNSET:
            table = self.table_of(value)
            value = UNSET
            for step, (_, child) in table.items():
                if step == paths.THROUGH:
                    value = child
                else:
                    found.setdefault(step, child)
        return found

    def find_edge(self, steps: Sequence[str]) -> tuple[Edge | None, Any]:
        return find_edge(self.graph.root, steps, self.table_of)


def no_such_path(steps: Sequence[str], depth: int, offered: list[str]) -> MismatchError:
    offered = [one_line(step, 60) for step in offered if step and not paths.leads_to_key(step)]
    close = difflib.get_close_matches(steps[depth], offered[:1000], 3)
    listed = [*close, *(step for step in offered[:12] if step not in close)]
    more = ", ..." if len(offered) > len(listed) else ""
    parent = paths.shown(paths.join(steps[:depth]))
    holds = f"has: {', '.join(listed)}{more}" if listed else "has nothing inside it"
    return MismatchError(f"the path {paths.join(steps)} matches nothing; {parent} {holds}.", "path")
