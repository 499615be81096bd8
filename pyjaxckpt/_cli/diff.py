"""`pyjaxckpt diff`."""

import argparse
import json
import math
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from .._format.graph import paths
from .._format.scalars import parse_float
from .._inspect import structure
from .._inspect.diff import diff
from .._inspect.distance import Distance
from .._inspect.outline import labels
from .._inspect.outline.text import StyledText
from .._io.document import Document
from .._runtime.display import one_line
from .._weights.open import open_document
from . import output
from .places import add_json_option, add_select_option, one_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt diff before.jaxckpt after.jaxckpt
  pyjaxckpt diff base.safetensors tuned.safetensors --select '**.mlp'
  pyjaxckpt diff cpu.jaxckpt gpu.jaxckpt --rtol 1e-5 --atol 1e-8
  pyjaxckpt diff --json a.jaxckpt b.jaxckpt | jq '.arrays | max_by(.largest)'

Arrays of two dtypes are compared as float64 or complex128, and the largest difference is over
the finite elements. With --select, metadata and steps are not compared. The list ends with
`stopped` after 10,000 differences or 256 MiB of paths.

--json gives `same`, `structure`, `arrays_compared` and `arrays`. A number that JSON cannot hold
is "nan", "inf" or "-inf". The kinds of difference are added, removed, changed, order, sharing,
metadata, step, program, code and source.

Exits with 0 if they hold the same, and 1 if they differ.
"""
    parser.add_argument("old", help="a checkpoint or another library's file, or its URL")
    parser.add_argument("new", help="another")
    parser.add_argument(
        "--atol", type=_tolerance, help="elements agree if |new - old| <= ATOL + RTOL * |old|"
    )
    parser.add_argument(
        "--rtol", type=_tolerance, help="with neither, they must have the same bits"
    )
    add_select_option(parser, "compare only this subtree or pattern")
    add_json_option(parser)


def _tolerance(given: str) -> float:
    try:
        number = float(given)
        if 0 <= number < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{given!r} is not a number from 0 up")


def run(args: argparse.Namespace) -> int:
    with ExitStack() as stack:
        old, new = (_open(path, stack) for path in (args.old, args.new))
        differences, compared, differing = diff(old, new, args.select, args.atol, args.rtol)
    arrays = [_as_json(pair, distance) for pair, distance in differing]
    if args.json:
        output.write_json(
            {
                "same": not (differences or arrays),
                "structure": [difference._asdict() for difference in differences],
                "arrays_compared": compared,
                "arrays": arrays,
            }
        )
    else:
        _print(differences, arrays, compared)
    return output.FAILED if differences or arrays else output.FINE


def _open(path: str, stack: ExitStack) -> Document:
    document = stack.enter_context(closing(open_document(one_checkpoint(path))))
    with document.one_version():
        if document.has_readable_graph:
            _ = document.graph  # here, so that a fault in it names its file
    return document


def _as_json(pair: structure.Pair, distance: Distance) -> dict[str, Any]:
    at = distance.largest_at
    return {
        "path": pair.path,
        "elements": distance.elements,
        "differing": distance.differing,
        "not_finite": distance.not_finite,
        "largest": output.json_number(distance.largest),
        "largest_at": None if at is None else list(map(int, np.unravel_index(at, pair.old.shape))),
    }


def _print(
    differences: list[structure.Difference], arrays: list[dict[str, Any]], compared: int
) -> None:
    if differences:
        output.write(
            [
                *output.table(
                    [_difference_row(row) for entry in differences for row in _in_words(entry)]
                ),
                [],
            ]
        )
    if arrays:
        header = [(name, "note") for name in ("array", "largest difference", "at", "differing")]
        output.write([*output.table([header, *map(_array_row, arrays)]), []])
    if differences or arrays:
        others = labels.counted(len(differences), "other difference")
        total = (
            f"Values differ in {len(arrays):,} of {labels.counted(compared, 'array')}; {others}."
        )
        output.write([[(total, "bad")]])
    else:
        output.write([[(f"No differences ({labels.counted(compared, 'array')}).", "good")]])


def _in_words(difference: structure.Difference) -> list[structure.Difference]:
    """A change of step, which is held as JSON, as a row for the number and one for each metric."""
    if difference.kind != "step":
        return [difference]
    sides = []
    for text in (difference.old, difference.new):
        step = json.loads(text or "{}")
        metrics = step.get("metrics", {}).items()
        words = {("metric", name): repr(parse_float(value)) for name, value in metrics}
        sides.append({("step", ""): str(step["number"]), **words} if step else {})
    old, new = sides
    return [
        structure.Difference(name, kind, old.get((kind, name)), new.get((kind, name)))  # type: ignore[arg-type]
        for kind, name in old | new
        if old.get((kind, name)) != new.get((kind, name))
    ]


def _difference_row(difference: structure.Difference) -> list[StyledText]:
    path, kind, old, new = difference
    if kind == "stopped":
        change = "too many differences: nothing from here on was compared"
    elif kind in ("added", "removed"):
        change = old or new or ""
    else:
        change = " -> ".join(one_line(side or "(none)", 300) for side in (old, new))
    where = path if kind in ("metadata", "step", "metric", "code", "source") else paths.shown(path)
    return [(kind, "copies"), (one_line(where, 300), "label"), (change, "")]


def _array_row(entry: dict[str, Any]) -> list[StyledText]:
    largest = entry["largest"]
    at = entry["largest_at"]
    not_finite = f" ({entry['not_finite']:,} NaN or inf)" if entry["not_finite"] else ""
    return [
        (one_line(paths.shown(entry["path"]), 300), "label"),
        (f"{largest:.6g}" if isinstance(largest, float) else str(largest), "array"),
        (str(at) if at else "", ""),
        (
            f"{entry['differing']:,} of {entry['elements']:,}{not_finite}",
            "bad" if not_finite else "",
        ),
    ]
