"""SPEC.md, "Sharing and cycles": the order in which nodes can be built."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ..._errors import FormatError
from .nodes import Graph, Ref

T = TypeVar("T")


def targets(values: Iterable[object]) -> list[int]:
    """The indices of the nodes that some values refer to."""
    return [value.node for value in values if type(value) is Ref and value.node >= 0]


def with_all_holders(starts: Iterable[T], holders_of: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts`, and everything that leads to one of them."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(holders_of(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def finish_order(
    starts: Iterable[int], successors: Callable[[int], Sequence[int]]
) -> tuple[list[int], bool]:
    """Nodes in the order that a depth-first walk leaves them, and whether it met a cycle."""
    finished: dict[int, bool] = {}
    order = []
    cyclic = False
    stack: list[tuple[int, Iterator[int]]] = [(-1, iter(starts))]
    while stack:
        for child in stack[-1][1]:
            if child in finished:
                cyclic = cyclic or not finished[child]
                continue
            following = successors(child)
            finished[child] = not following
            if following:
                stack.append((child, iter(following)))
                break
            order.append(child)
        else:
            done = stack.pop()[0]
            finished[done] = True
            order.append(done)
    return order[:-1], cyclic


def build_order(
    graph: Graph, order: list[int], successors: Callable[[int], Sequence[int]]
) -> list[int | list[int]]:
    """Group `order`, from `finish_order`, so that each entry needs only earlier ones.

    A list holds nodes that lie on cycles through each other: the immutable ones first, in an
    order in which they can be made from empty mutable ones.
    """
    predecessors: dict[int, list[int]] = {index: [] for index in order}
    for index in order:
        for child in successors(index):
            predecessors[child].append(index)
    groups: list[int | list[int]] = []
    placed: set[int] = set()
    for leader in reversed(order):  # Kosaraju's second pass
        if leader in placed:
            continue
        placed.add(leader)
        members = [leader]
        for member in members:
            for holder in predecessors[member]:
                if holder not in placed:
                    placed.add(holder)
                    members.append(holder)
        on_cycle = len(members) > 1 or leader in predecessors[leader]
        groups.append(_order_cycle(graph, members, successors) if on_cycle else leader)
    return groups[::-1]


def _order_cycle(
    graph: Graph, members: list[int], successors: Callable[[int], Sequence[int]]
) -> list[int]:
    for index in members:
        node = graph.nodes[index]
        if node.traits.on_cycle == "forbidden":
            raise NodeFault(index, f"a {node.kind} node cannot contain itself")
    rigid = {index for index in members if not graph.is_mutable(graph.nodes[index])}
    order, cyclic = finish_order(sorted(rigid), lambda i: [c for c in successors(i) if c in rigid])
    if cyclic:
        raise NodeFault(order[-1], "it contains itself with no mutable node in between")
    return order + [index for index in members if index not in rigid]


class NodeFault(FormatError):
    """A fault that belongs to one node."""

    def __init__(self, index: int, problem: str, code: str = "graph") -> None:
        super().__init__(f"node {index} is invalid: {problem.rstrip('.')}.", code)
        self.index = index
        self.problem = problem.rstrip(".")

    def __reduce__(self) -> tuple[type, tuple[int, str, str]]:
        return type(self), (self.index, self.problem, self.code)
