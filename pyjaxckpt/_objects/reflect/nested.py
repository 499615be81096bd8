"""Values at positions in nested lists, tuples and dictionaries, as SPEC.md's routes count them."""

import collections
import copy
from typing import Any

Position = tuple[int, ...]

MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)


def entries(holder: Any) -> list[tuple[Any, Any]] | None:
    """Each key or index with its value. None for anything but such a container."""
    if type(holder) in MAPPINGS:
        return list(holder.items())
    return list(enumerate(holder)) if type(holder) in (list, tuple) else None


def value_at(holder: Any, position: Position) -> Any:
    """None if the way leads through something that was skipped."""
    for index in position:
        if holder is None:
            break
        holder = list(holder.values())[index] if type(holder) in MAPPINGS else holder[index]
    return holder


def with_values(holder: Any, values: dict[Position, Any]) -> Any:
    """A copy of nested containers, with other values at some positions."""
    if () in values:
        if len(values) > 1:
            raise TypeError("one of its places lies inside another")
        return values[()]
    if not values or holder is None:
        return holder
    inner: dict[int, dict[Position, Any]] = collections.defaultdict(dict)
    for position, value in values.items():
        inner[position[0]][position[1:]] = value
    found = entries(holder)
    if found is None:
        raise TypeError("one of its places is not in a list, a tuple or a dictionary")
    pairs = [(key, with_values(item, inner[i])) for i, (key, item) in enumerate(found)]
    if type(holder) in (list, tuple):
        return type(holder)(item for _, item in pairs)
    changed = copy.copy(holder)
    changed.update(pairs)
    return changed
