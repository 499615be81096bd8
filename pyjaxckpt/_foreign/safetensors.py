"""safetensors files.

The safetensors package reads only local files, writes only from memory, and gives NumPy no 8-bit
floats. The format is a JSON header and then raw bytes, so it is handled here.
"""

import itertools
import json
import math
import struct
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import msgspec

from .._format import regions, strict_json
from .._format.dtypes import ITEM_BYTES
from .._format.manifest import Shape
from .._format.records import Count
from .._io.array_source import ArraySource, stream_many
from .._io.document import Loss
from .._runtime.display import one_line
from .._storage.base import Source, Write
from .imported import Imported, unreadable
from .sources import RawFile, damaged

SUFFIX = ".safetensors"
CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
_DTYPES = {code: name for name, code in CODES.items()}
METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_LENGTH = struct.Struct("<Q")


class _Entry(msgspec.Struct):
    dtype: str
    shape: Shape
    data_offsets: tuple[Count, Count]


def read_file(source: Source) -> Imported:
    length = _LENGTH.unpack(source.read(0, _LENGTH.size))[0] if source.size >= _LENGTH.size else 0
    start = _LENGTH.size + length
    if start > source.size or length > _MAX_HEADER_BYTES:
        raise damaged("the safetensors header is cut off, or this is not a safetensors file")
    header = strict_json.parse(bytes(source.read(_LENGTH.size, length)), "the safetensors header")
    try:
        header = msgspec.convert(header, dict[str, Any])
        metadata = msgspec.convert(header.pop(METADATA, None) or {}, dict[str, str])
        entries = msgspec.convert(header, dict[str, _Entry])
    except msgspec.ValidationError as error:
        raise damaged(f"the safetensors header is invalid: {error}") from None
    reached = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        if not reached == entry.data_offsets[0] <= entry.data_offsets[1]:
            raise damaged(f"the bytes of '{name}' overlap others or follow a gap")
        reached = entry.data_offsets[1]
    if start + reached != source.size:
        raise damaged(
            f"the file has {source.size:,} bytes, and its header says {start + reached:,}"
        )
    file = RawFile(source)
    return Imported({name: _array(file, start, name, entries[name]) for name in entries}, metadata)


def _array(file: RawFile, start: int, name: str, entry: _Entry) -> ArraySource:
    dtype = _DTYPES.get(entry.dtype)
    if dtype is None:
        return unreadable(
            f"the packed or unknown dtype {one_line(entry.dtype, 40)}, as {list(entry.shape)[:32]}"
        )
    first, stop = entry.data_offsets
    if math.prod(entry.shape) * ITEM_BYTES[dtype] != stop - first:
        raise damaged(f"the bytes of '{name}' do not add up to its shape")
    return file.array(start + first, dtype, entry.shape)


def as_strings(metadata: Mapping[str, Any]) -> tuple[dict[str, str], list[Loss]]:
    others = {key: json.dumps(value) for key, value in metadata.items() if type(value) is not str}
    loss = Loss("the types of metadata values (written as JSON text)", list(others))
    return {**metadata, **others}, [loss] if others else []


def size_of(arrays: Mapping[str, ArraySource]) -> int:
    return sum(found.header.nbytes for found in arrays.values())


def append(write: Write, arrays: Mapping[str, ArraySource], metadata: Mapping[str, str]) -> None:
    # The format allows no padding, so the widest types go first to keep each array aligned.
    order = sorted(arrays, key=lambda name: -ITEM_BYTES[arrays[name].header.dtype])
    entries = {}
    offset = 0
    for name in order:
        header = arrays[name].header
        entries[name] = _Entry(CODES[header.dtype], header.shape, (offset, offset + header.nbytes))
        offset += header.nbytes
    listed = {name: entries[name] for name in arrays}
    text = msgspec.json.encode({METADATA: metadata, **listed} if metadata else listed)
    text += b" " * (-len(text) % 8)
    write([_LENGTH.pack(len(text)), text])
    with closing(stream_many([(arrays[name], None) for name in order])) as streams:
        for chunk in itertools.chain.from_iterable(streams):
            write([regions.as_bytes(chunk)])
