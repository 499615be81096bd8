"""A module as a JAX function of flat data, which can be batched and differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_batching import sequential_vmap

from .._arrays.dtype_kinds import is_inexact
from .._errors import UnsupportedError
from .checks import Checks
from .linear_maps import linear_map
from .modules import Modules


def as_function(name: str, modules: Modules, checks: Checks | None) -> Callable[..., list[Any]]:
    forward = _batchable(modules.forward)
    if modules.gradient is None:
        problem = f"the program '{name}' has no gradient. Save it with program(..., gradient=True)."
        return _without_derivative(forward, problem)
    problem = f"the program '{name}' holds only its first derivative."
    pullback = _without_derivative(_batchable(modules.gradient), problem)
    call = jax.custom_jvp(lambda *data: forward(*data))

    def backward(data: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        found = pullback(*data, *cotangents)
        if checks:
            checks(found.pop())
        return list(map(_placed_like, _inexact_among(data, data), found))

    def rule(data: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        outputs = call(*data)
        like = _inexact_among(outputs, outputs)
        changes = iter(linear_map(name, backward, data, _inexact_among(tangents, data), like))
        return outputs, [
            next(changes) if is_inexact(y.dtype) else np.zeros(y.shape, jax.dtypes.float0)
            for y in outputs
        ]

    call.defjvp(rule)
    return call


def _inexact_among(values: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """The values that stand for the inexact ones among some arrays."""
    return [value for value, array in zip(values, arrays) if is_inexact(array.dtype)]


def _batchable(module: jax.export.Exported) -> Callable[..., list[Any]]:
    """JAX has no rule to batch a module, so `vmap` becomes a loop."""

    def call(*data: Any) -> list[Any]:
        return [_on_the_mesh_of(data, output) for output in module.call(*data)]

    return sequential_vmap(call)  # type: ignore[no-any-return]


def _on_the_mesh_of(data: Sequence[Any], output: Any) -> Any:
    """A module knows no explicit mesh, and JAX wants one in every type that is derived from it."""
    meshes = (jax.typeof(value).sharding.mesh for value in data)
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None or any(jax.typeof(output).sharding.spec):
        return output
    return jax.sharding.reshard(output, jax.NamedSharding(mesh, jax.P()))


def _placed_like(primal: Any, cotangent: Any) -> Any:
    sharding = jax.typeof(primal).sharding
    return jax.sharding.reshard(cotangent, sharding) if any(sharding.spec) else cotangent


def _without_derivative(function: Callable[..., Any], problem: str) -> Callable[..., Any]:
    def refuse(primals: Any, tangents: Any) -> Any:
        raise UnsupportedError(problem, "program")

    guarded = jax.custom_jvp(lambda *data: function(*data))
    guarded.defjvp(refuse)
    return guarded
