"""Lines as text, in pieces that a terminal can colour."""

from collections.abc import Iterable, Iterator

from . import labels
from .lines import Line

StyledText = tuple[str, str]  # text, and what it is

_MAX_INDENT = 32


def pieces(line: Line) -> list[StyledText]:
    size = "" if line.nbytes is None else labels.size(line.nbytes) + " each" * (line.copies > 1)
    found = [
        (line.label, "label"),
        (f"x{line.copies:,}" if line.copies > 1 else "", "copies"),
        (line.text, line.role),
        (size, "size"),
        (line.note, "note"),
    ]
    shown = [(text, kind) for text, kind in found if text]
    return [("  " * bool(i) + text, kind) for i, (text, kind) in enumerate(shown)]


def with_guides(lines: Iterable[Line], *, ascii_only: bool = False) -> Iterator[list[StyledText]]:
    trunk, fork, end = ("|  ", "|- ", "`- ") if ascii_only else ("│  ", "├─ ", "└─ ")
    above: list[str] = []
    for line in lines:
        guide = ""
        if line.depth:
            del above[line.depth - 1 :]
            level = f"({line.depth}) " if len(above) > _MAX_INDENT else ""
            guide = "".join(above[:_MAX_INDENT]) + level + (end if line.is_last else fork)
            above.append("   " if line.is_last else trunk)
        yield [(guide, "guide"), *pieces(line)]
