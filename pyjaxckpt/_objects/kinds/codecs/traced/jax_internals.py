"""The private parts of JAX that jaxprs and exported modules need. Each is imported when used."""

import contextlib
import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from .... import libraries

_HOMES = """jax.lax jax.lax.linalg jax.extend.core.primitives jax._src.lax.lax jax._src.lax.linalg
    jax._src.lax.control_flow jax._src.lax.control_flow.solves jax._src.prng jax._src.random
    jax._src.random.core jax._src.random.prng jax._src.lib.xla_client jax._src.dispatch"""
_PARAMETER_CLASSES = """AccuracyMode ArrayCopySemantics ConvDimensionNumbers DotAlgorithmPreset
    EigImplementation EighImplementation FftType GatherDimensionNumbers GatherScatterMode Precision
    RandomAlgorithm RoundingMethod ScatterDimensionNumbers SvdAlgorithm _LinearSolveTuple"""


@functools.cache
def _members(homes: str) -> dict[str, Any]:
    """The primitives and the classes of some modules, by their own names."""
    from jax.extend.core import Primitive

    found: dict[str, Any] = {}
    for home in homes.split():
        try:
            members = list(vars(importlib.import_module(home)).values())
        except ImportError:  # modules move between releases
            continue
        for member in members:
            if isinstance(member, (Primitive, type)):
                found.setdefault(
                    member.__name__ if isinstance(member, type) else member.name, member
                )
    return found


def primitive(name: str) -> Any:
    """The listed primitive of this name, or None if this release has none."""
    return _members(libraries.PRIMITIVES.get(name, _HOMES)).get(name)


def parameter_class(name: str) -> Any:
    """The enum or named tuple of this name that primitives take, or None."""
    return _members(_HOMES).get(name) if name in _PARAMETER_CLASSES.split() else None


def prng_named(name: str) -> Any:
    from ....._arrays.jax_internals import key_dtype

    return key_dtype(name)._impl


def type_of_atom(atom: Any) -> Any:
    return atom.aval


def scan_layout(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    parameters = equation.params
    if "num_consts" in parameters:
        return parameters["num_consts"], parameters["num_carry"]
    constants, carried, _ = parameters["ft_in"].unpack()
    return len(constants), len(carried)


def evaluate_equation(equation: Any, operands: Sequence[Any]) -> list[Any]:
    from jax.extend.core import Var

    inputs = [Var(atom.aval) for atom in equation.invars]
    outputs = [Var(atom.aval) for atom in equation.outvars]
    alone = equation.replace(invars=inputs, outvars=outputs)
    return jax.core.eval_jaxpr(_jaxpr([], inputs, outputs, [alone]), [], *operands)


def expanded(equation: Any) -> Any:
    """The jaxpr that one of JAX's high-level primitives stands for."""

    def expand(*operands: Any) -> Any:
        return equation.primitive.to_lojax(*operands, **equation.params)

    return jax.make_jaxpr(expand)(*(atom.aval for atom in equation.invars))


def with_constant_inputs(jaxpr: Any, count: int) -> Any:
    """The jaxpr with its first inputs as constants."""
    return _jaxpr(jaxpr.invars[:count], jaxpr.invars[count:], jaxpr.outvars, jaxpr.eqns)


def _jaxpr(constants: Any, inputs: Any, outputs: Any, equations: Any) -> Any:
    from jax.extend.core import DebugInfo, Jaxpr

    debug_info = DebugInfo("pyjaxckpt", "loaded", None, None)
    return Jaxpr(constants, inputs, outputs, equations, debug_info=debug_info)


def is_closed(jaxpr: Any) -> bool:
    """From jax 0.12 an open one has constants too, which may be the tracers that made it."""
    constants = getattr(jaxpr, "consts", None)
    return constants is not None and not any(isinstance(c, jax.core.Tracer) for c in constants)


def is_pullback_class(cls: type) -> bool:
    return cls is vars(sys.modules["jax._src.api"]).get("VJP")


def tangent_types(function: Any) -> tuple[Any, ...] | None:
    """The arguments of what `jax.vjp` or `jax.linearize` returned. None for any other function."""
    if is_pullback_class(type(function)):
        outputs = [_tangent_type(abstract) for abstract in function.fun.args[3]]
        return (function.out_tree.unflatten(outputs),)
    is_shim = type(function.func).__name__ == "_HashableCallableShim"
    inner = function.func.fun if is_shim else function.func
    lift = vars(sys.modules["jax._src.api"]).get("_lift_linearized")
    if not isinstance(inner, functools.partial) or inner.func is not lift:
        return None
    return tuple(inner.args[1].map(_tangent_type).unflatten())


def _tangent_type(abstract: Any) -> jax.ShapeDtypeStruct:
    tangent = abstract.to_tangent_aval()
    return jax.ShapeDtypeStruct(tangent.shape, tangent.dtype, weak_type=tangent.weak_type)


@contextlib.contextmanager
def mlir_module_of(exported: Any) -> Iterator[Any]:
    """A copy of an Exported's module, which can be used only inside the block."""
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax

    with mlir.make_ir_context():
        yield _jax.mlir.deserialize_portable_artifact(exported.mlir_module_serialized)


def edited(exported: Any, edit: Callable[[Any], None]) -> Any:
    """An Exported with a module that `edit` has changed."""
    from jax._src.export._export import _module_to_bytecode

    with mlir_module_of(exported) as module:
        edit(module)
        return dataclasses.replace(exported, mlir_module_serialized=_module_to_bytecode(module))


def without_locations(exported: Any) -> Any:
    """An Exported whose modules do not say where their source files were."""
    from jax._src.lib.mlir import passmanager

    def strip(module: Any) -> None:
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)

    pullback = (lambda _: without_locations(exported.vjp())) if exported.has_vjp() else None
    return dataclasses.replace(edited(exported, strip), _get_vjp=pullback)


def draws_partitionably(equation: Any) -> bool:
    """The setting of `jax_threefry_partitionable` that an equation was traced under."""
    with equation.ctx.manager:
        return bool(jax.threefry_partitionable.value)
