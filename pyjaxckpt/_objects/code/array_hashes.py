"""Hashes of an array that is a constant of the program."""

import weakref
from typing import Any, NamedTuple

import jax
import numpy as np
import xxhash

_SAMPLE = 1 << 16
_REMEMBERED_BYTES = 16 << 20  # a NumPy array this large is data, and is read only once


class ArrayHashes(NamedTuple):
    portable: str
    exact: str = ""  # for floats, whose last bits depend on the device that computed them


_KNOWN: dict[int, tuple["weakref.ref[Any]", ArrayHashes]] = {}


def hashes_of(array: Any) -> ArrayHashes:
    if not isinstance(array, jax.Array) and array.nbytes < _REMEMBERED_BYTES:
        return _compute(array)
    key = id(array)
    if key not in _KNOWN:
        _KNOWN[key] = weakref.ref(array, lambda _: _KNOWN.pop(key, None)), _compute(array)
    return _KNOWN[key][1]


def _compute(array: Any) -> ArrayHashes:
    header = f"{array.dtype}{array.shape}"
    if isinstance(array, jax.Array):
        if (
            isinstance(array, jax.core.Tracer)
            or array.is_deleted()
            or not array.is_fully_addressable
        ):
            return ArrayHashes(header)
        array = array if isinstance(array.dtype, np.dtype) else jax.random.key_data(array)
    if isinstance(array, np.memmap) or array.dtype.hasobject:  # a file, or no bytes to speak of
        return ArrayHashes(header)
    values = np.ascontiguousarray(array).reshape(-1)
    bits = xxhash.xxh3_64_hexdigest(values.view(np.uint8).data)
    if not jax.dtypes.issubdtype(values.dtype, np.inexact):
        return ArrayHashes(header + bits)
    return ArrayHashes(header + _rough(values), bits)


def _rough(values: np.ndarray) -> str:
    """A few sums to three digits, which rounding on another device is very unlikely to change."""
    # An odd stride, so that the sample is not one column of a table.
    sample = values[:: len(values) // _SAMPLE | 1]
    with np.errstate(all="ignore"):
        numbers = np.nan_to_num(sample.astype(np.complex128).view(np.float64), posinf=0, neginf=0)
        sizes = np.abs(numbers)
        lifted = numbers + sizes.max(initial=0)  # so that no sum is near zero by cancellation
        weights = np.linspace(np.e, np.pi**2, len(numbers))
        return " ".join(f"{total:.2e}" for total in (sizes @ weights, lifted @ weights[::-1]))
