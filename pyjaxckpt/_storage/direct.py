"""Write a large file past the page cache.

A save ends in fsync, so the cache gains it nothing. Filling and flushing the cache costs twice the
processor time, and pushes out the training data.
"""

import errno
import mmap
import os
import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from .._runtime.threads import submit
from .base import Buffer

FROM_BYTES = 64 << 20
_PIECE_BYTES = 4 << 20  # a multiple of any disk's sector, and of a huge page
_IN_FLIGHT = 3


def start(fd: int, expected_bytes: int) -> "DirectAppender | None":
    """An appender for an empty file, or None where ordinary writes are the better choice."""
    # Network and user-space file systems have no device of their own, and may need writes in order.
    if sys.platform != "linux" or expected_bytes < FROM_BYTES or not os.major(os.fstat(fd).st_dev):
        return None
    try:
        _set_direct(fd, True)
    except OSError:
        return None
    return DirectAppender(fd)


def _set_direct(fd: int, is_direct: bool) -> None:
    import fcntl

    flags = fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_DIRECT
    fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT * is_direct)


class DirectAppender:
    """Gathers bytes into aligned pieces, and keeps a few of those on their way to the disk."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._offset = 0
        self._filled = 0
        memory = mmap.mmap(
            -1, (_IN_FLIGHT + 2) * _PIECE_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        )
        with suppress(OSError):  # a kernel built without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        whole = _as_array(memory)
        aligned = whole[-whole.ctypes.data % _PIECE_BYTES :][: (_IN_FLIGHT + 1) * _PIECE_BYTES]
        self._pieces = deque(aligned.reshape(-1, _PIECE_BYTES))  # the first is being filled
        self._writes: deque[Future[None]] = deque()
        self._pool = ThreadPoolExecutor(_IN_FLIGHT, thread_name_prefix="pyjaxckpt")

    def write(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            rest = _as_array(buffer)
            while rest.size:
                room = self._pieces[0][self._filled :][: rest.size]
                room[:], rest = rest[: room.size], rest[room.size :]
                self._filled += room.size
                if self._filled == _PIECE_BYTES:
                    self._send()

    def _send(self) -> None:
        self._writes.append(submit(self._pool, self._write_at, (self._pieces[0], self._offset)))
        self._pieces.rotate(-1)
        self._offset = self._offset + _PIECE_BYTES
        self._filled = 0
        if len(self._writes) > _IN_FLIGHT:
            self._writes.popleft().result()

    def _write_at(self, task: tuple[Any, int]) -> None:
        data, offset = task
        while data.size:
            try:
                count = os.pwrite(self._fd, data.data, offset)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                _set_direct(self._fd, False)  # it took the flag, and refuses such a write
                count = os.pwrite(self._fd, data.data, offset)
            if not count:
                raise OSError(errno.EIO, "the file takes no more bytes")
            data = data[count:]
            offset = offset + count

    def finish(self) -> None:
        """Write the rest, which is not a whole number of sectors, in the ordinary way."""
        while self._writes:
            self._writes.popleft().result()
        _set_direct(self._fd, False)
        self._write_at((self._pieces[0][: self._filled], self._offset))

    def close(self) -> None:
        """Wait for the threads, since the descriptor must outlive their writes."""
        self._pool.shutdown(cancel_futures=True)


def _as_array(buffer: Any) -> Any:
    """A copy between arrays releases Python's lock, and one between memory views does not."""
    import numpy as np  # reading a manifest does not wait for this import

    return np.frombuffer(buffer, np.uint8)
