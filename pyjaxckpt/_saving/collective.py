"""A save into a directory, by one process or all: agree, write the parts, commit one manifest."""

import functools
import itertools
from collections.abc import Callable, Mapping
from contextlib import ExitStack

import msgspec

from .._errors import MismatchError, StepExistsError
from .._format import container, step_facts
from .._format.manifest import Manifest
from .._io import local_files, writer
from .._runtime.gc_pause import deferred_collection
from .._storage.base import Place
from .._storage.local import LocalPlace
from . import agreement, directories, manifest_size, replica_samples, step_locks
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
            directories.commit(place, manifest, payload.is_exclusive)
        except BaseException as error:
            # A request to a store goes on when it is interrupted, and its reply can be lost.
            is_settled = peers.count == 1 and isinstance(place, LocalPlace)
            if is_settled or isinstance(error, StepExistsError):
                directories.discard_unless_committed(place, save_id)
            raise
        after_commit()

    with ExitStack() as stack, sharing_failure(peers):
        if peers.index == 0:
            directories.refuse_to_replace_a_file(place)
        save_id, has_local = _agree(payload, replicas, peers)
        if has_local:
            payload = payload._replace(draft=_with_local_count(payload.draft, peers.count))
        stack.enter_context(step_locks.claiming(place))
        manifest = _write_files(place, payload, peers, save_id, has_local)
        peers.conclude(commit)
    if payload.increment:
        payload.increment.note_commit()


def _with_local_count(draft: Manifest, count: int) -> Manifest:
    facts = step_facts.read(draft.libraries)
    return step_facts.added_to(draft, msgspec.structs.replace(facts, local=count))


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


def meet(turn: Turn, call: str, manifest_share: int = 0) -> Peers:
    """Wait, on the caller's thread, until every process has made this call and none refused it.

    So a refusal is raised by the same call everywhere, and a retry is everyone's or no one's.
    """

    def compare(messages: list[bytes]) -> bytes:
        calls, shares = zip(*map(msgspec.json.Decoder(tuple[str, int]).decode, messages))
        if len(set(calls)) > 1:
            raise MismatchError(
                f"process 0 called {call}, and another process did not. Every process must"
                " make the same calls in the same order.",
                "peer",
            )
        manifest_size.check(sum(shares))
        return b""

    peers = turn.take()
    with sharing_failure(peers):
        peers.meet(msgspec.json.encode([call, manifest_share]), compare)
    return peers


def act_once(turn: Turn, call: str, action: Callable[[], None]) -> None:
    """Have process 0 do something that all processes ask for, while the others wait."""
    peers = meet(turn, call)
    with sharing_failure(peers):
        peers.conclude(action)


def merge(draft: Manifest, messages: list[bytes], save_id: str) -> Manifest:
    """Complete the manifest from each process's report of what it wrote."""
    manifest_size.check(sum(map(len, messages)))
    with deferred_collection():
        parts = [msgspec.json.decode(message, type=writer.WrittenBlobs) for message in messages]
        return writer.completed(draft, parts, save_id)


class _Offer(msgspec.Struct, array_like=True):
    fingerprint: bytes
    is_incremental: bool
    has_local: bool
    samples: dict[str, str]


class _Verdict(msgspec.Struct, array_like=True):
    save_id: str
    has_local: bool
    odd: int  # a process whose tree is not that of process 0, or 0
    dispute: tuple[str, int, int] | None  # about replicas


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
        dispute = replica_samples.first_dispute([offer.samples for offer in offers])
        return msgspec.json.encode(_Verdict(directories.new_save_id(), has_local, odd, dispute))

    offer = _Offer(
        fingerprint=agreement.fingerprint(draft, arrays),
        is_incremental=payload.increment is not None,
        has_local=payload.has_local,
        samples=replica_samples.digests(replicas.samples),
    )
    answer = peers.exchange(msgspec.json.encode(offer), compare)
    verdict = msgspec.json.decode(answer, type=_Verdict)
    if verdict.odd:
        explain = functools.partial(agreement.explain, process=verdict.odd)
        raise _mismatch(peers, (0, verdict.odd), lambda: agreement.outline(draft, arrays), explain)
    if verdict.dispute:
        group, first, second = verdict.dispute
        explain = functools.partial(replica_samples.explain, first=first, second=second)
        raise _mismatch(peers, (first, second), lambda: replicas.samples[group], explain)
    return verdict.save_id, verdict.has_local


def _mismatch(
    peers: Peers,
    pair: tuple[int, int],
    details: Callable[[], Mapping[str, str]],
    explain: Callable[..., str],
) -> MismatchError:
    """One more round, in which two processes that disagree send their details."""

    def compare(messages: list[bytes]) -> bytes:
        return explain(*(msgspec.json.decode(messages[process]) for process in pair)).encode()

    message = msgspec.json.encode(details() if peers.index in pair else {})
    return MismatchError(peers.exchange(message, compare).decode(), "peer")
