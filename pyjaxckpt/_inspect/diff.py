"""Compare two checkpoints: their structure, and then the values of the arrays that both have."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from .._format.dtypes import ITEM_BYTES
from .._format.manifest import Array
from .._io import array_source
from .._io.array_source import ArraySource
from .._io.checkpoint import Checkpoint, prefix_errors_with
from .._runtime.progress import Advance, tracking
from . import structure
from .distance import Distance


class Diff(NamedTuple):
    structure: list[structure.Difference]
    compared: int  # how many pairs of arrays
    arrays: list[tuple[structure.Pair, Distance]]  # the pairs whose values differ


def diff(old: Checkpoint, new: Checkpoint, atol: float | None, rtol: float | None) -> Diff:
    """Find every difference. With neither tolerance, elements must have the same bits."""
    differences, pairs = structure.compare(old, new)
    differing = []
    with tracking(None, sum(pair.old.nbytes for pair in pairs), "Comparing") as advance:
        for pair in pairs:
            distance = Distance(pair.old.dtype, pair.new.dtype, atol, rtol)
            _measure(old, new, pair, distance, advance)
            if distance.differing:
                differing.append((pair, distance))
    return Diff(differences, len(pairs), differing)


def _measure(
    old: Checkpoint,
    new: Checkpoint,
    pair: structure.Pair,
    distance: Distance,
    advance: Advance | None,
) -> None:
    widest = max(ITEM_BYTES[pair.old.dtype], ITEM_BYTES[pair.new.dtype])
    elements = array_source.CHUNK_BYTES // widest
    with (
        closing(_chunks(old, pair.old, elements)) as old_chunks,
        closing(_chunks(new, pair.new, elements)) as new_chunks,
    ):
        for before, after in zip(old_chunks, new_chunks, strict=True):
            distance.add(before, after)
            if advance:
                advance(before.nbytes)


def _chunks(
    checkpoint: Checkpoint, array: Array, elements: int
) -> Generator[np.ndarray, None, None]:
    with prefix_errors_with(checkpoint.place):
        yield from ArraySource(array, checkpoint).chunks(elements * ITEM_BYTES[array.dtype])
