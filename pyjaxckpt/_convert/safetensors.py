"""safetensors files, and sets of them with an index.

The safetensors package reads only local files, writes only from memory, and gives NumPy no 8-bit
floats. The format is a JSON header and then raw bytes, so it is handled here.
"""

import functools
import itertools
import json
import math
import os
import struct
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import msgspec

from .._errors import FormatError
from .._format import boxes, strict_json
from .._format.dtypes import ITEM_BYTES
from .._format.manifest import Shape
from .._format.records import Count
from .._io.array_source import ArraySource, stream_many
from .._runtime.display import one_line
from .._storage.base import Place, Source, Write
from .._storage.locate import locate
from . import sources
from .foreign import Loss, foreign_array, unreadable
from .sources import damaged

SUFFIX = ".safetensors"
INDEX_SUFFIX = ".index.json"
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
_METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_LENGTH = struct.Struct("<Q")


class _Entry(msgspec.Struct):
    dtype: str
    shape: Shape
    data_offsets: tuple[Count, Count]


class _Index(msgspec.Struct):
    weight_map: dict[str, str]
    metadata: dict[str, Any] | None = None


def read_file(source: Source) -> tuple[dict[str, ArraySource], dict[str, Any]]:
    """The arrays and the metadata."""
    length = _LENGTH.unpack(source.read(0, _LENGTH.size))[0] if source.size >= _LENGTH.size else 0
    start = _LENGTH.size + length
    if start > source.size or length > _MAX_HEADER_BYTES:
        raise damaged("the safetensors header is cut off, or this is not a safetensors file")
    header = strict_json.parse(bytes(source.read(_LENGTH.size, length)), "the safetensors header")
    try:
        header = msgspec.convert(header, dict[str, Any])
        metadata = msgspec.convert(header.pop(_METADATA, None) or {}, dict[str, str])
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
    return {
        name: _lazy_array(source, start, name, entry) for name, entry in entries.items()
    }, metadata


def _lazy_array(source: Source, start: int, name: str, entry: _Entry) -> ArraySource:
    dtype = _DTYPES.get(entry.dtype)
    if dtype is None:
        return unreadable(f"the packed or unknown dtype {entry.dtype}")
    first, stop = entry.data_offsets
    if math.prod(entry.shape) * ITEM_BYTES[dtype] != stop - first:
        raise damaged(f"the bytes of '{name}' do not add up to its shape")
    chunks = functools.partial(sources.stored_chunks, source, start + first, stop - first, dtype)
    return foreign_array(dtype, entry.shape, chunks)


def read_index(
    source: Source, stack: ExitStack
) -> tuple[dict[str, ArraySource], dict[str, Any], list[Loss]]:
    try:
        parsed = sources.parse_json(bytes(source.read(0, source.size)), "the index")
        index = msgspec.convert(parsed, _Index)
    except msgspec.ValidationError as error:
        raise FormatError(f"not a safetensors index: {one_line(str(error))}.", "convert") from None
    metadata = {key: value for key, value in (index.metadata or {}).items() if key != "total_size"}
    arrays: dict[str, ArraySource] = {}
    losses = []
    for file in sorted(set(index.weight_map.values())):
        shown = one_line(file, 200)
        if file in ("", ".", "..") or set(file) & set("/\\:\0"):
            raise FormatError(f"the index names '{shown}', which is not beside it.", "convert")
        try:
            part = stack.enter_context(closing(_beside(source.name, file).open()))
            held, notes = read_file(part)
        except FileNotFoundError:
            raise FormatError(f"the shard {shown} is missing. Copy it too.", "convert") from None
        except FormatError as error:
            raise FormatError(f"in {shown}, {error}", error.code) from None
        arrays |= {name: held[name] for name in held if index.weight_map.get(name) == file}
        unlisted = [name for name in held if index.weight_map.get(name) != file]
        if unlisted:
            losses.append(Loss(f"arrays in {file} that the index does not place there", unlisted))
        differing = [key for key in notes if metadata.setdefault(key, notes[key]) != notes[key]]
        if differing:
            losses.append(Loss(f"metadata of {file} that contradicts an earlier file's", differing))
    missing = [name for name in index.weight_map if name not in arrays]
    if missing:
        raise damaged(
            f"the index puts '{missing[0]}' in {index.weight_map[missing[0]]}, which lacks it"
        )
    return {name: arrays[name] for name in sorted(arrays)}, metadata, losses


def _beside(index: str, file: str) -> Place:
    return locate(index.removesuffix(os.path.basename(index)) + file)


def as_strings(metadata: Mapping[str, Any]) -> tuple[dict[str, str], list[Loss]]:
    others = {key: json.dumps(value) for key, value in metadata.items() if type(value) is not str}
    loss = Loss("the types of metadata values (written as JSON text)", list(others))
    return {**metadata, **others}, [loss] if others else []


def write_file(
    arrays: Mapping[str, ArraySource], metadata: Mapping[str, str], place: Place
) -> None:
    with place.create(_size(arrays)) as write:
        _append(write, arrays, metadata)


def plan_shards(
    arrays: Mapping[str, ArraySource], index: Place, shard_bytes: int
) -> list[tuple[Place, dict[str, ArraySource]]]:
    """Named as Hugging Face names them. An array larger than a shard gets one to itself."""
    groups: list[dict[str, ArraySource]] = []
    size = 0
    for name, found in arrays.items():
        if not groups or size + found.header.nbytes > shard_bytes:
            groups.append({})
            size = 0
        groups[-1][name] = found
        size += found.header.nbytes
    stem = os.path.basename(index.name).removesuffix(INDEX_SUFFIX).removesuffix(SUFFIX)
    return [
        (_beside(index.name, f"{stem}-{number:05}-of-{len(groups):05}{SUFFIX}"), group)
        for number, group in enumerate(groups, 1)
    ]


def write_shards(
    shards: list[tuple[Place, dict[str, ArraySource]]], metadata: Mapping[str, str], index: Place
) -> None:
    """No file appears until all are written, and the index appears last."""
    files = {name: os.path.basename(place.name) for place, group in shards for name in group}
    total = sum(_size(group) for _, group in shards)
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": files}, indent=2)
    with ExitStack() as stack:
        stack.enter_context(index.create())([text.encode(), b"\n"])
        for place, group in shards:
            _append(stack.enter_context(place.create(_size(group))), group, metadata)


def _size(arrays: Mapping[str, ArraySource]) -> int:
    return sum(found.header.nbytes for found in arrays.values())


def _append(write: Write, arrays: Mapping[str, ArraySource], metadata: Mapping[str, str]) -> None:
    # The format allows no padding, so the widest types go first to keep each array aligned.
    order = sorted(arrays, key=lambda name: -ITEM_BYTES[arrays[name].header.dtype])
    entries, offset = {}, 0
    for name in order:
        header = arrays[name].header
        entries[name] = _Entry(CODES[header.dtype], header.shape, (offset, offset + header.nbytes))
        offset += header.nbytes
    listed = {name: entries[name] for name in arrays}
    text = msgspec.json.encode({_METADATA: metadata, **listed} if metadata else listed)
    text += b" " * (-len(text) % 8)
    write([_LENGTH.pack(len(text)), text])
    with closing(stream_many([(arrays[name], None) for name in order])) as streams:
        for chunk in itertools.chain.from_iterable(streams):
            write([boxes.as_bytes(chunk)])
