"""A linear map of which only the transpose is known, as a program's derivative is.

`jax.custom_vjp` is the same thing, but its error for forward mode is about code that the user has
never seen, and may come from deep inside a later compilation.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._errors import UnsupportedError

_Transpose = Callable[[Sequence[Any], Sequence[Any]], list[Any]]

_MAP = Primitive("program_derivative")
_MAP.multiple_results = True


def linear_map(
    name: str,
    transpose: _Transpose,
    data: Sequence[Any],
    tangents: Sequence[Any],
    outputs: Sequence[Any],
) -> list[Any]:
    """The tangents of `outputs`. `transpose` takes the data, and then their cotangents."""
    types = tuple(jax.typeof(output).to_tangent_aval() for output in outputs)
    options = {"name": name, "transpose": transpose, "count": len(data), "types": types}
    return _MAP.bind(*data, *tangents, **options)  # type: ignore[no-any-return]


def _refuse(*_: Any, name: str, **options: Any) -> NoReturn:
    raise UnsupportedError(
        f"the program '{name}' holds its first derivative in reverse mode, so jax.grad, jax.vjp"
        " and jax.jacrev work on it, and jax.jvp, jax.jacfwd and jax.hessian do not. For those,"
        " load the model with load or load_with_source, or save a program of the derivative.",
        "program",
    )


def _transposed(
    cotangents: Sequence[Any], *operands: Any, transpose: _Transpose, count: int, **_: Any
) -> list[Any]:
    found = transpose(operands[:count], list(map(ad.instantiate_zeros, cotangents)))
    pairs = zip(found, operands[count:])
    return [None] * count + [one if ad.is_undefined_primal(x) else None for one, x in pairs]


def _batched(
    operands: Sequence[Any],
    axes: Sequence[Any],
    *,
    transpose: _Transpose,
    types: Any,
    **others: Any,
) -> tuple[list[Any], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    leading = [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes)]
    wider = tuple(jax.core.ShapedArray((size, *one.shape), one.dtype) for one in types)
    results = _MAP.bind(*leading, transpose=jax.vmap(transpose), types=wider, **others)
    return results, [0] * len(results)


_MAP.def_abstract_eval(lambda *operands, types, **options: list(types))
_MAP.def_impl(_refuse)
mlir.register_lowering(_MAP, _refuse)
ad.primitive_jvps[_MAP] = _refuse
ad.primitive_transposes[_MAP] = _transposed
batching.primitive_batchers[_MAP] = _batched
