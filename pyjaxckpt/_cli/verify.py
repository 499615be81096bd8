"""`pyjaxckpt verify`."""

import argparse
from typing import Any

from .._errors import CheckpointError
from .._io.checkpoint import read
from .._storage.base import Place
from . import output
from .places import add_json_option, place_of, steps_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  pyjaxckpt verify model.jaxckpt
  pyjaxckpt verify runs/mnist            every step of a run
  pyjaxckpt verify --json *.jaxckpt | jq -r '.[] | select(.ok | not) | .path'

Exits with 1 if any is damaged, and 2 if any does not exist.
"""
    parser.add_argument("paths", nargs="+", metavar="path", help="a checkpoint, or a run of steps")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    results = []
    for given in [place_of(path) for path in args.paths]:
        for place in steps_in(given).values() or [given]:
            result = _result_of(place)
            results.append(result)
            if not args.json:
                _print(result)
    if args.json:
        output.write_json(results)
    if any(result["code"] == "missing" for result in results):
        return output.MISTAKE
    return output.FINE if all(result["ok"] for result in results) else output.FAILED


def _result_of(place: Place) -> dict[str, Any]:
    from .._io.verification import check

    result = {"path": place.name, "ok": True, "code": None, "message": None}
    try:
        read(place, lambda checkpoint: check(checkpoint, progress=None))
    except (CheckpointError, OSError) as error:
        code = "missing" if isinstance(error, FileNotFoundError) else getattr(error, "code", "io")
        return result | {"ok": False, "code": code, "message": output.error_text(error)}
    return result


def _print(result: dict[str, Any]) -> None:
    if result["ok"]:
        output.write([[("ok      ", "good"), (result["path"], "")]])
    else:
        first, *rest = result["message"].split("\n")
        output.write([[("FAILED  ", "bad"), (first, "")], *([(line, "")] for line in rest)])
