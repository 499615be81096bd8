"""Arrays of every dtype, compared bit for bit."""

import ml_dtypes
import numpy as np

EXTENDED = [
    t for t in vars(ml_dtypes).values() if isinstance(t, type) and issubclass(t, np.generic)
]
DTYPES = sorted({np.dtype(t) for t in (*EXTENDED, *"?bhilBHILefdFD")}, key=str)
NOT_ON_CPU = ("float6", "float8_e5m3", "complex32", "bcomplex32", "int1", "uint1")
JAX_DTYPES = [d for d in DTYPES if d.name.endswith("16") or not d.name.startswith(NOT_ON_CPU)]


def patterns(dtype, shape):
    count = int(np.prod(shape)) * dtype.itemsize
    bits = 1 if dtype.kind == "b" else 8
    if dtype.itemsize == 1 and dtype.kind != "b":
        bits = (ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(dtype).bits
    return np.random.default_rng(0).integers(0, 2**bits, count, np.uint8).view(dtype).reshape(shape)


def assert_same(got, expected):
    assert type(got) is type(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert np.asarray(got).tobytes() == np.asarray(expected).tobytes()
