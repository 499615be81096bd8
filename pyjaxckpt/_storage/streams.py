"""Bytes in memory, and file objects."""

import errno
import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .base import Buffer, Place, Source, Write


class BytesSource(Source):
    def __init__(self, data: Buffer, name: str) -> None:
        view = memoryview(data)
        self._data = view.cast("B") if view.nbytes else memoryview(b"")
        self.name = name
        self.size = len(self._data)

    def read(self, offset: int, size: int) -> Buffer:
        return self._data[offset : offset + size]


class BytesPlace(Place):
    def __init__(self, data: Buffer) -> None:
        self._data = data
        self.name = "<bytes>"

    def open(self) -> Source:
        return BytesSource(self._data, self.name)

    def create(self, size_hint: int = 0) -> Any:
        raise io.UnsupportedOperation("bytes are read-only")


class _SeekableSource(Source):
    """From the stream's position to its end."""

    def __init__(self, stream: Any, name: str, start: int) -> None:
        self._stream = stream
        self._start = start
        self._lock = threading.Lock()
        stream.seek(0, io.SEEK_END)
        self.name = name
        self.size = max(stream.tell() - start, 0)

    def read(self, offset: int, size: int) -> Buffer:
        chunks = []
        with self._lock:
            self._stream.seek(self._start + offset)
            while size:
                chunk = self._stream.read(size)
                if not chunk:
                    raise self.shrank()
                chunks.append(chunk)
                size -= len(chunk)
        return b"".join(chunks)

    def close(self) -> None:
        self._stream.seek(self._start)  # so that `info` can be followed by `load`


class StreamPlace(Place):
    def __init__(self, stream: Any) -> None:
        if isinstance(stream, io.TextIOBase):
            raise TypeError("a checkpoint is binary: open the file with mode 'rb' or 'wb'")
        name = getattr(stream, "name", None)
        self._stream = stream
        self.name = name if isinstance(name, str) else "<stream>"
        self._piped: bytes | None = None  # a stream that cannot seek can be read only once

    def identity(self) -> str:
        return f"<stream {id(self._stream)}>"

    def open(self) -> Source:
        seekable = False
        with suppress(AttributeError):  # also raised inside the method, by a streamed tar member
            seekable = self._stream.seekable()
        if seekable:
            return _SeekableSource(self._stream, self.name, self._stream.tell())
        if self._piped is None:
            self._piped = self._stream.read()  # the manifest comes last
        return BytesSource(self._piped, self.name)

    @contextmanager
    def create(self, size_hint: int = 0) -> Iterator[Write]:
        yield self.write
        flush = getattr(self._stream, "flush", None)
        if flush:
            flush()

    def write(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                count = self._stream.write(rest)
                if count is None and not isinstance(self._stream, io.RawIOBase):
                    break  # hand-written file objects often return nothing
                if not count:
                    raise BlockingIOError(errno.EAGAIN, "the stream takes no more bytes", self.name)
                rest = rest[count:]
