"""Follow a user's path or pattern through a graph or through live objects."""

import fnmatch
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from ..._errors import MismatchError
from .. import limits
from . import nodes, paths, traversal


class Tree(Protocol):
    """What `traversal.Index` and its live counterpart have in common."""

    def table_of(self, value: Any) -> dict[str, tuple[int, Any]]: ...

    def node_of(self, value: Any) -> Any: ...

    def is_array(self, value: Any) -> bool: ...


class Match(NamedTuple):
    steps: tuple[str, ...]  # as the file spells them
    value: Any


def has_wildcards(pattern: Sequence[str]) -> bool:
    return any(map(paths.is_wildcard, pattern))


def is_box(tree: Tree, value: Any) -> bool:
    """Whether it is a pytree node whose one child is an array named `value`."""
    node = tree.node_of(value)
    if type(node) is not nodes.Object or len(node.children or ()) != 1:
        return False
    position, child = tree.table_of(value).get(paths.BOXED, (-1, None))
    return tree.is_array(child) and position not in node.static_positions()


def unboxed(tree: Tree, value: Any) -> Any:
    """The array of a box, also of one that another library has stored as `{"value": array}`."""
    table = tree.table_of(value)
    inner = table.get(paths.BOXED, (-1, None))[1]
    is_bare_box = isinstance(tree.node_of(value), nodes.Dict) and len(table) == 2
    return inner if tree.is_array(inner) and (is_bare_box or is_box(tree, value)) else value


def find_one(tree: Tree, root: Any, steps: Sequence[str]) -> Match:
    """Where a path without wildcards leads. It is an error if it leads nowhere."""
    reached, depth = _as_far_as_possible(tree, root, steps)
    if depth < len(steps):
        offered = [
            name for holder in _holders(tree, reached.value) for name in tree.table_of(holder)
        ]
        raise traversal.no_such_path([*reached.steps, *steps[depth:]], len(reached.steps), offered)
    return reached


def _as_far_as_possible(tree: Tree, root: Any, steps: Sequence[str]) -> tuple[Match, int]:
    reached = Match((), root)
    for depth, step in enumerate(steps):
        found = _follow(tree, reached.value, step)
        if found is None:
            return reached, depth
        reached = Match(reached.steps + found.steps, found.value)
    return reached, len(steps)


def find_all(tree: Tree, root: Any, pattern: Sequence[str]) -> list[Match]:
    """As `search`, but it is an error if nothing matches."""
    if not has_wildcards(pattern):
        return [find_one(tree, root, pattern)]
    found = search(tree, root, pattern)
    if not found:
        raise _matches_nothing(tree, root, pattern)
    return found


def search(tree: Tree, root: Any, pattern: Sequence[str]) -> list[Match]:
    """Each place that a pattern matches, in the tree's order.

    Each object is entered once for each step of the pattern, so sharing and cycles cost nothing.
    """
    if not has_wildcards(pattern):
        reached, depth = _as_far_as_possible(tree, root, pattern)
        return [reached] if depth == len(pattern) else []
    found: dict[tuple[str, ...], Any] = {}
    entered: set[tuple[int, int]] = set()
    stack: list[tuple[tuple[str, ...], Any, int]] = [((), root, 0)]
    while stack:
        steps, value, position = stack.pop()
        if position == len(pattern) or pattern[position:] == (paths.ANY_STEPS,):
            found.setdefault(steps, value)
            continue
        table = tree.table_of(value)
        if table and (id(table), position) in entered:
            continue
        entered.add((id(table), position) if table else (0, 0))
        onward = list(_advance(tree, value, pattern[position]))
        stack += [((*steps, *m.steps), m.value, position + used) for m, used in reversed(onward)]
    return [Match(steps, value) for steps, value in found.items()]


def _advance(tree: Tree, value: Any, step: str) -> Iterator[tuple[Match, bool]]:
    """Where one step of a pattern leads, each with whether that uses the step up."""
    if not paths.is_wildcard(step):
        found = _follow(tree, value, step)
        yield from [(found, True)] if found else []
    elif tree.is_array(value) or is_box(tree, value):
        return  # or `**.value` would match every parameter
    elif step == paths.ANY_STEPS:
        yield Match((), value), True
        yield from ((child, False) for child in data_children(tree, value))
    else:
        for child in data_children(tree, value):
            if fnmatch.fnmatchcase(child.steps[0], step):
                yield child, True


def _holders(tree: Tree, value: Any) -> Iterator[Any]:
    """The value, and the containers whose steps count as its own."""
    for _ in range(limits.DEPTH):
        yield value
        table = tree.table_of(value)
        if paths.THROUGH not in table:
            return
        value = table[paths.THROUGH][1]


def data_children(tree: Tree, value: Any) -> Iterator[Match]:
    """What a wildcard may step to: not static data, keys, or the insides of a function."""
    for holder in _holders(tree, value):
        node = tree.node_of(holder)
        if not isinstance(node, nodes.Node) or node.traits.in_template == "kept":
            return
        static = node.static_positions()
        for step, (position, child) in tree.table_of(holder).items():
            if step and position not in static and not step.startswith("[key#"):
                yield Match((step,), child)


def _follow(tree: Tree, value: Any, step: str) -> Match | None:
    for holder in _holders(tree, value):
        if step in tree.table_of(holder):
            return Match((step,), tree.table_of(holder)[step][1])
    if step == paths.BOXED and tree.is_array(value):
        return Match((), value)
    if type(tree.node_of(value)) is not nodes.Object:
        return None
    # Classes such as ConfigDict and UserDict keep their items in one dictionary of their own.
    stores = [
        Match((name, step), tree.table_of(store)[step][1])
        for (name,), store in data_children(tree, value)
        if name.startswith("_") or name == "data"
        if isinstance(tree.node_of(store), nodes.MAPPINGS) and step in tree.table_of(store)
    ]
    return stores[0] if len(stores) == 1 else None


def _matches_nothing(tree: Tree, root: Any, pattern: Sequence[str]) -> MismatchError:
    fixed = next(i for i, step in enumerate(pattern) if paths.is_wildcard(step))
    start = find_one(tree, root, pattern[:fixed])
    inside = [child.steps[0] for child in data_children(tree, start.value)]
    listed = ", ".join(inside[:12]) + ", ..." * (len(inside) > 12)
    return MismatchError(
        f"the pattern {paths.join(pattern)} matches nothing; {paths.shown(paths.join(start.steps))}"
        f" has: {listed or 'nothing inside it'}. `*` is one step, and `**` is any number.",
        "path",
    )
