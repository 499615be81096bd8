"""Cases with too much data to keep in files. Their bytes are made from a seed when they run.

A writer's faults hide where it cuts, hashes or compresses, so the sizes lie on both sides of each
boundary there, and no two stretches of the data are alike unless the case is about that.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._format.dtypes import ITEM_BYTES, lane_bytes
from .suite import Case

KiB = 1 << 10
MiB = 1 << 20


def noise(seed: str, size: int) -> np.ndarray:
    """Bytes that do not compress. SHAKE gives the same ones with every version of NumPy."""
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(size), np.uint8).copy()


def _barely_compressible(seed: str, size: int, dtype: str) -> np.ndarray:
    return noise(seed, size) % 200


def _like_weights(seed: str, size: int, dtype: str) -> np.ndarray:
    """Any sign and mantissa, and few exponents, so that `planes` pays off."""
    data = noise(seed, size)
    lane = lane_bytes(dtype)
    data[lane - 1 :: lane] = data[lane - 1 :: lane] & 0x81 | 0x3C
    return data


def _sparse(seed: str, size: int, dtype: str) -> np.ndarray:
    data = noise(seed, size)
    return np.where(data < 4, data, 0)


def _patchy(seed: str, size: int, dtype: str) -> np.ndarray:
    """Some blocks compress and some do not."""
    data = noise(seed, size)
    data[size // 4 : size // 4 * 3] = 0
    return data


def _nearly_periodic(seed: str, size: int, dtype: str) -> np.ndarray:
    """Blocks differ only in a few bytes, far from their ends."""
    data = np.resize(noise(seed, 4 * KiB), size)
    marks = data[100_003::MiB]
    marks += np.arange(1, len(marks) + 1).astype(np.uint8)
    return data


def _ending_in_zeros(seed: str, size: int, dtype: str) -> np.ndarray:
    """As the size grows, the zeros come to save a little less and then more than a frame costs."""
    data = noise(seed, size)
    data[100:] = 0
    return data


def _almost_all_zeros(seed: str, size: int, dtype: str) -> np.ndarray:
    data = np.zeros(size, np.uint8)
    data[[0, size // 2, -1]] = noise(seed, 3) | 1
    return data


def _incompressible(seed: str, size: int, dtype: str) -> np.ndarray:
    return noise(seed, size)


class _Array(NamedTuple):
    fill: Callable[[str, int, str], np.ndarray]
    shape: tuple[int, ...]
    dtype: str = "uint8"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]


class BulkCase(Case):
    """A list of arrays."""

    arrays: list[_Array] = []  # noqa: RUF012
    # Only a writer that compresses can fail it, so no other is made to take so much data.
    is_about_compression: bool = False
    is_for_readers: bool = False

    def value(self) -> Any:
        arrays = [
            {"path": str(index), "kind": "numpy", "dtype": array.dtype, "shape": list(array.shape)}
            | {"hex": array.fill(f"{self.id} {index}", array.nbytes, array.dtype).data.hex()}
            for index, array in enumerate(self.arrays)
        ]
        items = [{"array": index} for index in range(len(arrays))]
        graph = {"root": {"node": 0}, "nodes": [{"kind": "list", "items": items}]}
        return {"jaxckpt": 1, "arrays": arrays, "graph": graph}


def _case(name: str, rules: str, *arrays: _Array, **traits: Any) -> BulkCase:
    return BulkCase(
        id=f"valid/bulk/{name}",
        rules=rules.split(),
        features=[],
        file="",
        arrays=list(arrays),
        **traits,
    )


def cases() -> Iterator[BulkCase]:
    def sized(fill: Any, *sizes: int) -> Iterator[_Array]:
        return (_Array(fill, (size,)) for size in sizes)

    # XXH3 changes its method at 4, 9, 17, 129 and 241 bytes, and blobs are padded to 64.
    small = sized(_incompressible, *range(300), 1023, 1024, 1025)
    yield _case("every-small-size", "A12 L1 L4", *small, is_for_readers=True)
    yield _case("break-even", "A11 E1", *sized(_ending_in_zeros, *range(100, 400)))
    fills = {
        "incompressible": _incompressible,
        "barely-compressible": _barely_compressible,
        "sparse": _sparse,
    }
    for name, fill in fills.items():
        # A Zstandard frame spells its size in more bytes from 256 and from 65,792.
        edges = (256, 64 * KiB, 64 * KiB + 256, 128 * KiB)
        around = (edge + step for edge in edges for step in (-1, 0, 1))
        yield _case(f"{name}-around-frame-sizes", "E2 E1 A11", *sized(fill, *around))
        for side, step in (("under", -1), ("of", 0), ("over", 1)):
            yield _case(f"{name}-{side}-2-mib", "A10 A11 A12", *sized(fill, 2 * MiB + step))
    several = {"incompressible": _incompressible, "nearly-periodic": _nearly_periodic}
    for name, fill in several.items():
        yield _case(f"{name}-of-4-mib", "A10 A12 L1", *sized(fill, 4 * MiB + 77, 5))
    patchy = sized(_patchy, 8 * MiB + 77, 5)
    yield _case("patchy-of-8-mib", "A10 A11 A12 L1", *patchy, is_for_readers=True)
    for dtype in ("float8_e4m3fn", "bfloat16", "float32", "float64", "complex64", "complex128"):
        # A row divides no power of two, so blocks end inside rows.
        shape = (2 * MiB // 1001 // ITEM_BYTES[dtype] + 9, 1001)
        name = dtype.replace("_", "-")
        weights = _Array(_like_weights, shape, dtype)
        yield _case(f"weights-of-{name}", "A9 A10 E2", weights, is_for_readers=dtype == "float32")

    for side, size in (("of", 64 * MiB), ("over", 64 * MiB + 1)):
        yield _case(
            f"incompressible-{side}-64-mib", "Z4 A10", *sized(_incompressible, size), large=True
        )
    # One block for each array, or for each row, is so common a fault that every run looks for it.
    yield _case(
        "one-row-of-65-mib", "Z4 A9 E3", _Array(_like_weights, (1, 65 * MiB // 4), "float32")
    )
    # No array breaks Z5 alone, for the rule is about their sum.
    halves = sized(_almost_all_zeros, 136 * MiB, 136 * MiB)
    yield _case("zeros-over-256-mib", "Z5 Z4", *halves, is_about_compression=True, large=True)
