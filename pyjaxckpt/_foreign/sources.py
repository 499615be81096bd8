"""Reading another format's file through the storage layer."""

import io
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

from .._errors import FormatError
from .._format import limits, strict_json
from .._format.manifest import Block, Shard
from .._io import recognition
from .._io.array_source import ArraySource
from .._runtime.display import one_line
from .._storage.base import NEARBY, Place, Source
from .imported import foreign_array


class OpenFiles:
    """The files of one source. Most formats have no checksums, so changes must be watched for."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._sources: list[Source] = []
        self._versions: list[tuple[Place, object]] = []
        self.stored_bytes = 0

    def open(self, place: Place, *, is_counted: bool = True) -> Source:
        source = place.open()
        self._sources.append(source)
        recognition.refuse_pointer(source)
        self.stored_bytes += source.size * is_counted
        if not place.opens_snapshots:
            self.watch(place)
        return source

    def watch(self, place: Place) -> None:
        self._versions.append((place, place.version()))

    def was_replaced(self) -> bool:
        try:
            is_replaced = any(place.version() != version for place, version in self._versions)
        except FileNotFoundError:
            return True
        return is_replaced or any(source.has_changed() for source in self._sources)

    def close(self) -> None:
        for source in self._sources:
            source.close()


class RawFile:
    """A file whose arrays are plain bytes, and so can be read as a checkpoint's blocks are."""

    _FULL_BLOCK = Block(1 << 20, xxh3="")

    def __init__(self, source: Source) -> None:
        self._source = source
        self.tuning = source.tuning

    def part(self, number: int) -> AbstractContextManager[Source]:
        return nullcontext(self._source)

    def array(
        self, offset: int, dtype: str, shape: Sequence[int], kind: str = "jax"
    ) -> ArraySource:
        array = foreign_array(dtype, shape, self, kind)
        count, rest = divmod(array.header.nbytes, self._FULL_BLOCK.size)
        blocks = [self._FULL_BLOCK] * count + ([Block(rest, xxh3="")] if rest else [])
        return array.with_header(shards=[Shard(offset, blocks)] if blocks else [])


def parse_json(data: bytes, what: str, is_strict: bool = True) -> Any:
    """JSON that a person may have edited, in any encoding that Windows gives it."""
    text = strict_json.as_utf8(data, what)
    if is_strict:
        return strict_json.parse(text, what)
    try:
        return json.loads(text)
    except ValueError as error:
        raise FormatError(f"{what} is not JSON: {one_line(str(error), 200)}.", "json") from None


def read_json(place: Place, what: str) -> Any:
    """JSON as Python writes it, with NaN and Infinity."""
    with closing(place.open()) as source:
        recognition.refuse_pointer(source)
        return parse_json(source.read_all(), what, is_strict=False)


def check_expansion(decoded: int, stored: int, ratio: int = limits.DECODED_RATIO) -> None:
    """Apply a checkpoint's limit on how much memory a small file can ask for."""
    if decoded > limits.FREE_DECODED_BYTES + ratio * stored:
        raise may_exhaust_memory(f"its {stored:,} bytes would take {decoded:,} or more to read")


def may_exhaust_memory(problem: str) -> FormatError:
    return FormatError(
        f"{problem}, so it may exhaust memory. If you trust it, make a checkpoint of it with"
        " `pyjaxckpt convert --no-limits`, and read that.",
        "limit",
    )


def damaged(problem: object) -> FormatError:
    return FormatError(f"{one_line(str(problem), 400)}. Copy or write the file again.", "convert")


def as_file(source: Source) -> io.BufferedReader:
    return io.BufferedReader(_File(source), 4096 if source.tuning is NEARBY else 256 << 10)


class _File(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0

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
