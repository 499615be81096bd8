"""SPEC.md, "Jaxprs": types, literals and parameters as plain tuples, and back."""

import enum
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from ....._arrays.dtype_kinds import is_key
from ....._arrays.jax_internals import is_jaxpr_class, key_dtype, prng_name, typed_literal
from ....._errors import UnsupportedError
from ....._format import dtypes
from ....leaf_codec import expect, expect_shape
from . import jax_internals

_KEY = "key:"
_FLOAT0 = "float0"
_SELECTORS = ("ge", "le")  # which the derivatives of pooling take as parameters
_PLAIN = (type(None), bool, int, float, complex, str)


def record_dtype(dtype: Any) -> str:
    if dtype == jax.dtypes.float0:
        return _FLOAT0
    if isinstance(dtype, np.dtype):
        name = dtypes.name_of(dtype)
    else:
        name = _KEY + (prng_name(dtype) or "") if is_key(dtype) else None
    if name in (None, _KEY):
        raise UnsupportedError(f"a jaxpr with values of the dtype {dtype}.")
    return str(name)


def dtype_of(name: Any) -> Any:
    if expect(name, str).startswith(_KEY):
        return key_dtype(name.removeprefix(_KEY))
    if name != _FLOAT0 and name not in dtypes.ITEM_BYTES:
        raise ValueError(f"{name[:40]!r} is not a dtype")
    return jax.dtypes.float0 if name == _FLOAT0 else dtypes.numpy_dtype(name)


def record_type(abstract: Any) -> tuple[str, tuple[int, ...], bool]:
    if type(abstract) is not jax.core.ShapedArray:
        raise UnsupportedError(f"a jaxpr with a value of the type {abstract}.")
    if not all(isinstance(extent, (int, np.integer)) for extent in abstract.shape):
        raise UnsupportedError("a jaxpr with a symbolic shape.")
    if any(abstract.sharding.spec):
        raise UnsupportedError("a jaxpr over a mesh with explicit axes.")
    return record_dtype(abstract.dtype), tuple(map(int, abstract.shape)), bool(abstract.weak_type)


def type_of(stored: Any) -> jax.ShapeDtypeStruct:
    name, shape, is_weak = expect(stored, tuple)
    dtype = dtype_of(name)
    is_weak = expect(is_weak, bool)
    return jax.ShapeDtypeStruct(expect_shape(shape), dtype, weak_type=is_weak)


def as_traced(value: Any, dtype: Any) -> Any:
    """Undo what a load may have done to an array: a cast, or reading keys as their integers."""
    if is_key(dtype) and type(value) is np.ndarray:
        return jax.random.wrap_key_data(jax.numpy.asarray(value), impl=prng_name(dtype))
    return value if getattr(value, "dtype", dtype) == dtype else value.astype(dtype)


def record_literal(value: Any, abstract: Any) -> tuple[Any, bytes]:
    if isinstance(value, jax.core.Tracer):
        raise UnsupportedError("a jaxpr that holds a tracer.")
    stored = record_type(abstract)
    if stored[0] == _FLOAT0:
        return stored, b""
    if stored[0].startswith(_KEY):
        return stored, np.asarray(jax.random.key_data(value)).tobytes()
    return stored, np.asarray(value, abstract.dtype).tobytes()


def literal_of(stored: Any) -> Any:
    kind, data = expect(stored, tuple)
    struct = type_of(kind)
    data = expect(data, bytes)
    if kind[0] == _FLOAT0:
        return np.zeros(struct.shape, struct.dtype)
    if kind[0].startswith(_KEY):
        words: Any = np.frombuffer(data, np.uint32).reshape(*struct.shape, -1)
        return jax.random.wrap_key_data(words, impl=kind[0].removeprefix(_KEY))
    array = np.frombuffer(data, struct.dtype).reshape(struct.shape).copy()
    return typed_literal(array, struct.dtype, struct.weak_type)


def record_parameter(value: Any, record_jaxpr: Callable[[Any], Any]) -> Any:
    """A plain value as it is, and any other as a tuple that begins with a tag."""
    cls = type(value)
    if cls in _PLAIN:
        return value
    if is_jaxpr_class(cls):
        return "jaxpr", record_jaxpr(value), hasattr(value, "consts")
    if cls in (tuple, list):
        return cls.__name__, *(record_parameter(item, record_jaxpr) for item in value)
    if jax_internals.parameter_class(cls.__name__) is cls:
        if isinstance(value, tuple):
            return "record", cls.__name__, *(record_parameter(item, record_jaxpr) for item in value)
        return "enum", cls.__name__, value.name
    if isinstance(value, np.dtype) or cls.__name__ == "KeyTy":
        return "dtype", record_dtype(value)
    if isinstance(value, Primitive) and value.name in _SELECTORS:
        return "primitive", value.name
    if cls.__name__ == "PRNGImpl":
        return "prng", value.name
    if isinstance(value, (np.generic, np.ndarray)) and not value.shape:
        return value.item()
    if isinstance(value, (int, float)) and not isinstance(value, enum.Enum):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, jax.NamedSharding) and not any(value.spec):
        return None  # which asks for nothing, as this does
    raise UnsupportedError(f"a parameter of the type {cls.__name__}")


def parameter_of(stored: Any, jaxpr_of: Callable[[Any, bool], Any]) -> Any:
    """It is never a function or an object of the file's choosing."""
    if type(stored) in _PLAIN:
        return stored
    match expect(stored, tuple):
        case ("jaxpr", body, bool(is_closed)):
            return jaxpr_of(body, is_closed)
        case ("tuple", *items):
            return tuple(parameter_of(item, jaxpr_of) for item in items)
        case ("list", *items):
            return [parameter_of(item, jaxpr_of) for item in items]
        case ("record", str(name), *items) if issubclass(_class_named(name), tuple):
            return _class_named(name)(*(parameter_of(item, jaxpr_of) for item in items))
        case ("enum", str(name), str(member)):
            return _class_named(name).__members__[member]
        case ("dtype", name):
            return dtype_of(name)
        case ("primitive", str(name)) if name in _SELECTORS:
            return jax_internals.primitive(name)
        case ("prng", str(name)):
            return jax_internals.prng_named(name)
    raise ValueError("a parameter has no known form")


def _class_named(name: str) -> Any:
    cls = jax_internals.parameter_class(name)
    if cls is None:
        raise ValueError(f"a parameter has the unknown type {name[:40]!r}")
    return cls
