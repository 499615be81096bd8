"""Counters, and iterators over values that can be saved, each at its position."""

import ast
import itertools
from typing import Any

import jax
import numpy as np

from ...._errors import UnsupportedError
from ...leaf_codec import LeafCodec, expect, expect_small_int

_SEQUENCES = (list, tuple, range, str, bytes, np.ndarray)
_SAMPLES: tuple[Any, ...] = ([], (), range(0), range(1 << 64), "", "\xe9", b"", np.empty(0))
_TYPES: dict[type, str] = {
    **{type(iter(sample)): "items" for sample in _SAMPLES},
    **{type(reversed(sample)): "reversed" for sample in _SAMPLES[:2]},
    **{cls: cls.__name__ for cls in (itertools.count, enumerate, zip)},
}


def _split(iterator: Any) -> tuple[Any, ...]:
    kind = _TYPES[type(iterator)]
    if kind == "count":
        return kind, *_step_and_start(iterator)
    _, args, *state = iterator.__reduce__()
    position = state[0] if state else None
    if kind == "enumerate":
        return kind, *args
    if kind == "zip":
        return kind, args, bool(position)
    if type(args[0]) not in _SEQUENCES:
        raise UnsupportedError(f"an iterator over a {type(args[0]).__name__}. Hold its position.")
    return kind, args[0], position or 0


def _step_and_start(counter: Any) -> tuple[Any, Any]:
    """Only its text says where a counter is, since Python 3.14."""
    try:
        numbers = ast.literal_eval(f"[{repr(counter).removeprefix('count(')[:-1]}]")
    except (ValueError, SyntaxError):
        raise UnsupportedError(f"{counter}, which does not count in plain numbers.") from None
    return numbers[1] if numbers[1:] else 1, numbers[0]


def _make(kind: Any, source: Any, position: Any) -> Any:
    if expect(kind, str) == "count":
        return itertools.count(expect(position, int, float), expect(source, int, float))
    if kind == "enumerate":
        return enumerate(_as_iterator(source), expect_small_int(position))
    if kind == "zip":
        return zip(*map(_as_iterator, expect(source, tuple)), strict=expect(position, bool))
    if isinstance(source, jax.Array):  # as the options of a load can make it
        source = np.asarray(source)
    starts: dict[str, Any] = {"items": iter, "reversed": reversed}
    iterator = starts[kind](expect(source, *_SEQUENCES))
    iterator.__setstate__(expect_small_int(position))
    return iterator


def _as_iterator(value: Any) -> Any:
    """Only one of these, since `iter` would run the code of any other class."""
    return expect(value, *_TYPES)


CODECS = (LeafCodec("iterator", _TYPES.__contains__, _split, _make),)
