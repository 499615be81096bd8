"""Flax's msgpack files, as `flax.serialization.to_bytes` writes them.

msgpack would hold each array in memory to unpack it, so it reads only what lies between them.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from .._format import limits
from .._format.dtypes import ITEM_BYTES
from .._io.array_source import ArraySource
from .._storage.base import Source
from .imported import Imported, foreign_array, unreadable
from .sources import RawFile, as_file, damaged

_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3  # Flax's extension types
_TUPLE = 4  # which Orbax has added
_CHUNKED = "__msgpack_chunked_array__"

# The first bytes of msgpack values, and where it matters the width of the length that follows.
_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_LISTS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_BINARIES = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_EXTENSIONS = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_FIXED_EXTENSIONS = {0xD4: 1, 0xD5: 2, 0xD6: 4, 0xD7: 8, 0xD8: 16}
_READ_BYTES = 256
_MOST_ITEMS = 64  # of a list inside an extension, for which msgpack reserves room before reading
_FREE_PATH_LENGTH = 1 << 20


def read_file(source: Source, stored_elsewhere: Callable[[str], Any] | None = None) -> Imported:
    """`stored_elsewhere` gives the value for the name in one of Orbax's placeholders."""
    try:
        import msgpack
    except ImportError as error:
        raise ImportError("Flax's files need msgpack: install pyjaxckpt's `flax` extra") from error
    limit = min(max(source.size, _READ_BYTES), 2**31 - 1)
    unpacker = functools.partial(msgpack.Unpacker, read_size=_READ_BYTES, max_buffer_size=limit)
    parser = _Parser(source, unpacker, stored_elsewhere or _not_in_this_file)
    try:
        tree = parser.value()
    except (msgpack.OutOfData, EOFError):
        raise damaged("the msgpack data is cut off") from None
    except (msgpack.UnpackException, ValueError, TypeError, KeyError) as error:
        where = f"near byte {parser.file.tell():,}"
        raise damaged(f"this is not Flax's msgpack, {where}: {error!r}") from None
    if parser.file.tell() != source.size:
        raise damaged(f"other bytes follow the msgpack data, from byte {parser.file.tell():,}")
    return Imported(tree)


def _not_in_this_file(name: str) -> ArraySource:
    return unreadable("a value that Orbax keeps beside this file. Name their folder instead")


class _Parser:
    def __init__(
        self, source: Source, unpacker: Callable[..., Any], stored_elsewhere: Callable[[str], Any]
    ) -> None:
        self._stored_elsewhere = stored_elsewhere
        self._source = source
        self._unpacker = unpacker
        self.file = as_file(source)
        self._raw = RawFile(source)
        # A key is stored once, and is copied into the path of every value beneath it.
        self._path_limit = _FREE_PATH_LENGTH + limits.DECODED_RATIO * source.size
        self._path_total = 0

    def value(self, path_length: int = 0) -> Any:
        self._path_total += path_length
        if self._path_total > self._path_limit:
            what = "the total length of paths, for a file this small,"
            raise limits.exceeded(what, self._path_limit)
        first = self._number(1)
        if first in _FIXED_EXTENSIONS:
            return self._extension(_FIXED_EXTENSIONS[first], path_length)
        if first in _EXTENSIONS:
            return self._extension(self._number(_EXTENSIONS[first]), path_length)
        self.file.seek(-1, 1)
        if first in _LISTS:
            return [self.value(path_length + 1) for _ in range(self._unpack("read_array_header"))]
        if first not in _MAPS:
            return self._unless_placeholder(self._unpack("unpack"))
        count = self._unpack("read_map_header")
        items = {}
        for _ in range(count):
            key = self._key()
            items[key] = self.value(path_length + len(str(key)) + 1)
        if len(items) < count:
            raise ValueError("a key appears twice")
        return _joined(items) if _CHUNKED in items else items

    def _unless_placeholder(self, value: Any) -> Any:
        if type(value) is not str:
            return value
        if value.startswith("//GDAPlaceholder:"):
            return unreadable("an array of many hosts. Restore it with Flax, and save the result")
        is_placeholder = value.startswith(("PLACEHOLDER://", "AGGREGATED://"))
        return self._stored_elsewhere(value.partition("://")[2]) if is_placeholder else value

    def _key(self) -> Any:
        key = self.value()
        if not isinstance(key, (str, bytes, int, float, type(None))):
            raise TypeError("a key is not a plain value")
        return key

    def _number(self, width: int) -> int:
        data = self.file.read(width)
        if len(data) < width:
            raise EOFError
        return int.from_bytes(data)

    def _unpack(self, method: str) -> Any:
        most = _MOST_ITEMS if method == "unpack" else -1
        start = self.file.tell()
        unpacker = self._unpacker(self.file, max_array_len=most)
        result = getattr(unpacker, method)()
        self.file.seek(start + unpacker.tell())
        return result

    def _extension(self, size: int, path_length: int) -> Any:
        code = self._number(1)
        end = self.file.tell() + size
        if end > self._source.size:
            raise EOFError
        if code == _COMPLEX:
            value: Any = complex(*self._unpack("unpack"))
        elif code == _TUPLE:
            value = tuple(self.value(path_length))
        elif code in (_ARRAY, _SCALAR):
            value = self._array("jax" if code == _ARRAY else "scalar")
        else:
            value = unreadable(f"the msgpack extension {code}, which is not one of Flax's")
            self.file.seek(end)
        if self.file.tell() != end:
            raise ValueError("a value does not have the length that it declares")
        return value

    def _array(self, kind: str) -> ArraySource:
        self._unpack("read_array_header")
        shape = _shape(self._unpack("unpack"))
        dtype = self._unpack("unpack")
        size = self._number(_BINARIES[self._number(1)])
        offset = self.file.seek(size, 1) - size
        if dtype not in ITEM_BYTES:
            return unreadable(f"an array of {dtype}, which is not a standard number type")
        if math.prod(shape) * ITEM_BYTES[dtype] != size:
            raise ValueError("an array's bytes do not add up to its shape")
        return self._raw.array(offset, dtype, shape, kind)


def _shape(extents: Any) -> list[int]:
    if len(extents) > _MOST_ITEMS or not all(type(n) is int and n >= 0 for n in extents):
        raise ValueError("an array's shape is invalid")
    return extents


def _joined(parts: dict[str, Any]) -> ArraySource:
    """Join the flat chunks into which Flax cuts an array of more than 1 GiB."""
    shape, chunks = (
        [parts[name][str(index)] for index in range(len(parts[name]))]
        for name in ("shape", "chunks")
    )
    kinds = {type(chunk) is ArraySource and chunk.header.dtype for chunk in chunks}
    if len(kinds) != 1 or not all(kinds):
        raise ValueError("the chunks of an array are not arrays of one dtype")
    if chunks[0].problem:
        return chunks[0]
    if sum(math.prod(chunk.header.shape) for chunk in chunks) != math.prod(_shape(shape)):
        raise ValueError("the chunks of an array do not add up to its shape")
    dtype = chunks[0].header.dtype
    return foreign_array(
        dtype, shape, lambda: itertools.chain.from_iterable(c.chunks() for c in chunks)
    )
