"""A module as a JAX function of flat data, which can be batched and differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_batching import sequential_vmap

from .._errors import UnsupportedError
from .exporting import is_inexact
from .modules import Modules


def as_function(name: str, modules: Modules) -> Callable[..., list[Any]]:
    forward = _batchable(modules.forward)
    if modules.gradient is None:
        problem = f"the program '{name}' has no gradient. Save it with program(..., gradient=True)."
        return _without_derivative(forward, problem)
    problem = f"the program '{name}' holds only its first derivative."
    pullback = _without_derivative(_batchable(modules.gradient), problem)
    call = jax.custom_vjp(forward)

    def backward(data: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(cotangents, modules.forward.out_avals)
        found = iter(pullback(*data, *(value for value, output in pairs if is_inexact(output))))
        return tuple(next(found) if is_inexact(value) else None for value in data)

    call.defvjp(lambda *data: (call(*data), data), backward)
    return call


def _batchable(module: jax.export.Exported) -> Callable[..., list[Any]]:
    """JAX has no rule to batch a module, so `vmap` becomes a loop."""
    return sequential_vmap(lambda *data: list(module.call(*data)))  # type: ignore[no-any-return]


def _without_derivative(function: Callable[..., Any], problem: str) -> Callable[..., Any]:
    def refuse(primals: Any, tangents: Any) -> Any:
        raise UnsupportedError(problem, "program")

    guarded = jax.custom_jvp(lambda *data: function(*data))
    guarded.defjvp(refuse)
    return guarded
