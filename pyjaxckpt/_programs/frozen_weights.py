"""Keep the arrays of a tree out of a program's constants, where new weights would not reach."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from .._errors import UnsupportedError
from .._format.graph import paths
from .._format.graph.nodes import Ref
from .._objects.code import own_code
from .._objects.reflect import contents, nested_functions
from .._objects.reflect.classes import ClassLayouts
from .._runtime.cpython.reads import uses_of
from . import arguments, jax_internals
from .live_tree import LiveTree


def thawed(closed: Any, types: Sequence[Any], weights: Sequence[int], live: LiveTree) -> Any:
    """A jaxpr that takes from the tree those of its arrays that the function closed over."""
    arrays = [live.objects[Ref(array=number)] for number in weights]
    positions = {id(array): position for position, array in reversed(list(enumerate(arrays)))}

    def call(*data: Any) -> Any:
        constants = (
            arguments.from_data(data[positions[id(c)]], arguments.prng_of(c))
            if id(c) in positions
            else c
            for c in closed.consts
        )
        return jax.core.eval_jaxpr(closed.jaxpr, list(constants), *data)

    has_copies = any(id(constant) in positions for constant in closed.consts)
    return jax.make_jaxpr(call)(*types) if has_copies else closed


def refuse_any(fn: Any, closed: Any, live: LiveTree) -> None:
    """Refuse the copies that are inside another `jit`, or that NumPy has computed with."""
    arrays = {id(obj): ref.array for ref, obj in live.objects.items() if ref.array >= 0}
    on_host = (np.ndarray, np.generic)
    held = jax_internals.constants_of(closed)
    if any(isinstance(obj, on_host) for obj in live.objects.values()):
        held += (value for value in _read_by(fn) if isinstance(value, on_host))
    copied = sorted({paths.shown(live.paths[arrays[id(v)]]) for v in held if id(v) in arrays})
    if copied:
        raise UnsupportedError(
            "it would hold its own copies of these arrays, which new weights would not replace:"
            f" {', '.join(copied[:10])}. Have it read them from its first argument."
        )


def _read_by(fn: Any) -> Iterator[Any]:
    """The values that the user's functions behind `fn` take from their globals and cells."""
    layouts = ClassLayouts()
    pending = list(filter(own_code.is_own_function, nested_functions.functions_behind(fn)))
    for function in pending:
        reads = (own_code.follow(function.__globals__, r) for r in uses_of(function.__code__).reads)
        roots = [found.value for found in reads if found]
        roots += (value for _, value in own_code.cells_as_read(function))
        for value in contents.values_in(roots, layouts):
            yield value
            if own_code.is_own_function(value) and value not in pending:
                pending.append(value)
