"""Functions with the custom derivatives that were stored. One that was not stored raises."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ....._arrays.dtype_kinds import is_inexact
from ....._errors import UnsupportedError
from ....leaf_codec import expect_each

Flat = Callable[..., list[Any]]


def _not_kept() -> UnsupportedError:
    return UnsupportedError(
        "cannot differentiate this loaded jaxpr so far: it has a custom derivative, of which a file"
        " keeps at most the first two orders. Make the jaxpr again from its function."
    )


def _has_tangent(value: Any) -> bool:
    return is_inexact(jax.typeof(value).dtype)


def with_jvps(function: Flat, rules: Sequence[tuple[Any, Flat]]) -> Any:
    """Each rule takes the operands and some tangents, and gives the outputs and their tangents."""
    rules = [(expect_each(varied, int), rule) for varied, rule in rules]

    def jvp(operands: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        zero = {i for i, tangent in enumerate(tangents) if type(tangent) is SymbolicZero}
        moved = {i for i, operand in enumerate(operands) if _has_tangent(operand)} - zero
        needed = [(varied, rule) for varied, rule in rules if moved.intersection(varied)]
        if moved.difference(*(varied for varied, _ in needed)):
            raise _not_kept()
        outputs = function(*operands) if not needed else None
        count = len(jax.eval_shape(function, *operands))
        terms = []
        for varied, rule in needed:
            given = [jnp.zeros_like(operands[i]) if i in zero else tangents[i] for i in varied]
            results = rule(*operands, *given)
            outputs = results[:count]
            terms.append(results[count:])
        assert outputs is not None
        sums = (sum(rest, first) for first, *rest in zip(*terms))
        return outputs, [next(sums) if terms and _has_tangent(x) else _zero(x) for x in outputs]

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped


def _zero(value: Any) -> Any:
    if _has_tangent(value):
        return jnp.zeros_like(value)
    return np.zeros(np.shape(value), jax.dtypes.float0)


def with_vjp(function: Flat, rule: Sequence[Flat] | None) -> Any:
    """`rule` has the forward pass, and the pullback from the operands and the cotangents."""

    def forward(*operands: Any) -> tuple[list[Any], Any]:
        if not rule:
            raise _not_kept()
        return rule[0](*operands), operands

    def backward(operands: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        assert rule
        outputs = jax.eval_shape(function, *operands)
        given = [c for c, x in zip(cotangents, outputs) if is_inexact(x.dtype)]
        found = iter(rule[1](*operands, *given))
        return tuple(next(found) if _has_tangent(operand) else None for operand in operands)

    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(forward, backward)
    return wrapped
