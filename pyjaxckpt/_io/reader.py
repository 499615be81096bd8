"""Read boxes of arrays: merged requests, on threads, with every block checked."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import xxhash

from .._errors import FormatError
from .._format import boxes, layout
from .._format.dtypes import ITEM_BYTES, numpy_dtype
from .._format.encodings import Coder
from .._format.graph import paths
from .._format.manifest import Array, Block, Box, Shard
from .._runtime.allocator import Allocator
from .._runtime.display import one_line
from .._runtime.progress import Advance
from .._runtime.threads import ordered_map
from .._storage.base import Buffer
from .checkpoint import Checkpoint

_AHEAD_BYTES = 64 << 20
_MAPPED_BATCH_BYTES = 16 << 20


class Request(NamedTuple):
    array: Array
    boxes: Sequence[Box] | None = None  # None: the whole array, as one box

    @property
    def nbytes(self) -> int:
        if self.boxes is None:
            return self.array.nbytes
        return sum(math.prod(box.shape) for box in self.boxes) * ITEM_BYTES[self.array.dtype]


class _Piece(NamedTuple):
    """One block, and where its bytes go."""

    array: Array
    block: Block
    offset: int
    target: Buffer | None  # the decoded block belongs here as it is,
    scatter: Callable[[Buffer], int] | None  # or this copies the wanted parts of it


class _Batch:
    def __init__(self, part: int) -> None:
        self.part = part
        self.pieces: list[_Piece] = []
        self.end = self.size = 0
        self.mapping: memoryview | None = None
        self.finished: list[list[np.ndarray]] = []


def read_boxes(
    checkpoint: Checkpoint,
    requests: Sequence[Request],
    *,
    mmap: bool = False,
    advance: Advance | None = None,
) -> Generator[list[np.ndarray], None, None]:
    """For each request in turn, its boxes. Reads only a little ahead of the consumer."""
    planner, coder = _Planner(checkpoint, requests, mmap), Coder()
    workers = planner.tuning.workers
    ahead = max(workers + 1, _AHEAD_BYTES // planner.tuning.request_bytes)

    def fetch(batch: _Batch) -> _Batch:
        batch.size = _fetch(checkpoint, batch, coder) if batch.pieces else 0
        batch.pieces = []
        return batch

    with closing(ordered_map(fetch, planner.batches(), workers, ahead)) as batches:
        for batch in batches:
            if advance:
                advance(batch.size)
            batch.finished.reverse()
            while batch.finished:  # drop each array here as soon as it is handed over
                yield batch.finished.pop()


class _Planner:
    def __init__(self, checkpoint: Checkpoint, requests: Sequence[Request], mmap: bool) -> None:
        self._checkpoint, self._requests, self._mmap = checkpoint, requests, mmap
        self._allocator = Allocator(sum(request.nbytes for request in requests))
        self.tuning = checkpoint.place.tuning

    def batches(self) -> Iterator[_Batch]:
        batch = _Batch(-1)
        gap, request_bytes = self.tuning.gap_bytes, self.tuning.request_bytes
        for array, wanted in self._requests:
            results, pieces = self._plan(array, wanted)
            for part, mapping, piece in pieces:
                block = piece.block
                if batch.pieces and not (
                    batch.size < (request_bytes if mapping is None else _MAPPED_BATCH_BYTES)
                    and part == batch.part
                    and mapping is batch.mapping
                    and 0 <= piece.offset - batch.end <= gap
                ):
                    yield batch
                    batch = _Batch(part)
                if batch.pieces:
                    batch.size += piece.offset - batch.end
                batch.part, batch.mapping = part, mapping
                batch.pieces.append(piece)
                batch.size += block.size
                batch.end = piece.offset + (block.stored or block.size)
            batch.finished.append(results)
        yield batch

    def _plan(
        self, array: Array, wanted: Sequence[Box] | None
    ) -> tuple[list[np.ndarray], list[tuple[int, memoryview | None, _Piece]]]:
        pieces: list[tuple[int, memoryview | None, _Piece]] = []
        if wanted is None and len(array.shards) == 1:
            return [self._plan_shard(array, array.shards[0], array.shape, pieces)], pieces
        wanted = [layout.whole(array)] if wanted is None else wanted
        by_box = {layout.box_of(array, shard): shard for shard in array.shards}
        results, cut = [], []
        for box in wanted:
            if box in by_box:
                results.append(self._plan_shard(array, by_box[box], box.shape, pieces))
            else:
                size = math.prod(box.shape) * ITEM_BYTES[array.dtype]
                results.append(_typed(self._allocator.take(size), array, box.shape))
                cut.append((box, results[-1]))
        for held, shard in by_box.items() if cut else ():
            if targets := [(box, out) for box, out in cut if boxes.overlap(box, held)]:
                self._plan_cut(array, shard, held, targets, pieces)
        return results, pieces

    def _plan_shard(
        self, array: Array, shard: Shard, shape: tuple[int, ...], pieces: list[Any]
    ) -> np.ndarray:
        """A shard that is wanted just as it is stored."""
        size = math.prod(shape) * ITEM_BYTES[array.dtype]
        offset, mapping = shard.offset, None
        if self._mmap and not any(block.stored for block in shard.blocks):
            with self._checkpoint.part(shard.part) as source:
                mapping = source.mapped()
        if mapping is None:
            buffer = self._allocator.take(size)
        else:
            buffer = np.frombuffer(mapping, np.uint8, size, offset)
        start = 0
        for block in shard.blocks:
            target = buffer if block.size == size else buffer[start : start + block.size]
            pieces.append((shard.part, mapping, _Piece(array, block, offset, target, None)))
            start, offset = start + block.size, offset + (block.stored or block.size)
        return _typed(buffer, array, shape)

    def _plan_cut(
        self,
        array: Array,
        shard: Shard,
        held: Box,
        targets: list[tuple[Box, np.ndarray]],
        pieces: list[Any],
    ) -> None:
        item, first, offset = ITEM_BYTES[array.dtype], 0, shard.offset
        low, high = boxes.span(held, [box for box, _ in targets])
        for block in shard.blocks:
            stop = first + block.size // item
            copies = (
                boxes.copies(held, first, stop, targets) if low < stop and first <= high else []
            )
            if len(copies) == 1 and (target := copies[0].as_run(block.size)) is not None:
                pieces.append((shard.part, None, _Piece(array, block, offset, target, None)))
            elif copies:
                scatter = boxes.scatterer(copies)
                pieces.append((shard.part, None, _Piece(array, block, offset, None, scatter)))
            first, offset = stop, offset + block.stored_bytes


def _typed(buffer: np.ndarray, array: Array, shape: tuple[int, ...]) -> np.ndarray:
    return np.ndarray(shape, numpy_dtype(array.dtype), buffer)


def _fetch(checkpoint: Checkpoint, batch: _Batch, coder: Coder) -> int:
    """Returns how many wanted bytes it delivered."""
    if batch.mapping is not None:
        landed = [piece.target for piece in batch.pieces]
    else:
        buffers: list[Buffer] = []
        landed, position = [], batch.pieces[0].offset
        for _, block, offset, target, _ in batch.pieces:
            if offset > position:
                buffers.append(bytearray(offset - position))
            if block.stored or target is None:
                target = np.empty(block.stored_bytes, np.uint8)
            landed.append(target)
            buffers.append(target)
            position = offset + len(target)
        with checkpoint.part(batch.part) as source:
            source.read_into(batch.pieces[0].offset, buffers)
    delivered = 0
    for (array, block, offset, target, scatter), data in zip(batch.pieces, landed):
        data = unpack(array, block, offset, data, coder, target)
        delivered += scatter(data) if scatter else block.size
    return delivered


def unpack(
    array: Array, block: Block, offset: int, stored: Buffer, coder: Coder, out: Buffer | None
) -> Buffer:
    """Check a block, and decode it (into `out`, if given) unless it is raw."""
    try:
        if xxhash.xxh3_64_hexdigest(stored) != block.xxh3:
            raise FormatError(f"the block at byte {offset:,} fails its checksum", "checksum")
        if not block.stored:
            return stored
        out = np.empty(block.size, np.uint8) if out is None else out
        coder.decode(block.encoding, stored, array.dtype, out)
        return out
    except FormatError as error:
        raise DamagedArray(array.path, error) from None


class DamagedArray(FormatError):
    def __init__(self, path: str, cause: FormatError) -> None:
        self.summary = f"{one_line(paths.shown(path), 200)}: {cause}"
        super().__init__(
            f"damaged array at {self.summary}. Restore the file from a copy;"
            " `select` and `replace` can still reach the rest.",
            cause.code,
        )


def read_whole(
    checkpoint: Checkpoint, arrays: Sequence[Array], advance: Advance | None = None
) -> Generator[np.ndarray, None, None]:
    with closing(read_boxes(checkpoint, [Request(a) for a in arrays], advance=advance)) as results:
        for (result,) in results:
            yield result


def read_runs(
    checkpoint: Checkpoint, array: Array, run_bytes: int = 16 << 20
) -> Generator[np.ndarray, None, None]:
    """An array's elements in C order, as flat runs, so that its size does not matter."""
    slabs = boxes.slabs(array.shape, max(run_bytes // ITEM_BYTES[array.dtype], 1))
    requests = [Request(array, [slab]) for slab in slabs]
    with closing(read_boxes(checkpoint, requests)) as results:
        for (result,) in results:
            yield result.reshape(-1)
