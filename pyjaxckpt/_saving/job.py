"""The one job behind `save`, `dumps`, `save_async` and `Manager.save`, on one host or many."""

import dataclasses
import errno
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from msgspec import UNSET, UnsetType

from .._arrays import assignment, transfers
from .._errors import warn
from .._format.manifest import Step
from .._objects.encoding.encode import Encoded, refuse_superseded, warn_of_names
from .._source.attaching import attach_source
from .._storage import urls
from .._storage.base import Place
from .._storage.locate import Location, locate
from . import agreement, background, collective, directories, step_locks
from .agreement import Replicas
from .manifest_builder import Drafter
from .options import SaveOptions, check_timeout
from .payload import Payload
from .peers import Turn


@dataclasses.dataclass(frozen=True)
class SaveJob:
    """A save whose tree is encoded and checked, and of which nothing is written yet."""

    place: Place
    payload: Payload
    turn: Turn
    replicas: Replicas  # which must be equal on every process
    after_commit: Callable[[], None] = lambda: None  # called on one process only

    def run(self) -> None:
        """Write on this thread, after the background saves that must come first."""
        with self.turn.refused_on_error():
            background.wait_for(None if self.turn.involves_others else self.turn.target)
            self.write()

    def start(self) -> Future[None]:
        """Take a snapshot of the values, and write it in the background."""
        with self.turn.refused_on_error():
            return background.submit(self.turn.target, self.snapshot().write)

    def snapshot(self) -> "SaveJob":
        """The same job, with values that the caller can no longer change."""
        with transfers.allow_transfers():
            payload = self.payload.snapshot()
            replicas = self.replicas.snapshot(payload.shards)
        return dataclasses.replace(self, payload=payload, replicas=replicas)

    def write(self) -> None:
        """Write and commit now."""
        with transfers.allow_transfers():
            if self.turn.is_collective or self._needs_a_directory():
                peers = self.turn.take()
                collective.write(self.place, self.payload, self.replicas, peers, self.after_commit)
                return
            with step_locks.claiming(self.place):
                self.payload.write_file(self.place)
            self.after_commit()

    def _needs_a_directory(self) -> bool:
        if self.payload.has_local or self.payload.increment:
            return True
        if _kind_of(self.place) != "directory":
            return False
        # A file cannot replace a directory atomically, so it stays a directory.
        if self.payload.draft.step is not UNSET or directories.holds_checkpoint(self.place):
            return True
        problem = "a directory that is not a checkpoint. Give the path of a file"
        raise IsADirectoryError(errno.EISDIR, problem, self.place.name)


def prepare_save(
    destination: "Location | Place",
    tree: Any,
    options: SaveOptions,
    step: Step | UnsetType = UNSET,
    foresee_load: Callable[[Encoded], None] | None = None,
    turn: Turn | None = None,
    drafter: Drafter | None = None,
) -> SaveJob:
    """Check the options, encode the tree, and find out whether other processes take part.

    `foresee_load` warns of what a load of the tree will lack. `turn` is for a caller that has
    checks of its own, of whose failure the other processes must hear too.
    """
    turn = turn or Turn(urls.shown(str(destination)), options.collective, options.timeout)
    drafter = drafter or Drafter()
    with turn.refused_on_error(), transfers.allow_transfers():
        place = locate(destination, options.storage_options)
        turn.target = background.target_of(place)
        check_timeout(options.timeout)
        level = options.compression_level()
        progress = options.checked_progress()
        metadata = options.copy_of_metadata()
        encoded = drafter.encode(tree, options)
        as_stored = attach_source(encoded, options.source)
        draft = drafter.draft(as_stored, metadata, step)
        table = encoded.table
        refuse_superseded(encoded.names)
        if foresee_load:
            foresee_load(encoded)
        else:
            warn_of_names(as_stored)
        _warn_of_foreign_suffix(place)
        if turn.is_collective is None:
            turn.is_collective = table.has_global_array()
        shards = assignment.shards_to_write(table, draft.arrays, turn.involves_others)
        replicas = agreement.replicas(table, draft.arrays) if turn.involves_others else Replicas()
        return SaveJob(place, Payload(draft, shards, level, progress), turn, replicas)


def _warn_of_foreign_suffix(place: Place) -> None:
    if place.name.lower().endswith((".safetensors", ".npz")):
        warn(
            f"{place.name} will be a pyjaxckpt checkpoint, whatever its name says, and other"
            " libraries will not read it. To write that format, call save_arrays."
        )


def _kind_of(place: Place) -> Literal["file", "directory"] | None:
    try:
        return place.kind()
    except PermissionError:  # some credentials can only write
        return None
