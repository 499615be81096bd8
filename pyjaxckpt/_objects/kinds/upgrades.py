"""The `upgrade` functions of `formerly`, which run on the built values of an older instance."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ..._errors import MismatchError, warn
from ..._format.graph import nodes
from ..reflect.classes import ClassLayout
from .kind import Given

Step: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


class _Mark(str):
    """The name of a last attribute that holds a plan. No file can hold this very object."""


_MARK = _Mark("[upgrade]")


class _Plan(NamedTuple):
    steps: Sequence[Step]
    keys_in_use: Mapping[str, set[str]]  # names that mirrors of the object have, with their paths


def renaming(changes: Mapping[str, str | None]) -> Step:
    def step(attributes: dict[str, Any]) -> dict[str, Any]:
        renamed = ((changes.get(name, name), value) for name, value in attributes.items())
        return {name: value for name, value in renamed if name is not None}

    return step


def marked(node: Any, steps: Sequence[Step], keys_in_use: Mapping[str, set[str]]) -> Any:
    plan = Given(_Plan(steps, keys_in_use))
    return structs.replace(node, attributes=[*node.attributes, (_MARK, plan)])


def is_marked(node: nodes.Object | nodes.NamedTuple) -> bool:
    return bool(node.attributes) and node.attributes[-1][0] is _MARK


def without_mark(node: Any) -> Any:
    is_instance = isinstance(node, (nodes.Object, nodes.NamedTuple))
    if is_instance and is_marked(node):
        return structs.replace(node, attributes=node.attributes[:-1])
    return node


def upgraded(node: Any, layout: ClassLayout) -> Any:
    """A marked node that holds built values, as today's class would have saved it."""
    plan = node.attributes[-1][1]
    attributes = dict(node.named()[:-1])
    for step in plan.steps:
        attributes = step(attributes)
        if not isinstance(attributes, dict):
            raise TypeError(f"its upgrade returned a {type(attributes).__name__}, and not a dict")
    for name, mirrors in plan.keys_in_use.items():
        if name not in attributes:
            raise MismatchError(
                f"its upgrade has moved {name!r}, which an optimiser's state has as a key. Load"
                f" with replace={dict.fromkeys(sorted(mirrors))!r}, and make that state again."
            )
    attributes |= _defaults(node, attributes, layout)
    declared = layout.defaults
    for name in (name for name in attributes if name not in declared):
        is_removed = declared and name in dict(node.fields)
        if is_removed or (layout.objection(name) and name not in node.overrides):
            raise TypeError(f"its upgrade left {name!r}, which the class has no field for")
    fields = [(name, attributes.pop(name)) for name in declared if name in attributes]
    return structs.replace(node, fields=fields, attributes=list(attributes.items()))


def _defaults(node: Any, attributes: dict[str, Any], layout: ClassLayout) -> dict[str, Any]:
    defaults = {}
    for name, make in layout.defaults.items():
        if name not in attributes and name not in node.unset:
            if make is None:
                raise TypeError(f"its upgrade gave no value for the field {name!r}")
            defaults[name] = make()
    if defaults:
        warn(f"after its upgrade, {node.cls} got the defaults of {', '.join(defaults)}.")
    return defaults
