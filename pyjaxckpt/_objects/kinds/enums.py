"""Members of enums, by name, so that renumbering an enum changes nothing."""

import enum
import functools
import operator
from typing import Any

from ..._errors import UnsupportedError
from ..._format.graph import nodes
from .kind import Describe, Fit, Kind, Loading, Saving


def _describer(cls: type, saving: Saving) -> Describe | None:
    if not issubclass(cls, enum.Enum):
        return None
    return lambda member: _describe(member, saving.namer.of_class(cls))


def _describe(member: enum.Enum, name: str) -> nodes.Enum:
    cls = type(member)
    if member.name is not None and cls.__members__.get(member.name) is member:
        return nodes.Enum(name, [member.name])
    if not isinstance(member, enum.Flag) or not 0 <= member.value < 2**53:
        raise UnsupportedError(f"{member!r}, which is not a named member of its enum.")
    parts = [part for part in member if part.name]
    named = functools.reduce(operator.or_, (part.value for part in parts), 0)
    return nodes.Enum(name, [str(part.name) for part in parts], member.value & ~named)


def member_of(node: nodes.Enum, cls: Any) -> Any:
    members = [cls.__members__[name] for name in node.members]
    if len(members) == 1 and not node.bits:
        return members[0]
    if not issubclass(cls, enum.Flag):
        raise TypeError("it is not a Flag, so it has no combinations")
    return cls(functools.reduce(operator.or_, (member.value for member in members), node.bits))


def _compare(node: nodes.Enum, loading: Loading) -> Fit:
    cls = loading.objects[node.cls]
    if not issubclass(cls, enum.Enum):
        return Fit(["it is no longer an enum"])
    return Fit([f"it has no member {m!r}" for m in node.members if m not in cls.__members__])


KIND = Kind(
    record=nodes.Enum,
    describer=_describer,
    compare=_compare,
    make=lambda node, loading: member_of(node, loading.objects[node.cls]),
)
