"""The record that describes a built-in codec."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Codec(NamedTuple):
    name: str
    handles: Callable[[type], bool]
    split: Callable[[Any], tuple[Any, ...]]  # into the fields that SPEC.md lists
    make: Callable[..., Any]  # from fields that a file chose: it must check what it is given


def exactly(*classes: type) -> Callable[[type], bool]:
    return lambda cls: cls in classes


def expect(value: Any, *classes: type) -> Any:
    if type(value) not in classes:
        raise TypeError(f"expected {classes[0].__name__}, found {type(value).__name__}")
    return value


def expect_each(values: Any, *classes: type) -> tuple[Any, ...]:
    return tuple(expect(value, *classes) for value in expect(values, tuple, list))


def modest(number: Any) -> int:
    """An integer small enough to divide in no time."""
    if expect(number, int).bit_length() > 1 << 14:
        raise ValueError("an integer has more than 16,384 bits")
    return int(number)
