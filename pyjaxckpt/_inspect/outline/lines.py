"""Lay items out as the lines of a tree, with numbered siblings that look alike folded into one."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ..._format.graph import paths
from ..._runtime.display import one_line
from . import labels
from .items import Item, Role, Row
from .mirrors import find_mirrors

MAX_SIBLINGS = 40  # after folding; five times as many beside arrays
MAX_LINES = 2000
SETTINGS = "(settings)"

_NUMBER = re.compile(r"[0-9]{1,9}")
_PRIVATE = re.compile(r"_.*[^_]")


class Line(NamedTuple):
    depth: int
    is_last: bool  # of its siblings
    label: str
    role: Role
    text: str
    note: str = ""
    nbytes: int | None = None  # of one copy
    copies: int = 1
    array: int = -1


class _Fold(NamedTuple):
    """Rows that share a line. Those of folded holders come along, so that differences show."""

    label: str
    rows: list[Row]
    copies: int = 1


class _Summary(NamedTuple):
    role: Role
    text: str


def lines(root: Item, *, brief: bool = True, depth: int | None = None) -> Iterator[Line]:
    """Lay a tree out.

    `brief` folds alike siblings and an optimiser's mirrors of a model, and leaves out what is long
    or private.
    """
    mirrors = find_mirrors(root) if brief else {}
    stack: list[list[_Fold | _Summary]] = [[_Fold(root.path, [Row(root.path, root)])]]
    count = 0
    while stack:
        if not stack[-1]:
            stack.pop()
            continue
        count += 1
        if brief and count > MAX_LINES:
            yield Line(1, True, "", "more", f"... cut off after {MAX_LINES:,} lines")
            return
        level = len(stack) - 1
        fold = stack[-1].pop()
        if isinstance(fold, _Summary):
            yield Line(level, not stack[-1], "", fold.role, fold.text)
            continue
        line, opens = _line(fold, level, not stack[-1], brief)
        models = dict.fromkeys(mirrors.get(row.item) for row in fold.rows)
        if opens and None not in models:
            where = _some([paths.shown(model.path) for model in models if model])
            line = line._replace(note=f"mirrors {where}")
            opens = False
        yield line
        if opens and level != depth:
            holders = [row.item for row in fold.rows]
            inside = _folded(holders, level) if brief else [_single(row) for row in holders[0].rows]
            stack.append(inside[::-1])


def with_settings_apart(root: Item) -> Item:
    """Gather what holds no array under one row, in each object that holds some. For the page."""
    pending = [root]
    seen = {root}
    for item in pending:
        data = [row for row in item.rows if row.item.has_arrays]
        rest = [row for row in item.rows if not row.item.has_arrays]
        if item.role == "object" and data and rest:
            rest.sort(key=lambda row: bool(_PRIVATE.fullmatch(row.step)))
            shown = [
                f"{r.step}={r.item.inline}"
                for r in rest
                if r.item.inline and not (_is_minor(r.item) or _PRIVATE.fullmatch(r.step))
            ]
            text = one_line(", ".join(shown), 44)
            item.rows = [*data, Row(SETTINGS, Item("more", text, rows=rest))]
        pending += [row.item for row in data if row.item not in seen]
        seen.update(row.item for row in data)
    return root


def _single(row: Row) -> _Fold | _Summary:
    return _Fold(row.step or "(contents)", [row])


def _line(fold: _Fold, level: int, is_last: bool, brief: bool) -> tuple[Line, bool]:
    """Make the line of a fold, and say whether there are lines beneath it."""
    _, item, is_first = fold.rows[0]
    line = Line(level, is_last, fold.label, item.role, item.inline or item.text, copies=fold.copies)
    if not item.has_arrays:
        kinds = {row.item.likeness: row.item for row in fold.rows}.values()
        if len(kinds) > 1:
            texts = _some([kind.inline or kind.text for kind in kinds])
            return line._replace(text=texts, note="varies"), False
        if item.inline or (brief and level and item.role == "function"):
            return line, False
    if not is_first:
        targets = list(dict.fromkeys(row.item for row in fold.rows))[:4]
        where = _some([paths.shown(target.path) for target in targets])
        return line._replace(note=f"same as {where}"), False
    nbytes = item.nbytes if item.has_arrays else None
    return line._replace(note=item.note, nbytes=nbytes, array=item.array), bool(item.rows)


def _some(texts: list[str]) -> str:
    return " | ".join(texts[:3]) + (" | ..." if len(texts) > 3 else "")


def _folded(holders: list[Item], level: int) -> list[_Fold | _Summary]:
    if not holders[0].has_arrays:  # then they are alike in every value
        holders = holders[:1]
    is_object = holders[0].role == "object"
    groups: dict[Any, list[tuple[str, tuple[Row, ...]]]] = {}
    # The layers of a model can have a dozen settings each, which would bury its arrays.
    is_layer = {row.item.role for row in holders[0].rows if row.item.has_arrays} == {"array"}
    is_terse = is_object and (level > 1 or (level == 1 and is_layer))
    settings = []
    private = 0
    minor = 0
    for position, rows in enumerate(zip(*(holder.rows for holder in holders))):
        step, item, is_first = rows[0]
        if item.has_arrays:
            likenesses = [item.likeness if is_first else "shared"]
        else:
            likenesses = [row.item.likeness for row in rows]
        number = _NUMBER.search(step)
        if is_object and not item.has_arrays and _PRIVATE.fullmatch(step):
            private += 1
        elif (
            is_terse
            and not item.has_arrays
            and not step[:1].isdigit()
            and len(set(likenesses)) == 1
            and _is_minor(item)
        ):
            minor += 1
        elif is_object and item.inline and not step[:1].isdigit() and len(set(likenesses)) == 1:
            settings.append(f"{step}={item.inline}" if step else item.inline)
        elif item.role != "value" and number:
            key = (step[: number.start()], step[number.end() :], *likenesses)
            groups.setdefault(key, []).append((number[0], rows))
        else:
            groups[position] = [("", rows)]
    most = MAX_SIBLINGS * (5 if holders[0].has_arrays else 1)
    folds: list[_Fold | _Summary] = []
    for key, members in list(groups.items())[:most]:
        label = members[0][1][0].step or "(contents)"
        if len(members) > 1:
            label = f"{key[0]}{{{_ranges([digits for digits, _ in members])}}}{key[1]}"
        folds.append(_Fold(label, [row for _, rows in members for row in rows], len(members)))
    if is_terse:
        return folds + _one_line_of(
            settings, minor + private + sum(map(len, list(groups.values())[most:]))
        )
    folds += _packed(settings[:most])
    hidden = sum(map(len, list(groups.values())[most:])) + len(settings[most:])
    if hidden:
        folds.append(_Summary("more", f"... {hidden:,} more"))
    if private:
        folds.append(_Summary("more", f"... {labels.counted(private, 'private attribute')}"))
    return folds


def _is_minor(item: Item) -> bool:
    return item.role == "function" or item.inline == "None"


def _one_line_of(settings: list[str], left_out: int) -> list[_Summary]:
    """As many settings as fit, and a count of the rest."""
    shown = settings[:1]
    for setting in settings[1:]:
        if sum(len(text) + 2 for text in shown) + len(setting) < labels.WIDTH:
            shown.append(setting)
    left_out += len(settings) - len(shown)
    texts = [*shown, f"... {left_out:,} more"] if left_out else shown
    return [_Summary("value" if shown else "more", ", ".join(texts))] if texts else []


def _packed(settings: list[str]) -> list[_Summary]:
    texts: list[str] = []
    for setting in settings:
        if texts and len(texts[-1]) + len(setting) < labels.WIDTH:
            texts[-1] += f", {setting}"
        else:
            texts.append(setting)
    return [_Summary("value", text) for text in texts]


def _ranges(numbers: list[str]) -> str:
    """Write numbers as a shell would expand them: 0..11, or 0..22..2, or 0,3,4."""
    numbers = sorted(numbers, key=int)
    strides = [int(after) - int(before) for before, after in pairwise(numbers)]
    if len(numbers) > 3 and len(set(strides)) == 1 and strides[0] > 1:
        return f"{numbers[0]}..{numbers[-1]}..{strides[0]}"
    runs = [[numbers[0]]]
    for number, stride in zip(numbers[1:], strides):
        if stride != 1:
            runs.append([])
        runs[-1].append(number)
    texts = (f"{run[0]}..{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
    return one_line(",".join(texts), 40)
