"""NamedTuples, enums and dataclasses that have no code of their own, and so can be made again."""

import collections
import dataclasses
import enum
import inspect
import math
import weakref
from typing import Any

import msgspec
from msgspec import UNSET

from ..._arrays.jax_internals import is_pytree_node
from ..._format.plain_classes import Field, PlainClass
from . import lookup
from .classes import is_namedtuple

_ENUMS: dict[str, tuple[type, ...]] = {
    **{name: (getattr(enum, name),) for name in ("Enum", "IntEnum", "StrEnum", "Flag", "IntFlag")},
    "str Enum": (str, enum.Enum),
}
_FACTORIES = {"dict": dict, "list": list, "set": set}
_CLASS_OPTIONS = ("eq", "frozen", "init", "order", "repr", "unsafe_hash")
_USUAL_FIELD = {"compare": True, "hash": None, "init": True, "kw_only": False, "repr": True}
# So that a load gives the class that this process saved or has made already.
_KNOWN: "weakref.WeakValueDictionary[tuple[str, bytes], type]" = weakref.WeakValueDictionary()


def describe(name: str, cls: type) -> PlainClass | None:
    """The description of a class, if a class that is made from it is as good."""
    described = _description(cls)
    if described:
        _KNOWN[name, msgspec.json.encode(described)] = cls
    return described


def class_for(name: str, described: PlainClass) -> type | None:
    """The class that a file describes. None if Python does not take the description."""
    key = name, msgspec.json.encode(described)
    cls = _KNOWN.get(key)
    if cls is None:
        module, _, qualname = name.partition("#")[0].partition(":")
        cls = _made(qualname.rpartition(".")[2], described)
        if cls is None:
            return None
        cls.__module__ = module
        cls.__qualname__ = qualname
        _KNOWN[key] = cls
    return cls


@lookup.cached_by_class
def _description(cls: Any) -> PlainClass | None:
    if is_namedtuple(cls):
        defaults = cls._field_defaults
        fields = [Field(name, _literal(defaults.get(name, UNSET))) for name in cls._fields]
        described = PlainClass("namedtuple", _with_trailing_defaults(fields))
    elif issubclass(cls, enum.Enum):
        kind: Any = next((kind for kind, bases in _ENUMS.items() if bases == cls.__bases__), "")
        members = cls.__members__.items()
        described = PlainClass(kind, tuple(Field(n, _literal(m.value)) for n, m in members))
    elif dataclasses.is_dataclass(cls) and not is_pytree_node(cls):  # type: ignore[arg-type]
        described = _of_dataclass(cls)
    else:
        return None
    try:
        msgspec.json.decode(msgspec.json.encode(described), type=PlainClass)
    except (msgspec.ValidationError, UnicodeError):
        return None
    twin = _made(cls.__name__, described)
    return described if twin and _has_nothing_more(cls, twin, described) else None


def _of_dataclass(cls: Any) -> PlainClass:
    fields = []
    for field in dataclasses.fields(cls):
        factory: Any = next((n for n, f in _FACTORIES.items() if f is field.default_factory), "")
        options: Any = tuple(
            (n, getattr(field, n)) for n, v in _USUAL_FIELD.items() if getattr(field, n) != v
        )
        fields.append(Field(field.name, _literal(field.default), factory, options))
    chosen: Any = [(name, getattr(cls.__dataclass_params__, name)) for name in _CLASS_OPTIONS]
    chosen.append(("slots", "__slots__" in vars(cls)))
    return PlainClass("dataclass", _with_trailing_defaults(fields), tuple(chosen))


def _literal(value: Any) -> Any:
    is_number = type(value) in (int, float) and abs(value) < 2**53 and math.isfinite(value)
    return value if is_number or value is None or type(value) in (bool, str) else UNSET


def _with_trailing_defaults(fields: list[Field]) -> tuple[Field, ...]:
    """Drop each default that comes before a field without one, which Python does not allow."""
    lacking = (i for i, field in enumerate(fields) if field.value is UNSET and not field.factory)
    last = max((i for i in lacking if not fields[i].options), default=0)
    bare = [Field(field.name, options=field.options) for field in fields[:last]]
    return (*bare, *fields[last:])


def _made(name: str, described: PlainClass) -> Any:
    fields = described.fields
    values = {field.name: field.value for field in fields if field.value is not UNSET}
    try:
        if described.kind == "namedtuple":
            names = [field.name for field in fields]
            return collections.namedtuple(name, names, defaults=values.values())
        if described.kind == "dataclass":
            declared = [(field.name, Any, _declared(field)) for field in fields]
            return dataclasses.make_dataclass(name, declared, **dict(described.options))  # type: ignore[arg-type, misc]
        *mixed_in, base = _ENUMS[described.kind]
        is_whole = len(values) == len(fields)
        return base(name, values, type=next(iter(mixed_in), None)) if is_whole else None
    except (TypeError, ValueError, SyntaxError, AttributeError):
        return None


def _declared(field: Field) -> Any:
    options: dict[str, Any] = dict(field.options)  # type: ignore[arg-type]
    if field.factory:
        options["default_factory"] = _FACTORIES[field.factory]
    elif field.value is not UNSET:
        options["default"] = field.value
    return dataclasses.field(**options)


def _has_nothing_more(cls: type, twin: type, described: PlainClass) -> bool:
    """Whether each member of a class is a field, a label, or what Python generates for its twin."""
    fields = {field.name for field in described.fields}
    for name, member in vars(cls).items():
        is_special = name.startswith("__")
        if name in fields or name.startswith("__annotat") or (is_special and not _origin(member)):
            continue
        if name not in vars(twin) or _origin(member) != _origin(vars(twin)[name]):
            return False
    return cls.__bases__ == twin.__bases__ and type(cls) is type(twin)


def _origin(member: Any) -> tuple[str, str] | None:
    """Where a method or a property was written."""
    function = inspect.unwrap(member.fget if isinstance(member, property) else member)  # type: ignore[arg-type]
    code = getattr(function, "__code__", None)
    return code and (code.co_filename, code.co_qualname)
