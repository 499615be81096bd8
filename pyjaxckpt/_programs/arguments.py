"""A program's arguments as a flat list of named arrays, and the check of those of a call."""

import cmath
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import jax_internals
from .._arrays.dtype_kinds import is_inexact, is_key
from .._errors import MismatchError, UnsupportedError
from .._format import dtypes
from .._format.graph import paths
from .._format.graph.slots import Slot
from .._objects.reflect.contents import SHAPED
from .._runtime.display import bullets

NUMBERS = (bool, int, float, complex)


def named_leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The leaves of an argument in JAX's order, each with its path."""
    for keys, leaf in jax.tree_util.tree_flatten_with_path(value)[0]:
        yield functools.reduce(paths.extend, map(_step, keys), name), leaf


def _step(key: Any) -> str:
    if isinstance(key, jax.tree_util.GetAttrKey):
        return paths.name_step(key.name)
    held = getattr(key, "key", getattr(key, "idx", key))
    return paths.key_step(held) or f"[{held}]"


def as_data(value: Any) -> Any:
    """Modules take and give keys as the integers behind them, which any runtime can hold."""
    return jax.random.key_data(value) if is_key(value.dtype) else value


def from_data(value: Any, prng: str) -> Any:
    return jax.random.wrap_key_data(value, impl=prng) if prng else value


def data_type(array: Any) -> jax.ShapeDtypeStruct:
    """The type of what `as_data` gives."""
    if is_key(array.dtype):
        words = jax_internals.key_data_shape(array.dtype)
        return jax.ShapeDtypeStruct((*array.shape, *words), np.uint32)
    return jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=array.weak_type)


def prng_of(array: Any) -> str:
    return (jax_internals.prng_name(array.dtype) or "") if is_key(array.dtype) else ""


def slot_of(name: str, array: Any) -> Slot:
    data = data_type(array)
    dtype = dtypes.name_of(data.dtype)
    if dtype is None:
        raise UnsupportedError(f"{name or 'its result'} has the dtype {array.dtype}.")
    shape = tuple(int(n) if isinstance(n, (int, np.integer)) else str(n) for n in data.shape)
    return Slot(name, dtype, shape, prng_of(array))


def checked_data(
    program: str, what: str, slots: Sequence[Slot], given: Mapping[str, Any]
) -> list[Any]:
    """The data for each slot, or one MismatchError that names all that do not fit."""
    known = {slot.name for slot in slots}
    problems = [f"{name} is not one of its {what}" for name in given if name not in known]
    values = []
    extents: dict[str, tuple[Any, str]] = {}
    for slot in slots:
        if slot.name not in given:
            problems.append(f"{slot.name} is missing, and must be {slot.type_text}")
            continue
        value = given[slot.name]
        if not isinstance(value, (*SHAPED, *NUMBERS)):
            problems.append(
                f"{slot.name} has the type {type(value).__name__}, not {slot.type_text}"
            )
            continue
        value = _strengthened(jnp.asarray(value), slot)
        problem = _misfit(slot, slot_of(slot.name, value), extents)
        problems += [problem] if problem else []
        values.append(as_data(value))
    if problems:
        raise MismatchError(
            f"the program '{program}' cannot take these {what}:{bullets(problems, 20)}", "argument"
        )
    return values


def is_number(value: Any) -> bool:
    """Whether it is a number that has no dtype of its own yet."""
    if isinstance(value, jax.Array):
        return (
            not isinstance(value, jax.core.Tracer)
            and not value.ndim
            and jax.typeof(value).weak_type
        )
    return type(value) in NUMBERS


def with_fitted_numbers(program: str, slots: Sequence[Slot], parameter: str, argument: Any) -> Any:
    """An argument whose numbers have the dtypes of their slots, if they are of that kind."""
    by_name = {slot.name: slot for slot in slots}
    leaves = []
    for name, leaf in named_leaves(argument, paths.name_step(parameter)):
        slot = by_name.get(name) if is_number(leaf) else None
        leaves.append(_fitted(program, slot, leaf) if slot else leaf)
    return jax.tree.unflatten(jax.tree.structure(argument), leaves)


def _fitted(program: str, slot: Slot, value: Any) -> Any:
    number = value.item() if isinstance(value, jax.Array) else value
    dtype = dtypes.numpy_dtype(slot.dtype)
    if jnp.result_type(type(number)(0), dtype) != dtype:
        return value  # which the check of its type will refuse
    try:
        with np.errstate(over="ignore"):
            fitted = np.array(number).astype(dtype)
        fits = (
            bool(np.isfinite(fitted)) == cmath.isfinite(number)
            if is_inexact(dtype)
            else fitted.item() == number
        )
    except OverflowError:
        fits = False
    if not fits:
        problem = f"{slot.name} is {number!r:.40}, which {slot.dtype} cannot hold."
        raise MismatchError(
            f"the program '{program}' cannot take this argument: {problem}", "argument"
        )
    return fitted


def _strengthened(value: Any, slot: Slot) -> Any:
    """A Python number takes the slot's dtype, if JAX would promote it so."""
    dtype = dtypes.numpy_dtype(slot.dtype)
    is_weak = jax.typeof(value).weak_type
    return value.astype(dtype) if is_weak and jnp.result_type(value, dtype) == dtype else value


def _misfit(wanted: Slot, found: Slot, extents: dict[str, tuple[Any, str]]) -> str | None:
    """`extents` has the value of each symbolic extent so far, with the slot that gave it."""
    fits = (
        found.dtype == wanted.dtype
        and found.prng in (wanted.prng, "")  # a raw key is as good as a typed one
        and len(found.shape) == len(wanted.shape)
        and all(type(a) is str or a == b for a, b in zip(wanted.shape, found.shape))
    )
    if not fits:
        kinds = f" of {wanted.prng}" if found.prng and wanted.prng else ""
        return f"{wanted.name} is {found.type_text}, not {wanted.type_text}{kinds}"
    for symbol, extent in zip(wanted.shape, found.shape):
        if isinstance(symbol, str):
            first, source = extents.setdefault(symbol, (extent, wanted.name))
            if extent != first:
                return f"{wanted.name} has {symbol} = {extent}, and {source} has {symbol} = {first}"
            if extent == 0 and symbol.isidentifier():
                return f"{wanted.name} has {symbol} = 0, which must be at least 1"
    return None
