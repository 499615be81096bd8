"""The processes of one collective save, talking through `jax.distributed`'s key-value store.

They talk in rounds. Each sends a message to process 0, which answers all with one verdict. Any
process may instead set the verdict to a failure. A key can be set only once, so all see the same
outcome. No device takes part, which lets this run beside a training step.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import msgspec

from .. import _errors
from .._arrays import jax_internals
from .._errors import CheckpointError, PeerTimeoutError

_POLL_SECONDS = 0.5  # a wait inside the client hears neither Ctrl-C nor another key
_OK, _FAILED = b"+", b"-"
_SHARED_ERRORS = {
    kind.__name__: kind
    for kind in (
        _errors.MismatchError,
        _errors.PeerTimeoutError,
        _errors.StepExistsError,
        _errors.UnsupportedError,
    )
}
_saves = itertools.count()


class _Failure(msgspec.Struct):
    """An exception, in a form from which the others can raise one that is caught alike."""

    process: int
    kind: str
    message: str
    code: str
    errno: int

    @classmethod
    def spell(cls, process: int, error: BaseException) -> bytes:
        code = error.code if isinstance(error, CheckpointError) else "peer"
        number = error.errno if isinstance(error, OSError) else 0
        message = str(error)[:4000].encode(errors="backslashreplace").decode()
        failure = cls(process, type(error).__name__, message, code, number or 0)
        return _FAILED + msgspec.json.encode(failure)

    def error(self) -> Exception:
        where = f"the save failed on process {self.process}"
        if self.kind in _SHARED_ERRORS:
            return _SHARED_ERRORS[self.kind](f"{where}: {self.message}", self.code)
        text = f"{where}: {self.kind}: {self.message}"
        return OSError(self.errno, text) if self.errno else CheckpointError(text, self.code)


class Peers:
    """This process's side of one save. Saves are paired across processes in the order made."""

    def __init__(self, timeout: float) -> None:
        self.index, self.count = jax.process_index(), jax.process_count()
        self._timeout, self._round = timeout, 0
        self._client: Any = jax_internals.coordinator() if self.count > 1 else None
        if self.count > 1 and self._client is None:
            raise CheckpointError(
                "a collective save needs jax.distributed. Call jax.distributed.initialize first.",
                "peer",
            )
        self._prefix = f"pyjaxckpt/{next(_saves)}"

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{self._round}/{name}"

    def exchange(self, message: bytes, decide: Callable[[list[bytes]], bytes]) -> bytes:
        """One round. Process 0 calls `decide` on everyone's message, and all get its answer."""
        if self._client is None:
            return decide([message])
        deadline = time.monotonic() + self._timeout
        if self.index == 0:
            others = [self._receive(f"from/{i}", deadline) for i in range(1, self.count)]
            self._client.key_value_delete(self._key("from/"))
            answer = _read(self._settle(_OK + decide([message, *others])))
        else:
            self._client.key_value_set_bytes(self._key(f"from/{self.index}"), _OK + message)
            answer = self._receive("verdict", deadline)
        self._round += 1
        return answer

    def conclude(self, action: Callable[[], None]) -> None:
        """The last round: process 0 does what can no longer be called off, and the others wait."""
        if self.index == 0:
            action()
            if self._client is not None:
                _read(self._settle(_OK))
            return
        verdict = self._wait("verdict", time.monotonic() + self._timeout)
        if verdict is not None:
            _read(verdict)
        else:
            self._time_out(
                f"process 0 did not confirm the commit within {self._timeout:g} s. The checkpoint"
                " is whole, and is either the old version or the new."
            )

    def abandon(self, error: BaseException) -> bool:
        """Make the others raise too. True if it is certain that this round has failed."""
        if self._client is None:
            return True
        failure = _Failure.spell(self.index, error)
        with suppress(RuntimeError):  # the coordinator is gone, and JAX will end the others
            if self._settle(failure).startswith(_FAILED):
                return True
            self._round += 1
            self._settle(failure)
        return False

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
        try:
            return self._client.key_value_try_get_bytes(self._key(name))
        except RuntimeError as error:
            if not jax_internals.has_status(error, "NOT_FOUND"):
                raise
        return None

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
            return _read(value)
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
        failure = _Failure.spell(self.index, error)
        verdict = self._settle(failure)
        if verdict is failure:
            raise error
        return _read(verdict)


def _read(value: bytes) -> bytes:
    if value.startswith(_FAILED):
        raise msgspec.json.decode(value[1:], type=_Failure).error()
    return value[1:]


@contextmanager
def sharing_failure(peers: Peers | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if peers is not None:
            peers.abandon(error)
        raise
