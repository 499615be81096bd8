"""The values of shards on the host: streamed to the writer, or kept for a background save."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import jax
import numpy as np

from .._format import boxes
from .._io.writer import Blob
from .._runtime.allocator import Allocator
from .._runtime.threads import cores, ordered_map
from . import slabs, transfers
from .table import Piece

_EXPORTED = frozenset({"float32", "float64", "int32", "int64", "uint32", "bfloat16", "float16"})
_COPY_BYTES = 4 << 20


def blobs(pieces: Sequence[Piece]) -> Iterator[Blob]:
    """Each blob's runs must be used up before the next blob's."""
    if not transfers.has_accelerator():
        return _from_host(pieces)
    streams = _streams([piece.values for piece in pieces])
    return (Blob(piece.array, runs, piece.box) for piece, runs in zip(pieces, streams))


def _from_host(pieces: Sequence[Piece]) -> Iterator[Blob]:
    for piece in pieces:
        array, values = piece.array, piece.values
        # Copying a few bytes out of JAX is quicker than making an array that views them.
        if array.dtype in _EXPORTED and array.kind == "jax" and math.prod(array.shape) <= 512:
            try:
                yield Blob(array, b"".join((values,)), piece.box)
                continue
            except (BufferError, TypeError):  # it is not in C order
                pass
        yield Blob(array, (np.asarray(values),), piece.box)


def _streams(shards: Sequence[Any]) -> Iterator[Iterator[np.ndarray]]:
    """For each shard, runs that follow each other in C order."""
    plans = [
        slabs.plan(shard.shape, shard.dtype, shard.sharding) if isinstance(shard, jax.Array) else []
        for shard in shards
    ]

    def parts() -> Iterator[Any]:
        for shard, plan in zip(shards, plans):
            yield from (slabs.cut(shard, slab) for slab in plan) if plan else (shard,)

    runs = transfers.to_host(parts())
    return (islice(runs, len(plan) or 1) for plan in plans)


def snapshot(pieces: Sequence[Piece]) -> list[Piece]:
    """Values that donation, deletion and mutation cannot change."""
    away = [transfers.has_accelerator() and _is_away(piece.values) for piece in pieces]
    copies = iter(_download([piece.values for piece, is_away in zip(pieces, away) if is_away]))
    return [
        Piece(piece.array, piece.box, next(copies) if is_away else _hold(piece.values))
        for piece, is_away in zip(pieces, away)
    ]


def _is_away(values: Any) -> bool:
    return isinstance(values, jax.Array) and not transfers.is_on_cpu(values.sharding)


def _hold(values: Any) -> np.ndarray:
    """A view of a JAX array on CPU is enough: while it lives, JAX leaves the buffer alone."""
    return values.copy() if isinstance(values, np.ndarray) else np.asarray(values)


def _download(shards: Sequence[jax.Array]) -> list[np.ndarray]:
    """Into ordinary memory, which the system gets back. Threads share the cost of fresh pages."""
    allocator, results = Allocator(sum(shard.nbytes for shard in shards)), []

    def copies() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for shard, runs in zip(shards, _streams(shards)):
            rest = allocator.take(shard.size * shard.dtype.itemsize)
            results.append(np.ndarray(shard.shape, shard.dtype, rest))
            for run in runs:
                source = boxes.as_bytes(np.ascontiguousarray(run))
                for start in range(0, len(source), _COPY_BYTES):
                    part = source[start : start + _COPY_BYTES]
                    yield rest[: len(part)], part
                    rest = rest[len(part) :]

    def is_large(copy: tuple[np.ndarray, np.ndarray]) -> bool:
        return len(copy[0]) >= _COPY_BYTES // 16

    for _ in ordered_map(lambda copy: np.copyto(*copy), copies(), cores(), 2 * cores(), is_large):
        pass
    return results
