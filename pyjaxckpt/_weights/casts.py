"""Arrays cast to another dtype, and what is said of values that do not survive."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from msgspec import structs

from .._errors import MismatchError, warn
from .._format import dtypes
from .._format.graph import paths
from .._format.graph.nodes import Graph
from .._format.manifest import Array
from .._runtime.allocator import Allocator
from .._runtime.display import bullets
from .roles import weights_among


def float_name(dtype: Any) -> str | None:
    """The format's name for the `dtype` that a caller gave, which must be floating or None."""
    if dtype is None:
        return None
    is_known = isinstance(dtype, str) and dtype in dtypes.ITEM_BYTES
    name = dtype if is_known else dtypes.name_of(np.dtype(dtype))
    if not dtypes.is_floating(name or ""):
        raise ValueError(f"dtype must be a floating type, not {dtype!r}")
    return name


def with_dtype(array: Array, name: str) -> Array:
    if name == array.dtype:
        return array
    return structs.replace(array, dtype=name, weak=False, big_endian=False, shards=[])


def castable(arrays: Sequence[Array], graph: Graph) -> set[int]:
    """The arrays that `dtype=` casts, which are the floating weights."""
    return {n for n in weights_among(arrays, graph) if dtypes.is_floating(arrays[n].dtype)}


class Casts:
    """Casts arrays, and remembers which of them had values that the new dtype cannot hold."""

    _CHUNK = 1 << 18  # elements at a time, which keeps the check in the cache

    def __init__(self, expected_bytes: int = 0) -> None:
        self._allocator = Allocator(expected_bytes)
        self._spoilt: dict[str, str] = {}

    def apply(self, regions: list[np.ndarray], array: Array, name: str) -> list[np.ndarray]:
        if name == array.dtype:
            return regions
        return [self.cast(region, array.path, name) for region in regions]

    def cast(self, values: np.ndarray, path: str, name: str) -> np.ndarray:
        dtype = dtypes.numpy_dtype(name)
        if not (dtypes.is_floating(values.dtype.name) and dtypes.is_floating(name)):
            return _cast_exactly(values, path, dtype)
        result = np.ndarray(values.shape, dtype, self._allocator.take(values.size * dtype.itemsize))
        wide = np.float64 if values.itemsize == 8 else np.float32
        is_exact = name == "float64" or (name == "float32" and wide is np.float32)
        flat = values.reshape(-1)
        out = result.reshape(-1)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, self._CHUNK):
                # Some pairs of narrow types have no direct cast. Widening loses nothing.
                chunk = flat[start : start + self._CHUNK].astype(wide, copy=False)
                out[start : start + self._CHUNK] = chunk
                if not is_exact and is_spoilt(chunk, out[start : start + self._CHUNK]):
                    self._spoilt[paths.shown(path)] = name
        return result

    def report(self) -> None:
        spoilt = self._spoilt
        self._spoilt = {}
        if spoilt:
            lines = (f"{path} as {dtype}" for path, dtype in spoilt.items())
            warn(
                "these arrays have values past the range of their new dtype, or infinities or NaNs"
                f" that it lacks:{bullets(lines)}"
            )


@np.errstate(all="ignore")
def _cast_exactly(values: np.ndarray, path: str, dtype: np.dtype) -> np.ndarray:
    """Cast to or from a dtype that is not floating, where only complex numbers may be rounded."""
    if dtypes.is_complex(dtype.name):
        return values.astype(dtype)
    real = values.real
    result = real.astype(dtype)
    # The way back alone would miss a negative number that has wrapped round twice.
    if np.any(result.astype(real.dtype) != values) or np.any((result < 0) != (real < 0)):
        raise MismatchError(
            f"{paths.shown(path)} is {values.dtype.name}, with values that {dtype.name} cannot"
            " hold. Give the template another dtype, or cast it with a Mapped in paths=.",
            "dtype",
        )
    return result


def is_spoilt(before: np.ndarray, cast: np.ndarray) -> bool:
    """Whether a cast did more than round."""
    limits = ml_dtypes.finfo(cast.dtype)
    if float(limits.min) <= before.min() and before.max() <= float(limits.max):
        return False
    after = cast.astype(before.dtype)
    is_past = np.isfinite(before) & (np.abs(before) > float(limits.max))
    has_changed_kind = (np.isnan(before) != np.isnan(after)) | (np.isinf(before) != np.isinf(after))
    return bool(np.any(is_past | has_changed_kind))
