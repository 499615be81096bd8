"""Whether Orbax finished writing a directory. On a disk it renames one, and on GCS it marks it."""

import os

from ..._errors import FormatError
from ..._io.recognition import ORBAX_STEP, Entries
from ..._storage.base import Place
from . import notes

MARK = "commit_success.txt"


def is_temporary(name: str) -> bool:
    return ".orbax-checkpoint-tmp" in name


def is_finished(folder: Place, entries: Entries, *, needs_a_mark: bool = False) -> bool:
    """`needs_a_mark` is for a step of a run whose earlier steps have one."""
    if MARK in entries:
        return True
    if any(map(is_temporary, [os.path.basename(folder.name.rstrip("/")), *entries])):
        return False
    if ORBAX_STEP in entries:
        step = notes.decode(folder, ORBAX_STEP, notes.Step)
        if step.init_timestamp_nsecs:
            return bool(step.commit_timestamp_nsecs)
    return not (needs_a_mark or _is_on_gcs(folder) or _has_a_marked_item(folder, entries))


def _is_on_gcs(folder: Place) -> bool:
    return folder.name.rpartition("::")[2].startswith(("gs://", "gcs://"))


def _has_a_marked_item(folder: Place, entries: Entries) -> bool:
    is_a_tree = any(size is not None and name != ORBAX_STEP for name, size in entries.items())
    items = [] if is_a_tree else [name for name, size in entries.items() if size is None]
    return any(folder.child(name).child(MARK).kind() for name in items)


def check(folder: Place, entries: Entries) -> None:
    if is_finished(folder, entries):
        return
    # An item need not have a mark of its own.
    step = folder.parent() if _is_on_gcs(folder) and ORBAX_STEP not in entries else None
    if step is None or not is_finished(step, step.list()):
        raise FormatError(
            f"Orbax did not finish writing it, or a copy has lost its {MARK}. Use an earlier"
            " step. If you know that it is whole, put an empty file of that name in it.",
            "convert",
        )
