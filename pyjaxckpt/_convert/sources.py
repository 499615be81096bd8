"""Reading another format's file through the storage layer."""

import io
import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from .._errors import FormatError
from .._format import strict_json
from .._format.dtypes import numpy_dtype
from .._io.array_source import CHUNK_BYTES
from .._runtime.display import one_line
from .._storage.base import NEARBY, Place, Source


def stored_chunks(source: Source, offset: int, size: int, dtype: str) -> Iterator[np.ndarray]:
    for start in range(0, size, CHUNK_BYTES):
        chunk = np.empty(min(CHUNK_BYTES, size - start), np.uint8)
        source.read_into(offset + start, [chunk])
        yield chunk.view(numpy_dtype(dtype))


def parse_json(data: bytes, what: str) -> Any:
    """JSON that a person may have edited, in any encoding that Windows gives it."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise FormatError(f"{what} is not Unicode ({error}). Save it as UTF-8.", "json") from None
    return strict_json.parse(text.encode(), what)


def read_json(place: Place, what: str) -> Any:
    with closing(place.open()) as source:
        return parse_json(bytes(source.read(0, source.size)), what)


def damaged(problem: object) -> FormatError:
    return FormatError(f"{one_line(str(problem), 400)}. Copy or write the file again.", "convert")


def as_file(source: Source) -> io.BufferedReader:
    return io.BufferedReader(_File(source), 4096 if source.tuning is NEARBY else 256 << 10)


class _File(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:  # zipfile probes from the end, and expects OSError there
            raise (OSError if whence else ValueError)("an offset before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._source.size - self._position), 0)
        self._source.read_into(self._position, [memoryview(buffer)[:size]])
        self._position += size
        return size
