"""A save by all processes: agree on the tree, write a part each, commit one manifest."""

import errno
from collections.abc import Callable

import msgspec

from .._arrays.assignment import LiveShard
from .._errors import MismatchError, UnsupportedError
from .._format import limits
from .._format.manifest import Manifest
from .._io import writer
from .._runtime.gc_pause import deferred_collection
from .._storage.base import Place
from . import agreement, directories
from .payload import Payload
from .peers import Peers, sharing_failure


def write(
    place: Place,
    payload: Payload,
    replicas: list[LiveShard],
    peers: Peers,
    after_commit: Callable[[], None],
) -> None:
    """Do this process's share. Process 0 calls `after_commit` before the others return."""
    with sharing_failure(peers):
        if peers.index == 0 and place.kind() == "file":
            raise NotADirectoryError(
                errno.ENOTDIR,
                "a collective save writes a directory, and cannot replace a file with one"
                " atomically. Save to another path, or remove the file",
                place.name,
            )
        save_id = _agree_on_save_id(payload.draft, replicas, peers)
    manifest = payload.draft

    def gather(messages: list[bytes]) -> bytes:
        nonlocal manifest
        manifest = merge(payload.draft, messages, save_id)
        directories.check(place, manifest)
        return b""

    def commit() -> None:
        directories.commit(place, manifest)
        after_commit()

    try:
        part = directories.part_place(place, save_id, peers.index)
        written = payload.write_part(part, peers.index, peers.count)
        peers.exchange(msgspec.json.encode(written), gather)
    except BaseException as error:
        if peers.abandon(error):
            directories.discard_part(place, save_id, peers.index)
        raise
    with sharing_failure(peers):
        peers.conclude(commit)


def merge(draft: Manifest, messages: list[bytes], save_id: str) -> Manifest:
    """Complete the manifest from each process's report of what it wrote."""
    if sum(map(len, messages)) > limits.MANIFEST_BYTES:
        raise UnsupportedError(
            "cannot save this tree: its shards take the manifest past the limit of"
            f" {limits.MANIFEST_BYTES:,} bytes. Stack the layers into fewer arrays, or save the"
            " tree as several checkpoints.",
            "limit",
        )
    with deferred_collection():
        parts = [msgspec.json.decode(message, type=writer.WrittenBlobs) for message in messages]
        return writer.completed(draft, parts, save_id)


def _agree_on_save_id(draft: Manifest, replicas: list[LiveShard], peers: Peers) -> str:
    """Make sure that all processes hold the same tree, and give them one new id."""
    if peers.count == 1:
        return directories.new_save_id()
    arrays = agreement.describe_arrays(draft, replicas)

    def compare(fingerprints: list[bytes]) -> bytes:
        odd = next((i for i, one in enumerate(fingerprints) if one != fingerprints[0]), 0)
        return msgspec.json.encode([directories.new_save_id(), odd])

    verdict = peers.exchange(agreement.fingerprint(draft, arrays), compare)
    save_id, odd = msgspec.json.decode(verdict, type=tuple[str, int])
    if not odd:
        return save_id

    def explain(outlines: list[bytes]) -> bytes:
        first, other = (msgspec.json.decode(outlines[i]) for i in (0, odd))
        return agreement.explain(first, other, odd).encode()

    outline = agreement.outline(draft, arrays) if peers.index in (0, odd) else {}
    raise MismatchError(peers.exchange(msgspec.json.encode(outline), explain).decode(), "peer")
