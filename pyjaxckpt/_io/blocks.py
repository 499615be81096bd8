"""Where each block of an array is stored, and how blocks are grouped into requests and checked."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol

import msgspec
import numpy as np
import xxhash

from .._errors import FormatError
from .._format.encodings import Coder
from .._format.graph import paths
from .._format.manifest import Array, Block, Shard
from .._runtime.display import one_line
from .._storage.base import Buffer, Source, Tuning

_AHEAD_BYTES = 64 << 20


class BlockFile(Protocol):
    """What blocks are read from: a checkpoint, or a file of another format that has raw arrays."""

    @property
    def tuning(self) -> Tuning: ...

    def part(self, number: int) -> AbstractContextManager[Source]: ...


class LocatedBlock(msgspec.Struct, frozen=True, gc=False):
    """A block with its address, which the manifest leaves to be added up."""

    array: Array
    block: Block
    part: int  # the file that holds it, where -1 is the manifest's own
    offset: int  # of its stored bytes in that file
    end: int
    position: int  # of its decoded bytes in its shard


def located_blocks(array: Array, shard: Shard) -> Iterator[LocatedBlock]:
    """The blocks of one shard, in order."""
    offset = shard.offset
    position = 0
    for block in shard.blocks:
        end = offset + (block.stored or block.size)
        yield LocatedBlock(array, block, shard.part, offset, end, position)
        offset = end
        position = position + block.size


class BlockGroup:
    """Blocks that lie close enough together to be fetched with one request."""

    def __init__(self) -> None:
        self.blocks: list[LocatedBlock] = []
        self._size = 0  # decoded, and with the gaps between them

    def try_to_add(self, located: LocatedBlock, most_bytes: int, widest_gap: int) -> bool:
        """Take the block, unless it needs another request. An empty group takes any block."""
        gap = 0
        if self.blocks:
            last = self.blocks[-1]
            gap = located.offset - last.end
            if self._size >= most_bytes or located.part != last.part or not 0 <= gap <= widest_gap:
                return False
        self.blocks.append(located)
        self._size += gap + located.block.size
        return True


def groups_ahead(tuning: Tuning) -> int:
    """How many groups may be fetched before their consumer asks for them."""
    return max(tuning.workers + 1, _AHEAD_BYTES // tuning.request_bytes)


def unpack(located: LocatedBlock, stored: Buffer, coder: Coder, out: Buffer | None) -> Buffer:
    """Check a block's stored bytes, and decode them (into `out`, if given) unless they are raw."""
    block = located.block
    try:
        # Only other formats have blocks with no checksum: the manifest's schema demands one.
        if block.xxh3 and xxhash.xxh3_64_hexdigest(stored) != block.xxh3:
            problem = f"the block at byte {located.offset:,} fails its checksum"
            raise FormatError(problem, "checksum")
        if not block.stored:
            return stored
        out = np.empty(block.size, np.uint8) if out is None else out
        coder.decode(block.encoding, stored, located.array.dtype, out)
        return out
    except FormatError as error:
        raise DamagedArray(located.array.path, error) from None


class DamagedArray(FormatError):
    """A fault in the bytes of one array, which leaves the others readable."""

    def __init__(self, path: str, cause: FormatError) -> None:
        self.summary = f"{one_line(paths.shown(path), 200)}: {cause}"
        super().__init__(
            f"damaged array at {self.summary}. Restore the file from a copy;"
            " `select` and `replace` can still reach the rest.",
            cause.code,
        )
