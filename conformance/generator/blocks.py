"""Blocks and shards. Frames are built by hand, so that no compressor's version can alter them."""

import itertools
import struct
from typing import Any

import xxhash

from .values import Json

ZSTD_MAGIC = bytes.fromhex("28b52ffd")
_MAX_ZSTD_BLOCK = 128 << 10


def raw(data: bytes, **members: Any) -> Json:
    """A block's record. The member `data` goes to the blob, and not into the manifest."""
    return {"size": len(data), "xxh3": xxhash.xxh3_64_hexdigest(data), "data": data} | members


def encoded(stored: bytes, size: int, encoding: str = "zstd") -> Json:
    return raw(stored, size=size, encoding=encoding, stored=len(stored))


def zstd(data: bytes, **options: Any) -> Json:
    return encoded(frame(runs(data), len(data), **options), len(data))


def planes(data: bytes, width: int) -> Json:
    bits = 8 * width
    numbers = [int.from_bytes(data[i : i + width], "little") for i in range(0, len(data), width)]
    rotated = [(number << 1 | number >> (bits - 1)) % 2**bits for number in numbers]
    moved = bytes(number >> 8 * j & 255 for j in range(width) for number in rotated)
    return encoded(frame(runs(moved), len(data)), len(data), "planes")


def zeros(size: int) -> Json:
    sizes = [min(_MAX_ZSTD_BLOCK, size - start) for start in range(0, size, _MAX_ZSTD_BLOCK)]
    return encoded(frame([(1, each, b"\0") for each in sizes], size), size)


def runs(data: bytes) -> list[tuple[int, int, bytes]]:
    """Zstandard blocks as (type, size, content): a long run is type 1, and the rest type 0."""
    found: list[tuple[int, int, bytes]] = []
    for _, group in itertools.groupby(data):
        run = bytes(group)
        if len(run) >= 8:
            found.append((1, len(run), run[:1]))
        else:
            run = (found.pop()[2] if found and found[-1][0] == 0 else b"") + run
            found.append((0, len(run), run))
    return found


def frame(
    blocks: list[tuple[int, int, bytes]],
    size: int | None,
    size_bytes: int = 4,
    window: int | None = None,
    dictionary: bytes = b"",
    checksum_of: bytes | None = None,
    flags: int = 0,
) -> bytes:
    """RFC 8878. `window` is the window descriptor; with none, the frame is a single segment."""
    flags |= (
        (window is None) << 5 | (checksum_of is not None) << 2 | (0, 1, 2, 4).index(len(dictionary))
    )
    header = (b"" if window is None else bytes([window])) + dictionary
    if size is not None:
        flags |= (1, 2, 4, 8).index(size_bytes) << 6
        header += (size - 256 * (size_bytes == 2)).to_bytes(size_bytes, "little")
    body = b"".join(
        (length << 3 | kind << 1 | (index == len(blocks))).to_bytes(3, "little") + content
        for index, (kind, length, content) in enumerate(blocks, 1)
    )
    if checksum_of is not None:
        body += struct.pack("<I", xxhash.xxh64_intdigest(checksum_of) % 2**32)
    return ZSTD_MAGIC + bytes([flags]) + header + body


def shard(*blocks: Json, **members: Any) -> Json:
    return {"blocks": list(blocks), **members}


def box(start: Any, shape: Any, data: Any, **members: Any) -> Json:
    """A shard for one box. `data` is a block, or the bytes of a raw one."""
    block = data if isinstance(data, dict) else raw(bytes(data))
    return shard(block, box={"start": start, "shape": shape}, **members)
