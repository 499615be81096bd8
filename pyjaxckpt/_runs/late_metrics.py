"""Metrics that are added after a step is committed, in a folder beside it.

Each call writes a new file, so evaluators need no lock. Its name holds the checksum of the step's
manifest, so it says nothing about another save of that step.
"""

import re
import secrets
from contextlib import suppress

import msgspec

from .._format import limits, strict_json
from .._format.records import FloatText
from .._io import checkpoint, steps
from .._saving import directories
from .._storage.base import Place
from .records import StepRecord

_FILE = re.compile(r"([0-9a-f]{16})-([0-9]+)-[0-9a-f]{16}\.json")


def folder_name(number: int) -> str:
    return steps.entry_name(number).removesuffix(".jaxckpt") + ".metrics"


def number_of(name: str) -> int | None:
    """The step whose late metrics a folder of this name would hold."""
    stem = name.removesuffix(".metrics")
    return None if stem == name else steps.number_of(f"{stem}.jaxckpt")


def add(run: Place, number: int, record: StepRecord, metrics: dict[str, str]) -> None:
    folder = run.child(folder_name(number))
    order = 1 + max((order for order, _ in _files(folder, record)), default=0)
    with folder.child(f"{record.checksum}-{order}-{secrets.token_hex(8)}.json").create() as write:
        write([msgspec.json.encode(metrics)])


def all_metrics(run: Place, number: int, record: StepRecord) -> dict[str, str]:
    """Those of the manifest and those added since. The last value of a name wins."""
    metrics = dict(record.step.metrics) if record.step else {}
    folder = run.child(folder_name(number))
    for _, name in _files(folder, record):
        file = folder.child(name)
        with checkpoint.prefix_errors_with(file):
            text = file.read_bytes(limits.MANIFEST_BYTES)
            metrics |= strict_json.decode(text, dict[str, FloatText], "a file of metrics")
    return metrics


def _files(folder: Place, record: StepRecord) -> list[tuple[int, str]]:
    matches = filter(None, map(_FILE.fullmatch, folder.list()))
    return sorted((int(match[2]), match[0]) for match in matches if match[1] == record.checksum)


def own_files(folder: Place) -> list[str]:
    return [
        n for n in folder.list() if _FILE.fullmatch(n) or directories.TEMPORARY_NAME.fullmatch(n)
    ]


def remove(run: Place, number: int) -> None:
    folder = run.child(folder_name(number))
    names = own_files(folder)
    directories.remove_files(folder, names)
    if names:
        with suppress(OSError):  # it holds a file of the user's
            folder.remove()
