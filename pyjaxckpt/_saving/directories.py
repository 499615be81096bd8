"""A checkpoint directory: new parts, then the manifest that commits them, then the old parts go.

Every file of a save begins with that save's id, so the manifest commits the extra ones too.
"""

import errno
import re
import secrets
from collections.abc import Sequence
from contextlib import closing, suppress

from msgspec import UNSET

from .._errors import CheckpointError, FormatError
from .._format import container, layout
from .._format.manifest import Manifest
from .._io import local_files, writer
from .._io.checkpoint import Checkpoint
from .._runtime.gc_pause import deferred_collection
from .._runtime.notices import warn_without_failing
from .._runtime.threads import ordered_map
from .._storage.base import Place
from . import first_wins

DIGESTS_NAME = re.compile(r"[0-9a-f]{32}-digests-([0-9]+)")
TEMPORARY_NAME = re.compile(r"\.(.*)\.[0-9a-f]{16}\.tmp")
_OURS = (re.compile(r"[0-9a-f]{32}-[0-9]+"), local_files.NAME, DIGESTS_NAME, TEMPORARY_NAME)


def new_save_id() -> str:
    return secrets.token_hex(16)


def digests_name(save_id: str, process: int) -> str:
    return f"{save_id}-digests-{process}"


def is_written_by_a_save(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _OURS)


def save_id_of(manifest: Manifest) -> str | None:
    return None if manifest.parts is UNSET else manifest.parts.id


def holds_checkpoint(directory: Place) -> bool:
    """Whether it holds a checkpoint, or only what an unfinished save has left."""
    names = directory.list()
    is_unfinished = bool(names) and all(map(is_written_by_a_save, names))
    return is_unfinished or container.MANIFEST_NAME in names


def refuse_to_replace_a_file(place: Place) -> None:
    with suppress(PermissionError):  # some credentials can only write
        if place.kind() == "file":
            raise NotADirectoryError(
                errno.ENOTDIR,
                "a save that is collective or has local state writes a directory, and cannot"
                " replace a file with one atomically. Save to another path, or remove the file",
                place.name,
            )


def new_file(directory: Place, name: str) -> Place:
    """A file of a save, which is as private as the version that the save replaces."""
    return directory.child(name).as_private_as(directory.child(container.MANIFEST_NAME))


def part_place(directory: Place, save_id: str, number: int) -> Place:
    return new_file(directory, container.part_name(save_id, number))


def check(directory: Place, manifest: Manifest, writers: Sequence[int] = ()) -> None:
    """Make sure that a commit would give a checkpoint that can be read.

    `writers` has the process of each part, if that is not simply the part's number.
    """
    with suppress(PermissionError):  # some credentials can only write
        _check_parts_are_there(directory, manifest, writers)
    try:
        with deferred_collection():
            layout.check(manifest, len(container.PREAMBLE))
    except FormatError as error:
        raise CheckpointError(f"the parts do not make one checkpoint: {error}", "part") from None


def _check_parts_are_there(directory: Place, manifest: Manifest, writers: Sequence[int]) -> None:
    present = directory.list()
    parts = manifest.parts
    assert parts is not UNSET
    for number, size in enumerate(parts.sizes):
        name = container.part_name(parts.id, number)
        if present.get(name) == size:
            continue
        with suppress(FileNotFoundError), closing(directory.child(name).open()) as source:
            if source.size == size:  # a network file system may cache its listings
                continue
        process = writers[number] if writers else number
        raise CheckpointError(
            f"the part that process {process} wrote is missing from {directory.name}, or has"
            " another size. Every process must save to the same place, on storage that all share.",
            "part",
        )


def commit(directory: Place, manifest: Manifest, is_exclusive: bool = False) -> None:
    """Write the manifest, and then remove the files of the version that it replaces."""
    if is_exclusive:
        with first_wins.committing(directory, manifest):
            if directory.kind() == "file":  # in a bucket, a file and a folder can have one name
                raise FileExistsError
            writer.write_manifest_file(directory, manifest, is_exclusive=True)
        return
    replaced = None
    with suppress(FormatError, OSError), closing(Checkpoint(directory)) as old:
        replaced = save_id_of(old.manifest)
    writer.write_manifest_file(directory, manifest)
    if replaced is None:
        return
    try:
        remove_files(directory, _files_of(directory, replaced))
    except Exception as error:
        warn_without_failing(
            f"{directory.name} is saved, but the parts of its old version remain: {error}"
        )


def discard(directory: Place, names: Sequence[str]) -> None:
    """Tidy up after a save that will never be committed. Nothing depends on this."""
    with suppress(Exception):
        remove_files(directory, names)


def discard_unless_committed(directory: Place, save_id: str) -> None:
    """After a commit that failed, and that cannot still be on its way."""
    with suppress(Exception), closing(Checkpoint(directory)) as now:
        if save_id_of(now.manifest) != save_id:
            remove_files(directory, _files_of(directory, save_id))


def remove(directory: Place, save_id: str | None) -> None:
    """Delete a checkpoint. The manifest goes first, so that what remains is never one.

    With no id, as when the manifest is damaged, the files of every save go.
    """
    directory.child(container.MANIFEST_NAME).remove()
    remove_files(directory, _files_of(directory, save_id or ""))
    if not directory.list():
        directory.remove()


def _files_of(directory: Place, save_id: str) -> list[str]:
    return [n for n in directory.list() if n.startswith(save_id) and is_written_by_a_save(n)]


def remove_files(directory: Place, names: Sequence[str]) -> None:
    workers = directory.tuning.workers
    list(ordered_map(lambda name: directory.child(name).remove(), names, workers, 2 * workers))
