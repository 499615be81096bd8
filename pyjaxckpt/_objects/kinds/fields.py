"""Compare the stored fields of an instance with those that its class declares today."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from msgspec import UNSET, structs

from ..._format.graph import nodes
from ..libraries import adapter_for
from ..reflect.classes import HIDES_MEMBER, ClassLayout
from . import upgrades
from .kind import FITS, Default, Fit, Given, Loading


def compare_fields(node: nodes.Object | nodes.NamedTuple, loading: Loading) -> Fit:
    layout = loading.layouts[loading.objects[node.cls]]
    if not layout.is_plain or (layout.has_base and not layout.is_namedtuple) != node.has_base:
        return Fit(["it is now another kind of class, whose instances cannot be built from this"])
    if upgrades.is_marked(node):  # its fields are compared once the upgrade has run
        if upgrades.plan_of(node).problem:
            return Fit([upgrades.plan_of(node).problem])
        is_same_kind = isinstance(node, nodes.NamedTuple) == layout.is_namedtuple
        return (
            FITS
            if is_same_kind
            else Fit(node=_refitted(node, layout, node.fields, node.attributes))
        )
    if isinstance(node, nodes.Object) and node.state is not UNSET:
        return _compare_state(node, layout)
    declared = layout.defaults
    is_same_kind = isinstance(node, nodes.NamedTuple) == layout.is_namedtuple
    if is_same_kind and not node.attributes and [n for n, _ in node.fields] == layout.field_names:
        return FITS
    if (
        is_same_kind
        and not declared
        and not node.fields
        and _takes_as_they_are(node, layout, loading)
    ):
        return FITS
    stored: dict[str, Any] = dict(node.fields + node.attributes)
    if len(stored) < len(node.fields) + len(node.attributes):
        return Fit(["two of its fields were renamed to one name"])
    # Where the class has a method or a lazy value to fall back on, None must not hide it.
    overrides = node.overrides

    def must_stay_absent(name: str) -> bool:
        return name in overrides or layout.is_lazy(name) or bool(layout.objection(name))

    undeclared = [
        (name, value)
        for name, value in stored.items()
        if name not in declared and not (_is_skipped(value, loading) and must_stay_absent(name))
    ]
    problems = _removed_fields(node, layout) or _forbidden_attributes(undeclared, overrides, layout)
    unset = () if layout.is_namedtuple else node.unset
    new = [name for name in declared if name not in stored and name not in unset]
    stored |= {name: Default(declared[name]) for name in new}
    problems += [f"the field {n!r} is new, and has no default" for n in new if not declared[n]]
    if layout.slots and not declared and not adapter_for(layout.cls):
        lacking = [name for name in layout.slots if name not in (*stored, *unset)]
        problems += [f"the slot {name!r} is new" for name in lacking]
    fields = [(name, stored[name]) for name in declared if name in stored]
    return Fit(problems, _refitted(node, layout, fields, undeclared), new)


def _takes_as_they_are(node: Any, layout: ClassLayout, loading: Loading) -> bool:
    """Whether attributes with these names need no care, asked once for each set of names."""
    names = tuple(map(itemgetter(0), node.attributes))
    shape = (layout.cls, names)
    if shape not in loading.plain_shapes:
        loading.plain_shapes[shape] = (
            len(set(names)) == len(names)
            and not any(layout.objection(name) or layout.is_lazy(name) for name in names)
            and (layout.slots.keys() <= set(names) or adapter_for(layout.cls) is not None)
        )
    return loading.plain_shapes[shape] and not node.overrides


def _compare_state(node: nodes.Object, layout: ClassLayout) -> Fit:
    """A state in a shape of the class's own is for its `__setstate__` to judge."""
    if node.setstate == "required" and not hasattr(layout.cls, "__setstate__"):
        return Fit(["it was saved through __getstate__, and has no __setstate__ now"])
    return Fit(_forbidden_attributes(node.named(), node.overrides, layout))


def _is_skipped(value: Any, loading: Loading) -> bool:
    return isinstance(loading.graph.node_of(value), nodes.Skipped)


def _removed_fields(node: nodes.Object | nodes.NamedTuple, layout: ClassLayout) -> list[str]:
    declared = layout.defaults
    problems = []
    for name, value in node.fields:
        if name in declared:
            continue
        given: Any = value
        if type(given) is Given and given.missing:  # `replace` named a field that the file lacks
            if declared or not layout.mentions(name):
                raise given.missing
        elif declared or not layout.has_dict or not layout.mentions(name):
            problems.append(f"the field {name!r} was removed")
    return problems


def _forbidden_attributes(
    attributes: list[tuple[str, Any]], overrides: Sequence[str], layout: ClassLayout
) -> list[str]:
    for name, _ in attributes:
        objection = layout.objection(name)
        if objection and not (objection == HIDES_MEMBER and name in overrides):
            return [f"the stored attribute {name!r} {objection}"]
    return []


def _refitted(node: Any, layout: ClassLayout, fields: Any, attributes: Any) -> nodes.Node:
    """The node as today's class would have saved it. A NamedTuple may have become a dataclass."""
    if layout.is_namedtuple:
        return nodes.NamedTuple(node.cls, fields, attributes)
    if isinstance(node, nodes.NamedTuple):
        return nodes.Object(node.cls, fields, attributes)
    return structs.replace(node, fields=fields, attributes=attributes)
