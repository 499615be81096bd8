"""The `upgrade` functions of `formerly`, which run on the built values of an older instance."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ..._errors import warn
from ..._format.graph import nodes
from ..libraries import NNX
from ..reflect.classes import ClassLayout
from .boxes import kept_in_kind
from .kind import Given

Step: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


class _Mark(str):
    """The name of a last attribute that holds a plan. No file can hold this very object."""


_MARK = _Mark("[upgrade]")


class Plan(NamedTuple):
    steps: Sequence[Step] = ()
    problem: str = ""  # why the instance cannot be brought up to date
    last: Mapping[str, Any] = {}  # the values of `replace`, which no upgrade may change


def renaming(changes: Mapping[str, str | None]) -> Step:
    def step(attributes: dict[str, Any]) -> dict[str, Any]:
        renamed = ((changes.get(name, name), value) for name, value in attributes.items())
        return {name: value for name, value in renamed if name is not None}

    return step


def marked(node: Any, plan: Plan) -> Any:
    attributes = without_mark(node).attributes
    return structs.replace(node, attributes=[*attributes, (_MARK, Given(plan))])


def plan_of(node: Any) -> Plan:
    return node.attributes[-1][1].obj  # type: ignore[no-any-return]


def with_last(node: Any, values: Mapping[str, Any]) -> Any:
    return marked(node, plan_of(node)._replace(last=values))


def with_steps_wrapped(node: Any, wrap: Callable[[Step], Step]) -> Any:
    if not is_marked_node(node):
        return node
    plan = plan_of(node)
    return marked(node, plan._replace(steps=list(map(wrap, plan.steps))))


def is_marked(node: nodes.Object | nodes.NamedTuple) -> bool:
    return bool(node.attributes) and node.attributes[-1][0] is _MARK


def is_marked_node(node: Any) -> bool:
    return isinstance(node, (nodes.Object, nodes.NamedTuple)) and is_marked(node)


def nodes_to_upgrade(graph: nodes.Graph) -> set[int]:
    marked_nodes = ((i, node) for i, node in enumerate(graph.nodes) if is_marked_node(node))
    return {index for index, node in marked_nodes if not plan_of(node).problem}


def without_mark(node: Any) -> Any:
    return structs.replace(node, attributes=node.attributes[:-1]) if is_marked_node(node) else node


def upgraded(node: Any, layout: ClassLayout) -> Any:
    """A marked node that holds built values, as today's class would have saved it."""
    plan = node.attributes[-1][1]
    attributes = dict(node.named()[:-1])
    for step in plan.steps:
        result = step({name: value for name, value in attributes.items() if name != NNX.DATA_FLAGS})
        if not isinstance(result, dict):
            raise TypeError(f"its upgrade returned a {type(result).__name__}, and not a dict")
        if any(value is ... and attributes.get(name) is not ... for name, value in result.items()):
            raise TypeError("its upgrade still has `...` in the place of a value")
        attributes = kept_in_kind(attributes, result)
    attributes = kept_in_kind(attributes, attributes | plan.last)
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
