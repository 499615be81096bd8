"""Where an array's values can be had from, to be read only as far as they are asked for."""

import itertools
import math
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import msgspec
import numpy as np

from .._errors import UnsupportedError
from .._format import dtypes, layout, regions
from .._format.graph import paths
from .._format.manifest import Array, Region
from .._runtime.allocator import Allocator
from .._runtime.progress import Advance
from . import reader
from .blocks import BlockFile
from .document import Document
from .indexing import bounding_region

CHUNK_BYTES = 16 << 20
_COMPARED_ELEMENTS = 1 << 20

# Gives all the elements in C order, as chunks: flat, contiguous arrays in native byte order.
Stream: TypeAlias = Callable[[], Iterable[np.ndarray]]


class ArraySource(msgspec.Struct, frozen=True, eq=False, gc=False):
    """An array in the blocks of an open file, or one that is given as a stream."""

    header: Array
    origin: BlockFile | Stream
    problem: str = ""  # why it cannot be read, which matters only if it is wanted
    pick: Callable[[Region], np.ndarray] | None = None  # reads part of a stream without the rest

    @property
    def is_seekable(self) -> bool:
        return self.pick is not None or not callable(self.origin)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.header.shape

    @property
    def dtype(self) -> np.dtype:
        return dtypes.numpy_dtype(self.header.dtype)

    def check_readable(self) -> None:
        if self.problem:
            stop = "" if "\n" in self.problem else "."  # not after a line of code
            raise UnsupportedError(
                f"cannot read {paths.shown(self.header.path)}: {self.problem}{stop}"
            )

    def with_header(self, **changes: Any) -> "ArraySource":
        """The same values, described differently."""
        return msgspec.structs.replace(self, header=msgspec.structs.replace(self.header, **changes))

    def read(self, region: Region | None = None) -> np.ndarray:
        """One region, or else the whole array."""
        ((values,),) = read_many([Request(self, None if region is None else [region])])
        return values

    def chunks(self, chunk_bytes: int = CHUNK_BYTES) -> Generator[np.ndarray, None, None]:
        """The elements in C order, a chunk at a time, so that the array's size does not matter."""
        with closing(stream_many([(self, None)], chunk_bytes)) as streams:
            yield from next(streams)

    def __getitem__(self, index: Any) -> Any:
        region, index_in_region = bounding_region(index, self.shape)
        return self.read(region)[index_in_region]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)


class Request(msgspec.Struct, frozen=True, gc=False):
    """Some regions of an array."""

    array: ArraySource
    regions: Sequence[Region] | None = None  # None for the whole array, as one region

    @property
    def nbytes(self) -> int:
        return reader.wanted_bytes(self.array.header, self.regions)


def chunks_of(values: np.ndarray) -> Iterator[np.ndarray]:
    """An array of any layout as a stream, with no copy of the whole."""
    whole = Region((0,) * values.ndim, values.shape)
    # NumPy moves plain integers several times faster than it moves bfloat16.
    raw = values.view(f"u{values.itemsize}" if values.itemsize <= 8 else "V16")
    for slab in regions.slabs(values.shape, CHUNK_BYTES // values.itemsize):
        chunk = (
            np.ascontiguousarray(raw[regions.within(slab, whole)]).reshape(-1).view(values.dtype)
        )
        yield chunk if chunk.dtype.isnative else chunk.byteswap().view(chunk.dtype.newbyteorder())


def evenly(chunks: Iterable[np.ndarray], elements: int) -> Generator[np.ndarray, None, None]:
    """The same stream in chunks of one length, so that two streams can be read side by side."""
    held: list[np.ndarray] = []
    lacking = elements
    for chunk in chunks:
        while chunk.size >= lacking:
            yield np.concatenate([*held, chunk[:lacking]]) if held else chunk[:lacking]
            chunk = chunk[lacking:]
            held = []
            lacking = elements
        if chunk.size:
            held.append(chunk)
            lacking -= chunk.size
    if held:
        yield np.concatenate(held)


def even_chunks(
    document: Document, array: ArraySource, elements: int
) -> Generator[np.ndarray, None, None]:
    """One of a file's arrays in chunks of one length, all of the version that was opened."""
    with document.one_version(), closing(array.chunks(CHUNK_BYTES // 4)) as chunks:
        yield from evenly(chunks, elements)


def have_same_bits(one: ArraySource, other: ArraySource) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    with closing(one.chunks()) as first, closing(other.chunks()) as second:
        pairs = zip(evenly(first, _COMPARED_ELEMENTS), evenly(second, _COMPARED_ELEMENTS))
        return all(a.tobytes() == b.tobytes() for a, b in pairs)


def read_many(
    requests: Sequence[Request], *, mmap: bool = False, advance: Advance | None = None
) -> Generator[list[np.ndarray], None, None]:
    """Yield the regions of each request in turn. Those of one checkpoint share its reads."""
    for origin, group in itertools.groupby(requests, operator.attrgetter("array.origin")):
        if not callable(origin):
            wanted = [(request.array.header, request.regions) for request in group]
            yield from reader.read_regions(origin, wanted, mmap=mmap, advance=advance)
            continue
        for request in group:
            pick = request.array.pick
            part = request.regions
            is_partial = pick and part is not None and request.nbytes < request.array.header.nbytes
            yield list(map(pick, part)) if pick and part and is_partial else _from_stream(request)
            if advance:
                advance(request.nbytes)


def stream_many(
    wanted: Sequence[tuple[ArraySource, Region | None]], chunk_bytes: int = CHUNK_BYTES
) -> Generator[Iterator[np.ndarray], None, None]:
    """Yield the chunks of each array, or of a region of it. Use each up before taking the next.

    Reading runs ahead from one array into the next. Chunks of a checkpoint's arrays have at most
    `chunk_bytes`, and depend only on the shape. Those of a whole stream come as it gives them.
    """
    plans = [_slab_requests(array, region, chunk_bytes) for array, region in wanted]
    with closing(read_many([request for plan in plans for request in plan or ()])) as results:
        for (array, _), plan in zip(wanted, plans):
            if plan is None:
                yield _stream_of(array)
            else:
                yield (slab.reshape(-1) for (slab,) in itertools.islice(results, len(plan)))


def _slab_requests(
    array: ArraySource, region: Region | None, chunk_bytes: int
) -> list[Request] | None:
    """Split a read into slabs. A whole stream gets None, since it is best taken as it comes."""
    if region is None and callable(array.origin):
        return None
    region = region or layout.whole(array.header)
    elements = max(chunk_bytes // dtypes.ITEM_BYTES[array.header.dtype], 1)
    return [
        Request(array, [regions.shifted(slab, region.start)])
        for slab in regions.slabs(region.shape, elements)
    ]


def _stream_of(array: ArraySource) -> Iterator[np.ndarray]:
    array.check_readable()
    assert callable(array.origin)
    return iter(array.origin())


def _from_stream(request: Request) -> list[np.ndarray]:
    array = request.array
    whole = layout.whole(array.header)
    wanted = [whole] if request.regions is None else request.regions
    allocator = Allocator(request.nbytes)
    buffers = [allocator.take(reader.wanted_bytes(array.header, [region])) for region in wanted]
    targets = [(b, np.ndarray(b.shape, array.dtype, buffer)) for b, buffer in zip(wanted, buffers)]
    first = 0
    for chunk in _stream_of(array):  # to its end, where a format may keep its checksum
        stop = first + chunk.size
        regions.scatter(regions.as_bytes(chunk), regions.copies(whole, first, stop, targets))
        first = stop
    assert first == math.prod(array.shape)
    return [values for _, values in targets]
