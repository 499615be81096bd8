"""NumPy arrays that are views of another array in the tree.

Each is stored whole, so every reader sees its values. A load makes it a view again.
"""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._format import views
from .._format.views import View


def find(arrays: Sequence[Any], paths: Callable[[], Mapping[int, str]]) -> list[View]:
    """The views among the arrays of a tree. `paths` gives each array's path, by its number."""
    if np.ndarray not in set(map(type, arrays)):
        return []
    by_owner = collections.defaultdict(list)
    for number, array in enumerate(arrays):
        if type(array) is np.ndarray and array.size:
            by_owner[id(array.base if isinstance(array.base, np.ndarray) else array)].append(number)
    groups = [group for group in by_owner.values() if len(group) > 1]
    pairs = [pair for group in groups for pair in _with_bases(group, arrays)]
    path_of = paths() if pairs else {}
    found = []
    for number, base in sorted(pairs):
        array = arrays[number]
        distances = [array.ctypes.data - arrays[base].ctypes.data, *array.strides]
        if number in path_of and base in path_of and not any(d % array.itemsize for d in distances):
            offset, *strides = (distance // array.itemsize for distance in distances)
            order: Any = "C" if arrays[base].flags.c_contiguous else "F"
            is_writable = array.flags.writeable or not arrays[base].flags.writeable
            view = View(path_of[number], path_of[base], order, offset, tuple(strides), is_writable)
            found.append(view)
    return found


def _with_bases(group: list[int], arrays: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Pair each array with the unbroken one that spans it, if there is one."""

    def widest_first(number: int) -> tuple[Any, ...]:
        start, end = byte_bounds(arrays[number])
        return start, -end, not arrays[number].flags.forc, arrays[number].base is not None

    base = None
    base_end = 0
    for number in sorted(group, key=widest_first):
        _, end = byte_bounds(arrays[number])
        if base is not None and end <= base_end:
            yield number, base
        elif arrays[number].flags.forc:
            base = number
            base_end = end


def rejoin(arrays: dict[int, Any], path_of: Callable[[int], str], hints: Mapping[str, str]) -> None:
    """Put views in the place of loaded arrays, where that changes none of their values."""
    recorded = views.read(hints)
    numbers = {path_of(n): n for n in arrays if type(arrays[n]) is np.ndarray} if recorded else {}
    for view in recorded:
        if view.path in numbers and view.base in numbers and view.path != view.base:
            base = np.asarray(arrays[numbers[view.base]], order=view.order)
            joined = _view_like(arrays[numbers[view.path]], base, view)
            if joined is not None:
                arrays[numbers[view.base]] = base
                arrays[numbers[view.path]] = joined


def _view_like(array: np.ndarray, base: np.ndarray, view: View) -> np.ndarray | None:
    memory = base.reshape(-1, order=view.order).view(np.uint8)
    strides = [stride * array.itemsize for stride in view.strides]
    try:
        joined = np.ndarray(array.shape, array.dtype, memory, view.offset * array.itemsize, strides)
    except (TypeError, ValueError, OverflowError):  # it does not fit, as after an edit of the file
        return None
    if not view.is_writable:
        joined.flags.writeable = False
    return joined if joined.tobytes() == array.tobytes() else None
