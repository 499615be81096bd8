"""The processes of one collective save, talking through `jax.distributed`'s key-value store.

They talk in rounds. Each sends a message to process 0, which answers all with one verdict. Any
process may instead set the verdict to a failure. A key can be set only once, so all see the same
outcome. No device takes part, which lets this run beside a training step.

Saves are paired by their turn, which is their place in the order of calls. The store keeps each
process's count, so one that is restarted never has a turn twice. A save that is refused
takes its turn too. If it was refused before it was known to be collective, its failure says so
and names its target, and a process that is saving elsewhere passes on to the next turn.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import msgspec

from .._arrays import jax_internals
from .._errors import CheckpointError, PeerTimeoutError
from .jax_internals import process_count
from .peer_failures import FAILED, OK, Failure, as_unicode

_POLL_SECONDS = 0.5  # a wait inside the client hears neither Ctrl-C nor another key


class _Turns:
    """This process's count, with one coordinator."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.were_passed_over = False
        self._key = f"pyjaxckpt/turns/{jax.process_index()}"
        self._taken = int(_value_of(client, self._key) or 0)
        if self._taken:
            self._pass_what_timed_out()

    def _pass_what_timed_out(self) -> None:
        """After a restart: the others have given up on those saves, and have gone on."""
        for turn in itertools.count(self._taken):
            verdict = _value_of(self.client, f"pyjaxckpt/{turn}/0/verdict")
            if verdict is None:
                return
            failure = Failure.in_verdict(verdict)
            if failure is None or failure.kind == PeerTimeoutError.__name__:
                self._taken = turn + 1

    def take(self) -> int:
        self.move(1)
        return self._taken - 1

    def move(self, count: int) -> None:
        self._taken += count
        self.client.key_value_set_bytes(self._key, b"%d" % self._taken, allow_overwrite=True)


_turns_with = functools.lru_cache(maxsize=1)(_Turns)


def _value_of(client: Any, key: str) -> bytes | None:
    try:
        return bytes(client.key_value_try_get_bytes(key))
    except RuntimeError as error:
        if not jax_internals.has_status(error, "NOT_FOUND"):
            raise
    return None


class _NotOurTurn(Exception):
    """Another process has used this turn for a save of its own, which it refused."""


class Turn:
    """One call's place in the order of collective saves. It is taken exactly once."""

    def __init__(self, target: str, is_collective: bool | None, timeout: float) -> None:
        self.target = target
        self.timeout = timeout
        self.is_collective = is_collective  # None until the tree has shown it
        self.peers: Peers | None = None  # once it is taken

    @property
    def involves_others(self) -> bool:
        return bool(self.is_collective) and process_count() > 1

    def take(self) -> "Peers":
        self.peers = Peers(self.target, self.timeout, self.involves_others)
        return self.peers

    @contextmanager
    def refused_on_error(self) -> Iterator[None]:
        """If this call fails before it has taken its turn, make the other processes raise too."""
        try:
            yield
        except BaseException as error:
            may_be_awaited = self.is_collective is not False and jax.distributed.is_initialized()
            if may_be_awaited and self.peers is None and process_count() > 1:
                failure = Failure.of(error, as_unicode(self.target), self.is_collective is None)
                self.peers = Peers(self.target, self.timeout, True)
                self.peers.refuse(failure)
            raise


class Peers:
    """This process's side of one save. It may also be the only process."""

    def __init__(self, target: str, timeout: float, involves_others: bool) -> None:
        self.index = 0
        self.count = 1
        self.round = 0
        self._target = as_unicode(target)
        self._timeout = timeout
        self._client: Any = None
        if not involves_others:
            return
        self.index = jax.process_index()
        self.count = jax.process_count()
        self._client = jax_internals.coordinator()
        if self._client is None:
            raise CheckpointError(
                "a collective save needs jax.distributed. Call jax.distributed.initialize first.",
                "peer",
            )
        self._turns = _turns_with(self._client)
        self._take_next_turn()

    def _take_next_turn(self) -> None:
        self._prefix = f"pyjaxckpt/{self._turns.take()}"

    def _pass_over_turn(self) -> None:
        self._turns.were_passed_over = True
        self._take_next_turn()

    def meet(self, message: bytes, decide: Callable[[list[bytes]], bytes]) -> bytes:
        """The first round, which also finds the turn that all processes are at."""

        def check_and_decide(greetings: list[bytes]) -> bytes:
            decode = msgspec.json.Decoder(tuple[str, bool, bytes]).decode
            targets, passed_over, messages = zip(*map(decode, greetings))
            if any(passed_over) and len(set(targets)) > 1:
                raise CheckpointError(
                    "one process has refused a save, and the processes name different paths, so"
                    " their saves can no longer be paired. Give all of them the same path.",
                    "peer",
                )
            return decide(list(messages))

        if self._client is None:
            return decide([message])
        while True:
            greeting = msgspec.json.encode([self._target, self._turns.were_passed_over, message])
            try:
                return self.exchange(greeting, check_and_decide)
            except _NotOurTurn:
                self._pass_over_turn()

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{self.round}/{name}"

    def exchange(self, message: bytes, decide: Callable[[list[bytes]], bytes]) -> bytes:
        """One round. Process 0 calls `decide` on everyone's message, and all get its answer."""
        if self._client is None:
            return decide([message])
        deadline = time.monotonic() + self._timeout
        if self.index == 0:
            others = [self._receive(f"from/{i}", deadline) for i in range(1, self.count)]
            self._client.key_value_delete(self._key("from/"))
            answer = self._read(self._settle(OK + decide([message, *others])))
        else:
            self._client.key_value_set_bytes(self._key(f"from/{self.index}"), OK + message)
            answer = self._receive("verdict", deadline)
        self.round += 1
        return answer

    def conclude(self, action: Callable[[], None]) -> None:
        """The last round: process 0 does what can no longer be called off, and the others wait."""
        if self.index == 0:
            action()
            if self._client is not None:
                self._read(self._settle(OK))
            return
        verdict = self._wait("verdict", time.monotonic() + self._timeout)
        if verdict is not None:
            self._read(verdict)
        else:
            self._time_out(
                f"process 0 did not confirm the commit within {self._timeout:g} s. The checkpoint"
                " is whole, and is either the old version or the new."
            )

    def abandon(self, error: BaseException) -> None:
        """Make the others raise too."""
        if self._client is not None:
            self.refuse(Failure.of(error, self._target))

    def refuse(self, failure: Failure) -> None:
        with suppress(RuntimeError):  # the coordinator is gone, and JAX will end the others
            first = Failure.in_verdict(self._settle(failure.as_verdict()))
            while first is not None and self._is_of_another_save(first):
                self._pass_over_turn()
                first = Failure.in_verdict(self._settle(failure.as_verdict()))
            if first is None:  # this round has passed, so the next one fails
                self.round += 1
                self._settle(failure.as_verdict())
            elif failure.may_be_local and first.target != self._target:
                self._turns.move(-1)  # this process has yet to come to the save that failed here

    def may_have_passed(self, round_number: int) -> bool:
        """After `abandon`: whether another process may have heard that this round went well."""
        if self._client is None or self.round < round_number:
            return False
        with suppress(RuntimeError):
            key = f"{self._prefix}/{round_number}/verdict"
            return not self._client.key_value_try_get_bytes(key).startswith(FAILED)
        return True

    def _is_of_another_save(self, failure: Failure) -> bool:
        return failure.may_be_local and failure.target != self._target

    def _read(self, value: bytes) -> bytes:
        failure = Failure.in_verdict(value)
        if failure is None:
            return value[1:]
        raise _NotOurTurn if self._is_of_another_save(failure) else failure.error()

    def _settle(self, verdict: bytes) -> bytes:
        """The round's verdict: this one, unless another came first."""
        try:
            self._client.key_value_set_bytes(self._key("verdict"), verdict)
        except RuntimeError:
            first = self._peek("verdict")
            if first is None:
                raise
            return first
        return verdict

    def _peek(self, name: str) -> bytes | None:
        return _value_of(self._client, self._key(name))

    def _wait(self, name: str, deadline: float) -> bytes | None:
        """The key's value, or the verdict if that comes first."""
        while (left := deadline - time.monotonic()) > 0:
            try:
                milliseconds = 1 + int(1000 * min(left, _POLL_SECONDS))
                return self._client.blocking_key_value_get_bytes(self._key(name), milliseconds)
            except RuntimeError as error:
                if not jax_internals.has_status(error, "DEADLINE_EXCEEDED"):
                    raise
            verdict = None if name == "verdict" else self._peek("verdict")
            if verdict:
                return verdict
        return self._peek(name)

    def _receive(self, name: str, deadline: float) -> bytes:
        value = self._wait(name, deadline)
        if value is not None:
            return self._read(value)
        silent = [i for i in range(1, self.count) if self._peek(f"from/{i}") is None]
        if self.index in silent or not silent:  # process 0 has taken the messages, or could have
            silent = [0]
        return self._time_out(
            f"no word from process {', '.join(map(str, silent[:8]))} within {self._timeout:g} s,"
            " so nothing was committed. Every process must make the same collective saves in the"
            " same order. If it is only slow, raise `timeout`."
        )

    def _time_out(self, message: str) -> bytes:
        """Make every process raise a timeout, unless the answer comes at the last moment."""
        error = PeerTimeoutError(message)
        failure = Failure.of(error, self._target).as_verdict()
        verdict = self._settle(failure)
        if verdict is failure:
            raise error
        return self._read(verdict)


@contextmanager
def sharing_failure(peers: Peers) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        peers.abandon(error)
        raise
