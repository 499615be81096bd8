"""The values of shards on the host: streamed to the writer, or kept for a background save."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from msgspec import structs

from .._format import regions
from .._io.array_source import chunks_of
from .._io.writer import Blob
from .._runtime.allocator import Allocator
from .._runtime.threads import cores, ordered_map
from .._weights.casts import Casts
from .._weights.lazy_array import LazyArray, streams_of
from . import slabs, transfers
from .assignment import LiveShard

_HAVE_BUFFER_PROTOCOL = frozenset(
    {"float32", "float64", "int32", "int64", "uint32", "bfloat16", "float16"}
)
_COPY_BYTES = 4 << 20


def blobs(shards: Sequence[LiveShard]) -> Iterator[Blob]:
    """The shards for the writer, which must use up each blob's chunks before the next blob's.

    Values are cast if the manifest gives their array another dtype than they have.
    """
    in_memory = [shard for shard in shards if type(shard.values) is not LazyArray]
    live = _from_devices(in_memory) if _has_accelerator_array(in_memory) else _from_host(in_memory)
    is_plain = len(in_memory) == len(shards) and not any(map(attrgetter("is_cast"), shards))
    return live if is_plain else _with_lazy_arrays_and_casts(shards, live)


def _with_lazy_arrays_and_casts(
    shards: Sequence[LiveShard], live: Iterator[Blob]
) -> Iterator[Blob]:
    lazy = streams_of([shard.values for shard in shards if type(shard.values) is LazyArray])
    casts = Casts()
    for shard in shards:
        if type(shard.values) is LazyArray:
            blob = Blob(shard.index, shard.array.dtype, next(lazy), shard.region)
        else:
            blob = next(live)
        if shard.is_cast:
            blob.chunks = _cast(blob.chunks, shard, casts)
        yield blob
    casts.report()


def _cast(chunks: Any, shard: LiveShard, casts: Casts) -> Iterator[np.ndarray]:
    for chunk in chunks:
        for piece in chunks_of(chunk):
            yield casts.cast(piece, shard.array.path, shard.array.dtype)


def _has_accelerator_array(shards: Sequence[LiveShard]) -> bool:
    """Asks JAX only about JAX's arrays, since asking starts its backend."""
    has_jax_array = any(isinstance(shard.values, jax.Array) for shard in shards)
    return has_jax_array and transfers.has_accelerator()


def _from_devices(shards: Sequence[LiveShard]) -> Iterator[Blob]:
    streams = _streams([shard.values for shard in shards])
    return (
        Blob(shard.index, shard.array.dtype, chunks, shard.region)
        for shard, chunks in zip(shards, streams)
    )


def _from_host(shards: Sequence[LiveShard]) -> Iterator[Blob]:
    for shard in shards:
        array = shard.array
        values = shard.values
        # Copying a few bytes out of JAX is quicker than making an array that views them.
        if (
            array.dtype in _HAVE_BUFFER_PROTOCOL
            and array.kind == "jax"
            and not shard.is_cast
            and math.prod(array.shape) <= 512
        ):
            try:
                yield Blob(shard.index, array.dtype, b"".join((values,)), shard.region)
                continue
            except (BufferError, TypeError):  # it is not in C order
                pass
        yield Blob(shard.index, array.dtype, (np.asarray(values),), shard.region)


def _streams(shards: Sequence[Any]) -> Iterator[Iterator[np.ndarray]]:
    """For each shard, chunks that follow each other in C order."""
    plans = [
        slabs.slabs_of(shard.shape, shard.dtype, shard.sharding)
        if isinstance(shard, jax.Array)
        else []
        for shard in shards
    ]

    def parts() -> Iterator[Any]:
        for shard, plan in zip(shards, plans):
            yield from (slabs.cut(shard, slab) for slab in plan) if plan else (shard,)

    chunks = transfers.to_host(parts())
    return (islice(chunks, len(plan) or 1) for plan in plans)


def snapshot(shards: Sequence[LiveShard]) -> list[LiveShard]:
    """The shards with values that donation, deletion and mutation cannot change."""
    may_be_away = _has_accelerator_array(shards)
    away = [may_be_away and _is_on_accelerator(shard.values) for shard in shards]
    copies = iter(_download([shard.values for shard, is_away in zip(shards, away) if is_away]))
    return [
        structs.replace(shard, values=next(copies) if is_away else _hold(shard.values))
        for shard, is_away in zip(shards, away)
    ]


def _is_on_accelerator(values: Any) -> bool:
    return isinstance(values, jax.Array) and not transfers.is_on_cpu(values.sharding)


def _hold(values: Any) -> Any:
    """Copy a NumPy array, and view a JAX one: JAX leaves a buffer alone while it has a view."""
    if type(values) is LazyArray:
        return values
    return values.copy() if isinstance(values, np.ndarray) else np.asarray(values)


def _download(shards: Sequence[jax.Array]) -> list[np.ndarray]:
    """Copy shards into ordinary memory. Threads share the cost of touching fresh pages."""
    if not shards:
        return []
    allocator = Allocator(sum(shard.nbytes for shard in shards))
    results = []

    def copies() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for shard, chunks in zip(shards, _streams(shards)):
            rest = allocator.take(shard.size * shard.dtype.itemsize)
            results.append(np.ndarray(shard.shape, shard.dtype, rest))
            for chunk in chunks:
                source = regions.as_bytes(np.ascontiguousarray(chunk))
                for start in range(0, len(source), _COPY_BYTES):
                    part = source[start : start + _COPY_BYTES]
                    yield rest[: len(part)], part
                    rest = rest[len(part) :]

    def is_large(copy: tuple[np.ndarray, np.ndarray]) -> bool:
        return len(copy[0]) >= _COPY_BYTES // 16

    for _ in ordered_map(lambda copy: np.copyto(*copy), copies(), cores(), 2 * cores(), is_large):
        pass
    return results
