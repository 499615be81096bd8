"""What a stored expression may reach through an attribute, checked each time that it runs."""

import itertools
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

from ...._errors import UntrustedError
from ...._format.graph import expressions
from ...libraries import boxed_attribute, has_role
from ...reflect import classes, lookup
from ...reflect.lookup import ABSENT

TrustsClass: TypeAlias = Callable[[type], bool]

_ARRAYS = (jax.Array, jax.core.Tracer, np.ndarray, np.generic, jax.ShapeDtypeStruct)
_NUMBERS = (int, float, complex, bool)
_MACHINERY = (
    *(types.ModuleType, types.FrameType, types.CodeType, types.TracebackType, types.CellType),
    *(types.MethodType, types.MethodWrapperType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
_SEARCH_LIMIT = 100_000


def _refuse(obj: Any, name: str) -> UntrustedError:
    return UntrustedError(
        f"a stored lambda may not use .{name} of a {type(obj).__name__}: it can reach data, but no"
        " method, module or frame. Save a named function instead, or pass your own with replace=."
    )


def _is_array(obj: Any) -> bool:
    return issubclass(type(obj), _ARRAYS) or type(obj) in _NUMBERS or isinstance(obj, jax.Array)


def _is_array_like(obj: Any) -> bool:
    """Also true of a box, which passes the attributes that it lacks on to its array."""
    boxed = boxed_attribute(type(obj))
    if boxed:
        obj = classes.ClassLayout(type(obj)).attributes_of(obj).get(boxed)
    return _is_array(obj) or has_role(type(obj), "array")


def _is_code(obj: Any) -> bool:
    is_function = type(obj) is types.FunctionType or has_role(type(obj), "function")
    is_wrapper = "__wrapped__" in lookup.own_dict(obj)
    return is_function or is_wrapper or is_machinery(obj) or lookup.is_class(obj)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return _is_array(value) or value is None or issubclass(type(value), (str, np.dtype))


def _holds(obj: Any, wanted: Any) -> bool:
    """Whether a value is among an object's data, however deep."""
    queue, seen, layouts = [obj], {id(obj)}, classes.ClassLayouts()
    for item in itertools.islice(queue, _SEARCH_LIMIT):
        if item is wanted:
            return True
        if _is_array(item) or _is_code(item):
            continue
        inner = list(layouts[type(item)].attributes_of(item).values())
        if issubclass(type(item), dict):
            inner += dict.values(item)
        elif type(item) in (list, tuple):
            inner += item
        queue += [value for value in inner if id(value) not in seen]
        seen.update(map(id, inner))
    return False


def _forwarded(obj: Any, name: str) -> Any:
    """A `__getattr__` may pass the name on to anything, so what it finds must be data."""
    value = checked(getattr(obj, name), obj, name)
    if type(value) is type(obj) or _is_plain(value) or _holds(obj, value):
        return value
    raise _refuse(obj, name)


def is_machinery(value: Any) -> bool:
    if type(value) is types.BuiltinFunctionType:
        return not (value.__self__ is None or lookup.is_module(value.__self__))
    return issubclass(type(value), _MACHINERY) or has_role(type(value), "bound_method")


def checked(value: Any, holder: Any, name: str) -> Any:
    if is_machinery(value):
        raise _refuse(holder, name)
    return value


def attribute(obj: Any, name: str, trusts_class: TrustsClass) -> Any:
    if name in expressions.ARRAY_ATTRIBUTES and _is_array_like(obj):
        return getattr(obj, name)
    cls = type(obj)
    if _is_code(obj) or name.startswith("__"):
        raise _refuse(obj, name)
    if issubclass(cls, _ARRAYS) or cls in _NUMBERS:
        raise _refuse(obj, name)
    member = lookup.class_member(cls, name)
    is_field = classes.is_namedtuple(cls) and name in cls._fields  # type: ignore[attr-defined]
    is_slot = type(member) is types.MemberDescriptorType and "__slots__" in vars(
        member.__objclass__
    )
    if is_field or is_slot:
        return checked(member.__get__(obj), obj, name)
    if name in lookup.own_dict(obj) and not hasattr(type(member), "__set__"):
        return checked(lookup.own_dict(obj)[name], obj, name)
    is_property = isinstance(member, property) or "property" in type(member).__name__.lower()
    is_dynamic = member is ABSENT and lookup.class_member(cls, "__getattr__") is not ABSENT
    if (is_property or is_dynamic) and trusts_class(cls):
        return _forwarded(obj, name) if is_dynamic else checked(getattr(obj, name), obj, name)
    if member is ABSENT and not is_dynamic:
        raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
    if type(member) in (*_NUMBERS, str, type(None)):  # a default that stayed on the class
        return member
    raise _refuse(obj, name)


def has_listed_method(obj: Any, name: str) -> bool:
    if name in expressions.ARRAY_METHODS and _is_array_like(obj):
        return True
    cls = type(obj)
    if has_role(cls, "index_update"):
        return name in expressions.INDEX_UPDATE_METHODS
    is_dict = issubclass(cls, dict) and cls.__module__ in ("builtins", "collections")
    # A subclass may have put other code under these names.
    is_mapping = is_dict or has_role(cls, "mapping", inherited=False)
    return name in expressions.DICT_METHODS and is_mapping


def method(obj: Any, name: str, trusts_class: TrustsClass) -> Any:
    """A listed method, or else data that happens to have such a name."""
    return (
        getattr(obj, name) if has_listed_method(obj, name) else attribute(obj, name, trusts_class)
    )
