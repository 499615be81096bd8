"""NumPy's basic indices, as the regions that must be read to answer them."""

from typing import Any

import numpy as np

from .._format.manifest import Region


def bounding_region(index: Any, shape: tuple[int, ...]) -> tuple[Region, tuple[Any, ...]]:
    """The smallest region that holds what a NumPy index picks, and the index within it."""
    items = index if isinstance(index, tuple) else (index,)
    if not all(map(_is_basic, items)):
        raise TypeError(
            f"a lazy array takes integers, slices, None and ... as indices, not {index!r:.80}."
            " Read a slice that holds what you need, and index that."
        )
    np.broadcast_to(False, shape)[index]  # raises NumPy's own error for an index that is wrong
    spanned = len(shape) - sum(item is not None and item is not ... for item in items)
    axes = iter(shape)
    spans: list[range] = []
    inner: list[Any] = []
    for item in items:
        if item is None or item is ...:
            spans += [range(next(axes)) for _ in range(spanned if item is ... else 0)]
            inner.append(item)
            continue
        picked = range(next(axes))[item]
        spans.append(picked if isinstance(picked, range) else range(picked, picked + 1))
        inner.append(slice(None, None, picked.step) if isinstance(picked, range) else 0)
    spans += map(range, axes)
    starts = tuple(min(span[0], span[-1]) if span else 0 for span in spans)
    lengths = tuple(abs(span[-1] - span[0]) + 1 if span else 0 for span in spans)
    return Region(starts, lengths), tuple(inner)


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, (int, np.integer)) and not isinstance(item, bool)
    return is_integer or item is None or item is ... or isinstance(item, slice)
