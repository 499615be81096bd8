"""Follow a user's paths and patterns through a graph or through live objects."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from ..._errors import MismatchError
from .. import limits
from . import nodes, ordering, paths, traversal


class Tree(Protocol):
    """What `traversal.Index` and its live counterpart have in common."""

    def table_of(self, value: Any) -> dict[str, tuple[int, Any]]: ...

    def steps_by_value(self, value: Any) -> Mapping[str, str]: ...

    def node_of(self, value: Any) -> nodes.Node | None: ...

    def is_array(self, value: Any) -> bool: ...


class Match(NamedTuple):
    steps: tuple[str, ...]  # as the file spells them
    value: Any


class _Token(NamedTuple):
    """One step of a pattern. A `word` also matches part of a key such as `h.0.w`."""

    kind: Literal["step", "word", "wildcard"]
    text: str


# What is left of a pattern at some place. Nothing is left where it has matched.
_Rest: TypeAlias = tuple[_Token, ...]
# All that is left of the patterns at some place, as far as it will match something there.
Progress: TypeAlias = frozenset[_Rest]

UNSELECTED: Progress = frozenset()
SELECTED: Progress = frozenset({()})

_ANY_STEPS = _Token("wildcard", paths.ANY_STEPS)
_INTO_BOX = (_Token("word", paths.BOXED),)


class _Move(NamedTuple):
    step: str
    position: int
    value: Any
    rest: _Rest


class Selector:
    """Says of every path of a tree whether some patterns cover it.

    A caller that walks the tree carries a `Progress` along. Two paths to one object have equal
    progress if the patterns cover the same things beneath both, so sharing and cycles cost nothing.
    """

    def __init__(self, tree: Tree, root: Any, patterns: Sequence[Sequence[str]]) -> None:
        self._tree = tree
        self._root = root
        self._patterns = patterns
        self._starts = [_settled(tree, root, _tokens(tree, root, one)) for one in patterns]
        self._moves: dict[tuple[int, _Rest], list[_Move]] = {}
        self._by_first_word: dict[int, dict[str, list[str]]] = {}
        self._fruitful = self._explore()
        self.start = _progress([rest for rest in self._starts if self._matches(root, rest)])

    def inside(self, value: Any, progress: Progress) -> dict[int, Progress]:
        """The progress at each position of a node's values. Where none is listed, it has ended."""
        if progress == SELECTED:
            return {position: SELECTED for position, _ in self._tree.table_of(value).values()}
        rests = defaultdict(list)
        for rest in progress:
            for move in self._fruitful_moves(value, rest):
                rests[move.position].append(move.rest)
        return {position: _progress(found) for position, found in rests.items()}

    def matches(self) -> list[Match]:
        """Each place that a pattern ends at. One inside a shared object has only its first path."""
        found: dict[tuple[str, ...], Any] = {}
        entered = set()
        stack: list[tuple[tuple[str, ...], Any, _Rest]]
        stack = [((), self._root, rest) for rest in reversed(self._starts)]
        while stack:
            steps, value, rest = stack.pop()
            if not rest:
                found.setdefault(steps, value)
            elif self._key(value, rest) not in entered:
                entered.add(self._key(value, rest))
                for move in reversed(self._fruitful_moves(value, rest)):
                    further = (*steps, move.step) if move.step else steps
                    stack.append((further, move.value, move.rest))
        return [Match(steps, value) for steps, value in found.items()]

    def unmatched(self) -> list[Sequence[str]]:
        """The patterns that match nothing."""
        pairs = zip(self._patterns, self._starts)
        return [pattern for pattern, rest in pairs if not self._matches(self._root, rest)]

    def checked(self) -> "Selector":
        """Return it, or raise the error of the first pattern that matches nothing."""
        for pattern in self.unmatched():
            raise matches_nothing(self._tree, self._root, pattern)
        return self

    def _key(self, value: Any, rest: _Rest) -> tuple[int, _Rest]:
        table = self._tree.table_of(value)
        return id(table) if table else 0, rest

    def _matches(self, value: Any, rest: _Rest) -> bool:
        return not rest or self._key(value, rest) in self._fruitful

    def _fruitful_moves(self, value: Any, rest: _Rest) -> list[_Move]:
        moves = self._moves.get(self._key(value, rest), ())
        return [move for move in moves if self._matches(move.value, move.rest)]

    def _explore(self) -> set[tuple[int, _Rest]]:
        """Record every move, and return the places from which a pattern reaches its end."""
        last_before_end = []
        earlier = defaultdict(list)
        pending = [(self._root, rest) for rest in self._starts if rest]
        while pending:
            value, rest = pending.pop()
            key = self._key(value, rest)
            if key in self._moves:
                continue
            self._moves[key] = self._moves_from(value, rest)
            for move in self._moves[key]:
                if move.rest:
                    earlier[self._key(move.value, move.rest)].append(key)
                    pending.append((move.value, move.rest))
                else:
                    last_before_end.append(key)
        return ordering.with_all_holders(last_before_end, earlier.__getitem__)

    def _moves_from(self, value: Any, rest: _Rest) -> list[_Move]:
        table = self._tree.table_of(value)
        if not table or (rest[0].kind == "wildcard" and is_box(self._tree, value)):
            return []  # or `**.value` would match every parameter
        onward = list(self._onward(value, rest))
        if paths.THROUGH in table and not (rest[0].kind != "wildcard" and onward):
            onward.append((paths.THROUGH, rest))
        moves = []
        for step, further in dict.fromkeys(onward):
            position, child = table[step]
            moves.append(_Move(step, position, child, _settled(self._tree, child, further)))
        return moves

    def _onward(self, value: Any, rest: _Rest) -> Iterator[tuple[str, _Rest]]:
        """Each step that a pattern can take from a value, with what is then left of it."""
        head = rest[0]
        if head.kind == "step":
            yield from [(head.text, rest[1:])] if head.text in self._tree.table_of(value) else []
            return
        if head == _ANY_STEPS:
            yield from self._onward(value, rest[1:])
        if head.kind == "wildcard":
            steps = list(_data_steps(self._tree, value))
        else:
            steps = self._steps_that_begin_with(head.text, value)
        by_value = self._tree.steps_by_value(value)
        for step in steps:
            if head.text == "*":  # which may also stand for the whole of a flat key
                yield step, rest[1:]
            for spelling in dict.fromkeys([step, by_value.get(step, step)]):
                yield from ((step, left) for left in _after_words(rest, paths.words(spelling)))
        if head.kind == "word" and not steps:
            store = _store_with(self._tree, value, paths.key_step(head.text) or "")
            yield from [(store, rest)] if store else []

    def _steps_that_begin_with(self, word: str, value: Any) -> list[str]:
        table = self._tree.table_of(value)
        if id(table) not in self._by_first_word:
            by_value = self._tree.steps_by_value(value)
            found = defaultdict(list)
            for step in table:
                for spelling in {step, by_value.get(step, step)}:
                    for first in paths.words(spelling)[:1]:
                        found[first].append(step)
            self._by_first_word[id(table)] = found
        return self._by_first_word[id(table)].get(word, [])


def _tokens(tree: Tree, root: Any, pattern: Sequence[str]) -> _Rest:
    """Prepare a pattern. A path that leads somewhere as it is spelt means only that place."""
    if not has_wildcards(pattern):
        reached, depth = _as_far_as_possible(tree, root, pattern)
        if depth == len(pattern):
            return tuple(_Token("step", step) for step in reached.steps)
    tokens = []
    for step in pattern:
        if paths.is_wildcard(step):
            tokens.append(_Token("wildcard", step))
        else:
            tokens += [_Token("word", word) for word in paths.words(step) or [step]]
    while tokens[-1:] == [_ANY_STEPS]:
        tokens.pop()
    return tuple(tokens)


def _settled(tree: Tree, value: Any, rest: _Rest) -> _Rest:
    """Let `kernel.value` end at a `kernel` that has no box."""
    return () if rest == _INTO_BOX and _may_be_array(tree, value) else rest


def _may_be_array(tree: Tree, value: Any) -> bool:
    return tree.is_array(value) or type(tree.node_of(value)) is nodes.Skipped


def _progress(rests: list[_Rest]) -> Progress:
    return SELECTED if () in rests else frozenset(rests)


def _after_words(rest: _Rest, words: list[str]) -> list[_Rest]:
    """What can be left of a pattern after the words of one step."""
    rests = [rest]
    for word in words:
        rests = list(dict.fromkeys(left for one in rests for left in _after_word(one, word)))
    return rests


def _after_word(rest: _Rest, word: str) -> list[_Rest]:
    if not rest:
        return [rest]
    kind, text = rest[0]
    if rest[0] == _ANY_STEPS:
        return [*_after_word(rest[1:], word), rest]
    is_match = fnmatch.fnmatchcase(word, text) if kind == "wildcard" else word == text
    return [rest[1:]] if is_match else []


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
    """The one value that a path without wildcards names. It is an error if there is none."""
    reached, depth = _as_far_as_possible(tree, root, steps)
    if depth == len(steps):
        return reached
    found = Selector(tree, root, [steps]).matches()
    if len(found) != 1 or words_beyond(tree, root, found[0], steps):
        raise matches_nothing(tree, root, steps)
    return found[0]


def words_beyond(tree: Tree, root: Any, match: Match, steps: Sequence[str]) -> list[str]:
    """The rest of a flat key, where a path has ended inside it as `h.0` does in `h.0.w`."""
    if not match.steps:
        return []
    holder, _ = traversal.find_edge(root, match.steps, tree.table_of)[0] or (root, 0)
    last = match.steps[-1]
    wanted = paths.words(paths.join(steps))
    for spelling in (last, tree.steps_by_value(holder).get(last, last)):
        found = paths.words(paths.join([*match.steps[:-1], spelling]))
        if found[: len(wanted)] == wanted:
            return found[len(wanted) :]
    return []


def _as_far_as_possible(tree: Tree, root: Any, steps: Sequence[str]) -> tuple[Match, int]:
    reached = Match((), root)
    for depth, step in enumerate(steps):
        found = _follow(tree, reached.value, step)
        if found is None:
            return reached, depth
        reached = Match(reached.steps + found.steps, found.value)
    return reached, len(steps)


def _holders(tree: Tree, value: Any) -> Iterator[Any]:
    """The value, and the containers whose steps count as its own."""
    for _ in range(limits.DEPTH):
        yield value
        table = tree.table_of(value)
        if paths.THROUGH not in table:
            return
        value = table[paths.THROUGH][1]


def _data_steps(tree: Tree, holder: Any) -> Iterator[str]:
    """The steps that a wildcard may take: not to static data or keys, nor into a function."""
    node = tree.node_of(holder)
    if node is None or node.traits.in_template == "kept":
        return
    static = node.static_positions()
    for step, (position, _) in tree.table_of(holder).items():
        if step and position not in static and not paths.leads_to_key(step):
            yield step


def data_children(tree: Tree, value: Any) -> Iterator[Match]:
    """The values that a wildcard may step to."""
    for holder in _holders(tree, value):
        table = tree.table_of(holder)
        yield from (Match((step,), table[step][1]) for step in _data_steps(tree, holder))


def _follow(tree: Tree, value: Any, step: str) -> Match | None:
    for holder in _holders(tree, value):
        if step in tree.table_of(holder):
            return Match((step,), tree.table_of(holder)[step][1])
    if step == paths.BOXED and _may_be_array(tree, value):
        return Match((), value)
    store = _store_with(tree, value, step)
    if not store:
        return None
    return Match((store, step), tree.table_of(tree.table_of(value)[store][1])[step][1])


def _store_with(tree: Tree, value: Any, step: str) -> str:
    """The step to the one dictionary in which a class such as ConfigDict keeps this item."""
    if type(tree.node_of(value)) is not nodes.Object:
        return ""
    table = tree.table_of(value)
    stores = [
        name
        for name in table
        if name.startswith("_") or name == "data"
        if isinstance(tree.node_of(table[name][1]), nodes.MAPPINGS)
        if step in tree.table_of(table[name][1]) and name in _data_steps(tree, value)
    ]
    return stores[0] if len(stores) == 1 else ""


def matches_nothing(tree: Tree, root: Any, pattern: Sequence[str]) -> MismatchError:
    """The error for a path or a pattern that leads nowhere. It says what is there instead."""
    fixed = next((i for i, step in enumerate(pattern) if paths.is_wildcard(step)), len(pattern))
    reached, depth = _as_far_as_possible(tree, root, pattern[:fixed])
    if depth < fixed:
        holders = _holders(tree, reached.value)
        offered = [step for holder in holders for step in tree.table_of(holder)]
        steps = [*reached.steps, *pattern[depth:]]
        return traversal.no_such_path(steps, len(reached.steps), offered)
    inside = [child.steps[0] for child in data_children(tree, reached.value)]
    listed = ", ".join([*inside[:12], "..."] if len(inside) > 12 else inside)
    where = paths.shown(paths.join(reached.steps))
    return MismatchError(
        f"the pattern {paths.join(pattern)} matches nothing; {where} has:"
        f" {listed or 'nothing inside it'}. `*` is one step, and `**` is any number.",
        "path",
    )
