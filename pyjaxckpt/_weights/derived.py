"""Arrays that are made from others as they are read: cast, stacked, sliced or computed."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np
from msgspec import structs

from .._format import dtypes, regions
from .._format.manifest import Array, Region
from .._io.array_source import CHUNK_BYTES, ArraySource, Request, chunks_of, read_many, stream_many
from .._io.document import Document
from .._runtime.progress import Advance
from .casts import Casts, castable, with_dtype


def reshaped(header: Array, shape: Sequence[int]) -> Array:
    """The header of an array of another shape, to which the old sharding no longer applies."""
    kind = "numpy" if header.kind == "scalar" else header.kind
    return structs.replace(
        header, kind=kind, shape=tuple(shape), shards=[], sharding=-1, committed=False
    )


def mapped(
    source: ArraySource, dtype: str, change: Callable[[np.ndarray], np.ndarray]
) -> ArraySource:
    """Apply a function that works element by element, and gives `dtype`."""

    def chunks() -> Iterator[np.ndarray]:
        with closing(source.chunks()) as stream:
            yield from map(change, stream)

    pick = (lambda region: change(source.read(region))) if source.is_seekable else None
    return ArraySource(with_dtype(source.header, dtype), chunks, source.problem, pick)


def cast(source: ArraySource, dtype: str, casts: Casts) -> ArraySource:
    if source.header.dtype == dtype:
        return source
    return mapped(source, dtype, lambda values: casts.cast(values, source.header.path, dtype))


def cast_document(document: Document, dtype: str, casts: Casts) -> Document:
    arrays = list(document.arrays)
    for index in castable(document.headers, document.graph):
        arrays[index] = cast(arrays[index], dtype, casts)
    return document.edited(arrays=arrays)


def stacked(layers: Sequence[ArraySource], grid: tuple[int, ...]) -> ArraySource:
    """Arrays of one shape and dtype, given in C order, on new first axes."""
    if not grid:
        return layers[0]
    rank = len(grid)

    def chunks() -> Iterator[np.ndarray]:
        with closing(stream_many([(layer, None) for layer in layers])) as streams:
            yield from itertools.chain.from_iterable(streams)

    def pick(region: Region) -> np.ndarray:
        inner = Region(region.start[rank:], region.shape[rank:])
        result = np.empty(region.shape, layers[0].dtype)
        cells = list(np.ndindex(region.shape[:rank]))
        numbers = (
            int(np.ravel_multi_index(np.add(cell, region.start[:rank]), grid)) for cell in cells
        )
        with closing(read_many([Request(layers[n], [inner]) for n in numbers])) as parts:
            for cell, (part,) in zip(cells, parts):
                result[cell] = part
        return result

    header = reshaped(layers[0].header, (*grid, *layers[0].shape))
    return ArraySource(header, chunks, pick=pick if layers[0].is_seekable else None)


def sliced(source: ArraySource, index: tuple[int, ...]) -> ArraySource:
    """`source[index]`, for indices on its first axes."""
    if not index:
        return source
    shape = source.shape[len(index) :]

    def pick(region: Region) -> np.ndarray:
        outer = Region((*index, *region.start), (*(1,) * len(index), *region.shape))
        return source.read(outer).reshape(region.shape)

    def chunks() -> Iterator[np.ndarray]:
        step = CHUNK_BYTES // dtypes.ITEM_BYTES[source.header.dtype]
        for slab in regions.slabs(shape, step if source.is_seekable else math.prod(shape)):
            yield from chunks_of(pick(slab))

    header = reshaped(source.header, shape)
    return ArraySource(header, chunks, pick=pick if source.is_seekable else None)


def computed(header: Array, compute: Callable[[], np.ndarray]) -> ArraySource:
    """An array that is held whole only while it is being read."""
    return ArraySource(header, lambda: chunks_of(compute()))


def counted(source: ArraySource, advance: Advance) -> ArraySource:
    """The same array, which reports its bytes as they are streamed."""

    def count(values: np.ndarray) -> np.ndarray:
        advance(values.nbytes)
        return values

    return mapped(source, source.header.dtype, count)
