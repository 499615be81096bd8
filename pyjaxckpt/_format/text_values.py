"""SPEC.md, "Text form": an array's elements as JSON numbers, and back."""

import json
import math
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any

import ml_dtypes
import numpy as np

from .._runtime.display import one_line
from . import dtypes, limits


def exact_values(elements: np.ndarray, dtype: str) -> list[Any] | None:
    """Numbers that give back these very bytes through any JSON library, if there are such."""
    if dtypes.is_complex(dtype):
        return None
    if dtypes.is_floating(dtype):
        with np.errstate(all="ignore"):
            wide = elements.astype(np.float64)
        if not np.isfinite(wide).all() or np.signbit(wide[wide == 0]).any():
            return None
        spellings = [wide.tolist()]
        if dtype in ("float16", "float32"):
            spellings.insert(0, [float(np.format_float_scientific(number)) for number in elements])
    else:
        spellings = [elements.tolist()]
        if max(map(abs, spellings[0])) > limits.SAFE_INTEGER:
            return None
    for values in spellings:
        with suppress(ValueError):
            if pack_values(values, dtype).tobytes() == elements.tobytes():
                return values
    return None


def pack_values(values: list[Any], dtype: str) -> np.ndarray:
    """Make a flat array of the numbers, or raise ValueError for the first that does not fit."""
    if dtypes.is_complex(dtype) and values:
        raise ValueError(f"{dtype} cannot be given as `values`. Use `hex`")
    element = dtypes.numpy_dtype(dtype)
    for index, value in enumerate(values):
        if (type(value) is bool) != (dtype == "bool"):
            raise _misfit(values, index, dtype, "true or false" if dtype == "bool" else "a number")
    if dtypes.is_floating(dtype):
        return _pack_floats(values, dtype)
    if dtype == "bool" or not values:
        return np.array(values, element)
    bounds = ml_dtypes.iinfo(element)
    for index, value in enumerate(values):
        is_whole = type(value) is int or (value.is_integer() and abs(value) <= limits.SAFE_INTEGER)
        if not (is_whole and bounds.min <= value <= bounds.max):
            raise _misfit(values, index, dtype, f"an integer from {bounds.min} to {bounds.max}")
    return np.array(list(map(int, values)), np.int64 if bounds.min else np.uint64).astype(element)


def _pack_floats(values: list[Any], dtype: str) -> np.ndarray:
    given = np.array(list(map(float, values)), np.float64)
    with np.errstate(all="ignore"):
        packed = given.astype(dtypes.numpy_dtype(dtype))
        kept = packed.astype(np.float64)
    for index in np.flatnonzero(kept != given).tolist():
        number = float(given[index])
        nearest = float(kept[index])
        if not math.isfinite(nearest):
            raise _misfit(values, index, dtype, "a number within its range")
        digits = len(Decimal(repr(number)).normalize(Context()).as_tuple().digits)
        if float(f"{nearest:.{digits - 1}e}") != number:
            raise _misfit(values, index, dtype, f"the nearest that does, {nearest!r}")
    return packed


def _misfit(values: list[Any], index: int, dtype: str, wanted: str) -> ValueError:
    shown = one_line(json.dumps(values[index]), 40)
    return ValueError(f"values[{index}] is {shown}, which does not fit {dtype}. Write {wanted}")
