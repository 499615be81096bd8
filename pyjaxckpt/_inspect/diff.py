"""Compare two files: their structure, and then the values of the arrays that both have."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from .._io.array_source import even_chunks
from .._io.document import Document
from .._runtime.progress import tracking
from . import structure
from .distance import Distance

_ELEMENTS = 1 << 20


class Diff(NamedTuple):
    structure: list[structure.Difference]
    compared: int  # how many pairs of arrays
    arrays: list[tuple[structure.Pair, Distance]]  # the pairs whose values differ


def diff(
    old: Document, new: Document, select: Sequence[str], atol: float | None, rtol: float | None
) -> Diff:
    """Find every difference. With neither tolerance, elements must have the same bits."""
    differences, pairs = structure.compare(old, new, select)
    old_arrays, new_arrays = ({a.header.path: a for a in side.arrays} for side in (old, new))
    differing = []
    with tracking(None, sum(pair.old.nbytes for pair in pairs), "Comparing") as advance:
        for pair in pairs:
            distance = Distance(pair.old.dtype, pair.new.dtype, atol, rtol)
            with (
                closing(even_chunks(old, old_arrays[pair.old.path], _ELEMENTS)) as old_chunks,
                closing(even_chunks(new, new_arrays[pair.new.path], _ELEMENTS)) as new_chunks,
            ):
                for before, after in zip(old_chunks, new_chunks, strict=True):
                    distance.add(before, after)
                    if advance:
                        advance(before.nbytes)
            if distance.differing:
                differing.append((pair, distance))
    return Diff(differences, len(pairs), differing)
