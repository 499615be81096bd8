"""What a stored expression may reach through an attribute, checked each time that it runs."""

import datetime
import enum
import fractions
import pathlib
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from ...._errors import UntrustedError
from ...._format.graph import expressions
from ...libraries import boxed_attribute, has_role
from ...reflect import classes, contents, lookup
from ...reflect.contents import SHAPED
from ...reflect.lookup import ABSENT
from ..kind import ClassTrust
from . import guards

MayUse: TypeAlias = Callable[[type, str], bool]

_ARRAYS = (*SHAPED, jax.core.Tracer)
_NUMBERS = (int, float, complex, bool)
_MACHINERY = (
    *(types.ModuleType, types.FrameType, types.CodeType, types.TracebackType, types.CellType),
    *(types.MethodType, types.MethodWrapperType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
_ARRAY_FACTS = frozenset({"committed", "device", "sharding", "weak_type"})
# Attributes of value types that give other plain values, and that no instance dictionary holds.
_READABLE: tuple[tuple[Any, str], ...] = (
    ((DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey), "idx key name"),
    (np.dtype, "char itemsize kind name"),
    ((np.finfo, np.iinfo), "bits dtype eps epsneg max min resolution smallest_normal tiny"),
    ((slice, range), "start step stop"),
    (enum.Enum, "name value"),
    (fractions.Fraction, "denominator numerator"),
    (pathlib.PurePath, "name parent parts stem suffix"),
    ((datetime.date, datetime.time), "day hour microsecond minute month second year"),
    (datetime.timedelta, "days microseconds seconds"),
    (jax.sharding.Sharding, "memory_kind mesh spec"),
    ((jax.sharding.Mesh, jax.sharding.AbstractMesh), "axis_names axis_sizes shape size"),
)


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
    values = contents.values_in(obj, classes.ClassLayouts(), enters=lambda item: not _is_code(item))
    return any(value is wanted for value in values)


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


def item(holder: Any, index: Any) -> Any:
    """`holder[index]`. Some containers give any attribute as an item, also through a box."""
    if isinstance(index, str):
        inner = holder
        seen = set()
        while (boxed := boxed_attribute(type(inner))) and id(inner) not in seen:
            seen.add(id(inner))
            inner = classes.ClassLayout(type(inner)).attributes_of(inner).get(boxed)
        is_member = index.startswith("_") or lookup.class_member(type(inner), index) is not ABSENT
        is_item = index in lookup.own_dict(inner)
        if has_role(type(inner), "attribute_items") and is_member and not is_item:
            raise _refuse(inner, index)
    return checked(holder[index], holder, "[...]")


def is_computed(member: Any) -> bool:
    """Whether a class's member is a property or a lazy value, which runs code when it is read."""
    if isinstance(member, (property, enum.property)) or "property" in type(member).__name__.lower():
        return True
    is_descriptor = type(lookup.class_member(type(member), "__get__")) is types.FunctionType
    return is_descriptor and not callable(member) and type(member).__module__ != "functools"


def attribute(obj: Any, name: str, may_use: MayUse) -> Any:
    if name in expressions.ARRAY_ATTRIBUTES and _is_array_like(obj):
        return getattr(obj, name)
    cls = type(obj)
    if name in _ARRAY_FACTS and _is_array(obj):
        return getattr(obj, name)
    if any(issubclass(cls, kinds) and name in names.split() for kinds, names in _READABLE):
        return checked(getattr(obj, name), obj, name)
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
    is_property = is_computed(member)
    is_dynamic = member is ABSENT and lookup.class_member(cls, "__getattr__") is not ABSENT
    if (is_property or is_dynamic) and may_use(cls, name):
        return _forwarded(obj, name) if is_dynamic else checked(getattr(obj, name), obj, name)
    if member is ABSENT and not is_dynamic:
        raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
    if _is_plain(member):  # a constant, or a default that stayed on the class
        return member
    is_listed_method = name in expressions.METHODS and type(member) is types.FunctionType
    if is_property or is_dynamic or is_listed_method:
        raise UntrustedError(
            f"a stored lambda may not use .{name} of a {cls.__name__}, which runs the class's code."
            f" Load with trust=[{lookup.plain_name(cls)!r}].",
            [lookup.plain_name(cls)],
        )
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
    return (name in expressions.DICT_METHODS and is_mapping) or (
        name == "copy" and cls in (dict, list, set)
    )


def method(obj: Any, name: str, trust: ClassTrust) -> Any:
    """A method with a listed name, such as `sum`, or else data that happens to have that name."""
    cls = type(obj)
    member = lookup.class_member(cls, name)
    # Sparse arrays, frames and configurations have such methods too.
    is_written = type(member) is types.FunctionType and name not in lookup.own_dict(obj)
    is_trusted = is_written and not _is_code(obj) and trust.may_use(cls, name)
    if is_trusted or has_listed_method(obj, name):
        return guards.method_of(obj, name)
    return attribute(obj, name, trust.may_use)
