"""What `pyjaxckpt.program` returns: a function with the types of its arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._arrays.jax_internals import require_programs
from .._format.graph import paths
from .._objects.reflect.contents import SHAPED
from . import arguments

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


@dataclasses.dataclass(frozen=True)
class ProgramSpec:
    """A function that `save` will export. Make one with `pyjaxckpt.program`."""

    fn: Callable[..., Any]
    parameters: tuple[str, ...]
    types: tuple[Any, ...]  # the arguments, with a ShapeDtypeStruct for each array
    platforms: tuple[str, ...]
    gradient: bool


def make_spec(
    fn: Any, examples: tuple[Any, ...], shapes: Any, platforms: Sequence[str] | str, gradient: bool
) -> ProgramSpec:
    require_programs("cannot export a program")
    if not callable(fn):
        raise TypeError(f"program takes a function fn(tree, *args), not a {type(fn).__name__}")
    chosen = tuple(dict.fromkeys([platforms] if isinstance(platforms, str) else platforms))
    if not chosen or not set(chosen) <= set(PLATFORMS):
        raise ValueError(f"platforms takes some of {PLATFORMS}, not {platforms!r}")
    parameters = _parameter_names(fn, len(examples))
    shapes = (shapes,) if isinstance(shapes, str) else shapes
    shapes = (None,) * len(examples) if shapes is None else shapes
    if not isinstance(shapes, (tuple, list)) or len(shapes) != len(examples):
        raise ValueError(
            f"shapes needs one spec or None for each of the {len(examples)} arguments, as in"
            f" shapes=('batch, _',). It is {shapes!r}."
        )
    scope = jax.export.SymbolicScope()
    types = tuple(_type_of(*entry, scope) for entry in zip(parameters, examples, shapes))
    return ProgramSpec(fn, parameters, types, chosen, bool(gradient))


def _parameter_names(fn: Any, count: int) -> tuple[str, ...]:
    numbered = tuple(f"arg{position}" for position in range(count))
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):
        return numbered
    try:
        signature.bind(None, *numbered)
    except TypeError as error:
        raise TypeError(
            f"a program is called as fn(tree, *args), here with {count} example arguments after"
            f" the tree, and this function takes {signature}: {error}"
        ) from None
    declared = inspect.signature(fn).parameters.values()
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = (*names[1 : count + 1], *numbered[len(names[1:]) :])
    return named if len(set(named)) == count else numbered


def _type_of(parameter: str, example: Any, spec: Any, scope: Any) -> Any:
    for name, leaf in arguments.named_leaves(example, paths.name_step(parameter)):
        if not isinstance(leaf, (*SHAPED, *arguments.NUMBERS)):
            raise TypeError(
                f"the example argument {name} has the type {type(leaf).__name__}."
                " A program takes only arrays and numbers, so fix any other value inside the"
                " function."
            )
    concrete = jax.tree.map(_without_sharding, example)
    if spec is None:
        return concrete
    try:
        return jax.export.symbolic_args_specs(concrete, spec, scope=scope)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"the shape {spec!r} does not fit {parameter}: {error}") from None


def _without_sharding(leaf: Any) -> jax.ShapeDtypeStruct:
    abstract = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
    dtype = jax.dtypes.canonicalize_dtype(abstract.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(abstract.shape, dtype, weak_type=abstract.weak_type)
