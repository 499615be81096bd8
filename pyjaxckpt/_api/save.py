"""`save` and `dumps`."""

import errno
import io
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import jax
from msgspec import UNSET

from .._arrays import host_values, transfers
from .._arrays.table import Piece
from .._format.graph.paths import TreePath
from .._format.manifest import Manifest, total_bytes
from .._io import writer
from .._runtime.gc_pause import collection_while, no_collection
from .._runtime.progress import Progress, is_reported, tracking
from .._saving import agreement, background, directory
from .._saving import collective as collective_save
from .._saving.draft import Draft, draft
from .._saving.peers import Peers, check_timeout, sharing_failure
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate


def save(
    path: "Location | Place",
    tree: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    collective: bool | None = None,
    timeout: float = 600,
    storage_options: StorageOptions = None,
) -> None:
    """Write `tree` to `path`. What was there is replaced atomically, or stays as it was.

    Args:
        path: A path, an fsspec URL or a binary file object.
        tree: Any pytree, with its classes, static data and functions.
        metadata: A JSON object of your own, which `info` reads back.
        compress: True for fast lossless compression, or a zstd level from 1 to 22.
        skip: Tree paths to leave out. They load as None.
        progress: False for no bar, or `fn(done_bytes, total_bytes)`.
        collective: Whether all processes save together, into a directory. By default they do
            when some array spans several processes.
        timeout: How many seconds a collective save waits for another process.
        storage_options: Passed to fsspec, for a URL.

    Raises:
        UnsupportedError: Something in `tree` has no data form. Nothing is written.
    """
    with no_collection():
        _finish(
            *begin(path, tree, metadata, compress, skip, collective, timeout, storage_options),
            progress,
        )


def _finish(place: Place, drafted: Draft, peers: Peers | None, progress: Progress) -> None:
    size = total_bytes(drafted.manifest.arrays)
    with collection_while(size, may_wait=peers is not None or not place.opens_snapshots):
        with sharing_failure(peers):
            background.wait_for(place)
        _write_now(place, drafted, peers, progress)


def _write_now(place: Place, drafted: Draft, peers: Peers | None, progress: Progress) -> None:
    with transfers.deliberate():
        plan(place, drafted, peers, progress, in_background=False)()


def dumps(
    tree: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
) -> bytes:
    """The bytes that `save` would write to a file."""
    stream = io.BytesIO()
    _write_now(locate(stream), draft(tree, metadata, compress, skip), None, progress)
    return stream.getvalue()


def begin(
    path: "Location | Place",
    tree: Any,
    metadata: Mapping[str, Any] | None,
    compress: bool | int,
    skip: Iterable[TreePath],
    collective: bool | None,
    timeout: float,
    storage_options: StorageOptions,
) -> tuple[Place, Draft, Peers | None]:
    """Encode the tree, and find out whether other processes take part."""
    check_timeout(timeout)
    try:
        place = locate(path, storage_options)
        drafted = draft(tree, metadata, compress, skip)
    except BaseException as error:
        if collective or (collective is None and _has_global_leaf(tree)):
            Peers(timeout).abandon(error)
        raise
    if collective is None:
        collective = drafted.table.has_global_array()
    return place, drafted, Peers(timeout) if collective else None


def _has_global_leaf(tree: Any) -> bool:
    """The best guess, for a tree that could not be encoded."""
    with suppress(Exception):
        return jax.distributed.is_initialized() and any(
            isinstance(leaf, jax.Array) and not leaf.sharding.is_fully_addressable
            for leaf in jax.tree.leaves(tree)
        )
    return False


def plan(
    place: Place,
    drafted: Draft,
    peers: Peers | None,
    progress: Progress,
    *,
    in_background: bool,
    then: Callable[[], None] = lambda: None,
) -> Callable[[], None]:
    """The rest of the save, as a job. One process calls `then` after the commit."""
    manifest, table, level = drafted
    if in_background and progress is None:
        progress = False  # a bar would cut across the program's own output
    with sharing_failure(peers), no_collection():
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise TypeError(f"progress is None, a bool or fn(done, total), not {progress!r}")
        pieces = table.pieces(peers is not None)
        local = agreement.local_pieces(table) if peers and peers.index else []
        if in_background:
            with transfers.deliberate():
                pieces, local = host_values.snapshot(pieces), host_values.snapshot(local)
    if peers is None:
        return partial(_write_alone, place, manifest, pieces, level, progress, then)
    if peers.index == 0:  # it writes all the local arrays, so it has them already
        spread = {entry.path for i, entry in enumerate(table.entries) if table.is_global(i)}
        local = [piece for piece in pieces if piece.array.path not in spread]
    share = collective_save.Share(manifest, pieces, local, level, progress)
    return partial(collective_save.write, place, share, peers, then)


def _write_alone(
    place: Place,
    manifest: Manifest,
    pieces: list[Piece],
    level: int | None,
    progress: Progress,
    then: Callable[[], None],
) -> None:
    if not _is_directory(place):
        total = total_bytes(manifest.arrays) if is_reported(progress) else 0
        with tracking(progress, total, "Saving") as advance:
            writer.write_file(place, manifest, host_values.blobs(pieces), level, advance)
    elif manifest.step is not UNSET or directory.holds_checkpoint(place):
        # A file cannot replace a directory atomically, so it stays a directory.
        directory.write_one_part(place, manifest, pieces, level, progress)
    else:
        problem = "a directory that is not a checkpoint. Give the path of a file"
        raise IsADirectoryError(errno.EISDIR, problem, place.name)
    then()


def _is_directory(place: Place) -> bool:
    try:
        return place.kind() == "directory"
    except PermissionError:  # some credentials can only write
        return False


def save_async(
    path: "Location | Place",
    tree: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    collective: bool | None = None,
    timeout: float = 600,
    storage_options: StorageOptions = None,
) -> Future[None]:
    """Like `save`, but returns as soon as `tree` may be donated, deleted or changed.

    A tree that cannot be saved raises here. Any later failure is raised by the future's
    `result()`. Saves run in the order of their calls, and a program that ends normally finishes
    them. Until it is written, each holds a host copy of its accelerator and NumPy arrays.
    """
    place, drafted, peers = begin(
        path, tree, metadata, compress, skip, collective, timeout, storage_options
    )
    return background.submit(place, plan(place, drafted, peers, progress, in_background=True))
