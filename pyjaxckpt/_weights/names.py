"""The names that users give to arrays, which are looser than the paths that files store."""

import difflib
import functools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._errors import MismatchError
from .._format.graph import paths, patterns, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.graph.paths import TreePath
from .._io.opened import ForeignFile, Opened

Selection: TypeAlias = TreePath | list[TreePath] | None

BOX_SUFFIX = f".{paths.BOXED}"

_QUOTED = re.compile(r"""\[("(?:[^"\\]|\\.)*"|'[^'\\]*'|[0-9]+)\]""")
_MOST_VISITS = 8  # of a shared node, since the number of its paths can grow without bound


def plain(name: str) -> str:
    """One spelling for `a.0.w`, `a/0/w`, `a["0"].w` and `["a.0.w"]`, as libraries write them."""
    if "[" in name:
        name = _QUOTED.sub(lambda match: f".{_unquoted(match[1])}", name).replace(".[", "[")
    return name.replace("/", ".").removeprefix(".")


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text.strip("'\"")


class NamedArray(NamedTuple):
    path: str  # without the step into a box
    number: int
    is_boxed: bool


def named_arrays(index: traversal.Index, starts: Sequence[patterns.Match]) -> Iterator[NamedArray]:
    """The arrays under some values. A shared one appears under each of its paths."""
    with_arrays = traversal.nodes_with_arrays(index.graph)
    visits: Counter[int] = Counter()
    stack: list[tuple[str, Any, tuple[int, ...]]]
    stack = [(paths.join(start.steps), start.value, ()) for start in reversed(starts)]
    while stack:
        path, value, above = stack.pop()
        if type(value) is not Ref:
            continue
        if value.array >= 0:
            yield NamedArray(path, value.array, False)
        elif patterns.is_box(index, value):
            yield NamedArray(path, patterns.unboxed(index, value).array, True)
        elif value.node in with_arrays and value.node not in above:
            visits[value.node] += 1
            if visits[value.node] <= _MOST_VISITS:
                inside = (*above, value.node)
                children = reversed(index.table_of(value).items())
                stack += [
                    (paths.extend(path, step), child, inside) for step, (_, child) in children
                ]


class Names:
    """Finds the arrays of a graph by their own names, or by any spelling of any of their paths."""

    def __init__(self, graph: Graph | None, own_names: Sequence[str]) -> None:
        self._graph = graph
        self._own = {name: number for number, name in enumerate(own_names)}

    @functools.cached_property
    def by_plain_name(self) -> dict[str, int | None]:
        """None for a name that two arrays share."""
        pairs = list(self._own.items())
        if self._graph is not None:
            root = patterns.Match((), self._graph.root)
            found = named_arrays(traversal.Index(self._graph), [root])
            pairs = [(array.path, array.number) for array in found]
        table: dict[str, int | None] = {}
        for name, number in pairs:
            table[plain(name)] = number if table.get(plain(name), number) == number else None
        return table

    def find(self, name: str) -> int | None:
        if name in self._own:
            return self._own[name]
        wanted, table = plain(name), self.by_plain_name
        spellings = (wanted, wanted + BOX_SUFFIX, wanted.removesuffix(BOX_SUFFIX))
        return next((table[spelling] for spelling in spellings if spelling in table), None)

    def hint_for(self, name: str) -> str:
        close = difflib.get_close_matches(name, list(self._own)[:5000], 3, 0.5)
        listed = close or list(self._own)[:3]
        return f"It has {'names such as ' * (not close)}{', '.join(listed)}." if listed else ""


def parse_selection(select: Selection) -> list[TreePath]:
    """The paths and patterns of a `select` that may be a list."""
    given = select if isinstance(select, list) else [() if select is None else select]
    if not given:
        raise ValueError("select is an empty list, which would select nothing")
    return given


def matches(index: traversal.Index, select: Selection) -> list[patterns.Match]:
    found = (
        match
        for pattern in parse_selection(select)
        for match in patterns.find_all(index, index.graph.root, paths.parse_pattern(pattern))
    )
    return list({match.steps: match for match in found}.values())


def selected_arrays(opened: Opened, select: Selection) -> dict[int, str]:
    """The arrays that `select` covers, each with its name: its first path in the selection."""
    own = [array.path for array in opened.manifest.arrays]
    given = parse_selection(select)
    if given in ([()], [""]):
        return dict(enumerate(own))
    if not opened.has_readable_graph:
        return {n: own[n] for pattern in given for n in _by_spelling(own, pattern)}
    index, is_foreign = traversal.Index(opened.graph), isinstance(opened, ForeignFile)
    numbers = {name: number for number, name in enumerate(own)} if is_foreign else {}
    chosen: dict[int, str] = {}
    for pattern in given:
        if isinstance(pattern, str) and pattern in numbers:
            chosen[numbers[pattern]] = pattern
            continue
        is_name = is_foreign and isinstance(pattern, str) and '["' not in pattern
        for steps, value in matches(index, plain(str(pattern)) if is_name else pattern):
            for number, path in traversal.array_paths(
                opened.graph, value, paths.join(steps)
            ).items():
                chosen.setdefault(number, own[number] if is_foreign else path)
    return chosen


def loose_name(name: str) -> str:
    """The spelling that every format shares, with or without boxes."""
    return plain(name).removesuffix(BOX_SUFFIX)


def by_loose_name(names: dict[int, str]) -> dict[str, int]:
    """Arrays by the names that every format shares, unless that would confuse two of them."""
    loosely = {loose_name(name): number for number, name in names.items()}
    return loosely if len(loosely) == len(names) else {name: n for n, name in names.items()}


def _by_spelling(own: Sequence[str], pattern: TreePath) -> list[int]:
    """Match stored paths as text, for a file whose graph is too new to walk."""
    steps = paths.parse_pattern(pattern)
    one_step = r'(?:\.?\w+|\[(?:"(?:[^"\\]|\\.)*"|[^"\]])+\])'
    parts = [
        {"*": one_step, "**": ".*?"}.get(step)
        or r"\.?" + (step.replace("*", r"\w*") if paths.is_wildcard(step) else re.escape(step))
        for step in steps
    ]
    expression = re.compile("".join(rf"{part}(?:^|$|(?=[.[]))" for part in parts))
    found = [number for number, path in enumerate(own) if expression.match(path)]
    if not found:
        raise MismatchError(f"the path {paths.join(steps)} matches no array.", "path")
    return found
