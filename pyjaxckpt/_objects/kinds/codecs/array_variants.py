"""NumPy arrays that are more or less than numbers: masked arrays, subclasses, and JAX's float0."""

import datetime
from typing import Any

import jax
import numpy as np

from ...._errors import UnsupportedError
from ...._runtime.cpython.objects import is_written_in_python
from ...leaf_codec import LeafCodec, exactly, expect, expect_shape
from ...reflect import lookup
from ...reflect.classes import ClassLayout


def _on_host(values: Any) -> np.ndarray:
    """An array, which the options of `load` may have made a JAX one or a scalar."""
    if type(values) is not np.ndarray and not isinstance(values, (jax.Array, np.generic)):
        raise TypeError(f"expected an array, found {type(values).__name__}")
    return np.asarray(values)


def _split_masked(masked: Any) -> tuple[Any, ...]:
    if masked is np.ma.masked:
        return None, None, None, False
    mask = None if masked.mask is np.ma.nomask else np.asarray(masked.mask)
    # Reading `fill_value` would set it, so it is read from a copy.
    return masked.data, mask, np.asarray(masked[...].fill_value).tolist(), masked.hardmask


def _make_masked(data: Any, mask: Any, fill_value: Any, hard: Any) -> Any:
    if data is None or isinstance(data, jax.ShapeDtypeStruct):  # the constant, or as was asked
        return np.ma.masked if data is None else data
    for part in fill_value if type(fill_value) is tuple else (fill_value,):
        expect(part, bool, int, float, complex, str, bytes, type(None), *_TIMES)
    mask = np.ma.nomask if mask is None else _on_host(mask)
    masked = np.ma.MaskedArray(_on_host(data), mask, hard_mask=expect(hard, bool), shrink=False)
    if mask is np.ma.nomask:
        masked.shrink_mask()
    # The default may not fit the dtype, as 999999 does not fit int8, so it cannot be assigned.
    if repr(np.asarray(masked[...].fill_value).tolist()) != repr(fill_value):
        masked.fill_value = fill_value
    return masked


def _is_array_subclass(cls: type) -> bool:
    if not issubclass(cls, np.ndarray) or cls in (np.ndarray, np.memmap):
        return False
    bases = (base for base in cls.__mro__ if base not in (np.ndarray, object))
    return all(map(is_written_in_python, bases))


def _split_subclass(array: Any) -> tuple[Any, ...]:
    attributes = ClassLayout(type(array)).attributes_of(array)
    if isinstance(array, (np.ma.MaskedArray, np.memmap)):
        raise UnsupportedError(f"a {type(array).__name__}. Convert it with numpy.ma.array.")
    return type(array), np.ndarray.view(array, np.ndarray), attributes


def _make_subclass(cls: Any, data: Any, attributes: Any) -> Any:
    if not (lookup.is_class(cls) and _is_array_subclass(cls)):
        raise TypeError("its class is not a subclass of numpy.ndarray")
    if isinstance(data, jax.ShapeDtypeStruct):  # as the caller asked
        return data
    layout = ClassLayout(cls)
    for name in expect(attributes, dict):
        if layout.objection(expect(name, str)):
            raise TypeError(f"its attribute {name} {layout.objection(name)}")
    array = _on_host(data).view(cls)
    layout.set(array, list(attributes.items()))
    return array


_TIMES = (datetime.date, datetime.datetime, datetime.timedelta)

CODECS = (
    LeafCodec(
        "float0",
        exactly(np.ndarray),
        lambda zeros: (zeros.shape,),
        lambda shape: np.zeros(expect_shape(shape), jax.dtypes.float0),
        accepts=lambda array: array.dtype == jax.dtypes.float0,
    ),
    LeafCodec(
        "masked_array", exactly(np.ma.MaskedArray, type(np.ma.masked)), _split_masked, _make_masked
    ),
    LeafCodec("array_subclass", _is_array_subclass, _split_subclass, _make_subclass),
)
