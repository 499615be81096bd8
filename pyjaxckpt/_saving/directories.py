"""A checkpoint directory: new parts, then the manifest that commits them, then the old parts go."""

import re
import secrets
from collections.abc import Sequence
from contextlib import closing, suppress

from msgspec import UNSET

from .._errors import CheckpointError, FormatError, warn
from .._format import container, layout
from .._format.manifest import Manifest
from .._io import writer
from .._io.checkpoint import Checkpoint
from .._runtime.gc_pause import deferred_collection
from .._runtime.threads import ordered_map
from .._storage.base import Place
from .payload import Payload

_OURS = re.compile(r"[0-9a-f]{32}-[0-9]+|\..*\.[0-9a-f]{16}\.tmp")


def new_save_id() -> str:
    return secrets.token_hex(16)


def holds_checkpoint(directory: Place) -> bool:
    """Whether it holds a checkpoint, or only what an unfinished save has left."""
    names = directory.list()
    return container.MANIFEST_NAME in names or (bool(names) and all(map(_OURS.fullmatch, names)))


def part_place(directory: Place, save_id: str, number: int) -> Place:
    return directory.child(container.part_name(save_id, number))


def check(directory: Place, manifest: Manifest) -> None:
    """Make sure that a commit would give a checkpoint that can be read."""
    present, parts = directory.list(), manifest.parts
    assert parts is not UNSET
    for number, size in enumerate(parts.sizes):
        name = container.part_name(parts.id, number)
        if present.get(name) == size:
            continue
        with suppress(FileNotFoundError), closing(directory.child(name).open()) as source:
            if source.size == size:  # a network file system may cache its listings
                continue
        raise CheckpointError(
            f"the part that process {number} wrote is missing from {directory.name}, or has"
            " another size. Every process must save to the same place, on storage that all share.",
            "part",
        )
    try:
        with deferred_collection():
            layout.check(manifest, len(container.PREAMBLE))
    except FormatError as error:
        raise CheckpointError(f"the parts do not make one checkpoint: {error}", "part") from None


def commit(directory: Place, manifest: Manifest) -> None:
    """Write the manifest, and then remove the parts of the version that it replaces."""
    replaced: list[str] = []
    with suppress(FormatError, FileNotFoundError), closing(Checkpoint(directory)) as old:
        replaced = part_names(old.manifest)
    writer.write_manifest_file(directory, manifest)
    try:
        _remove_all(directory, replaced)
    except OSError as error:
        warn(f"{directory.name} is saved, but the parts of its old version remain: {error}")


def write_alone(directory: Place, payload: Payload) -> None:
    """Replace a checkpoint directory from a single process."""
    save_id = new_save_id()
    try:
        written = payload.write_part(part_place(directory, save_id, 0), number=0, count=1)
        commit(directory, writer.completed(payload.draft, [written], save_id))
    except BaseException:
        # The failure may have come after the commit, and then the part is needed.
        with suppress(Exception), closing(Checkpoint(directory)) as now:
            if container.part_name(save_id, 0) not in part_names(now.manifest):
                discard_part(directory, save_id, 0)
        raise


def part_names(manifest: Manifest) -> list[str]:
    parts = manifest.parts
    if parts is UNSET:
        return []
    return [container.part_name(parts.id, number) for number in range(len(parts.sizes))]


def discard_part(directory: Place, save_id: str, number: int) -> None:
    """Tidy up after a save that will never be committed. Nothing depends on this."""
    with suppress(Exception):
        part_place(directory, save_id, number).remove()


def remove(directory: Place, manifest: Manifest) -> None:
    """Delete a checkpoint. The manifest goes first, so that what remains is never one."""
    directory.child(container.MANIFEST_NAME).remove()
    _remove_all(directory, part_names(manifest))
    if not directory.list():
        directory.remove()


def _remove_all(directory: Place, names: Sequence[str]) -> None:
    workers = directory.tuning.workers
    list(ordered_map(lambda name: directory.child(name).remove(), names, workers, 2 * workers))
