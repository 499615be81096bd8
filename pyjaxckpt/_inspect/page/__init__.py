"""`show --html`: one page that needs nothing else.

A file's text reaches the page only as JSON, and the script sets it only as `textContent`.
"""

import base64
import hashlib
import json
import os
from collections import Counter
from contextlib import closing
from importlib import resources
from typing import Any

from ..._io.array_source import ArraySource
from ..._io.blocks import DamagedArray
from ..._io.checkpoint import Checkpoint
from ..._io.document import Document
from ..._objects.trust import forecast
from ..._runtime.display import one_line
from ..._runtime.progress import Advance, tracking
from ..info import Info, definitions_of, heading, visible_source
from ..outline import items, lines
from ..statistics import Statistics


def render(
    document: Document, found: Info, root: items.Item, verdicts: dict[str, forecast.Verdict]
) -> tuple[bytes, list[str]]:
    """The page, in ASCII, and a line for each damaged array."""
    tree = list(lines.lines(lines.with_settings_apart(root), brief=False))
    sources = document.arrays
    arrays = {line.array: sources[line.array].header for line in tree if line.array >= 0}
    with tracking(None, sum(array.nbytes for array in arrays.values()), "Reading") as advance:
        measured = {index: _measure(sources[index], advance) for index in arrays}
    by_dtype: Counter[str] = Counter()
    for array in arrays.values():
        by_dtype[array.dtype] += array.nbytes
    name = os.path.basename(found.path.rstrip("/"))
    data = {
        "title": one_line(name),
        # Without the folder: pages get sent to other people.
        "facts": heading(found, 20_000, name=name),
        "has_checksums": isinstance(document.files, Checkpoint),
        "dtypes": by_dtype.most_common(),
        "names": [
            [advice, [one_line(name) for name in verdicts if verdicts[name] == verdict]]
            for verdict, advice in forecast.ADVICE.items()
        ],
        "fingerprints": [
            f"{mark} {one_line(name)}" for name, mark in definitions_of(found).items()
        ],
        "source": list(visible_source(found).items()),
        "rows": [
            [n.depth, n.label, n.role, n.text, n.note, n.nbytes, measured.get(n.array)]
            for n in tree
        ],
    }
    return _fill(data), [entry["damage"] for entry in measured.values() if "damage" in entry]


def _measure(array: ArraySource, advance: Advance | None) -> dict[str, Any]:
    if array.problem:
        return {"count": 0, "nan": 0, "inf": 0, "zeros": 0}
    found = Statistics(array.header.dtype)
    try:
        with closing(array.chunks()) as chunks:
            for chunk in chunks:
                found.add(chunk)
                if advance:
                    advance(chunk.nbytes)
    except DamagedArray as error:
        return {"damage": error.summary}
    counts = {"count": found.count, "nan": found.nan, "inf": found.inf, "zeros": found.zeros}
    if not found.count:
        return counts
    numbers = [f"{value:.4g}" for value in (found.low, found.high, found.mean, found.std)]
    bins = {"bins": found.histogram, "first": found.first, "exponent": found.exponent}
    return {**counts, "numbers": numbers, **bins}


def _fill(data: dict[str, Any]) -> bytes:
    page, style, script = (
        resources.files(__name__).joinpath(f"page.{kind}").read_text("ascii")
        for kind in ("html", "css", "js")
    )
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    encoded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return page.format(policy=policy, style=style, script=script, data=encoded).encode("ascii")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
