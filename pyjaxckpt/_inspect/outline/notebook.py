"""Lines as HTML that collapses with no script, since notebooks strip scripts."""

from collections.abc import Iterable, Mapping
from html import escape

from .lines import Line
from .text import pieces

MAX_DEPTH = 100  # browsers flatten elements that nest much deeper than twice this
_OPEN_DEPTH = 2
_STYLES = {
    "label": "font-weight:600",
    "copies": "color:#c2710c",
    "array": "color:#1a8f7a",
    "object": "color:#4c7fe0",
    "function": "color:#a765d1",
    **dict.fromkeys(("size", "note", "more"), "opacity:.65"),
}


def render(heading: list[str], lines: Iterable[Line], source: Mapping[str, str]) -> str:
    parts = ['<div style="font-family:monospace;white-space:pre-wrap;line-height:1.5">']
    parts += [f"<div>{escape(text)}</div>" for text in heading]
    listed = list(lines)
    for line, next_depth in zip(listed, [*(line.depth for line in listed[1:]), 0]):
        spans = "".join(
            f'<span style="{_STYLES.get(kind, "")}">{escape(text)}</span>'
            for text, kind in pieces(line)
        )
        if next_depth > line.depth:
            parts.append(
                f"<details{' open' * (line.depth < _OPEN_DEPTH)}>"
                f'<summary style="display:list-item;cursor:pointer">{spans}</summary>'
                '<div style="margin-left:1.2em">'
            )
        else:
            parts.append(f'<div style="margin-left:1.1em">{spans}</div>')
            parts.append("</div></details>" * (line.depth - next_depth))
    for module, text in source.items():
        parts.append(f"<details><summary>module {escape(module)}</summary>{escape(text)}</details>")
    return "".join(parts) + "</div>"
