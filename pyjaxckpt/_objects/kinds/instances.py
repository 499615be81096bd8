"""Instances of classes, stored by attribute name: the way in and the way out."""

import collections
import contextlib
import inspect
from typing import Any

from msgspec import UNSET

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..._format.scalars import is_unicode
from ..libraries import adapter_for
from ..reflect import children, lookup
from ..reflect.classes import (
    DEFAULT_FACTORY,
    FROZEN_DICTS,
    HIDES_MEMBER,
    MUTABLE_BASES,
    ClassLayout,
    base_value,
)
from ..reflect.lookup import ABSENT
from . import cached_hashes, codecs, derived_classes, equality, identity, state_hooks, upgrades
from .fields import compare_fields
from .kind import Kind, Loading, Saving

# Shared by many nodes, since new empty lists for each would keep the collector busy.
_NO_LISTS: dict[str, Any] = {
    name: [] for name in ("attributes", "unset", "from_class", "keys", "overrides", "places")
}


def describe(
    obj: Any, layout: ClassLayout, saving: Saving, kept: dict[str, Any] | None = None
) -> nodes.Node:
    """`kept` has the attributes to store, if they have been chosen already."""
    attributes = layout.attributes_of(obj) if kept is None else kept
    if layout.is_namedtuple:
        _check_attributes(obj, attributes, layout)
        fields = list(zip(layout.defaults, tuple.__iter__(obj), strict=True))
        return nodes.NamedTuple(saving.namer.of_class(layout.cls), fields, list(attributes.items()))
    name, members = derived_classes.members_for(layout.cls, saving)
    members = members | identity.hint_for(obj, layout, saving)
    adapter = adapter_for(layout.cls)
    hooks = state_hooks.hooks_of(layout.cls)
    dropped: set[str] = set()
    if hooks and lookup.own_dict(obj) is not obj:  # or its attributes are its items, all stored
        if saving.is_template:
            stored, saving.unsaved[id(obj)] = state_hooks.template_form(obj, layout, hooks)
        else:
            stored = state_hooks.stored_form(obj, layout, hooks)
        attributes, from_hooks = stored
        members |= from_hooks
    elif layout.tables_by_instance and not adapter:
        _check_descriptors(obj, layout)
    if layout.hash_attributes and not saving.is_template:
        cached_hashes.forget(obj, attributes, layout, lambda: layout.blank(obj))
    if adapter:
        dropped.update(attributes)
        adapter.prepare(obj, attributes)
        dropped.difference_update(attributes)
        if "places" in members:
            members["places"] = [pair for pair in members["places"] if pair[0] not in dropped]
    if "__wrapped__" in attributes and not layout.is_node:
        attributes.pop("__annotations__", None)  # a copy of the function's, which can hold anything
    has_only_its_fields = list(attributes) == layout.field_names
    if has_only_its_fields and layout.is_node and not layout.has_base and not layout.slots:
        # The commonest case by far, as for any module that is a dataclass.
        members |= children.structure_of(obj, attributes, dropped)
        return nodes.Object(name, list(attributes.items()), **_NO_LISTS | members)
    if layout.defaults or layout.has_base:
        _check_attributes(obj, attributes, layout)
        return nodes.Object(name, **_members(obj, attributes, dropped, layout), **members)
    # With no declared fields, as in NNX, all but the children follows from the attributes' names.
    shape = (layout.cls, len(dropped), *dropped, *attributes)
    if shape not in saving.members_by_shape:
        _check_attributes(obj, attributes, layout)
        found = _members(obj, attributes, dropped, layout)
        saving.members_by_shape[shape] = _NO_LISTS | {
            k: found[k] for k in ("fields", "unset", "overrides")
        }
    members |= children.structure_of(obj, attributes, dropped) if layout.is_node else {}
    members["attributes"] = list(attributes.items())
    return nodes.Object(name, **saving.members_by_shape[shape] | members)


def _members(
    obj: Any, attributes: dict[str, Any], dropped: set[str], layout: ClassLayout
) -> dict[str, Any]:
    """The members of an `object` node that lay out these attributes."""
    declared = layout.defaults
    # A default that stayed on the class is saved too, or editing it would change the model.
    inherited = [f for f in declared if f not in attributes and layout.class_value(f) is not ABSENT]
    attributes |= {field: layout.class_value(field) for field in inherited}
    expected = dict.fromkeys([*declared, *layout.slots])
    members: dict[str, Any] = {
        "fields": [(field, attributes[field]) for field in declared if field in attributes],
        "attributes": [pair for pair in attributes.items() if pair[0] not in declared],
        "unset": [field for field in expected if field not in attributes and field not in dropped],
        "from_class": inherited,
        "overrides": [name for name in attributes if layout.objection(name) == HIDES_MEMBER],
    }
    if layout.has_base:
        attributes[paths.BASE] = base = base_value(obj, layout.native)
        members |= {"base": base, "aliased": lookup.own_dict(obj) is obj}
        members |= children.through(paths.BASE, attributes)
    if layout.is_node:
        members |= children.structure_of(obj, attributes, dropped)
    return members


def _check_descriptors(obj: Any, layout: ClassLayout) -> None:
    """Refuse an object with a value that a descriptor keeps in a table of its own."""
    for name, tables in layout.tables_by_instance.items():
        if any(
            key is obj or (type(key) is int and key == id(obj)) for table in tables for key in table
        ):
            raise UnsupportedError(
                f"a {layout.cls.__qualname__} whose .{name} is kept outside it, by a descriptor."
                " Give the class a __getstate__ and a __setstate__ that carry the value."
            )


def _check_attributes(obj: Any, attributes: dict[str, Any], layout: ClassLayout) -> None:
    names = [*attributes, *obj] if layout.has_base and lookup.own_dict(obj) is obj else attributes
    for name in names:
        if type(name) is not str or not is_unicode(name) or name == paths.BASE:
            raise UnsupportedError(f"an object with an attribute named {name!r}.")


def objection(
    node: nodes.Object | nodes.NamedTuple, position: int, obj: Any, layout: ClassLayout
) -> str:
    """Why one of an instance's attributes cannot be saved. Empty if it can."""
    name, value = node.named()[position]
    problem = layout.objection(name)
    if problem and name not in node.overrides:
        return f"an attribute that {problem}"
    if cached_hashes.may_be_one(name, layout) and cached_hashes.is_one(obj, name, value):
        return "a cached hash, which would be wrong in another process"
    return ""


def attributes_to_check(node: nodes.Node, layout: ClassLayout) -> list[int]:
    """Positions of the attributes that may be unsafe to save."""
    assert isinstance(node, (nodes.Object, nodes.NamedTuple))
    named = enumerate(node.fields + node.attributes)
    first = len(node.fields) if layout.is_namedtuple else 0
    return [
        i
        for i, (name, _) in named
        if i >= first and (layout.objection(name) or cached_hashes.may_be_one(name, layout))
    ]


def _allocate(node: nodes.Object | nodes.NamedTuple, loading: Loading) -> Any:
    """Make an instance with no constructor. Only an immutable one needs the node's values."""
    layout = loading.layouts[derived_classes.class_of(node, loading)]
    native = layout.native
    if isinstance(node, nodes.NamedTuple):
        record = upgrades.upgraded(node, layout) if upgrades.is_marked(node) else node
        fields = dict(record.fields)
        obj: Any = tuple.__new__(layout.cls, [fields[name] for name in layout.defaults])
        if record is not node:
            layout.set(obj, record.attributes)
        return obj
    if layout.registers_itself and loading.trust.may_run_code_of(layout.cls):
        _let_register(layout)
    if not layout.has_base or native in MUTABLE_BASES:
        return native.__new__(layout.cls)
    return native.__new__(layout.cls, _checked_base(node, native))


def _let_register(layout: ClassLayout) -> None:
    """Run a `__new__` that makes its class a pytree node at its first call, as in distrax."""
    layout.registers_itself = False
    with contextlib.suppress(TypeError):  # it needs arguments, and so has another purpose
        layout.cls.__new__(layout.cls)  # type: ignore[call-overload]


def _checked_base(node: nodes.Object, native: type) -> Any:
    if type(node.base) is not (dict if native in FROZEN_DICTS else native):
        raise TypeError(f"its stored value is not a {native.__name__}")
    return node.base


def _fill(obj: Any, node: nodes.Object | nodes.NamedTuple, loading: Loading) -> None:
    layout = loading.layouts[type(obj)]
    if node.attributes and upgrades.is_marked(node):
        if layout.is_namedtuple:
            return
        node = upgrades.upgraded(node, layout)
    pairs = node.attributes if isinstance(node, nodes.NamedTuple) else node.fields + node.attributes
    for name, value in pairs:
        if name == "__signature__" and not isinstance(value, inspect.Signature):
            raise TypeError("its __signature__ is not a signature")
    inherited = node.from_class
    if inherited:
        pairs = [
            p for p in pairs if not (p[0] in inherited and _is_class_value(*p, layout, loading))
        ]
    if isinstance(node, nodes.NamedTuple):
        layout.set(obj, pairs)
        return
    # The audit has refused a class whose `__setstate__` is required and may not run.
    may_restore = node.setstate and loading.trust.may_run_code_of(loading.objects[node.cls])
    if may_restore and hasattr(layout.cls, "__setstate__"):
        state_hooks.restore(obj, node, layout)
    else:
        layout.set(obj, pairs)
    if node.base is not UNSET and layout.native in MUTABLE_BASES:
        _fill_base(obj, node, layout)


def _is_class_value(name: str, stored: Any, layout: ClassLayout, loading: Loading) -> bool:
    """Whether the class still has this very value, so that the instance need not hold it."""
    default = layout.class_value(name)
    return equality.difference(default, stored, loading.layouts, codecs.for_value) is None


def _fill_base(obj: Any, node: nodes.Object, layout: ClassLayout) -> None:
    native = layout.native
    value = _checked_base(node, native)
    if native is collections.OrderedDict:
        for key, item in value.items():
            native.__setitem__(obj, key, item)
    else:
        (list.extend if native is list else native.update)(obj, value)
    if native is collections.defaultdict:
        DEFAULT_FACTORY.__set__(obj, value.default_factory)
    if node.aliased:
        for key in value:
            problem = layout.objection(key) if type(key) is str else ""
            if problem:
                raise TypeError(f"its key {key!r} {problem}")
        object.__setattr__(obj, "__dict__", obj)


def _finish(obj: Any, node: nodes.Object, loading: Loading) -> Any:
    adapter = adapter_for(type(obj))
    replacement = adapter.finish(obj) if adapter else None
    if replacement is not None:
        return replacement
    return identity.original_of(obj, node, loading) if node.singleton or node.same_as else obj


# The describer falls back on these for any class that no other kind takes.
KINDS = (
    Kind(record=nodes.NamedTuple, compare=compare_fields, make=_allocate, fill=_fill),
    Kind(record=nodes.Object, compare=compare_fields, make=_allocate, fill=_fill, finish=_finish),
)
