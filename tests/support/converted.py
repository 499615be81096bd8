"""Inputs and checks for the converters."""

import numpy as np

from pyjaxckpt._format.dtypes import numpy_dtype


def noise(dtype, shape=(5, 3)):
    """Any bits at all, so NaNs with payloads too."""
    dtype = numpy_dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(size).integers(0, 2 if dtype == np.bool_ else 256, size, np.uint8)
    return data.view(dtype).reshape(shape)


def assert_same_bits(got, expected):
    def bits(arrays):
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}

    assert bits(got) == bits(expected)


def lost(report, words):
    """The paths of the one loss whose description has these words."""
    (where,) = [where for what, where in report["losses"].items() if words in what]
    return where
