"""The one job behind `save`, `dumps`, `save_async` and `Manager.save`, on one host or many."""

import dataclasses
import errno
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import jax
from msgspec import UNSET, UnsetType

from .._arrays import assignment, host_values, transfers
from .._arrays.assignment import LiveShard
from .._errors import warn
from .._format.graph import paths
from .._format.manifest import Contents, Manifest, Step
from .._io import writer
from .._objects.encoding.encode import Encoded, encode, warn_of_names
from .._storage.base import Place
from .._storage.locate import Location, locate
from .._weights import casts
from . import agreement, background, collective, directories
from .options import SaveOptions, check_timeout
from .payload import Payload
from .peers import Peers, sharing_failure


@dataclasses.dataclass(frozen=True)
class SaveJob:
    """A save whose tree is encoded and checked, and of which nothing is written yet."""

    place: Place
    payload: Payload
    peers: Peers | None  # None unless the save is collective
    replicas: list[LiveShard]  # of arrays that every process holds, and that process 0 writes
    after_commit: Callable[[], None] = lambda: None  # called on one process only

    def run(self) -> None:
        """Write on this thread, after any background saves to the same place."""
        with sharing_failure(self.peers):
            background.wait_for(self.place)
        self.write()

    def start(self, after_commit: Callable[[], None] = lambda: None) -> Future[None]:
        """Take a snapshot of the values, and write it in the background."""
        with sharing_failure(self.peers), transfers.allow_transfers():
            shards = host_values.snapshot(self.payload.shards)
            replicas = self._replicas_after_snapshot(shards)
        # A bar would cut across the program's own output.
        progress = False if self.payload.progress is None else self.payload.progress
        payload = self.payload._replace(shards=shards, progress=progress)
        job = SaveJob(self.place, payload, self.peers, replicas, after_commit)
        return background.submit(self.place, job.write)

    def _replicas_after_snapshot(self, shards: list[LiveShard]) -> list[LiveShard]:
        if self.peers is None or self.peers.index != 0:
            return host_values.snapshot(self.replicas)
        # Process 0 writes them, so the snapshot of its shards has them already.
        replicated = {replica.index for replica in self.replicas}
        return [shard for shard in shards if shard.index in replicated]

    def write(self) -> None:
        """Write and commit now."""
        with transfers.allow_transfers():
            if self.peers is None:
                self._write_alone()
                self.after_commit()
            else:
                collective.write(
                    self.place, self.payload, self.replicas, self.peers, self.after_commit
                )

    def _write_alone(self) -> None:
        if not _is_directory(self.place):
            self.payload.write_file(self.place)
        elif self.payload.draft.step is not UNSET or directories.holds_checkpoint(self.place):
            # A file cannot replace a directory atomically, so it stays a directory.
            directories.write_alone(self.place, self.payload)
        else:
            problem = "a directory that is not a checkpoint. Give the path of a file"
            raise IsADirectoryError(errno.EISDIR, problem, self.place.name)


def prepare_save(
    destination: "Location | Place",
    tree: Any,
    options: SaveOptions,
    step: Step | UnsetType = UNSET,
    foresee_load: Callable[[Encoded], None] = warn_of_names,
) -> SaveJob:
    """Check the options, encode the tree, and find out whether other processes take part.

    `foresee_load` warns of what a load of the tree will lack.
    """
    check_timeout(options.timeout)
    with telling_peers_of_failure(tree, options), transfers.allow_transfers():
        place = locate(destination, options.storage_options)
        level, progress = options.compression_level(), options.checked_progress()
        metadata = options.copy_of_metadata()
        encoded = _encode(tree, options)
        draft, table = _draft(encoded, metadata, step), encoded.table
        foresee_load(encoded)
        _warn_of_foreign_suffix(place)
    is_collective = table.has_global_array() if options.collective is None else options.collective
    peers = Peers(options.timeout) if is_collective else None
    with sharing_failure(peers):
        shards = assignment.shards_to_write(table, draft.arrays, peers is not None)
        replicas = agreement.replicas(table, draft.arrays) if peers else []
    return SaveJob(place, Payload(draft, shards, level, progress), peers, replicas)


def _encode(tree: Any, options: SaveOptions) -> Encoded:
    dtype = casts.float_name(options.dtype)
    encoded = encode(tree, paths.parse_all(options.skip, "skip"))
    if dtype:
        encoded.table.cast(dtype, encoded.graph)
    return options.add_programs(tree, encoded) if options.add_programs else encoded


def _warn_of_foreign_suffix(place: Place) -> None:
    if place.name.lower().endswith((".safetensors", ".npz")):
        warn(
            f"{place.name} will be a pyjaxckpt checkpoint, whatever its name says, and other"
            " libraries will not read it. To write that format, call save_arrays."
        )


def _draft(encoded: Encoded, metadata: dict[str, Any], step: Step | UnsetType) -> Manifest:
    arrays, shardings = encoded.table.records()
    contents = Contents(
        libraries=encoded.libraries,
        metadata=metadata,
        step=step,
        names=encoded.names,
        shardings=shardings,
    )
    return writer.draft(contents, arrays, encoded.graph)


@contextmanager
def telling_peers_of_failure(tree: Any, options: SaveOptions) -> Iterator[None]:
    """If a collective save fails before it has a job, make the other processes raise too."""
    try:
        yield
    except BaseException as error:
        if options.collective or (options.collective is None and _has_global_leaf(tree)):
            Peers(options.timeout).abandon(error)
        raise


def _has_global_leaf(tree: Any) -> bool:
    """Guess whether a tree that could not be encoded would have been saved collectively."""
    with suppress(Exception):
        return jax.distributed.is_initialized() and any(
            isinstance(leaf, jax.Array) and not leaf.sharding.is_fully_addressable
            for leaf in jax.tree.leaves(tree)
        )
    return False


def _is_directory(place: Place) -> bool:
    try:
        return place.kind() == "directory"
    except PermissionError:  # some credentials can only write
        return False
