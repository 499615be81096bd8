"""Statistics and a histogram of an array, in one pass and in bounded memory."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from .._format.dtypes import is_complex, is_floating

BINS = 64
_CACHED_ELEMENTS = 1 << 16  # their float64 copies stay in the processor's cache


def cache_sized(chunk: np.ndarray) -> Iterator[np.ndarray]:
    return (
        chunk[start : start + _CACHED_ELEMENTS] for start in range(0, chunk.size, _CACHED_ELEMENTS)
    )


def widened(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.astype(np.complex128 if is_complex(dtype) else np.float64)


@dataclasses.dataclass
class Statistics:
    """Of the finite elements; of their magnitudes, if they are complex.

    Bin `i` holds the values from `(first + i) * 2**exponent` up to the next bin. When a value
    falls outside, neighbouring bins merge, so the counts are exact with no second pass.
    """

    dtype: str
    count: int = 0
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    std: float = 0.0
    first: int = 0
    exponent: int = -1074
    bins: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(BINS, np.int64))

    def add(self, chunk: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            for part in cache_sized(chunk):
                values = widened(part, self.dtype)
                self._add(np.abs(values) if is_complex(self.dtype) else values)

    def _add(self, values: np.ndarray) -> None:
        low = float(values.min())
        high = float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            self.nan += int(np.count_nonzero(np.isnan(values)))
            self.inf += int(np.count_nonzero(np.isinf(values)))
            values = values[np.isfinite(values)]
            if not values.size:
                return
            low = float(values.min())
            high = float(values.max())
        self.low = min(self.low, low)
        self.high = max(self.high, high)
        self.zeros += int(np.count_nonzero(values == 0))
        self._add_to_bins(values)
        self._add_moments(values, max(-low, high))

    def _add_moments(self, values: np.ndarray, largest: float) -> None:
        scale = largest if largest > 1e100 or 0 < largest < 1e-100 else 1.0  # squares must fit
        values = values if scale == 1 else values / scale
        mean = float(values.mean())
        std = math.sqrt(np.square(values - mean).mean())
        mean = mean * scale
        std = std * scale
        self.count += values.size
        new = values.size / self.count
        old = 1 - new
        cross = math.sqrt(old * new)
        between = cross * mean - cross * self.mean
        self.std = math.hypot(math.sqrt(old) * self.std, math.sqrt(new) * std, between)
        self.mean = old * self.mean + new * mean

    def _add_to_bins(self, values: np.ndarray) -> None:
        is_whole = not (is_floating(self.dtype) or is_complex(self.dtype))
        largest = max(-self.low, self.high)
        finest = math.frexp(largest)[1] - 52 if largest else -1074
        spread = self.high / 2 - self.low / 2
        if spread:
            finest = max(finest, math.frexp(spread)[1] - BINS.bit_length())
        exponent = max(self.exponent, finest, 0 if is_whole else -1074)
        while _bin(self.high, exponent) - _bin(self.low, exponent) >= BINS:
            exponent += 1
        first = _bin(self.low, exponent)
        if (exponent, first) != (self.exponent, self.first):
            merged = np.zeros(BINS, np.int64)
            for index in np.flatnonzero(self.bins).tolist():
                moved = ((self.first + index) >> (exponent - self.exponent)) - first
                merged[max(moved, 0)] += self.bins[index]
            self.bins = merged
            self.first = first
            self.exponent = exponent
        scaled = values * 2.0**-exponent if abs(exponent) < 1000 else np.ldexp(values, -exponent)
        indices = np.floor(scaled, out=scaled).astype(np.int64)
        indices -= first
        self.bins += np.bincount(indices, minlength=BINS)

    @property
    def histogram(self) -> list[int]:
        return np.trim_zeros(self.bins, "b").tolist()


def _bin(value: float, exponent: int) -> int:
    return math.floor(math.ldexp(value, -exponent))
