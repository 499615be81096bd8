"""A save into a directory, by one process or all: agree, write the parts, commit one manifest."""

import errno
import itertools
from collections.abc import Callable
from contextlib import ExitStack, suppress

import msgspec

from .._errors import MismatchError, UnsupportedError
from .._format import container, limits
from .._format.manifest import Manifest
from .._io import local_files, writer
from .._runtime.gc_pause import deferred_collection
from .._storage.base import Place
from .._storage.local import LocalPlace
from . import agreement, background, directories, step_locks
from .payload import Payload
from .peers import Peers, Turn, sharing_failure


def write(
    place: Place,
    payload: Payload,
    replicas: agreement.Replicas,
    peers: Peers,
    after_commit: Callable[[], None],
) -> None:
    """Do this process's share. Process 0 calls `after_commit` before the others return."""

    def commit() -> None:
        assert manifest is not None
        try:
            directories.commit(place, manifest)
        except BaseException:
            # A request to a store goes on when it is interrupted, and its reply can be lost.
            if peers.count == 1 and isinstance(place, LocalPlace):
                directories.discard_unless_committed(place, save_id)
            raise
        after_commit()

    with ExitStack() as stack, sharing_failure(peers):
        if peers.index == 0:
            _refuse_to_replace_a_file(place)
        save_id, has_local = _agree(payload, replicas, peers)
        stack.enter_context(step_locks.claiming(place))
        manifest = _write_files(place, payload, peers, save_id, has_local)
        peers.conclude(commit)
    if payload.increment:
        payload.increment.note_commit()


def _refuse_to_replace_a_file(place: Place) -> None:
    with suppress(PermissionError):  # some credentials can only write
        if place.kind() == "file":
            raise NotADirectoryError(
                errno.ENOTDIR,
                "a save that is collective or has local state writes a directory, and cannot"
                " replace a file with one atomically. Save to another path, or remove the file",
                place.name,
            )


def _write_files(
    place: Place, payload: Payload, peers: Peers, save_id: str, has_local: bool
) -> Manifest | None:
    """Write all but the manifest, which process 0 gets back complete."""
    manifest = None

    def gather(messages: list[bytes]) -> bytes:
        nonlocal manifest
        reports = [msgspec.json.decode(message, type=list[msgspec.Raw]) for message in messages]
        manifest = merge(payload.draft, [bytes(part) for own in reports for part in own], save_id)
        writers = [process for process, own in enumerate(reports) for _ in own]
        directories.check(place, manifest, writers)
        return b""

    names: list[str] = []  # of the files that this process may have made
    last_round = peers.round + (payload.increment is not None)
    try:
        if has_local:
            assert payload.local is not None
            names.append(local_files.name_for(save_id, peers.index, peers.count))
            payload.local.write_file(directories.new_file(place, names[-1]))
        written = _write_parts(place, payload, peers, save_id, names)
        peers.exchange(msgspec.json.encode(written), gather)
    except BaseException as error:
        peers.abandon(error)
        if not peers.may_have_passed(last_round):  # after which process 0 commits
            directories.discard(place, names)
        raise
    return manifest


def _write_parts(
    place: Place, payload: Payload, peers: Peers, save_id: str, names: list[str]
) -> list[writer.WrittenBlobs]:
    if payload.increment is None:
        names.append(container.part_name(save_id, peers.index))
        part = directories.new_file(place, names[-1])
        return [payload.write_part(part, peers.index, peers.count)]

    def number_the_parts(counts: list[bytes]) -> bytes:
        return msgspec.json.encode([0, *itertools.accumulate(map(int, counts))])

    plan = payload.increment.plan(payload.shards)
    first = msgspec.json.decode(peers.exchange(b"%d" % len(plan), number_the_parts))[peers.index]
    names += [container.part_name(save_id, first + offset) for offset in range(len(plan))]
    names.append(directories.digests_name(save_id, peers.index))
    return payload.increment.write(plan, place, save_id, first, payload.progress)


def act_once(turn: Turn, description: str, action: Callable[[], None]) -> None:
    """Have process 0 do something that all processes ask for, while the others wait."""

    def compare(messages: list[bytes]) -> bytes:
        if len(set(messages)) > 1:
            raise MismatchError(
                f"process 0 called {description}, and another process did not. Every process must"
                " make the same calls in the same order.",
                "peer",
            )
        return b""

    if turn.involves_others:
        background.wait_for(None)
    peers = turn.take()
    with sharing_failure(peers):
        peers.meet(description.encode(), compare)
        peers.conclude(action)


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


class _Offer(msgspec.Struct, array_like=True):
    fingerprint: bytes
    is_incremental: bool
    has_local: bool


def _agree(payload: Payload, replicas: agreement.Replicas, peers: Peers) -> tuple[str, bool]:
    """Make sure that all processes hold the same tree.

    Returns one new id for all of them, and whether any has local state.
    """
    if peers.count == 1:
        return directories.new_save_id(), payload.has_local
    draft = payload.draft
    arrays = agreement.describe_arrays(draft, replicas)

    def compare(messages: list[bytes]) -> bytes:
        offers = [msgspec.json.decode(message, type=_Offer) for message in messages]
        if len({offer.is_incremental for offer in offers}) > 1:
            raise MismatchError("give every process the same value of `incremental`.", "peer")
        fingerprints = [offer.fingerprint for offer in offers]
        odd = next((i for i, one in enumerate(fingerprints) if one != fingerprints[0]), 0)
        has_local = any(offer.has_local for offer in offers)
        return msgspec.json.encode([directories.new_save_id(), has_local, odd])

    is_incremental = payload.increment is not None
    offer = _Offer(agreement.fingerprint(draft, arrays), is_incremental, payload.has_local)
    verdict = peers.meet(msgspec.json.encode(offer), compare)
    save_id, has_local, odd = msgspec.json.decode(verdict, type=tuple[str, bool, int])
    if not odd:
        return save_id, has_local

    def explain(outlines: list[bytes]) -> bytes:
        first, other = (msgspec.json.decode(outlines[i]) for i in (0, odd))
        return agreement.explain(first, other, odd).encode()

    outline = agreement.outline(draft, arrays) if peers.index in (0, odd) else {}
    raise MismatchError(peers.exchange(msgspec.json.encode(outline), explain).decode(), "peer")
