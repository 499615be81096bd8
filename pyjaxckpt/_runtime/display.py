"""Text from a file, made safe and short enough to show to a person."""

import re
from collections.abc import Iterable

# Python ends a line at a lone carriage return too, which would hide code behind a comment.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def printable(text: str) -> str:
    """Escape what a terminal would act on. Line breaks stay."""
    return "\n".join(one_line(line) for line in text.split("\n"))


def one_line(text: str, limit: int | None = None) -> str:
    """Make text from a file safe to show on one line."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 3] + "..."
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def visible_lines(source: str) -> list[str]:
    """Each line of Python with its number, and an escape for each character that does not print."""
    lines = (line.removesuffix("\n").expandtabs() for line in _LINE.findall(source))
    return [f"{number:4}  {one_line(line)}".rstrip() for number, line in enumerate(lines, 1)]


def bullets(lines: Iterable[str], most: int | None = None) -> str:
    """A list to follow the first line of a message. Lines past `most` are only counted."""
    lines = list(lines)
    shown = "".join(f"\n  - {one_line(line, 2000)}" for line in lines[:most])
    return (
        shown if most is None or len(lines) <= most else f"{shown}\n  and {len(lines) - most} more"
    )
