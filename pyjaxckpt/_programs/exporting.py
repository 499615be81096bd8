"""Trace a function of the tree, and export it with `jax.export`."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from .._arrays.dtype_kinds import is_inexact
from .._errors import UnsupportedError, warn
from .._format.graph import nodes, paths
from .._format.graph.slots import Slot
from .._objects.kinds.codecs.traced.jax_internals import without_locations
from .._runtime.display import bullets, one_line
from . import arguments, custom_calls, jax_internals, results
from .live_tree import LiveTree
from .specs import ProgramSpec


class _Traced(NamedTuple):
    """A function of flat data: the weights that it uses, and then its inputs."""

    call: Callable[..., list[Any]]
    types: list[jax.ShapeDtypeStruct]
    weights: list[int]
    inputs: list[Slot]
    outputs: list[Slot]
    result: nodes.Result


def export(name: str, spec: ProgramSpec, live: LiveTree) -> nodes.Program:
    """The record of one program, or an UnsupportedError that says what stands in the way."""
    try:
        traced = _trace(name, spec, live)
    except Exception as error:
        raise _refusal(name, error, _tracing_advice(spec, live)) from error
    modules = [_export(name, traced.call, traced.types, spec.platforms)]
    if spec.gradient:
        advice = "That is in its gradient: gradient=False leaves it out."
        modules.append(_export(name, *_pullback(traced), spec.platforms, advice))
    unlisted = custom_calls.unlisted(modules)
    if unlisted:
        warn(f"the program '{name}' calls code outside JAX. Loading it needs trust={unlisted!r}.")
    module, *gradient = (base64.b64encode(m.serialize()).decode() for m in modules)
    return nodes.Program(
        name=name,
        jax=jax.__version__,
        platforms=list(spec.platforms),
        weights=[(live.paths[index], live.stored_numbers[index]) for index in traced.weights],
        parameters=list(spec.parameters),
        inputs=traced.inputs,
        outputs=traced.outputs,
        result=traced.result,
        module=module,
        gradient="".join(gradient),
    )


def _trace(name: str, spec: ProgramSpec, live: LiveTree) -> _Traced:
    weight_types = live.array_types()
    input_types, treedef = jax.tree.flatten(spec.types)
    count = len(weight_types)
    types = [*weight_types.values(), *input_types]
    found: list[Any] = []

    def on_data(*data: Any) -> list[Any]:
        values = [arguments.from_data(x, arguments.prng_of(t)) for x, t in zip(data, types)]
        tree = live.with_arrays(dict(zip(weight_types, values)))
        args = jax.tree.unflatten(treedef, values[count:])
        result, outputs = results.split_result(spec.fn(tree, *args))
        outputs = {path: jnp.asarray(output) for path, output in outputs.items()}
        found[:] = [arguments.slot_of(*output) for output in outputs.items()], result
        return list(map(arguments.as_data, outputs.values()))

    data_types = list(map(arguments.data_type, types))
    closed = jax.make_jaxpr(on_data)(*data_types)
    closed, used = jax_internals.without_dead_code(closed, [i >= count for i in range(len(types))])
    _warn_of_copies(name, closed, live)
    inputs = [
        arguments.slot_of(*leaf)
        for parameter, argument in zip(spec.parameters, spec.types)
        for leaf in arguments.named_leaves(argument, paths.name_step(parameter))
    ]
    weights = [index for index, is_used in zip(weight_types, used) if is_used]
    used_types = [data for data, is_used in zip(data_types, used) if is_used]
    return _Traced(jaxpr_as_fun(closed), used_types, weights, inputs, *found)


def _warn_of_copies(name: str, closed: Any, live: LiveTree) -> None:
    constants = set(map(id, jax_internals.constants_of(closed)))
    copied = [
        paths.shown(live.paths[ref.array])
        for ref, array in live.objects.items()
        if ref.array >= 0 and id(array) in constants
    ]
    if copied:
        warn(
            f"the program '{name}' holds its own copies of these arrays, which new weights will not"
            f" replace. Have it read them from its first argument:{bullets(sorted(copied))}"
        )


def _pullback(traced: _Traced) -> tuple[Callable[..., Any], list[jax.ShapeDtypeStruct]]:
    """From the data and the cotangents of the inexact outputs, those of the inexact data."""
    count = len(traced.types)
    varied = [position for position, data in enumerate(traced.types) if is_inexact(data.dtype)]

    def pullback(*values: Any) -> Any:
        def of_varied(*changed: Any) -> list[Any]:
            by_position = dict(enumerate(values[:count])) | dict(zip(varied, changed))
            return _inexact_among(traced.call(*by_position.values()))

        return list(jax.vjp(of_varied, *(values[i] for i in varied))[1](list(values[count:])))

    outputs = _inexact_among(jax.eval_shape(traced.call, *traced.types))
    return pullback, [*traced.types, *(jax.ShapeDtypeStruct(o.shape, o.dtype) for o in outputs)]


def _inexact_among(arrays: Sequence[Any]) -> list[Any]:
    return [array for array in arrays if is_inexact(array.dtype)]


def _export(
    name: str, fn: Any, types: Sequence[Any], platforms: Sequence[str], advice: str = ""
) -> jax.export.Exported:
    def program(*data: Any) -> Any:
        return fn(*data)

    jitted = jax.jit(program)
    try:
        return without_locations(jax_internals.export(jitted, types, platforms))
    except Exception as error:
        if isinstance(error, UnsupportedError) or "host_callbacks" in str(error):
            problem = UnsupportedError(
                f"{error if isinstance(error, UnsupportedError) else 'it calls back into Python'},"
                " and a file cannot hold a callback."
            )
            remedy = "Remove any pure_callback, io_callback, debug.print and progress meter."
            raise _refusal(name, problem, f"{remedy} {advice}") from error
        working = tuple(p for p in platforms if len(platforms) > 1 and _exports(jitted, types, p))
        if working:
            failing = ", ".join(platform for platform in platforms if platform not in working)
            advice = f"It cannot be exported for {failing}. Pass platforms={working!r}."
        raise _refusal(name, error, advice) from error


def _exports(jitted: Any, types: Sequence[Any], platform: str) -> bool:
    try:
        jax_internals.export(jitted, types, [platform])
    except Exception:
        return False
    return True


def _tracing_advice(spec: ProgramSpec, live: LiveTree) -> str:
    advice = "It is called as fn(tree, *args), and must work under jax.jit"
    extents = [n for leaf in jax.tree.leaves(spec.types) for n in leaf.shape]
    if any(map(jax.export.is_symbolic_dim, extents)):
        advice += " with symbolic shapes"
    skipped = live.skipped_weights()
    if skipped:
        advice += f". It sees None for the arrays that skip leaves out: {', '.join(skipped[:5])}"
    return f"{advice}."


def _refusal(name: str, error: Exception, advice: str) -> UnsupportedError:
    kind = "" if isinstance(error, UnsupportedError) else f"{type(error).__name__}: "
    problem = f"cannot export the program '{name}': {kind}{one_line(str(error), 600)}"
    return UnsupportedError(f"{problem}\n{advice}".strip(), "program")
