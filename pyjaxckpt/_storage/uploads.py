"""Send an object to a bucket in pieces, so that it appears whole or not at all."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from .base import Buffer, Write
from .driver_errors import os_errors, stalled

PIECE_BYTES = 8 << 20
_MAX_PIECES = 9000  # S3 allows 10,000
_SETTLE_SECONDS = 30


class UploadProtocol(ABC):
    """The requests of one store's uploads. Only `put` and `commit` change what a reader sees."""

    in_flight = 4
    commit_takes_last_piece = False

    @abstractmethod
    async def put(self, data: bytes) -> None:
        """Write an object that fits in one piece."""

    async def begin(self) -> None:
        return None

    @abstractmethod
    async def send(self, number: int, piece: bytes) -> Any:
        """Send a piece, counted from 1, and return the receipt that `commit` needs."""

    @abstractmethod
    async def commit(self, receipts: list[Any], last_piece: bytes) -> None: ...

    async def abort(self) -> None:
        return None


@contextmanager
def upload(
    protocol: UploadProtocol, loop: Any, name: str, size_hint: int, timeout: float
) -> Iterator[Write]:
    """Runs the requests on the driver's event loop, while the caller makes the next piece."""
    piece_bytes = max(PIECE_BYTES, size_hint // _MAX_PIECES)
    pending = _Upload(protocol, loop, name, piece_bytes + -piece_bytes % (1 << 20), timeout)
    try:
        yield pending.write
        commit = pending.prepare_commit()
    except BaseException:
        pending.abort()
        raise
    pending.commit(commit)


class _Upload:
    def __init__(
        self, protocol: UploadProtocol, loop: Any, name: str, piece_bytes: int, timeout: float
    ) -> None:
        self._protocol = protocol
        self._loop = loop
        self._name = name
        self._piece_bytes = piece_bytes
        self._timeout = min(timeout, threading.TIMEOUT_MAX)
        self._settle_seconds = min(timeout, _SETTLE_SECONDS)
        self._buffer = bytearray()
        self._begun: Future[None] | None = None
        self._pieces: list[Future[Any]] = []

    def _start(self, request: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(request, self._loop)

    def _result(self, future: Future[Any]) -> Any:
        if not wait([future], self._timeout).done and future.cancel():
            raise stalled(self._name, self._timeout)
        with os_errors(self._name):
            return future.result()

    def write(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                if len(self._buffer) == self._piece_bytes:
                    self._send_piece()
                room = self._piece_bytes - len(self._buffer)  # some stores want equal pieces
                self._buffer += rest[:room]
                rest = rest[room:]

    def _send_piece(self) -> None:
        if self._begun is None:
            self._begun = self._start(self._protocol.begin())
            self._result(self._begun)
        if len(self._pieces) >= self._protocol.in_flight:
            self._result(self._pieces[-self._protocol.in_flight])
        piece = bytes(self._buffer)
        self._buffer = bytearray()
        self._pieces.append(self._start(self._protocol.send(len(self._pieces) + 1, piece)))

    def prepare_commit(self) -> Coroutine[Any, Any, None]:
        """Wait for the pieces. Returns the request that commits, which is not yet sent."""
        if not self._pieces:
            return self._protocol.put(bytes(self._buffer))
        if not self._protocol.commit_takes_last_piece:
            self._send_piece()
        receipts = [self._result(piece) for piece in self._pieces]
        return self._protocol.commit(receipts, bytes(self._buffer))

    def commit(self, request: Coroutine[Any, Any, None]) -> None:
        """Unless the store refuses it, a commit may take effect, and so it is never undone."""
        outcome = self._start(request)
        try:
            self._result(outcome)
        except (PermissionError, FileExistsError):
            self.abort()
            raise
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                error.add_note("The store holds either the old version or the new one, whole.")
            raise
        finally:
            # After Ctrl-C the request goes on, and must not land on top of a later save.
            self._settle([outcome])

    def abort(self) -> None:
        if self._begun is None:
            return
        # A piece that lands after the abort would be kept, and billed.
        self._settle([self._begun, *self._pieces])
        with suppress(Exception):
            self._begun.result(0)
            self._start(self._protocol.abort()).result(self._settle_seconds)

    def _settle(self, requests: list[Future[Any]]) -> None:
        live = [request for request in requests if not request.cancelled()]
        for request in wait(live, self._settle_seconds).not_done:
            request.cancel()
