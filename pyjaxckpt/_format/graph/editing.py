"""Change a graph at some of its paths, and leave every other path as it was."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..._errors import UnsupportedError
from . import nodes, paths, patterns, traversal
from .nodes import Graph, Node, Ref, Value


class Put(NamedTuple):
    """An edit that puts an array in some place, or with None leaves that place out."""

    array: int | None


# Given a node and the edits that are due inside it, gives the edits by the positions of its
# values. Each is a `Put`, or else anything hashable that stands for edits further in.
Edits: TypeAlias = Callable[[Ref, Any], Mapping[int, Hashable]]


class Edited(NamedTuple):
    graph: Graph  # with only the nodes that can be reached. Arrays keep their numbers.
    origins: list[int]  # the node that each is a copy of, or -1 where a value was left out


def edited(graph: Graph, start: Value, edits: Edits, due: Hashable) -> Edited:
    """Copy what is under `start`, where `due` stands for all the edits, or is false for none.

    A shared node that two paths edit differently becomes two. A reference back to an enclosing
    object, or from a function or a key to an object that is also data, follows that object.
    """
    editor = _Editor(graph, edits)
    root = editor.copy(start, due, is_link=False)
    editor.follow_links()
    pairs = zip(editor.origins, editor.values)
    copies = [graph.nodes[i].refill(values) if i >= 0 else nodes.Skipped() for i, values in pairs]
    return Edited(Graph(root, tuple(copies)), editor.origins)  # type: ignore[arg-type]


class _Editor:
    def __init__(self, graph: Graph, edits: Edits) -> None:
        self._graph = graph
        self._edits = edits
        self.origins: list[int] = []
        self.values: list[list[Any]] = []
        self._copies: dict[tuple[int, Hashable], Ref] = {}
        self._first_copies: dict[int, Ref] = {}
        self._links: list[tuple[int, int]] = []  # a copy, and a position among its values

    def copy(self, start: Value, due: Hashable, *, is_link: bool) -> Value:
        """Copy a value and all that is inside it, without recursion."""
        top: list[Any] = [start]
        stack = [(-1, top, iter([(0, due, is_link)]))]
        enclosing: dict[int, Ref] = {}
        while stack:
            holder, values, rest = stack[-1]
            for position, inner, is_link in rest:
                value = values[position]
                if type(inner) is Put:
                    values[position] = (
                        self._add(-1) if inner.array is None else Ref(-1, inner.array)
                    )
                elif type(value) is not Ref or value.node < 0:
                    continue
                elif not inner and value.node in enclosing:
                    values[position] = enclosing[value.node]
                elif not inner and is_link and holder >= 0:
                    self._links.append((holder, position))
                elif (value.node, inner or None) in self._copies:
                    values[position] = self._copies[value.node, inner or None]
                else:
                    values[position] = new = self._add(value.node)
                    self._copies[value.node, inner or None] = new
                    self._first_copies.setdefault(value.node, new)
                    enclosing.setdefault(value.node, new)
                    children = self._children(value, inner, is_link)
                    stack.append((new.node, self.values[new.node], children))
                    break
            else:
                stack.pop()
                if holder >= 0 and enclosing.get(self.origins[holder]) == Ref(holder):
                    del enclosing[self.origins[holder]]
        return top[0]  # type: ignore[no-any-return]

    def follow_links(self) -> None:
        for holder, position in self._links:  # which grows as we go
            target = self.values[holder][position]
            known = self._copies.get((target.node, None)) or self._first_copies.get(target.node)
            self.values[holder][position] = known or self.copy(target, None, is_link=True)

    def _add(self, origin: int) -> Ref:
        self.origins.append(origin)
        self.values.append(list(self._graph.nodes[origin].values()) if origin >= 0 else [])
        return Ref(len(self.origins) - 1)

    def _children(
        self, value: Ref, due: Hashable, is_link: bool
    ) -> Iterator[tuple[int, Hashable, bool]]:
        node = self._graph.nodes[value.node]
        edits = self._edits(value, due) if due else {}
        links = len(node.values()) if is_link or holds_links(node) else len(node.hashed_values())
        return ((i, edits.get(i), i < links) for i in range(len(node.values())))


def holds_links(node: Node) -> bool:
    """Whether a node refers to objects that belong elsewhere, as a method or a weak one does."""
    return node.is_function or (type(node) is nodes.Codec and node.record.is_weak)


def without(selector: patterns.Selector, graph: Graph, start: Value, due: Hashable) -> Edited:
    """Leave out what a selector covers. `due` is its progress at `start`."""

    def edits(value: Ref, progress: patterns.Progress) -> dict[int, Hashable]:
        inside = selector.inside(value, progress).items()
        return {i: Put(None) if found == patterns.SELECTED else found for i, found in inside}

    return edited(graph, start, edits, due)


def check_can_skip(tree: patterns.Tree, root: Any, steps: Sequence[str]) -> None:
    """Refuse to leave out a value without which what holds it could not be built."""
    depth = _depth_that_can_be_missing(tree, root, steps)
    if depth < len(steps):
        raise UnsupportedError(
            f"cannot skip {paths.join(steps)}: what holds it could not be built without it."
            + (f" Skip all of {paths.join(steps[:depth])}." if depth else "")
        )


def _depth_that_can_be_missing(tree: patterns.Tree, root: Any, steps: Sequence[str]) -> int:
    """The length of the longest beginning of a path at which None can stand."""
    depth = 0
    value = root
    for length, step in enumerate(steps, 1):
        edge, value = traversal.find_edge(value, [step], tree.table_of)
        holder = tree.node_of(edge[0]) if edge else None
        is_codec = isinstance(holder, nodes.Codec)
        if paths.leads_to_key(step) or (is_codec and holder.record.keeps_dtypes):  # type: ignore[union-attr]
            break
        if not is_codec and step not in (paths.BASE, paths.STATE, paths.SUBCLASS):
            depth = length
    return depth
