"""The one job behind `save`, `dumps`, `save_async` and `Manager.save`, on one host or many."""

import dataclasses
import errno
import functools
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

import jax
from msgspec import UNSET, UnsetType

from .._arrays import assignment, transfers
from .._errors import UnsupportedError
from .._format.manifest import Step, total_bytes
from .._objects.encoding.encode import Encoded, refuse_superseded, warn_of_names
from .._runtime import journal
from .._source.attaching import attach_source
from .._storage import background, urls
from .._storage.base import Place
from .._storage.locate import Location, locate
from . import agreement, collective, directories, manifest_size, step_locks
from .agreement import Replicas
from .manifest_builder import Drafter
from .metadata import as_json_object
from .options import SaveOptions, check_timeout
from .payload import Payload
from .peers import Turn
from .result import SaveResult


@dataclasses.dataclass(frozen=True)
class SaveJob:
    """A save whose tree is encoded and checked, and of which nothing is written yet."""

    place: Place
    payload: Payload
    turn: Turn
    replicas: Replicas  # which must be equal on every process
    called_at: float  # by time.monotonic
    manifest_share: int = 0  # how many bytes this process adds to a collective save's manifest
    after_commit: Callable[[], None] = lambda: None  # called on one process only

    def run(self) -> None:
        """Write on this thread, after the background saves to the same place."""
        with self.turn.refused_on_error():
            self._meet()
        try:
            background.wait_for(self.place)
        except BaseException as error:
            if self.turn.peers:
                self.turn.peers.abandon(error)
            raise
        if journal.LOGGER.isEnabledFor(logging.INFO):
            self._write_and_tell(None)
        else:  # the figures of a large tree take time to add up
            self.write()

    def start(self, group: background.Group | None = None) -> Future[SaveResult]:
        """Take a snapshot of the values, and write it in the background."""
        with self.turn.refused_on_error():
            job = self.snapshot()
            job._meet()
        write = functools.partial(job._write_and_tell, time.monotonic() - self.called_at)
        return background.submit(self.place, write, group)

    def _meet(self) -> None:
        if self.turn.is_collective:
            collective.meet(self.turn, "save", self.manifest_share)

    def _write_and_tell(self, held_seconds: float | None) -> SaveResult:
        draft, name = self.payload.draft, self.place.name
        step = None if draft.step is UNSET else draft.step.number
        try:
            self.write()
        except BaseException as error:
            journal.note("failure", name, f"the save failed: {error}", logging.ERROR, step=step)
            if step is not None:
                error.add_note(f"Raised by the background save of step {step}.")
            raise
        nbytes, seconds = total_bytes(draft.arrays), time.monotonic() - self.called_at
        held = seconds if held_seconds is None else held_seconds
        text = f"saved {nbytes:,} bytes in {seconds:.3f} s, and held the caller for {held:.3f} s"
        journal.note(
            "save", name, text, step=step, nbytes=nbytes, seconds=seconds, held_seconds=held
        )
        return SaveResult(name, nbytes, held, seconds)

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
                peers = self.turn.peers or self.turn.take()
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
    called_at = time.monotonic()
    turn = turn or Turn(urls.shown(str(destination)), options.collective, options.timeout)
    drafter = drafter or Drafter()
    with turn.refused_on_error(), transfers.allow_transfers():
        place = locate(destination, options.storage_options)
        turn.target = place.identity()
        check_timeout(options.timeout)
        place = place.with_timeout(options.timeout)
        _refuse_foreign_suffix(place)
        place.check_link_to_folder()
        level = options.compression_level()
        progress = options.checked_progress()
        metadata = as_json_object(options.metadata)
        encoded = drafter.encode(tree, options)
        as_stored = attach_source(encoded, options.source)
        draft = drafter.draft(as_stored, metadata, step)
        table = encoded.table
        refuse_superseded(encoded.names)
        if foresee_load:
            foresee_load(encoded)
        else:
            warn_of_names(as_stored)
        if turn.is_collective is None:
            turn.is_collective = table.has_global_array()
        shards = assignment.shards_to_write(table, draft.arrays, turn.involves_others)
        replicas = agreement.replicas(table, draft.arrays) if turn.involves_others else Replicas()
        payload = Payload(draft, shards, level, progress)
        share = _manifest_share(payload, turn) if turn.is_collective else 0
        return SaveJob(place, payload, turn, replicas, called_at, share)


def _manifest_share(payload: Payload, turn: Turn) -> int:
    process, count = (jax.process_index(), jax.process_count()) if turn.involves_others else (0, 1)
    share = manifest_size.of_shards(payload.shards, payload.level is not None, count)
    return share if process else share + manifest_size.of_draft(payload.draft, count)


def _refuse_foreign_suffix(place: Place) -> None:
    if place.name.lower().endswith((".safetensors", ".npz")):
        raise UnsupportedError(
            f"{place.name} is named like another library's file, and save writes only pyjaxckpt"
            " checkpoints. To write that format, call save_arrays. Otherwise end the name in"
            " .jaxckpt.",
            "usage",
        )


def _kind_of(place: Place) -> Literal["file", "directory"] | None:
    try:
        return place.kind()
    except PermissionError:  # some credentials can only write
        return None
