"""What an incremental step records of its parts, so that a later step can take them over."""

from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec
import xxhash
from msgspec import UNSET

from .._arrays.assignment import LiveShard
from .._errors import FormatError
from .._format import container, limits
from .._format.manifest import Region, Shard
from .._io.writer import Digest
from .._storage.base import Buffer, Place
from .._storage.local import LocalPlace
from . import directories

ShardKey = tuple[str, str, tuple[int, ...], Region | None]  # path, dtype, shape and region


def key_of(shard: LiveShard) -> ShardKey:
    array = shard.array
    return array.path, array.dtype, array.shape, None if shard.region is UNSET else shard.region


class StoredShard(msgspec.Struct, array_like=True, gc=False):
    key: ShardKey
    digest: Digest
    location: Shard


class StoredPart(msgspec.Struct):
    name: str
    size: int
    modified: float | None  # on a local disk, where a write to any of its links changes this
    steps_until_check: int
    shards: list[StoredShard]


class StoredParts(msgspec.Struct):
    """Those that one process wrote for one step."""

    level: int | None
    parts: list[StoredPart]


def modified_time(part: Place) -> float | None:
    return part.modified() if isinstance(part, LocalPlace) else None


def write_digests(place: Place, record: StoredParts) -> None:
    text = msgspec.json.encode(record)
    with place.create() as write:
        write([xxhash.xxh3_64_hexdigest(text).encode(), b"\n", text])


def read_digests(step: Place, process: int) -> StoredParts | None:
    """None if the step has none that is intact, and then nothing of it is taken over."""
    with suppress(OSError, FormatError, msgspec.DecodeError):
        for name in step.list():
            match = directories.DIGESTS_NAME.fullmatch(name)
            if not match or int(match[1]) != process:
                continue
            checksum, _, text = step.child(name).read_bytes(limits.MANIFEST_BYTES).partition(b"\n")
            if checksum == xxhash.xxh3_64_hexdigest(text).encode():
                return msgspec.json.decode(text, type=StoredParts)
    return None


def is_intact(step: Place, part: StoredPart) -> bool:
    try:
        for _ in _checked_bytes(step, part):
            pass
    except FormatError:
        return False
    return True


def copy_part(step: Place, part: StoredPart, destination: Place) -> None:
    with destination.create(part.size) as write:
        for data in _checked_bytes(step, part):
            write([data])


def _checked_bytes(step: Place, part: StoredPart) -> Iterator[Buffer]:
    """All the bytes of a part, in order."""
    place = step.child(part.name)
    damaged = FormatError(f"{place.name} is damaged. Save the step again.", "checksum")
    with closing(place.open()) as source:
        window = memoryview(b"")
        window_start = 0
        offset = 0

        def read(size: int) -> memoryview:
            nonlocal window, window_start, offset
            if offset + size > window_start + len(window):
                wanted = min(max(size, place.tuning.request_bytes), part.size - offset)
                window = memoryview(source.read(offset, wanted))
                window_start = offset
            offset += size
            return window[offset - size - window_start : offset - window_start]

        if (
            source.size != part.size
            or read(len(container.PART_PREAMBLE)) != container.PART_PREAMBLE
        ):
            raise damaged
        yield container.PART_PREAMBLE
        for shard in part.shards:
            padding = read(shard.location.offset - offset)
            if any(padding):
                raise damaged
            yield padding
            for block in shard.location.blocks:
                data = read(block.stored_bytes)
                if xxhash.xxh3_64_hexdigest(data) != block.xxh3:
                    raise damaged
                yield data
