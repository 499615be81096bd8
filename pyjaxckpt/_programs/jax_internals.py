"""The private parts of JAX that exporting and inspecting a program need."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.dtype_kinds import is_inexact
from .._errors import UnsupportedError
from .._objects.kinds.codecs.traced.jax_internals import edited, mlir_module_of
from .._objects.reflect import nested_functions
from . import check_marks
from .checks import Checks

_EQUINOX_CHECKS = "equinox._errors"


def without_dead_code(closed: Any, is_required: list[bool]) -> tuple[Any, list[bool]]:
    """A closed jaxpr with only the inputs that it uses or that are required, and which they are."""
    from jax._src.interpreters import partial_eval
    from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

    def call(constants: list[Any], inputs: Sequence[Any]) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *inputs)

    # With the constants as inputs, every release of JAX takes them alike.
    count = len(closed.consts)
    lifted = jax.make_jaxpr(call)(list(closed.consts), closed.in_avals)
    outputs = [True] * len(closed.out_avals)
    jaxpr, used = partial_eval.dce_jaxpr(lifted.jaxpr, outputs, [False] * count + is_required)
    constants = [value for value, is_used in zip(closed.consts, used) if is_used]
    pruned = jaxpr_as_fun(ClosedJaxpr(jaxpr, lifted.consts))
    types = [abstract for abstract, is_used in zip(closed.in_avals, used[count:]) if is_used]
    return jax.make_jaxpr(lambda *inputs: pruned(*constants, *inputs))(*types), used[count:]


def constants_of(closed: Any) -> list[Any]:
    """The arrays that a jaxpr holds, with those of the jaxprs inside it."""
    found: list[Any] = []
    pending = [closed]
    seen = set()
    for jaxpr in pending:
        found += getattr(jaxpr, "consts", ())
        for inner in (inner for equation in jaxpr.eqns for inner in jaxprs_in(equation)):
            if id(inner) not in seen:
                seen.add(id(inner))
                pending.append(inner)
    return found


def jaxprs_in(equation: Any) -> list[Any]:
    values = (v for p in equation.params.values() for v in (p if isinstance(p, tuple) else (p,)))
    return [value for value in values if hasattr(value, "eqns")]


def as_weak(array: Any) -> Any:
    from jax._src.lax.lax import _convert_element_type

    return _convert_element_type(array, array.dtype, weak_type=True)


def export(
    jitted: Any, types: Sequence[Any], platforms: Sequence[str], messages: list[str]
) -> jax.export.Exported:
    """`jax.export`, with marks for failed checks and with no sharding constraints.

    The checks' messages are added to `messages`.
    The rules apply to this one lowering. No trace is changed, so neither the live model nor
    another thread can notice.
    """
    from jax._src.callback import io_callback_p, pure_callback_p
    from jax._src.debugging import debug_callback_p, debug_print_p
    from jax._src.pjit import sharding_constraint_p

    callbacks = (pure_callback_p, io_callback_p, debug_callback_p, debug_print_p)
    exported = jax.export.export(
        jitted,
        platforms=platforms,
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("ALL")],  # a load checks them
        _override_lowering_rules=(
            *((p, functools.partial(_lower_callback, messages)) for p in callbacks),
            (sharding_constraint_p, _lower_constraint),
        ),
    )(*types)
    if exported.nr_devices > 1 and not _is_tied_to_a_mesh(exported):
        return dataclasses.replace(exported, nr_devices=1)
    return exported


def _is_tied_to_a_mesh(exported: Any) -> bool:
    shardings = (*exported._in_named_shardings, *exported._out_named_shardings)
    return any(shardings) or any(name.startswith("sdy.") for name, _ in operations(exported))


def _lower_constraint(context: Any, operand: Any, **parameters: Any) -> list[Any]:
    return [operand]


def _lower_callback(
    messages: list[str], context: Any, *operands: Any, callback: Any = None, **parameters: Any
) -> Any:
    from jax._src.interpreters import mlir

    function = getattr(callback, "callback_func", callback)
    cells = dict(nested_functions.cells_of(function)) if isinstance(function, FunctionType) else {}
    inner = next((value for value in cells.values() if type(value) is Checks), None)
    if inner:  # a loaded program is being called
        _mark(context, operands[0], len(messages))
        messages += inner.messages
    elif getattr(function, "__module__", None) != _EQUINOX_CHECKS:
        raise UnsupportedError(f"it calls back into {getattr(function, '__name__', 'Python')}")
    elif "msgs" in cells and len(operands) == 1:  # a second callback follows it, for TPUs
        _mark(context, operands[0], 1 + _place_among(messages, list(map(str, cells["msgs"]))))

    def poisoned(*_: Any) -> list[Any]:
        return [_poison(output.shape, output.dtype) for output in context.avals_out]

    return mlir.lower_fun(poisoned, multiple_results=True)(context, *operands)


def _place_among(messages: list[str], wanted: list[str]) -> int:
    """Where some messages stand in a row. They are added if they do not."""
    places = (i for i in range(len(messages)) if messages[i : i + len(wanted)] == wanted)
    place = next(places, len(messages))
    messages[place : place + len(wanted)] = wanted
    return place


def _mark(context: Any, index: Any, offset: int) -> None:
    from jax._src.interpreters import mlir

    numbering = context.replace(avals_out=[jax.core.ShapedArray((), jnp.int32)])
    lower = mlir.lower_fun(lambda i: [i.astype(jnp.int32) + offset], multiple_results=True)
    mlir.hlo.CustomCallOp(
        [],
        list(lower(numbering, index)),
        check_marks.MARK,
        has_side_effect=mlir.ir.BoolAttr.get(True),
    )


def with_failure_output(exported: Any) -> Any:
    """An Exported whose last output is the number of its first failed check."""
    from jax._src.interpreters.mlir import hlo, ir

    pure = dataclasses.replace(exported, unordered_effects=())  # as its callbacks are gone
    return edited(pure, functools.partial(check_marks.with_failure_output, ir, hlo))


def _poison(shape: Any, dtype: Any) -> Any:
    """As with EQX_ON_ERROR=nan, for another runtime whose caller overlooks the failure."""
    if is_inexact(dtype):
        return jnp.full(shape, jnp.nan, dtype)
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.full(shape, jnp.iinfo(dtype).max, dtype)
    return jnp.ones(shape, dtype) if dtype == jnp.bool_ else jnp.zeros(shape, dtype)


def has_flat_trees(serialized: bytearray) -> bool:
    """Whether a serialized Exported takes only positional arrays, and gives a sequence of arrays.

    Deserializing any other tree may run the hooks of a class that is registered with `jax.export`.
    """
    from jax._src.export import serialization_generated

    kinds = serialization_generated.PyTreeDefKind
    exported = serialization_generated.Exported.GetRootAsExported(serialized)

    def is_flat(tree: Any) -> bool:
        items = map(tree.Children, range(tree.ChildrenLength()))
        return tree.Kind() in (kinds.tuple, kinds.list) and all(
            item.Kind() == kinds.leaf and not item.ChildrenLength() for item in items
        )

    inputs = exported.InTree()
    if inputs.Kind() != kinds.tuple or inputs.ChildrenLength() != 2:
        return False
    positional = inputs.Children(0)
    keywords = inputs.Children(1)
    has_no_keywords = keywords.Kind() == kinds.dict and not keywords.ChildrenLength()
    return has_no_keywords and is_flat(positional) and is_flat(exported.OutTree())


def operations(exported: Any) -> Iterator[tuple[str, str | None]]:
    """The name of each operation in a module, with its target if it is a custom call."""
    from jax._src.lib.mlir import ir

    found = set()

    def note(operation: Any) -> Any:
        attributes = operation.attributes
        is_call = "call_target_name" in attributes
        found.add((operation.name, attributes["call_target_name"].value if is_call else None))
        return ir.WalkResult.ADVANCE

    with mlir_module_of(exported) as module:
        module.operation.walk(note)
    return iter(found)


def static_text(exported: Any) -> str:
    """The text of a module whose arguments have fixed shapes, with every shape inside it fixed."""
    from jax._src.interpreters import mlir

    with mlir_module_of(exported) as module:
        refined = mlir.refine_polymorphic_shapes(module)
        return str(refined.operation.get_asm(enable_debug_info=False))


def default_platform() -> str:
    """As `jax.export` names it, where the backend says only `gpu`."""
    from jax._src.xla_bridge import canonicalize_platform

    device = jax.default_device.value
    name = device if isinstance(device, str) else getattr(device, "platform", None)
    return str(canonicalize_platform(name or jax.default_backend()))
