"""Which of a class's recorded refactors a stored instance has not been through."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..history import HISTORIES, History
from ..reflect import lookup
from ..reflect.classes import ClassLayout
from .renames import Renames


class Due(NamedTuple):
    refactors: Sequence[History] = ()
    problem: str = ""


def by_record(stored: str, cls: type, renames: Renames) -> Due | None:
    """What the file's record says. None if it has none, or speaks of an unrelated class."""
    age = renames.ages.of(stored)
    histories = HISTORIES.get(cls, [])
    spans = _spans_of_name(renames.spellings(stored), cls, histories)
    if age is None or not spans:
        return None
    span = next((span for span in spans if age in span), spans[-1])
    if age > len(histories) == span[-1]:
        return Due(
            problem=f"it was saved with {age} `formerly` entries, and has {len(histories)} now."
            " Load it with the newer code. If you have deleted entries, put an empty"
            " @ckpt.formerly() in the place of each"
        )
    return Due(histories[min(max(age, span[0]), span[-1]) :])


def for_instance(node: Any, layout: ClassLayout, recorded: Due | None, renames: Renames) -> Due:
    spellings = renames.spellings(node.own_name)
    names = {name for name, _ in node.named()}
    if recorded is None:
        return Due(_guess(node, names, layout, spellings))
    due = list(recorded.refactors)
    # A file may have been saved after an edit, and before the edit was recorded.
    while due and not _names_any(due[0], spellings) and _has_only_new_names(due[0], names):
        del due[0]
    return Due(due, recorded.problem)


def _spans_of_name(spellings: list[str], cls: type, histories: list[History]) -> list[range]:
    """The ages at which the class had the stored name."""
    own = lookup.plain_name(cls)
    spans = []
    start = 0
    for position, history in enumerate(histories):
        if set(history.old_names) - {own}:
            if _names_any(history, spellings):
                spans.append(range(start, position + 1))
            start = position + 1
        elif _names_any(history, spellings):
            spans += [range(start, position + 1)] if _is_renamed_after(position, histories) else []
    if _bare(spellings[0]) == _bare(own) and (own in spellings or not spans):
        spans.append(range(start, len(histories) + 1))
    return spans


def _is_renamed_after(position: int, histories: list[History]) -> bool:
    own = set(histories[position].old_names)
    return any(set(later.old_names) - own for later in histories[position + 1 :])


def _bare(name: str) -> str:
    return name.partition(":")[2].partition("#")[0].rpartition(".")[2]


def _names_any(history: History, spellings: list[str]) -> bool:
    return any(name in history.old_names for name in spellings)


def _new_names(history: History, names: set[str]) -> set[str]:
    return names.intersection(history.fields.values()).difference(history.fields)


def _has_only_new_names(history: History, names: set[str]) -> bool:
    return bool(_new_names(history, names)) and names.isdisjoint(history.fields)


def _guess(node: Any, names: set[str], layout: ClassLayout, spellings: list[str]) -> list[History]:
    """Judge a file that has no record by its names and fields."""
    histories = HISTORIES.get(layout.cls, [])
    for position, history in enumerate(histories):
        if _names_any(history, spellings):
            return histories[position:]
    declared = set(layout.field_names)
    unset = declared.intersection(getattr(node, "unset", ()))
    if declared and declared == unset.union(name for name, _ in node.fields):
        return []
    start = 0
    for position, history in enumerate(histories):
        if _new_names(history, names):
            start = position + 1
        elif not names.isdisjoint(history.fields):
            break
        elif start == position and (history.fields or history.old_names):
            start += 1
    return histories[start:]
