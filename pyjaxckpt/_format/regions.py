"""Geometry: which elements of a block belong where."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._storage.base import Buffer
from .manifest import Region


def overlap(a: Region, b: Region) -> Region | None:
    start = tuple(map(max, a.start, b.start))
    shape = tuple(
        min(a0 + an, b0 + bn) - first
        for a0, an, b0, bn, first in zip(a.start, a.shape, b.start, b.shape, start)
    )
    return Region(start, shape) if all(extent > 0 for extent in shape) else None


def within(inner: Region, outer: Region) -> tuple[Any, ...]:
    """The index of `inner` in an array that holds `outer`. It always gives a view."""
    spans = zip(inner.start, inner.shape, outer.start)
    return (*(slice(start - origin, start - origin + n) for start, n, origin in spans), ...)


def from_index(index: tuple[slice, ...], shape: tuple[int, ...]) -> Region:
    spans = [part.indices(extent)[:2] for part, extent in zip(index, shape)]
    return Region(tuple(start for start, _ in spans), tuple(stop - start for start, stop in spans))


def span(held: Region, wanted: list[Region]) -> tuple[int, int]:
    """The first and the last element of `held`, in C order, that any wanted region covers."""
    ends = []
    for common in filter(None, (overlap(held, region) for region in wanted)):
        low = high = 0
        for start, length, origin, extent in zip(
            common.start, common.shape, held.start, held.shape
        ):
            low = low * extent + start - origin
            high = high * extent + start - origin + length - 1
        ends += [low, high]
    return min(ends), max(ends)


def range_as_regions(region: Region, first: int, stop: int) -> Iterator[Region]:
    """The few regions that make up elements `first` to `stop` of `region` in C order."""
    if not region.shape:
        yield region
        return
    strides = [math.prod(region.shape[axis + 1 :]) for axis in range(len(region.shape))]
    while first < stop:
        index = [first // stride % extent for stride, extent in zip(strides, region.shape)]
        axis = next(a for a, s in enumerate(strides) if first % s == 0 and s <= stop - first)
        count = min((stop - first) // strides[axis], region.shape[axis] - index[axis])
        start = tuple(origin + i for origin, i in zip(region.start, index))
        yield Region(start, (*(1,) * axis, count, *region.shape[axis + 1 :]))
        first += count * strides[axis]


def slabs(shape: tuple[int, ...], elements: int) -> Iterator[Region]:
    """Consecutive regions of at most `elements` elements that cover an array in C order."""
    if not math.prod(shape):
        return
    if math.prod(shape) <= elements:
        yield Region((0,) * len(shape), shape)
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= elements)
    inner = shape[axis + 1 :]
    rows = elements // math.prod(inner)
    for outer in itertools.product(*map(range, shape[:axis])):
        for row in range(0, shape[axis], rows):
            count = min(rows, shape[axis] - row)
            yield Region((*outer, row, *(0,) * len(inner)), (*(1,) * axis, count, *inner))


def shifted(region: Region, origin: tuple[int, ...]) -> Region:
    """A region that was given relative to `origin`, in the coordinates of the whole array."""
    return Region(tuple(map(operator.add, origin, region.start)), region.shape)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A C-contiguous array as flat bytes. `memoryview` would refuse bfloat16."""
    return array.reshape(-1).view(np.uint8)


class Copy(NamedTuple):
    """One region inside a block, and where it belongs."""

    first: int  # of the block's elements
    shape: tuple[int, ...]
    where: tuple[Any, ...]
    destination: np.ndarray

    def as_target(self, size: int) -> np.ndarray | None:
        """The destination's bytes, if a whole block of `size` bytes can be read straight in."""
        fits = self.destination.nbytes == size and self.destination.flags.c_contiguous
        return as_bytes(self.destination) if fits else None


def copies(
    held: Region, first: int, stop: int, targets: list[tuple[Region, np.ndarray]]
) -> list[Copy]:
    """How to move elements `first` to `stop` of a shard into the targets that want them."""
    found = []
    position = 0
    for inner in range_as_regions(held, first, stop):
        for region, out in targets:
            common = overlap(inner, region)
            if common:
                found.append(
                    Copy(position, inner.shape, within(common, inner), out[within(common, region)])
                )
        position += math.prod(inner.shape)
    return found


def scatter(block: Buffer, copies: Sequence[Copy]) -> int:
    """Make the copies out of a decoded block. Returns the number of bytes copied."""
    for first, shape, index, destination in copies:
        raw = np.dtype(f"V{destination.itemsize}")  # bytes, so that no value is converted
        destination.view(raw)[...] = np.ndarray(shape, raw, block, first * raw.itemsize)[index]
    return sum(copy.destination.nbytes for copy in copies)
