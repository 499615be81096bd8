"""The way in and the way out of one built-in codec, and the checks that codecs share."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple


class LeafCodec(NamedTuple):
    """The code of a codec. `_format/graph/leaf_codecs.py` has its fields and its traits."""

    name: str
    handles: Callable[[type], bool]
    split: Callable[[Any], tuple[Any, ...]]  # into the fields that SPEC.md lists
    make: Callable[..., Any]  # from fields that a file chose: it must check what it is given
    is_rehearsed: bool = True  # `save` makes the value once, and so refuses whatever `load` would
    # For a type whose values mostly belong elsewhere, such as functions: which of them are its own.
    accepts: Callable[[Any], bool] | None = None
    prefers_name: bool = False  # a value that is a function of some module is stored by its name
    asks_at_each_call: bool = False  # so the load sets the value's `may_use`
    # Chooses among codecs that have the same fields and the same code, by the fields' values.
    variant: Callable[[Sequence[Any]], str] | None = None
    has_budget: bool = False  # `make` also takes the load's budget of memory


def exactly(*classes: type) -> Callable[[type], bool]:
    return lambda cls: cls in classes


def expect(value: Any, *classes: type) -> Any:
    """Return a value of one of these exact classes, or raise TypeError.

    A library's own error would print the value, and a hostile one can take for ever to print.
    """
    if type(value) not in classes:
        raise TypeError(f"expected {classes[0].__name__}, found {type(value).__name__}")
    return value


def expect_each(values: Any, *classes: type) -> tuple[Any, ...]:
    return tuple(expect(value, *classes) for value in expect(values, tuple, list))


def expect_shape(values: Any) -> tuple[int, ...]:
    """A shape small enough to multiply out in no time."""
    shape = expect_each(values, int)
    if len(shape) > 64 or any(extent.bit_length() > 63 for extent in shape):
        raise ValueError("a shape has more than 64 axes, or an extent of more than 63 bits")
    return shape


def expect_labels(value: Any) -> Any:
    """None, or one or a tuple of names and numbers, as JAX takes for axes and arguments."""
    if value is not None:
        expect_each(value if type(value) is tuple else (value,), str, int, bool)
    return value


def expect_small_int(number: Any) -> int:
    """An integer small enough to divide in no time."""
    if expect(number, int).bit_length() > 1 << 14:
        raise ValueError("an integer has more than 16,384 bits")
    return int(number)


def is_metaclass(cls: type) -> bool:
    """`handles`, for a codec whose values are classes."""
    return issubclass(cls, type)


def expect_callable(value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"expected a function, found {type(value).__name__}")
    return value


def expect_options(pairs: Any, known: Collection[str]) -> dict[str, Any]:
    """Keyword arguments, from a tuple of (name, value) tuples whose values are labels."""
    listed = (expect(pair, tuple) for pair in expect(pairs, tuple))
    options = {expect(name, str): expect_labels(value) for name, value in listed}
    if not set(options) <= set(known):
        raise ValueError(f"unknown jit options in {list(options)}")
    return options
