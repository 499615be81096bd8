"""Floating arrays cast to another dtype, with a warning for values that do not survive."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from msgspec import structs

from .._errors import warn
from .._format import dtypes
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph
from .._format.manifest import Array
from .._runtime.allocator import Allocator
from .._runtime.display import bullets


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


def weights_among(arrays: Sequence[Array], graph: Graph) -> list[int]:
    """The arrays that `dtype=` casts."""
    spared = spared_arrays(graph)
    return [i for i, a in enumerate(arrays) if dtypes.is_floating(a.dtype) and i not in spared]


def spared_arrays(graph: Graph) -> set[int]:
    """Those inside a value that needs its dtypes, such as a pandas table or a jaxpr."""
    values = (
        index
        for index, node in enumerate(graph.nodes)
        if type(node) is nodes.Codec and node.record.keeps_dtypes
    )
    return traversal.arrays_inside(graph, values)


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
        result = np.ndarray(values.shape, dtype, self._allocator.take(values.size * dtype.itemsize))
        wide = np.float64 if values.itemsize == 8 else np.float32
        is_exact = name == "float64" or (name == "float32" and wide is np.float32)
        flat, out = values.reshape(-1), result.reshape(-1)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, self._CHUNK):
                # Some pairs of narrow types have no direct cast. Widening loses nothing.
                chunk = flat[start : start + self._CHUNK].astype(wide, copy=False)
                out[start : start + self._CHUNK] = chunk
                if not is_exact and _is_spoilt(chunk, out[start : start + self._CHUNK]):
                    self._spoilt[paths.shown(path)] = name
        return result

    def report(self) -> None:
        spoilt, self._spoilt = self._spoilt, {}
        if spoilt:
            lines = (f"{path} as {dtype}" for path, dtype in spoilt.items())
            warn(
                "these arrays have values past the range of their new dtype, or infinities or NaNs"
                f" that it lacks:{bullets(lines)}"
            )


def _is_spoilt(before: np.ndarray, cast: np.ndarray) -> bool:
    """Whether a cast did more than round."""
    limits = ml_dtypes.finfo(cast.dtype)
    if float(limits.min) <= before.min() and before.max() <= float(limits.max):
        return False
    after = cast.astype(before.dtype)
    is_past = np.isfinite(before) & (np.abs(before) > float(limits.max))
    has_changed_kind = (np.isnan(before) != np.isnan(after)) | (np.isinf(before) != np.isinf(after))
    return bool(np.any(is_past | has_changed_kind))
