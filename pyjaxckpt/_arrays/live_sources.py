"""Live arrays as sources, so that they can be sliced and streamed as a file's arrays are."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from .._errors import UnsupportedError
from .._format import layout, regions
from .._format.graph import paths
from .._format.manifest import Array, Region
from .._io.array_source import ArraySource, chunks_of
from .._weights.lazy_array import LazyArray, streams_of
from . import jax_internals, slabs, transfers


def source_of(header: Array, values: Any) -> ArraySource:
    whole = layout.whole(header)
    if isinstance(values, LazyArray):
        return ArraySource(
            header,
            lambda: (chunk for chunks in streams_of([values]) for chunk in chunks),
            pick=lambda region: np.asarray(values[regions.within(region, whole)]),
        )
    if not isinstance(values, jax.Array):
        host = np.asarray(values)
        native = host.dtype.newbyteorder("=")
        return ArraySource(
            header,
            lambda: chunks_of(host),
            pick=lambda region: host[regions.within(region, whole)].astype(native),
        )

    def chunks() -> Iterator[np.ndarray]:
        for slab in regions.slabs(header.shape, slabs.SLAB_BYTES // values.dtype.itemsize):
            yield _gathered(values, slab, header.path).reshape(-1)

    return ArraySource(header, chunks, pick=lambda region: _gathered(values, region, header.path))


def _gathered(array: jax.Array, region: Region, path: str) -> np.ndarray:
    """A copy of one region on the host. Only that much leaves the devices."""
    result = np.empty(region.shape, array.dtype)
    filled = 0
    shards = {
        regions.from_index(shard.index, array.shape): shard for shard in array.addressable_shards
    }
    for held, shard in shards.items():
        common = regions.overlap(held, region)
        if common:
            result[regions.within(common, region)] = _part_of(shard.data, held, common)
            filled += result[regions.within(common, region)].size
    if filled < result.size:
        raise UnsupportedError(
            f"cannot write {paths.shown(path)} alone: other processes hold part of it. Call save on"
            " every process, and then give save_arrays the result of load(path, arrays='lazy')."
        )
    return result


def _part_of(shard: jax.Array, held: Region, wanted: Region) -> np.ndarray:
    is_packed = jax_internals.is_packed(shard.dtype)
    if wanted == held or is_packed or not transfers.is_in_accelerator_memory(shard.sharding):
        return next(transfers.to_host([shard]))[regions.within(wanted, held)]
    start = tuple(first - origin for first, origin in zip(wanted.start, held.start))
    return next(transfers.to_host([slabs.cut(shard, Region(start, wanted.shape))])).view(
        shard.dtype
    )
