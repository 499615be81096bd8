"""An attribute that holds its object's hash, which would be wrong in another process."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

from ..reflect.classes import ClassLayout

NO_HASH_YET = (-1, 0)
_LARGEST_LABEL = 2**32


def may_be_one(name: str, layout: ClassLayout) -> bool:
    return "hash" in name or (name in layout.hash_attributes and layout.is_made_with_a_hash)


def is_one(obj: Any, name: str, value: Any) -> bool:
    if type(value) is not int or not isinstance(obj, Hashable):
        return False
    return ("hash" in name or abs(value) > _LARGEST_LABEL) and _hash_of(obj) in (value, hash(value))


def forget(
    obj: Any, attributes: dict[str, Any], layout: ClassLayout, blank: Callable[[], Any]
) -> None:
    """Put in the place of each cached hash a value with which the class works it out again.

    `blank` makes an object like this one, with no attributes.
    """
    for name in [name for name in attributes if name in layout.hash_attributes and "hash" in name]:
        if not is_one(obj, name, attributes[name]):
            continue
        others = {other: value for other, value in attributes.items() if other != name}
        for unset in ({}, *({name: value} for value in (None, *NO_HASH_YET))):
            twin = blank()
            layout.set(twin, list((others | unset).items()))
            if _hash_of(twin) == hash(obj):
                attributes.update(unset)
                if not unset:
                    del attributes[name]
                break


def _hash_of(obj: Any) -> int | None:
    with contextlib.suppress(Exception):  # whatever the class raises for a value that it lacks
        return hash(obj)
    return None
