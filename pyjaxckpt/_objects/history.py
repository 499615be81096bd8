"""What `formerly` has recorded of classes and functions. It imports nothing of JAX."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

Upgrade: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


class History(NamedTuple):
    """One use of `formerly`."""

    old_names: tuple[str, ...]
    fields: Mapping[str, str | None]
    upgrade: Upgrade | None


# Each old name, with the object that has taken its place.
SUCCESSORS: dict[str, Any] = {}
# For each class, its refactors in the order in which they were declared.
HISTORIES: dict[type, list[History]] = {}
