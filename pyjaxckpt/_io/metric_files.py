"""Read the metrics that were added to a step after its commit, from the folder beside it.

A file's name holds a hash of the step's manifest, so it says nothing about another save of that
step, and a number that puts it in order. Its last field begins with the step's mark, by which a
reader that has only the step's trailer can tell the same.
"""

import re
import secrets
from collections.abc import Iterable

import xxhash

from .._format import limits, strict_json
from .._format.records import FloatText
from .._storage.base import Place
from . import checkpoint, steps

FILE_NAME = re.compile(r"([0-9a-f]{16})-([0-9]+)-([0-9a-f]{16})\.json")


def folder_of(run: Place, number: int) -> Place:
    return run.child(steps.entry_name(number).removesuffix(".jaxckpt") + ".metrics")


def step_of_folder(name: str) -> int | None:
    """The step whose late metrics a folder of this name would hold."""
    stem = name.removesuffix(".metrics")
    return None if stem == name else steps.number_of(f"{stem}.jaxckpt")


def checksum_of(opened: checkpoint.Checkpoint) -> str:
    """It tells the versions of a step apart."""
    return xxhash.xxh3_64_hexdigest(opened.manifest_bytes)


def mark_of(trailer_checksum: int) -> str:
    return f"{trailer_checksum:016x}"[:8]


def next_file(folder: Place, checksum: str, mark: str) -> Place:
    order = 1 + max((order for order, _ in _in_order(folder.list(), checksum)), default=0)
    return folder.child(f"{checksum}-{order}-{mark}{secrets.token_hex(4)}.json")


def checksum_by_mark(names: Iterable[str], mark: str) -> str | None:
    """The step's `checksum_of`, if the name of one of its files gives that away."""
    matches = filter(None, map(FILE_NAME.fullmatch, names))
    return next((match[1] for match in matches if match[3].startswith(mark)), None)


def files_of(names: Iterable[str], checksum: str) -> list[str]:
    """Those of one version of a step. The last value of a metric wins."""
    return [name for _, name in _in_order(names, checksum)]


def read_file(file: Place) -> dict[str, str]:
    with checkpoint.prefix_errors_with(file):
        text = file.read_bytes(limits.MANIFEST_BYTES)
        return strict_json.decode(text, dict[str, FloatText], "a file of metrics")


def read_metrics(folder: Place, checksum: str) -> dict[str, str]:
    metrics: dict[str, str] = {}
    for name in files_of(folder.list(), checksum):
        metrics |= read_file(folder.child(name))
    return metrics


def _in_order(names: Iterable[str], checksum: str) -> list[tuple[int, str]]:
    matches = filter(None, map(FILE_NAME.fullmatch, names))
    return sorted((int(match[2]), match[0]) for match in matches if match[1] == checksum)
