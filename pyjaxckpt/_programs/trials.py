"""Changes to a tree, with which a function is traced again to learn what it depends on."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Trial:
    # Where the copy has an `Unread`: for these nodes, and at these positions of these nodes.
    unread_nodes: Set[int] = frozenset()
    unread_values: Mapping[int, Set[int]] = field(default_factory=dict)
    arrays: Mapping[int, Any] = field(default_factory=dict)  # real ones, in the place of tracers
    holders: Set[int] = frozenset()  # the nodes to copy although they may have no array
    needed: Set[int] = frozenset()  # the nodes for which the original will not do


class Unread:
    """Answers what type it has, as filters ask of every leaf, and fails on any other use."""

    def __init__(self, value: Any) -> None:
        self._type = type(value)
        if hasattr(value, "dtype"):
            self.dtype = value.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type

    def _fail(self, *_: object) -> Any:
        raise TypeError("it is read")

    __eq__ = __bool__ = __repr__ = _fail
