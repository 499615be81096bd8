"""Keep the arrays of a tree out of a program's constants, where new weights would not reach."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from .._errors import UnsupportedError
from .._format.graph import paths, traversal
from .._format.graph.nodes import Ref
from .._objects.code import own_code
from .._objects.reflect import contents, nested_functions
from .._objects.reflect.classes import ClassLayouts
from .._runtime.cpython.reads import uses_of
from . import arguments, jax_internals
from .live_tree import LiveTree
from .trials import Trial

_ON_HOST = (np.ndarray, np.generic)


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
    arrays = {
        id(live.objects[Ref(array=number)]): number
        for number, path in live.paths.items()
        if not any(map(paths.leads_to_key, paths.parse(path)))  # a key is no weight
    }
    held = jax_internals.constants_of(closed)
    if any(isinstance(obj, _ON_HOST) for obj in live.objects.values()):
        held += (value for value in _read_by(fn) if isinstance(value, _ON_HOST))
    copied = sorted({paths.shown(live.paths[arrays[id(v)]]) for v in held if id(v) in arrays})
    if copied:
        raise UnsupportedError(
            "it would hold its own copies of these arrays, which new weights would not replace:"
            f" {', '.join(copied[:10])}. Have it read them from its first argument."
        )


def refuse_uncopied(live: LiveTree, is_unchanged: Callable[[Trial], bool]) -> None:
    """Refuse a function that computes with NumPy's arrays in a value that cannot hold tracers."""
    graph = live.graph
    inside = {index: traversal.arrays_inside(graph, [index]) for index in live.uncopied()}
    arrays = {n: live.objects[Ref(array=n)] for numbers in inside.values() for n in numbers}
    on_host = {i for i in inside if any(isinstance(arrays[n], _ON_HOST) for n in inside[i])}
    everything = set(range(len(graph.nodes)))
    if not on_host or is_unchanged(Trial(unread_nodes=on_host, needed=everything - inside.keys())):
        return
    # It looks at them, but perhaps only at their sizes or their names.
    others = {n: _altered(x) if isinstance(x, _ON_HOST) else x for n, x in arrays.items()}
    if not is_unchanged(Trial(arrays=others, needed=everything)):
        names = sorted(paths.shown(traversal.path_of(graph, index)) for index in on_host)
        raise UnsupportedError(
            "it would hold its own copies of arrays inside one of these values, which new weights"
            f" would not replace: {', '.join(names[:10])}. Hold what it needs as plain arrays."
        )


def _altered(array: Any) -> Any:
    if array.dtype == bool:
        return ~array
    noise = np.random.default_rng(0).integers(1, 100, array.shape).astype(array.dtype)
    with np.errstate(all="ignore"):
        return array + array + noise


def are_alike(one: Any, other: Any) -> bool:
    """Whether two jaxprs have the same equations and the same constants."""
    pairs = zip(jax_internals.constants_of(one), jax_internals.constants_of(other))
    return str(one) == str(other) and all(a is b or _bytes_of(a) == _bytes_of(b) for a, b in pairs)


def _bytes_of(constant: Any) -> bytes:
    return np.asarray(arguments.as_data(constant)).tobytes()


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
