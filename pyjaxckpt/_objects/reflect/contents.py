"""Look through the data that an object holds, without running any of its code."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ..._weights.lazy_array import LazyArray
from . import lookup
from .classes import ClassLayouts

SCALARS = (str, bytes, int, float, complex, bool, type(None))
ARRAYS = (jax.Array, np.ndarray)
SHAPED = (*ARRAYS, np.generic, jax.ShapeDtypeStruct)  # what JAX can take the type of
ARRAY_LIKES = (*SHAPED, LazyArray)  # what may stand in a tree wherever an array does

_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_MOST_VALUES = 100_000


def values_in(
    root: Any, layouts: ClassLayouts, enters: Callable[[Any], bool] = lambda item: True
) -> Iterator[Any]:
    """The object, and each value in its attributes and containers, once and at any depth.

    It does not look inside classes, modules or arrays, and stops after a great many values.
    """
    queue = [root]
    seen = {id(root)}
    for item in itertools.islice(queue, _MOST_VALUES):
        yield item
        for value in held_by(item, layouts) if enters(item) else ():
            if id(value) not in seen:
                seen.add(id(value))
                queue.append(value)


def held_by(obj: Any, layouts: ClassLayouts) -> list[Any]:
    """The values in an object's own attributes, and its items if it is a built-in container."""
    cls = type(obj)
    if cls in SCALARS or issubclass(cls, ARRAYS) or lookup.is_class(obj) or lookup.is_module(obj):
        return []
    held = list(layouts[cls].attributes_of(obj).values())
    if issubclass(cls, dict):
        return held + list(dict.values(obj))
    base: Any = next((base for base in _SEQUENCES if issubclass(cls, base)), None)
    return held + list(base.__iter__(obj)) if base else held


def holds_arrays(obj: Any, layouts: ClassLayouts) -> bool:
    """Whether there is an array in its data, or among the arguments of a partial in that."""
    queue = [obj]
    seen = {id(obj)}
    for holder in queue:
        for value in values_in(holder, layouts):
            if isinstance(value, (*ARRAYS, LazyArray)):
                return True
            if type(value) is functools.partial and id(value.keywords) not in seen:
                seen.add(id(value.keywords))
                queue.append((value.args, value.keywords))
    return False
