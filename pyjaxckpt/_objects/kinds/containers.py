"""Lists, tuples, sets and dictionaries."""

import collections
import enum
from collections.abc import Iterable
from typing import Any

from ..._errors import FormatError
from ..._format import limits, scalars
from ..._format.graph import nodes
from ..reflect import lookup
from .kind import Describe, Kind, Loading

_MAX_COLLISIONS = 256


def in_stable_order(members: Iterable[Any]) -> list[Any]:
    """A set's members, in an order that does not depend on the hash seed."""
    members = list(members)
    check_collisions(members)
    return sorted(members, key=lambda member: _order(member, 6))


def _order(value: Any, depth: int) -> tuple[str, Any]:
    """A key that sorts values of any types in the same way in every process."""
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
    """Refuse keys that were chosen to share one hash, which makes filling a table quadratic."""
    if len(keys) > _MAX_COLLISIONS:
        hashes = [hash(key) for key in keys if type(key) is not str]
        if len(hashes) - len(set(hashes)) > _MAX_COLLISIONS:
            ((_, worst),) = collections.Counter(hashes).most_common(1)
            if worst > _MAX_COLLISIONS:
                raise limits.exceeded("the number of keys with one hash", _MAX_COLLISIONS)


def _pairs(mapping: Any) -> list[Any]:
    check_collisions(list(mapping))
    return list(mapping.items())


def _fill(container: Any, node: Any, loading: Loading) -> None:
    if type(node) is nodes.List:
        container.extend(node.items)
        return
    check_collisions(node.hashed_values())
    container.update(node.items)
    if len(container) < len(node.items):
        raise ValueError("two of its keys are equal")
    if type(node) is nodes.DefaultDict:
        if not (node.factory is None or callable(node.factory)):
            raise FormatError("a default_dict's factory is not callable.", "graph")
        container.default_factory = node.factory


def _make_frozenset(node: nodes.FrozenSet, loading: Loading) -> frozenset[Any]:
    members: set[Any] = set()
    _fill(members, node, loading)
    return frozenset(members)


def _kind(record: type[nodes.Node], cls: type, describe: Describe, make: Any = None) -> Kind:
    """With no `make`, the container is made empty and then filled."""
    return Kind(
        record=record,
        describer=lambda given, saving: describe if given is cls else None,
        make=make or (lambda node, loading: cls()),
        fill=None if make else _fill,
    )


KINDS = (
    _kind(nodes.List, list, lambda items: nodes.List(items.copy())),
    _kind(nodes.Tuple, tuple, lambda items: nodes.Tuple(list(items)), lambda n, _: tuple(n.items)),
    _kind(nodes.Set, set, lambda items: nodes.Set(in_stable_order(items))),
    _kind(
        nodes.FrozenSet,
        frozenset,
        lambda items: nodes.FrozenSet(in_stable_order(items)),
        _make_frozenset,
    ),
    _kind(nodes.Dict, dict, lambda mapping: nodes.Dict(_pairs(mapping))),
    _kind(
        nodes.OrderedDict,
        collections.OrderedDict,
        lambda mapping: nodes.OrderedDict(_pairs(mapping)),
    ),
    _kind(
        nodes.DefaultDict,
        collections.defaultdict,
        lambda mapping: nodes.DefaultDict(_pairs(mapping), mapping.default_factory),
    ),
)
