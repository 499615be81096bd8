"""Private parts of classes and of the standard library's objects."""

import atexit
import functools
import struct
import threading
import types
import typing
from collections.abc import Callable
from typing import Any

from ..probes import Probed, probed
from . import PYTHON

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_POINTER_BYTES = struct.calcsize("P")


def _probe_origin(is_python: Any) -> bool:
    return is_python(Probed) and not is_python(int) and not is_python(functools.partial)


@probed(PYTHON, "tell classes written in Python from those written in C", _probe_origin)
def is_written_in_python(cls: type) -> bool:
    has_native_new = type(cls.__dict__.get("__new__")) is types.BuiltinFunctionType
    is_ordinary = cls.__flags__ & _HEAP_TYPE and not cls.__flags__ & _IMMUTABLE_TYPE
    return bool(is_ordinary) and not has_native_new


def _probe_size(is_larger: Any) -> bool:
    slotted = type("Slotted", (), {"__slots__": ("a", "b")})
    return is_larger(slotted, object, 1) and not is_larger(slotted, object, 2)


@probed(PYTHON, "find state that is hidden in C", _probe_size)
def is_larger_than_its_attributes(cls: type, base: type, slot_count: int) -> bool:
    """Whether instances have room for more than `base`, their slots, a dict and weak references."""
    pointers = slot_count + (cls.__dictoffset__ != 0) + (cls.__weakrefoffset__ > 0)
    return cls.__basicsize__ > base.__basicsize__ + pointers * _POINTER_BYTES


def _probe_partial(make: Any) -> bool:
    keywords: dict[str, int] = {}
    partial = make(dict, (), keywords, {"note": 1})
    keywords["late"] = 2
    return partial.note == 1 and partial() == {"late": 2}


@probed(PYTHON, "rebuild a partial", _probe_partial)
def partial_sharing_keywords(
    function: Any,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    attributes: dict[str, Any],
    cls: Any = functools.partial,
) -> "functools.partial[Any]":
    """A partial that keeps the very dictionary, which on a cycle has not been filled yet."""
    partial = functools.partial.__new__(cls, bool)
    functools.partial.__setstate__(partial, (function, args, keywords, attributes))  # type: ignore[attr-defined]
    return partial


@probed(PYTHON, "save a type annotation", lambda origin: origin(typing.List[int]) is typing.List)  # noqa: UP006
def written_origin(alias: Any) -> Any:
    """What was subscripted to make one of `typing`'s aliases: `typing.List`, and not `list`."""
    return getattr(typing, alias._name) if alias._name else alias.__origin__


def call_before_threads_stop(function: Callable[[], None]) -> None:
    """Call it at exit, while thread pools still take work. RuntimeError if it is too late."""
    try:
        threading._register_atexit(function)  # type: ignore[attr-defined]
    except (AttributeError, TypeError):  # then thread pools have stopped, and work runs in line
        atexit.register(function)
