"""jaxtyping: its annotations, and functions under `jaxtyped`, which a load decorates again."""

import importlib
import inspect
import re
import types
from typing import Any

import numpy as np

from ..._errors import UnsupportedError, warn
from ..leaf_codec import LeafCodec, exactly, expect, is_metaclass
from ..reflect import annotations, lookup, nested_functions

# A file chooses among these by name, since the loader calls no stored function.
_TYPECHECKERS = {"beartype": "beartype", "typeguard": "typechecked"}
# jaxtyping evaluates a shape, so it may have no call, attribute or power.
_SHAPE = re.compile(r"(?!.*\*\*)(?:[\w #*?=+/-]|\.\.\.){0,256}")


def _is_wrapper(function: types.FunctionType) -> bool:
    is_jaxtyping = function.__globals__.get("__name__") == "jaxtyping._decorator"
    return is_jaxtyping and "__wrapped__" in function.__dict__


def _split(wrapper: Any) -> tuple[Any, ...]:
    function = wrapper.__wrapped__
    if type(function) is not types.FunctionType:
        raise UnsupportedError(f"a {type(function).__name__} under jaxtyped. Decorate a function.")
    recovered = annotations.from_source(function)
    lost = [name for name in inspect.get_annotations(function) if name not in recovered]
    if lost and not function.__qualname__.isidentifier():
        warn(
            f"after loading, {function.__qualname__} will not check the types of {', '.join(lost)}."
            " Only annotations that are written with globals and constants come back."
        )
    return function, _typechecker_of(wrapper)


def _typechecker_of(wrapper: Any) -> str | None:
    cells = dict(nested_functions.cells_of(wrapper))
    checker = dict(nested_functions.cells_of(cells.get("wrapped_fn_impl", wrapper))).get(
        "typechecker"
    )
    if checker is None:
        return None
    # The import hook puts a function of its own around the checker, which then names it.
    mentioned = getattr(getattr(checker, "__code__", None), "co_names", ())
    for package in (lookup.package_of(lookup.home_of(checker)), *mentioned):
        if package in _TYPECHECKERS:
            return package
    raise UnsupportedError("a function under jaxtyped whose checker is not beartype or typeguard.")


def _make(function: Any, package: Any) -> Any:
    expect(function, types.FunctionType)
    checker = None
    if package is not None:
        name = _TYPECHECKERS[expect(package, str)]
        checker = getattr(importlib.import_module(package), name)
    # A copy, since the function may be one that the program had before the load.
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotations__ = annotations.from_source(function)
    copy.__dict__.update(function.__dict__)
    return importlib.import_module("jaxtyping").jaxtyped(copy, typechecker=checker)


def _is_annotation(cls: type) -> bool:
    return "jaxtyping:_MetaAbstractArray" in lookup.base_names(type(cls)) and "dim_str" in vars(cls)


def _split_annotation(cls: Any) -> tuple[Any, ...]:
    name = cls.dtype.__name__
    if lookup.find(f"jaxtyping:{name}") is not cls.dtype:
        raise UnsupportedError(f"the annotation {cls.__name__}, whose dtype is not jaxtyping's.")
    # No file may name NumPy's class, whose constructor can read any memory.
    return name, None if cls.array_type is np.ndarray else cls.array_type, cls.dim_str


def _make_annotation(name: Any, array_type: Any, shape: Any) -> Any:
    library = importlib.import_module("jaxtyping")
    dtype = vars(library)[expect(name, str)]
    if not (lookup.is_class(dtype) and issubclass(dtype, library.AbstractDtype)):
        raise TypeError(f"{name!r} is not one of jaxtyping's dtypes")
    array_type = np.ndarray if array_type is None else array_type
    if not (lookup.is_class(array_type) or array_type is Any):
        raise TypeError("its type of array is not a class")
    if not _SHAPE.fullmatch(expect(shape, str)):
        raise ValueError("its shape has more than names, numbers and arithmetic")
    return dtype[array_type, shape]


CODECS = (
    LeafCodec("jaxtyped", exactly(types.FunctionType), _split, _make, accepts=_is_wrapper),
    LeafCodec(
        "array_annotation",
        is_metaclass,
        _split_annotation,
        _make_annotation,
        accepts=_is_annotation,
    ),
)
