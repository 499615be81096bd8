"""SPEC.md, "Element types"."""

import functools
from typing import TYPE_CHECKING, Any

from .._errors import MismatchError

if TYPE_CHECKING:
    import numpy as np

_BY_SIZE = {
    1: """bool int1 int2 int4 int8 uint1 uint2 uint4 uint8 float4_e2m1fn float6_e2m3fn
        float6_e3m2fn float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz
        float8_e5m2 float8_e5m2fnuz float8_e5m3fnu float8_e8m0fnu""",
    2: "int16 uint16 float16 bfloat16",
    4: "int32 uint32 float32 complex32 bcomplex32",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
ITEM_BYTES = {name: size for size, names in _BY_SIZE.items() for name in names.split()}


def is_floating(name: str) -> bool:
    return "float" in name


def is_complex(name: str) -> bool:
    return "complex" in name


def lane_bytes(name: str) -> int:
    """The width of one real number."""
    return ITEM_BYTES[name] // 2 if is_complex(name) else ITEM_BYTES[name]


@functools.cache
def numpy_dtype(name: str) -> "np.dtype[Any]":
    import ml_dtypes  # not at the top: `pyjaxckpt show` starts faster without NumPy
    import numpy as np

    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        message = f"ml_dtypes {ml_dtypes.__version__} has no {name}. Upgrade ml_dtypes."
        raise MismatchError(message, "dtype") from None


@functools.lru_cache(maxsize=256)
def name_of(dtype: "np.dtype[Any]") -> str | None:
    """The format's name for a dtype in either byte order, or None if it has none."""
    name = dtype.name
    return name if ITEM_BYTES.get(name) == dtype.itemsize else None
