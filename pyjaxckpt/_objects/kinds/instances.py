"""Instances of classes, stored by attribute name: the way in and the way out."""

import collections
import inspect
import sys
from collections.abc import Hashable
from typing import Any

from msgspec import UNSET

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..._format.scalars import is_unicode
from ..libraries import adapter_for, is_own
from ..reflect import children, lookup
from ..reflect.classes import MUTABLE_BASES, ClassLayout
from ..reflect.lookup import ABSENT, MAIN
from .fields import compare_fields
from .kind import Kind, Loading

_FACTORY = vars(collections.defaultdict)["default_factory"]
_NOTHING: list[Any] = []  # shared, since a new list for each node would keep the collector busy
_SCALARS = (str, bytes, int, float, bool, type(None))


def describe(obj: Any, layout: ClassLayout, name: str) -> nodes.Node:
    attributes = layout.attributes_of(obj)
    if layout.is_namedtuple:
        _check_attributes(obj, attributes, layout)
        fields = list(zip(layout.defaults, tuple.__iter__(obj), strict=True))
        return nodes.NamedTuple(name, fields, list(attributes.items()))
    dropped: set[str] = set()
    adapter = adapter_for(layout.cls)
    if adapter:
        before = set(attributes)
        adapter.prepare(obj, attributes)
        dropped = before.difference(attributes)
    elif "__wrapped__" in attributes and not layout.is_node:
        attributes.pop("__annotations__", None)  # a copy of the function's, which can hold anything
    declared = layout.defaults
    has_only_its_fields = list(attributes) == layout.field_names
    if has_only_its_fields and layout.is_node and not layout.has_base and not layout.slots:
        # The commonest case by far, as for any module that is a dataclass.
        structure = children.structure_of(obj, attributes, dropped)
        return nodes.Object(
            name, list(attributes.items()), _NOTHING, _NOTHING, _NOTHING, **structure
        )
    _check_attributes(obj, attributes, layout)
    extras: dict[str, Any] = {}
    inherited = [f for f in declared if f not in attributes and layout.class_value(f) is not ABSENT]
    if inherited:
        # Saved all the same, or editing the default would change the model.
        attributes |= {field: layout.class_value(field) for field in inherited}
        extras["from_class"] = inherited
    fields = [(field, attributes[field]) for field in declared if field in attributes]
    others = [pair for pair in attributes.items() if pair[0] not in declared]
    if len(fields) < len(declared) or layout.slots:
        expected = dict.fromkeys([*declared, *layout.slots])
        extras["unset"] = [
            field for field in expected if field not in attributes and field not in dropped
        ]
    if layout.has_base:
        attributes[paths.BASE] = base = _base_value(obj, layout.native)
        extras |= {"base": base, "aliased": lookup.own_dict(obj) is obj}
        extras |= children.through(paths.BASE, attributes)
    if layout.is_node:
        extras |= children.structure_of(obj, attributes, dropped)
    elif not layout.has_base:
        extras["singleton"] = _singleton_name(obj, attributes)
    return nodes.Object(name, fields, others, **extras)


def _check_attributes(obj: Any, attributes: dict[str, Any], layout: ClassLayout) -> None:
    names = [*attributes, *obj] if layout.has_base and lookup.own_dict(obj) is obj else attributes
    for name in names:
        if type(name) is not str or not is_unicode(name) or name == paths.BASE:
            raise UnsupportedError(f"an object with an attribute named {name!r}.")


def objection(node: nodes.Node, position: int, obj: Any, layout: ClassLayout) -> str:
    """Why one of an instance's attributes cannot be saved. Empty if it can."""
    name, value = node.named()[position]
    problem = layout.objection(name)
    if problem:
        return f"an attribute that {problem}"
    if "hash" in name and type(value) is int and isinstance(obj, Hashable) and hash(obj) == value:
        return "a cached hash, which would be wrong in another process"
    return ""


def attributes_to_check(node: nodes.Node, layout: ClassLayout) -> list[int]:
    """Positions of the attributes that may be unsafe to save."""
    assert isinstance(node, (nodes.Object, nodes.NamedTuple))
    named = enumerate(node.fields + node.attributes)
    first = len(node.fields) if layout.is_namedtuple else 0
    return [
        i for i, (name, _) in named if i >= first and (layout.objection(name) or "hash" in name)
    ]


def _base_value(obj: Any, native: Any) -> Any:
    """A copy as the exact built-in type, made without the subclass's overrides."""
    if native is collections.defaultdict:
        return native(_FACTORY.__get__(obj), dict.items(obj))
    if issubclass(native, dict):
        return native(native.items(obj))
    if native in (list, set, frozenset):
        return native(native.__iter__(obj))
    return native.__getnewargs__(obj)[0]


def _singleton_name(obj: Any, attributes: dict[str, Any]) -> str:
    """The global that a tag or sentinel of the user's is, so that `is` can keep working."""
    home = lookup.home_of(type(obj))
    if type(obj).__eq__ is not object.__eq__ or home == MAIN or not is_own(home):
        return ""
    if not all(type(value) in _SCALARS for value in attributes.values()):
        return ""
    return next((k for k, v in list(vars(sys.modules[home]).items()) if v is obj), "")


def _allocate(node: nodes.Object | nodes.NamedTuple, loading: Loading) -> Any:
    """Make an instance with no constructor. Only an immutable one needs the node's values."""
    layout = loading.layouts[loading.objects[node.cls]]
    native = layout.native
    if isinstance(node, nodes.NamedTuple):
        fields = dict(node.fields)
        return tuple.__new__(layout.cls, [fields[name] for name in layout.defaults])
    if not layout.has_base or native in MUTABLE_BASES:
        return native.__new__(layout.cls)
    return native.__new__(layout.cls, _checked_base(node, native))


def _checked_base(node: nodes.Object, native: type) -> Any:
    if type(node.base) is not native:
        raise TypeError(f"its stored value is not a {native.__name__}")
    return node.base


def _fill(obj: Any, node: nodes.Object | nodes.NamedTuple, loading: Loading) -> None:
    layout = loading.layouts[type(obj)]
    pairs = node.attributes if isinstance(node, nodes.NamedTuple) else node.fields + node.attributes
    for name, value in pairs:
        if name == "__signature__" and not isinstance(value, inspect.Signature):
            raise TypeError("its __signature__ is not a signature")
    inherited = getattr(node, "from_class", ())
    if inherited:
        pairs = [
            (n, v) for n, v in pairs if not (n in inherited and _is_same(layout.class_value(n), v))
        ]
    layout.set(obj, pairs)
    if isinstance(node, nodes.Object) and node.base is not UNSET and layout.native in MUTABLE_BASES:
        _fill_base(obj, node, layout)


def _is_same(default: Any, stored: Any) -> bool:
    try:
        return default is stored or (type(default) is type(stored) and bool(default == stored))
    except (TypeError, ValueError):  # arrays, which compare element by element
        return False


def _fill_base(obj: Any, node: nodes.Object, layout: ClassLayout) -> None:
    native = layout.native
    value = _checked_base(node, native)
    if native is collections.OrderedDict:
        for key, item in value.items():
            native.__setitem__(obj, key, item)
    else:
        (list.extend if native is list else native.update)(obj, value)
    if native is collections.defaultdict:
        _FACTORY.__set__(obj, value.default_factory)
    if node.aliased:
        for key in value:
            problem = layout.objection(key) if type(key) is str else ""
            if problem:
                raise TypeError(f"its key {key!r} {problem}")
        object.__setattr__(obj, "__dict__", obj)


def _finish(obj: Any, node: nodes.Object, loading: Loading) -> Any:
    """Return the object, or the global that it is an exact copy of."""
    layout = loading.layouts[type(obj)]
    adapter = adapter_for(layout.cls)
    if adapter:
        adapter.finish(obj)
    if node.singleton:
        twin = lookup.own_dict(sys.modules.get(lookup.home_of(layout.cls))).get(node.singleton)
        state = _scalar_attributes(obj, layout)
        if type(twin) is layout.cls and state is not None:
            return twin if _scalar_attributes(twin, layout) == state else obj
    return obj


def _scalar_attributes(obj: Any, layout: ClassLayout) -> dict[str, str] | None:
    attributes = layout.attributes_of(obj)
    if layout.has_base or not all(type(value) in _SCALARS for value in attributes.values()):
        return None
    return {name: hex(v) if type(v) is int else repr(v) for name, v in attributes.items()}


# The describer falls back on these for any class that no other kind takes.
KINDS = (
    Kind(record=nodes.NamedTuple, compare=compare_fields, make=_allocate, fill=_fill),
    Kind(record=nodes.Object, compare=compare_fields, make=_allocate, fill=_fill, finish=_finish),
)
