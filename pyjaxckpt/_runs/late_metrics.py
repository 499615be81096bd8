"""Metrics that are added after a step is committed, in a folder beside it.

Each call writes a new file, so evaluators need no lock.
"""

from contextlib import suppress

import msgspec

from .._io.metric_files import FILE_NAME, folder_of, next_file, read_metrics
from .._saving import directories
from .._storage.base import Place
from .records import StepRecord


def add(run: Place, number: int, record: StepRecord, metrics: dict[str, str]) -> None:
    with next_file(folder_of(run, number), record.checksum, record.mark).create() as write:
        write([msgspec.json.encode(metrics)])


def all_metrics(run: Place, number: int, record: StepRecord) -> dict[str, str]:
    """Those of the manifest and those added since."""
    saved = record.step.metrics if record.step else {}
    return {**saved, **read_metrics(folder_of(run, number), record.checksum)}


def own_files(folder: Place) -> list[str]:
    patterns = (FILE_NAME, directories.TEMPORARY_NAME)
    return [name for name in folder.list() if any(one.fullmatch(name) for one in patterns)]


def remove(run: Place, number: int) -> None:
    folder = folder_of(run, number)
    names = own_files(folder)
    directories.remove_files(folder, names)
    if names:
        with suppress(OSError):  # it holds a file of the user's
            folder.remove()
