"""Read the metrics that were added to a step after its commit, from the folder beside it.

A file's name holds the checksum of the step's manifest, so it says nothing about another save of
that step, and a number that puts it in order.
"""

import re
import secrets

import xxhash

from .._format import limits, strict_json
from .._format.records import FloatText
from .._storage.base import Place
from . import checkpoint, steps

FILE_NAME = re.compile(r"([0-9a-f]{16})-([0-9]+)-[0-9a-f]{16}\.json")


def folder_of(run: Place, number: int) -> Place:
    return run.child(steps.entry_name(number).removesuffix(".jaxckpt") + ".metrics")


def step_of_folder(name: str) -> int | None:
    """The step whose late metrics a folder of this name would hold."""
    stem = name.removesuffix(".metrics")
    return None if stem == name else steps.number_of(f"{stem}.jaxckpt")


def checksum_of(opened: checkpoint.Checkpoint) -> str:
    """It tells the versions of a step apart."""
    return xxhash.xxh3_64_hexdigest(opened.manifest_bytes)


def next_file(folder: Place, checksum: str) -> Place:
    order = 1 + max((order for order, _ in _files(folder, checksum)), default=0)
    return folder.child(f"{checksum}-{order}-{secrets.token_hex(8)}.json")


def read_metrics(folder: Place, checksum: str) -> dict[str, str]:
    """The last value of a name wins."""
    metrics: dict[str, str] = {}
    for _, name in _files(folder, checksum):
        file = folder.child(name)
        with checkpoint.prefix_errors_with(file):
            text = file.read_bytes(limits.MANIFEST_BYTES)
            metrics |= strict_json.decode(text, dict[str, FloatText], "a file of metrics")
    return metrics


def _files(folder: Place, checksum: str) -> list[tuple[int, str]]:
    matches = filter(None, map(FILE_NAME.fullmatch, folder.list()))
    return sorted((int(match[2]), match[0]) for match in matches if match[1] == checksum)
