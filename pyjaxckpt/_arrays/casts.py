"""Floating arrays cast as they load, with a warning for values that do not fit."""

import jax.numpy as jnp
import numpy as np

from .._errors import warn
from .._format import dtypes
from .._format.graph import paths
from .._format.manifest import Array
from .._runtime.allocator import Allocator
from .._runtime.display import bullets


class Casts:
    _CHUNK = 1 << 18  # elements at a time, which keeps the overflow check in the cache

    def __init__(self, expected_bytes: int) -> None:
        self._allocator = Allocator(expected_bytes)
        self._overflowed: dict[str, str] = {}

    def apply(self, boxes: list[np.ndarray], array: Array, name: str) -> list[np.ndarray]:
        if name == array.dtype:
            return boxes
        return [self._cast(box, array, name) for box in boxes]

    def _cast(self, values: np.ndarray, array: Array, name: str) -> np.ndarray:
        dtype = dtypes.numpy_dtype(name)
        result = np.ndarray(values.shape, dtype, self._allocator.take(values.size * dtype.itemsize))
        largest = float(jnp.finfo(dtype).max)
        may_overflow = largest < float(jnp.finfo(values.dtype).max)
        wide = np.float64 if values.itemsize == 8 else np.float32
        flat, out = values.reshape(-1), result.reshape(-1)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, self._CHUNK):
                # Some pairs of narrow types have no direct cast. Widening loses nothing.
                chunk = flat[start : start + self._CHUNK].astype(wide, copy=False)
                out[start : start + self._CHUNK] = chunk
                if may_overflow and np.any((np.abs(chunk) > largest) & np.isfinite(chunk)):
                    self._overflowed[paths.shown(array.path)] = name
        return result

    def report(self) -> None:
        if self._overflowed:
            lines = (f"{path} as {dtype}" for path, dtype in self._overflowed.items())
            warn(f"these arrays have values past the range of their new dtype:{bullets(lines)}")
