"""How far apart two arrays of one shape are, in bounded memory."""

import dataclasses

import numpy as np

from .._format.dtypes import is_complex, is_floating
from .statistics import cache_sized, widened


@dataclasses.dataclass
class Distance:
    old_dtype: str
    new_dtype: str
    atol: float | None = None  # with neither, elements of one dtype are compared bit for bit
    rtol: float | None = None
    elements: int = 0
    differing: int = 0
    not_finite: int = 0  # of those, how many are NaN or inf on either side
    largest: float = 0  # over the finite ones; an exact int for integers
    largest_at: int | None = None  # in C order

    def add(self, old: np.ndarray, new: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            for before, after in zip(cache_sized(old), cache_sized(new)):
                self._add(before, after)
                self.elements += before.size

    def _add(self, old: np.ndarray, new: np.ndarray) -> None:
        has_one_dtype = self.old_dtype == self.new_dtype
        if has_one_dtype and old.tobytes() == new.tobytes():
            return
        before = widened(old, self.old_dtype)
        after = widened(new, self.new_dtype)
        is_finite = np.isfinite(before) & np.isfinite(after)
        if has_one_dtype and not (is_floating(self.old_dtype) or is_complex(self.old_dtype)):
            gaps = _integer_gaps(old, new)
        else:
            gaps = np.where(is_finite, np.abs(after - before), 0)
        if has_one_dtype and self.atol is None and self.rtol is None:
            bits = f"V{old.itemsize}" if old.itemsize > 8 else f"u{old.itemsize}"
            differs = old.view(bits) != new.view(bits)
        else:
            allowed = (self.atol or 0) + (self.rtol or 0) * np.abs(before)
            is_same = (before == after) | (np.isnan(before) & np.isnan(after))
            differs = np.where(is_finite, gaps > allowed, ~is_same)
        self.differing += int(np.count_nonzero(differs))
        self.not_finite += int(np.count_nonzero(differs & ~is_finite))
        position = int(gaps.argmax())
        gap = gaps[position].item()
        if gap > self.largest:
            self.largest = gap
            self.largest_at = self.elements + position


def _integer_gaps(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The exact distances between integers, where float64 would round and int64 overflow."""
    if old.dtype != np.uint64:
        old = old.astype(np.int64)
        new = new.astype(np.int64)
    return np.maximum(old, new).view(np.uint64) - np.minimum(old, new).view(np.uint64)
