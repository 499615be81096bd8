"""Trace a function of the tree, and export it with `jax.export`."""

import base64
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from msgspec import structs

from .._errors import UnsupportedError, warn
from .._format.graph import nodes, paths
from .._format.graph.slots import Slot
from .._objects.kinds.codecs.traced.jax_internals import without_locations
from .._runtime.display import one_line
from . import arguments, custom_calls, frozen_weights, jax_internals, pullbacks, results, settings
from .checks import NO_FAILURE
from .live_tree import LiveTree
from .loose_values import LooseValues
from .specs import ProgramSpec
from .trials import Trial


class _Traced(NamedTuple):
    """A function of flat data: the weights that it uses, and then its inputs."""

    closed: Any  # its jaxpr
    types: list[jax.ShapeDtypeStruct]
    weights: list[int]
    inputs: list[Slot]
    outputs: list[Slot]
    result: nodes.Result


def export(name: str, spec: ProgramSpec, live: LiveTree) -> tuple[nodes.Program, settings.Reading]:
    """The record of one program, and how much of the tree's plain data it reads."""
    try:
        traced = _trace(spec, live)
        is_unchanged = functools.partial(_is_unchanged, spec, live, traced)
        frozen_weights.refuse_uncopied(live, is_unchanged)
    except UnsupportedError as error:
        raise _refusal(name, error, "") from error
    except Exception as error:
        raise _refusal(name, error, _tracing_advice(spec, live)) from error
    call = jaxpr_as_fun(traced.closed)
    parts: list[tuple[Any, Sequence[Any], str]] = [(call, traced.types, "")]
    if spec.gradient:
        advice = "That is in its gradient: gradient=False leaves it out."
        parts.append((*pullbacks.pullback_of(call, traced.types), advice))
    messages: list[str] = []
    modules = [_export(name, *part, spec.platforms, messages) for part in parts]
    if messages:  # only making a module shows that it has checks, and so needs one more output
        messages = []
        reporting = ((_with_no_failure(fn), types, advice) for fn, types, advice in parts)
        marked = [_export(name, *part, spec.platforms, messages) for part in reporting]
        try:
            modules = list(map(jax_internals.with_failure_output, marked))
        except UnsupportedError as error:
            raise _refusal(name, error, "") from None
    unlisted = custom_calls.unlisted(modules)
    if unlisted:
        warn(f"the program '{name}' calls code outside JAX. Loading it needs trust={unlisted!r}.")
    module, *gradient = (base64.b64encode(m.serialize()).decode() for m in modules)
    record = nodes.Program(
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
        checks=messages,
    )
    return record, _reading(live, is_unchanged)


def _with_no_failure(fn: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    return lambda *data: [*fn(*data), NO_FAILURE]


def _trace(spec: ProgramSpec, live: LiveTree) -> _Traced:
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
        found[:] = [_output_slot(*output) for output in outputs.items()], result
        return list(map(arguments.as_data, outputs.values()))

    data_types = list(map(arguments.data_type, types))
    closed = jax.make_jaxpr(on_data)(*data_types)
    closed = frozen_weights.thawed(closed, data_types, list(weight_types), live)
    closed, used = jax_internals.without_dead_code(closed, [i >= count for i in range(len(types))])
    frozen_weights.refuse_any(spec.fn, closed, live)
    inputs = [
        arguments.slot_of(*leaf)
        for parameter, argument in zip(spec.parameters, spec.types)
        for leaf in arguments.named_leaves(argument, paths.name_step(parameter))
    ]
    weights = [index for index, is_used in zip(weight_types, used) if is_used]
    used_types = [data for data, is_used in zip(data_types, used) if is_used]
    return _Traced(closed, used_types, weights, inputs, *found)


def _output_slot(name: str, array: jax.Array) -> Slot:
    return structs.replace(arguments.slot_of(name, array), weak=jax.typeof(array).weak_type)


def _is_unchanged(spec: ProgramSpec, live: LiveTree, traced: _Traced, trial: Trial) -> bool:
    try:
        other = _trace(spec, LiveTree(live.encoded, trial))
    except Exception:  # as it does for any use of an `Unread`
        return False
    return other.result == traced.result and frozen_weights.are_alike(other.closed, traced.closed)


def _reading(live: LiveTree, is_unchanged: Callable[[Trial], bool]) -> settings.Reading:
    loose = LooseValues(live.graph)
    everywhere = loose.everywhere()
    outer = loose.outer_scalars()
    if everywhere.unread_values != outer.unread_values and is_unchanged(everywhere):
        return "unread"
    return "read" if outer.unread_values and not is_unchanged(outer) else None


def _export(
    name: str,
    fn: Any,
    types: Sequence[Any],
    advice: str,
    platforms: Sequence[str],
    messages: list[str],
) -> jax.export.Exported:
    def program(*data: Any) -> Any:
        return fn(*data)

    jitted = jax.jit(program)
    try:
        return without_locations(jax_internals.export(jitted, types, platforms, messages))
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
        jax_internals.export(jitted, types, [platform], [])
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
