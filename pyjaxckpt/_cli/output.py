"""What the commands print. Text from a file is never read as markup or as a control."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .._inspect.outline.text import StyledText
from .._runtime.display import one_line, printable

FINE = 0
FAILED = 1
MISTAKE = 2

_STYLES = {
    "label": "bold",
    "copies": "bold yellow",
    "array": "green",
    "object": "bold blue",
    "function": "magenta",
    "good": "green",
    "bad": "bold red",
    **dict.fromkeys(("guide", "size", "note", "more"), "dim"),
}


class UsageError(Exception):
    """The arguments cannot be right."""


def error_text(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return one_line(f"{error.filename}: {error.strerror}")
    if isinstance(error, FileNotFoundError) and " " not in str(error):  # fsspec gives only a path
        return one_line(f"{error}: No such file or directory")
    return printable(str(error)) or type(error).__name__


def write(lines: Iterable[Sequence[StyledText]]) -> None:
    if not sys.stdout.isatty():
        for line in lines:
            print(one_line("".join(text for text, _ in line)))
        return
    from rich.console import Console  # only here: it doubles the time to start
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in lines:
        console.print(Text.assemble(*((one_line(t), _STYLES.get(kind, "")) for t, kind in line)))


def table(rows: Sequence[Sequence[StyledText]]) -> list[list[StyledText]]:
    """Pad all but the last column. One very long cell does not widen the others."""
    widths = [min(max(len(text) for text, _ in column), 60) for column in zip(*rows)]
    padded = []
    for row in rows:
        last = max(i for i, (text, _) in enumerate(row) if text or not i)
        cells = [(f"{text:<{width}}  ", kind) for (text, kind), width in zip(row[:last], widths)]
        padded.append([*cells, row[last]])
    return padded


def can_draw_lines() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def write_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def json_number(number: float) -> float | str:
    """The number, or the string "nan" or "inf", which JSON has no numbers for."""
    return number if math.isfinite(number) else str(number)
