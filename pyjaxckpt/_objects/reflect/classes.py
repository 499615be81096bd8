"""What a class lets its instances hold."""

import builtins
import collections
import dataclasses
import enum
import functools
import inspect
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from ..._arrays.jax_internals import is_pytree_node
from ..._runtime.cpython.objects import is_larger_than_its_attributes, is_written_in_python
from . import lookup, nested_functions
from .lookup import ABSENT

MUTABLE_BASES = (collections.OrderedDict, collections.defaultdict, dict, list, set)
FROZEN_DICTS = (vars(builtins)["frozendict"],) if sys.version_info >= (3, 15) else ()
IMMUTABLE_BASES = (tuple, frozenset, str, bytes, int, float, *FROZEN_DICTS)
_NATIVE = (*MUTABLE_BASES, *IMMUTABLE_BASES, types.SimpleNamespace, object)
_METHODS = (classmethod, functools.partialmethod, functools.singledispatchmethod)
HIDES_MEMBER = "would hide a method or property"
ANNOTATIONS = ("__annotations__", "__annotate__")  # the second is what Python 3.14 copies
HARMLESS_DUNDERS = frozenset(
    f"__{name}__"
    for name in """annotations doc module name orig_class qualname signature type_params
        wrapped""".split()  # noqa: SIM905
)


def is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and type(lookup.class_member(cls, "_fields")) is tuple


def is_frozen(cls: type) -> bool:
    """Whether the attributes of a class's instances cannot be assigned to."""
    parameters = lookup.class_member(cls, "__dataclass_params__")
    return getattr(parameters, "frozen", False) or issubclass(cls, (tuple, enum.Enum))


class ClassLayout:
    """Where the instances of one class keep their data. Made once in a save or a load."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.native: Any = next(base for base in cls.__mro__ if base in _NATIVE)
        self.has_base = self.native not in (object, types.SimpleNamespace)
        self.has_dict = bool(cls.__dictoffset__)
        slots = [
            (name, member)
            for base in reversed(cls.__mro__)
            if "__slots__" in base.__dict__
            for name, member in base.__dict__.items()
            if type(member) is types.MemberDescriptorType and member.__objclass__ is base
        ]
        self.slots: dict[str, Any] = dict(slots)  # a subclass may declare a name again
        self.is_node = is_pytree_node(cls)
        self.registers_itself = not self.is_node and _has_hooks_and_own_new(cls)
        self.is_namedtuple = is_namedtuple(cls)
        self.defaults = _declared_fields(cls)
        self.field_names = list(self.defaults)
        self.is_plain = self._is_plain(len(slots))
        self._objections: dict[str, str] = {}

    def _is_plain(self, slot_count: int) -> bool:
        """Whether an instance is nothing but its attributes and its built-in base value."""
        cls = self.cls
        if issubclass(cls, enum.Enum) or (
            cls in _NATIVE and cls not in (types.SimpleNamespace, *FROZEN_DICTS)
        ):
            return False
        for base in cls.__mro__:
            if base not in (*_NATIVE, typing.Generic) and not is_written_in_python(base):
                return False
        return not is_larger_than_its_attributes(cls, self.native, slot_count)

    def attributes_of(self, obj: Any) -> dict[str, Any]:
        attributes = {}
        for name, slot in self.slots.items():
            try:
                attributes[name] = slot.__get__(obj)
            except AttributeError:
                continue
        own = lookup.own_dict(obj) if self.has_dict else {}
        if own is not obj:
            # An entry under a slot's name can never be read.
            attributes |= (
                {k: v for k, v in own.items() if k not in self.slots} if self.slots else own
            )
            attributes.pop("__annotate__", None)  # a copy of a wrapped function's, and no data
        return attributes

    def class_value(self, name: str) -> Any:
        """What an instance without this attribute reads, if that is plain data."""
        member = lookup.class_member(self.cls, name)
        return ABSENT if hasattr(type(member), "__get__") else member

    def objection(self, name: str) -> str:
        """Why a file may not set this attribute. Empty if it may."""
        if name not in self._objections:
            self._objections[name] = self._objection(name)
        return self._objections[name]

    def _objection(self, name: str) -> str:
        if name in self.slots:
            return ""
        if not self.has_dict:
            return "is not one of the class's slots"
        if name in self.defaults or name in HARMLESS_DUNDERS:
            return ""
        if name.startswith("__") and name.endswith("__"):
            return "" if self._is_own_special(name) else "is a special attribute"
        member = lookup.class_member(self.cls, name)
        # Any other descriptor, such as cached_property, is there to be hidden by its value.
        is_behaviour = (
            callable(member) or isinstance(member, _METHODS) or hasattr(type(member), "__set__")
        )
        if is_behaviour and not lookup.is_class(member):
            is_declared = any(name in lookup.annotations_of(base) for base in self.cls.__mro__)
            return "" if is_declared else HIDES_MEMBER
        return ""

    def _is_own_special(self, name: str) -> bool:
        """Whether the class made the name up, as with `__version__`. No protocol may read it."""
        is_array_protocol = "array" in name or "dlpack" in name  # looked up on the instance
        is_member = lookup.class_member(self.cls, name) is not ABSENT
        return not is_array_protocol and not is_member and self.mentions(name)

    def is_lazy(self, name: str) -> bool:
        """Whether the class computes this attribute when an instance lacks it."""
        kind = type(lookup.class_member(self.cls, name))
        return (
            hasattr(kind, "__get__") and not hasattr(kind, "__set__") and not self.has_method(name)
        )

    def has_method(self, name: str) -> bool:
        """Whether the class has a method of this name, as against a property or a lazy value."""
        member = lookup.class_member(self.cls, name)
        return isinstance(member, (types.FunctionType, staticmethod, *_METHODS))

    @functools.cached_property
    def tables_by_instance(self) -> dict[str, list[Any]]:
        """For each descriptor that has any, the mappings in which it may keep instances' values."""
        found = {}
        for base in self.cls.__mro__[:-1]:
            for name, member in base.__dict__.items():
                if lookup.class_member(type(member), "__set__") is not ABSENT:
                    held = lookup.own_dict(member).values()
                    found[name] = [
                        v for v in held if isinstance(v, (dict, weakref.WeakKeyDictionary))
                    ]
        return {name: tables for name, tables in found.items() if tables}

    def mentions(self, name: str) -> bool:
        """Whether the class's own code could use an attribute with this name."""
        for base in self.cls.__mro__[:-1]:
            members = list(base.__dict__.values())  # reading annotations can add to them
            functions = (inspect.unwrap(f) for f in members if inspect.isfunction(f))
            codes = (getattr(function, "__code__", None) for function in functions)
            if name in lookup.annotations_of(base) or any(
                code and name in code.co_names for code in codes
            ):
                return True
        return name in self.slots

    def names_used_by(self, *methods: str) -> frozenset[str]:
        """The attributes and globals that the class's methods of these names mention."""
        members = (vars(base).get(name) for base in self.cls.__mro__[:-1] for name in methods)
        functions = (
            f
            for member in members
            for f in nested_functions.functions_behind(getattr(member, "__func__", member))
        )
        return frozenset(name for function in functions for name in function.__code__.co_names)

    @functools.cached_property
    def hash_attributes(self) -> frozenset[str]:
        return self.names_used_by("__hash__")

    @functools.cached_property
    def is_made_with_a_hash(self) -> bool:
        """Whether its constructor works out a value that is another in each process."""
        return bool(self.names_used_by("__new__", "__init__", "__post_init__") & {"hash", "id"})

    def blank(self, like: Any) -> Any:
        """A new instance with no attributes, and with the built-in value of another."""
        base = [base_value(like, self.native)] if self.has_base else []
        if self.native not in MUTABLE_BASES:
            return self.native.__new__(self.cls, *base)
        obj = self.native.__new__(self.cls)
        (list.extend if self.native is list else self.native.update)(obj, *base)
        return obj

    def set(self, obj: Any, pairs: list[tuple[str, Any]]) -> None:
        if not self.slots:
            if pairs:
                object.__getattribute__(obj, "__dict__").update(pairs)
            return
        for name, value in pairs:
            if name in self.slots:
                self.slots[name].__set__(obj, value)
            else:
                object.__getattribute__(obj, "__dict__")[name] = value


class ClassLayouts(dict[type, ClassLayout]):
    def __missing__(self, cls: type) -> ClassLayout:
        self[cls] = ClassLayout(cls)
        return self[cls]


def _has_hooks_and_own_new(cls: type) -> bool:
    has_hooks = lookup.class_member(cls, "tree_unflatten") is not ABSENT
    return has_hooks and type(lookup.class_member(cls, "__new__")) is staticmethod


def _declared_fields(cls: Any) -> dict[str, Callable[[], Any] | None]:
    """Each field, with a function that makes its default if it has one."""
    if is_namedtuple(cls):
        defaults = getattr(cls, "_field_defaults", {})
        return {n: _constant(defaults[n]) if n in defaults else None for n in cls._fields}
    if dataclasses.is_dataclass(cls):
        return {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}
    attrs = lookup.class_member(cls, "__attrs_attrs__")
    if attrs is not ABSENT:
        return {field.name: _attrs_default(field) for field in attrs}
    return {}


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _dataclass_default(field: "dataclasses.Field[Any]") -> Callable[[], Any] | None:
    if field.default is not dataclasses.MISSING:
        return _converted(_constant(field.default), field.metadata.get("converter"))
    if field.default_factory is not dataclasses.MISSING:
        return _converted(field.default_factory, field.metadata.get("converter"))
    return None


def _attrs_default(field: Any) -> Callable[[], Any] | None:
    default = field.default
    if type(default).__name__ == "_Nothing" or getattr(default, "takes_self", False):
        return None
    make = default.factory if type(default).__name__ == "Factory" else _constant(default)
    return _converted(make, field.converter)


def _converted(make: Callable[[], Any], converter: Any) -> Callable[[], Any]:
    return make if converter is None else functools.partial(lambda f: f(make()), converter)


DEFAULT_FACTORY = vars(collections.defaultdict)["default_factory"]


def base_value(obj: Any, native: Any) -> Any:
    """A copy as the exact built-in type, made without the subclass's overrides."""
    if native is collections.defaultdict:
        return native(DEFAULT_FACTORY.__get__(obj), dict.items(obj))
    if native in FROZEN_DICTS:
        return dict(native.items(obj))
    if issubclass(native, dict):
        return native(native.items(obj))
    if native in (list, set, frozenset):
        return native(native.__iter__(obj))
    return native.__getnewargs__(obj)[0]
