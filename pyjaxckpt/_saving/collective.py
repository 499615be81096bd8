"""A save by all processes: agree on the tree, write a part each, commit one manifest."""

import errno
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from .._arrays.table import Piece
from .._errors import MismatchError, UnsupportedError
from .._format import limits
from .._format.manifest import Manifest, Parts, Shard
from .._runtime.gc_pause import no_collection
from .._runtime.progress import Progress
from .._storage.base import Place
from . import agreement, directory
from .peers import Peers, sharing_failure


class Share(NamedTuple):
    """One process's side of a collective save."""

    manifest: Manifest
    pieces: list[Piece]  # to write
    local: list[Piece]  # to compare with the other processes' copies
    level: int | None
    progress: Progress


class Written(msgspec.Struct, array_like=True):
    size: int
    shards: list[tuple[int, list[Shard]]]  # by the number of the array


def write(place: Place, share: Share, peers: Peers, then: Callable[[], None]) -> None:
    """Process 0 calls `then` after the commit, and before the others return."""
    manifest, pieces, _, level, progress = share
    with sharing_failure(peers):
        if peers.index == 0 and place.kind() == "file":
            raise NotADirectoryError(
                errno.ENOTDIR,
                "a collective save writes a directory, and cannot replace a file with one"
                " atomically. Save to another path, or remove the file",
                place.name,
            )
        parts = Parts(_agree(share, peers), [])

    def gather(messages: list[bytes]) -> bytes:
        parts.sizes = merge(manifest, messages)
        directory.check(place, manifest, parts)
        return b""

    def commit() -> None:
        directory.commit(place, manifest, parts)
        then()

    try:
        size = directory.write_part(
            place, parts.id, pieces, level, progress, number=peers.index, count=peers.count
        )
        shards = [(i, array.shards) for i, array in enumerate(manifest.arrays) if array.shards]
        peers.exchange(msgspec.json.encode(Written(size, shards)), gather)
    except BaseException as error:
        if peers.abandon(error):
            directory.discard_part(place, parts.id, peers.index)
        raise
    with sharing_failure(peers):
        peers.conclude(commit)


def merge(manifest: Manifest, messages: list[bytes]) -> list[int]:
    """Give the arrays the shards that each process wrote. Returns the sizes of the parts."""
    if sum(map(len, messages)) > limits.MANIFEST_BYTES:
        raise UnsupportedError(
            "cannot save this tree: its shards take the manifest past the limit of"
            f" {limits.MANIFEST_BYTES:,} bytes. Stack the layers into fewer arrays, or save the"
            " tree as several checkpoints.",
            "limit",
        )
    sizes = []
    for array in manifest.arrays:
        array.shards = []
    with no_collection():
        for message in messages:
            written = msgspec.json.decode(message, type=Written)
            sizes.append(written.size)
            for index, shards in written.shards:
                manifest.arrays[index].shards += shards
    return sizes


def _agree(share: Share, peers: Peers) -> str:
    """Returns the id of the save."""
    if peers.count == 1:
        return directory.new_save_id()
    arrays = agreement.describe_arrays(share.manifest, share.local)

    def compare(fingerprints: list[bytes]) -> bytes:
        odd = next((i for i, one in enumerate(fingerprints) if one != fingerprints[0]), 0)
        return msgspec.json.encode([directory.new_save_id(), odd])

    verdict = peers.exchange(agreement.fingerprint(share.manifest, arrays), compare)
    save_id, odd = msgspec.json.decode(verdict, type=tuple[str, int])
    if not odd:
        return save_id

    def explain(outlines: list[bytes]) -> bytes:
        first, other = (msgspec.json.decode(outlines[i]) for i in (0, odd))
        return agreement.explain(first, other, odd).encode()

    outline = agreement.outline(share.manifest, arrays) if peers.index in (0, odd) else {}
    raise MismatchError(peers.exchange(msgspec.json.encode(outline), explain).decode(), "peer")
