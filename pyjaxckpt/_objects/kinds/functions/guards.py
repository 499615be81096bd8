"""Methods that check each call, because a call could name any attribute for them to take.

A file can compute that name when the method is called, so no check during the load would do.
"""

import types
from typing import Any

from ...libraries import Guard, guard_for


class Guarded:
    """Stands for a method's function, and is equal to it."""

    __slots__ = ("__weakref__", "__wrapped__", "_guard")

    def __init__(self, function: Any, guard: Guard) -> None:
        self.__wrapped__ = function
        self._guard = guard

    def __call__(self, obj: Any, /, *args: Any, **keywords: Any) -> Any:
        self._guard(obj, keywords)
        return self.__wrapped__(obj, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is bare(other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def bare(function: Any) -> Any:
    return function.__wrapped__ if type(function) is Guarded else function


def guarded(function: Any) -> Any:
    guard = guard_for(function)
    return Guarded(function, guard) if guard else function


def bind(function: Any, obj: Any) -> types.MethodType:
    return types.MethodType(guarded(function), obj)


def unbind(method: Any) -> tuple[Any, Any]:
    return bare(method.__func__), method.__self__


def method_of(obj: Any, name: str) -> Any:
    """`getattr`, for a method that a file has named."""
    found = getattr(obj, name)
    return bind(*unbind(found)) if type(found) is types.MethodType else found
