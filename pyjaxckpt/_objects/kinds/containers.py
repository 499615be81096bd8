"""Built-in scalars and containers: the way in and the way out."""

import collections
import enum
from collections.abc import Callable, Iterable
from typing import Any

from ..._errors import FormatError
from ..._format import limits, scalars
from ..._format.graph import nodes
from ..reflect import lookup

_MAX_COLLISIONS = 256


def _sorted(members: Iterable[Any]) -> list[Any]:
    """In an order that does not depend on the hash seed."""
    members = list(members)
    check_collisions(members)
    return sorted(members, key=lambda member: _order(member, 6))


def _order(value: Any, depth: int) -> tuple[str, Any]:
    kind = type(value)
    if kind in (str, bytes, int, bool):
        return kind.__name__, value
    if kind in (float, complex):
        return kind.__name__, (scalars.spell_float(value.real), scalars.spell_float(value.imag))
    if isinstance(value, enum.Enum):
        return lookup.plain_name(kind), value.name or ""
    if lookup.text_attribute(value, "__name__"):
        return "", lookup.plain_name(value)
    parts: list[Any] = []
    if depth and isinstance(value, (tuple, frozenset)):
        parts = [_order(item, depth - 1) for item in value]
        parts = sorted(parts) if isinstance(value, frozenset) else parts
    elif kind.__repr__ is not object.__repr__ and not lookup.own_dict(value):
        parts = [("", repr(value))]
    elif depth:
        parts = [(name, [_order(v, depth - 1)]) for name, v in lookup.own_dict(value).items()]
        parts = [("str", str(value))] if isinstance(value, str) else [("dict", parts)]
    return f"{lookup.plain_name(kind)}()", parts


def check_collisions(keys: list[Any]) -> None:
    """Numbers can be chosen to share one hash, which makes filling a table quadratic."""
    if len(keys) > _MAX_COLLISIONS:
        hashes = [hash(key) for key in keys if type(key) is not str]
        if len(hashes) - len(set(hashes)) > _MAX_COLLISIONS:
            ((_, worst),) = collections.Counter(hashes).most_common(1)
            if worst > _MAX_COLLISIONS:
                raise limits.exceeded("the number of keys with one hash", _MAX_COLLISIONS)


def _pairs(mapping: Any) -> list[Any]:
    check_collisions(list(mapping))
    return list(mapping.items())


DESCRIBE: dict[type, Callable[[Any], nodes.Node]] = {
    list: lambda value: nodes.List(value.copy()),
    tuple: lambda value: nodes.Tuple(list(value)),
    set: lambda value: nodes.Set(_sorted(value)),
    frozenset: lambda value: nodes.FrozenSet(_sorted(value)),
    dict: lambda value: nodes.Dict(_pairs(value)),
    collections.OrderedDict: lambda value: nodes.OrderedDict(_pairs(value)),
    collections.defaultdict: lambda value: nodes.DefaultDict(_pairs(value), value.default_factory),
    int: lambda value: nodes.Int(hex(value)),
    complex: lambda value: nodes.Complex(*map(scalars.spell_float, (value.real, value.imag))),
    bytes: lambda value: nodes.Bytes(scalars.spell_bytes(value)),
    str: lambda value: nodes.CodePoints(list(map(ord, value))),
}
EMPTY: dict[type, Callable[[], Any]] = {
    nodes.List: list,
    nodes.Set: set,
    nodes.Dict: dict,
    nodes.OrderedDict: collections.OrderedDict,
    nodes.DefaultDict: collections.defaultdict,
}


def fill(container: Any, node: Any) -> None:
    if type(node) is nodes.List:
        container.extend(node.items)
        return
    check_collisions(node.items if type(node) is nodes.Set else node.keys())
    container.update(node.items)
    if len(container) < len(node.items):
        raise ValueError("two of its keys are equal")
    if type(node) is nodes.DefaultDict:
        if not (node.factory is None or callable(node.factory)):
            raise FormatError("a default_dict's factory is not callable.", "graph")
        container.default_factory = node.factory


def _frozenset(node: nodes.FrozenSet) -> frozenset[Any]:
    members: set[Any] = set()
    fill(members, nodes.Set(node.items))
    return frozenset(members)


MAKE: dict[type, Callable[[Any], Any]] = {
    nodes.Tuple: lambda node: tuple(node.items),
    nodes.FrozenSet: _frozenset,
    nodes.Marker: lambda node: object(),
    nodes.Skipped: lambda node: None,
    **dict.fromkeys(nodes.SCALARS, nodes.scalar_of),
}
