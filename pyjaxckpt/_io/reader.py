"""Read regions of a checkpoint's arrays: in merged requests, on threads, checking each block."""

import bisect
import itertools
import math
import operator
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import msgspec
import numpy as np

from .._format import layout, regions
from .._format.dtypes import ITEM_BYTES, numpy_dtype
from .._format.encodings import Coder
from .._format.manifest import Array, Region, Shard
from .._runtime.allocator import Allocator
from .._runtime.progress import Advance
from .._runtime.threads import ordered_map
from .._storage.base import Buffer
from .blocks import BlockFile, BlockGroup, LocatedBlock, groups_ahead, located_blocks, unpack

# An array, and the regions of it that are wanted. None stands for the whole array, as one region.
Wanted = tuple[Array, Sequence[Region] | None]

_MAPPED_BATCH_BYTES = 16 << 20
FILLED_AHEAD_BYTES = 256 << 20  # a block that later slabs than these need is read again
_POSITION = operator.attrgetter("position")


def wanted_bytes(array: Array, wanted: Sequence[Region] | None) -> int:
    if wanted is None:
        return array.nbytes
    return sum(math.prod(region.shape) for region in wanted) * ITEM_BYTES[array.dtype]


def read_regions(
    file: BlockFile,
    requests: Sequence[Wanted],
    *,
    mmap: bool = False,
    advance: Advance | None = None,
) -> Generator[list[np.ndarray], None, None]:
    """Yield the regions of each request in turn, reading only a little ahead of the consumer."""
    tuning = file.tuning
    coder = Coder()
    planned = _Planner(file, requests, mmap).batches()

    def fetch(batch: _Batch) -> tuple[int, list[list[np.ndarray]]]:
        delivered = _fetch(file, batch, coder) if batch.reads else 0
        batch.reads.clear()
        return delivered, batch.finished

    with closing(ordered_map(fetch, planned, tuning.workers, groups_ahead(tuning))) as results:
        for delivered, finished in results:
            if advance:
                advance(delivered)
            finished.reverse()
            while finished:  # so that no array is held here after it has been handed over
                yield finished.pop()


class _BlockRead(msgspec.Struct, gc=False):
    """One block, and where its bytes go."""

    located: LocatedBlock
    target: Buffer | None  # the decoded block belongs here as it is,
    copies: Sequence[regions.Copy] = ()  # or else these parts of it are wanted
    is_mapped: bool = False  # the target is the file's own memory, so it needs only checking


class _Batch:
    """The work of one thread: a request for some blocks."""

    def __init__(self) -> None:
        self.group = BlockGroup()
        self.reads: list[_BlockRead] = []
        self.finished: list[list[np.ndarray]] = []  # the results that are whole after this batch


class _Planner:
    """Allocates the results, and works out which blocks fill which part of them."""

    def __init__(self, file: BlockFile, requests: Sequence[Wanted], mmap: bool) -> None:
        self._file = file
        self._requests = requests
        self._mmap = mmap
        self._allocator = Allocator(sum(itertools.starmap(wanted_bytes, requests)))

    def batches(self) -> Iterator[_Batch]:
        batch = _Batch()
        tuning = self._file.tuning
        for results, reads in self._plans():
            for read in reads:
                most = _MAPPED_BATCH_BYTES if read.is_mapped else tuning.request_bytes
                is_alike = not batch.reads or batch.reads[0].is_mapped == read.is_mapped
                if not (is_alike and batch.group.try_to_add(read.located, most, tuning.gap_bytes)):
                    yield batch
                    batch = _Batch()
                    batch.group.try_to_add(read.located, most, tuning.gap_bytes)
                batch.reads.append(read)
            batch.finished.append(results)
        yield batch

    def _plans(self) -> Iterator[tuple[list[np.ndarray], list[_BlockRead]]]:
        """For each request, its empty results, and the reads after which they are full."""
        requests, index = self._requests, 0
        while index < len(requests):
            array, wanted = requests[index]
            stop = index + 1
            while (
                wanted and stop < len(requests) and requests[stop][0] is array and requests[stop][1]
            ):
                stop += 1
            if stop > index + 1:
                slabs = [slab for _, slab in requests[index:stop] if slab]
                yield from _Slabs(array, slabs, self._allocator).plans()
            else:
                reads: list[_BlockRead] = []
                yield self._plan(array, wanted, reads), reads
            index = stop

    def _plan(
        self, array: Array, wanted: Sequence[Region] | None, reads: list[_BlockRead]
    ) -> list[np.ndarray]:
        """Return an empty array for each region, and add the reads that will fill them."""
        if wanted is None and len(array.shards) == 1:
            return [self._plan_whole_shard(array, array.shards[0], array.shape, reads)]
        shards = {layout.region_of(array, shard): shard for shard in array.shards}
        results = []
        cut = []
        for region in [layout.whole(array)] if wanted is None else wanted:
            if region in shards:
                results.append(self._plan_whole_shard(array, shards[region], region.shape, reads))
            else:
                results.append(_empty(array, region, self._allocator))
                cut.append((region, results[-1]))
        for held, shard in shards.items() if cut else ():
            targets = [(region, result) for region, result in cut if regions.overlap(region, held)]
            if targets:
                reads += _reads_of_part_of_shard(array, shard, held, targets)
        return results

    def _plan_whole_shard(
        self, array: Array, shard: Shard, shape: tuple[int, ...], reads: list[_BlockRead]
    ) -> np.ndarray:
        size = math.prod(shape) * ITEM_BYTES[array.dtype]
        mapping = None
        if self._mmap and not any(block.stored for block in shard.blocks):
            with self._file.part(shard.part) as source:
                mapping = source.mapped()
        if mapping is None:
            buffer = self._allocator.take(size)
        else:
            buffer = np.frombuffer(mapping, np.uint8, size, shard.offset)
        for located in located_blocks(array, shard):
            start = located.position
            length = located.block.size
            target = buffer if length == size else buffer[start : start + length]
            reads.append(_BlockRead(located, target, (), mapping is not None))
        return np.ndarray(shape, numpy_dtype(array.dtype), buffer)


class _Slabs:
    """Requests for one array in a row. A block that several of them need is read for all at once.

    Where shards split the columns, every slab cuts across a block of each shard.
    """

    def __init__(self, array: Array, slabs: list[Sequence[Region]], allocator: Allocator) -> None:
        self._array = array
        self._slabs = slabs
        self._allocator = allocator
        self._ends = list(itertools.accumulate(wanted_bytes(array, slab) for slab in slabs))
        self._results: dict[int, list[tuple[Region, np.ndarray]]] = {}
        self._served: dict[tuple[int, int], int] = {}  # by a block's address, up to which slab

    def plans(self) -> Iterator[tuple[list[np.ndarray], list[_BlockRead]]]:
        array = self._array
        shards = [
            (layout.region_of(array, shard), list(located_blocks(array, shard)))
            for shard in array.shards
        ]
        for index in range(len(self._slabs)):
            stop = bisect.bisect_right(self._ends, self._ends[index] + FILLED_AHEAD_BYTES)
            reads = [read for shard in shards for read in self._reads(*shard, index, stop)]
            yield [result for _, result in self._targets(index)], reads
            del self._results[index]

    def _targets(self, index: int) -> list[tuple[Region, np.ndarray]]:
        if index not in self._results:
            self._results[index] = [
                (region, _empty(self._array, region, self._allocator))
                for region in self._slabs[index]
            ]
        return self._results[index]

    def _blocks_for(self, held: Region, blocks: list[LocatedBlock], index: int) -> range:
        wanted = [region for region in self._slabs[index] if regions.overlap(region, held)]
        if not wanted:
            return range(0)
        first, last = (
            bisect.bisect_right(blocks, element * ITEM_BYTES[self._array.dtype], key=_POSITION)
            for element in regions.span(held, wanted)
        )
        return range(first - 1, last)

    def _reads(
        self, held: Region, blocks: list[LocatedBlock], index: int, stop: int
    ) -> Iterator[_BlockRead]:
        for number in self._blocks_for(held, blocks, index):
            located = blocks[number]
            if self._served.get((located.part, located.offset), -1) >= index:
                continue
            users = [index]
            for later in range(index + 1, stop):
                needed = self._blocks_for(held, blocks, later)
                if number in needed:
                    users.append(later)
                elif needed:  # the slabs have moved on
                    break
            self._served[located.part, located.offset] = users[-1]
            targets = [target for user in users for target in self._targets(user)]
            yield from _read_into(located, held, targets)


def _empty(array: Array, region: Region, allocator: Allocator) -> np.ndarray:
    buffer = allocator.take(wanted_bytes(array, [region]))
    return np.ndarray(region.shape, numpy_dtype(array.dtype), buffer)


def _reads_of_part_of_shard(
    array: Array, shard: Shard, held: Region, targets: list[tuple[Region, np.ndarray]]
) -> Iterator[_BlockRead]:
    item_bytes = ITEM_BYTES[array.dtype]
    lowest, highest = regions.span(held, [region for region, _ in targets])
    for located in located_blocks(array, shard):
        first = located.position // item_bytes
        if lowest < first + located.block.size // item_bytes and first <= highest:
            yield from _read_into(located, held, targets)


def _read_into(
    located: LocatedBlock, held: Region, targets: list[tuple[Region, np.ndarray]]
) -> Iterator[_BlockRead]:
    """The read of a block of the shard that holds `held`, if any target wants some of it."""
    item_bytes = ITEM_BYTES[located.array.dtype]
    first = located.position // item_bytes
    copies = regions.copies(held, first, first + located.block.size // item_bytes, targets)
    target = copies[0].as_target(located.block.size) if len(copies) == 1 else None
    if target is not None:
        yield _BlockRead(located, target)
    elif copies:
        yield _BlockRead(located, None, copies)


def _fetch(file: BlockFile, batch: _Batch, coder: Coder) -> int:
    """Read, check and place a batch's blocks. Returns how many wanted bytes that delivered."""
    reads = batch.reads
    stored = [read.target for read in reads] if reads[0].is_mapped else _request(file, reads)
    delivered = 0
    for read, data in zip(reads, stored):
        decoded = unpack(read.located, data, coder, read.target)
        delivered += regions.scatter(decoded, read.copies) if read.copies else len(decoded)
    return delivered


def _request(file: BlockFile, reads: list[_BlockRead]) -> list[Buffer]:
    """The stored bytes of each block. Those of a raw block land straight in its target."""
    first = reads[0].located
    buffers: list[Buffer] = []
    stored = []
    position = first.offset
    for read in reads:
        located = read.located
        buffer = read.target
        if located.offset > position:
            buffers.append(bytearray(located.offset - position))
        if buffer is None or located.block.stored:
            buffer = np.empty(located.block.stored_bytes, np.uint8)
        stored.append(buffer)
        buffers.append(buffer)
        position = located.end
    with file.part(first.part) as source:
        source.read_into(first.offset, buffers)
    return stored
