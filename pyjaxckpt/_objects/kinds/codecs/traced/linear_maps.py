"""The functions that `jax.vjp` and `jax.linearize` return.

Their insides differ between releases of JAX, so each is stored as the jaxpr of one call.
"""

import dataclasses
from typing import Any

import jax
from jax.tree_util import Partial

from ....._errors import UnsupportedError
from ....._runtime.display import one_line
from ....leaf_codec import LeafCodec, expect
from . import jax_internals, jaxprs

_TREEDEF: Any = jax.tree_util.PyTreeDef


@dataclasses.dataclass(frozen=True, eq=False)
class _LinearMap:
    """Evaluates a jaxpr of the residuals and then the flattened arguments."""

    jaxpr: Any
    in_tree: Any
    out_tree: Any

    def __call__(self, residuals: tuple[Any, ...], *args: Any) -> Any:
        from .values import as_traced

        leaves, in_tree = jax.tree.flatten(args)
        if in_tree != self.in_tree:
            raise TypeError(f"expected arguments like {self.in_tree}, and got {in_tree}")
        dtypes = (wanted.dtype for wanted in self.jaxpr.in_avals)
        values = [*map(as_traced, residuals, dtypes), *leaves]
        for wanted, found in zip(self.jaxpr.in_avals, map(jax.typeof, values), strict=True):
            if (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
                raise ValueError(f"expected {wanted.str_short()}, and got {found.str_short()}")
        outputs = jax.core.eval_jaxpr(self.jaxpr.jaxpr, self.jaxpr.consts, *values)
        return self.out_tree.unflatten(outputs)


def is_linear_map(function: Any) -> bool:
    return _is_loaded(function) or jax_internals.tangent_types(function) is not None


def _is_loaded(function: Any) -> bool:
    is_bare = type(function) is Partial and len(function.args) == 1 and not function.keywords
    return is_bare and type(function.func) is _LinearMap


def _split(function: Any) -> tuple[Any, ...]:
    if _is_loaded(function):
        return function.args[0], function.func.jaxpr, function.func.in_tree, function.func.out_tree
    residuals, treedef = jax.tree.flatten(function)
    types = jax_internals.tangent_types(function)
    out_trees = []

    def call(held: Any, args: Any) -> Any:
        outputs, out_tree = jax.tree.flatten(jax.tree.unflatten(treedef, held)(*args))
        out_trees.append(out_tree)
        return outputs

    try:
        jaxpr = jax.make_jaxpr(call)(residuals, types)
    except Exception as error:
        problem = one_line(f"{type(error).__name__}: {error}", 300)
        raise UnsupportedError(f"a linearised function that cannot be called: {problem}") from error
    # Recorded here, so that a refusal names the function and not a part of it.
    recorded = jaxprs.recorded(jaxpr)
    return tuple(residuals), recorded, jax.tree.structure(types), out_trees[0]


def _make(residuals: Any, jaxpr: Any, in_tree: Any, out_tree: Any) -> Partial:
    if not jaxprs.CODEC.handles(type(jaxpr)):
        raise TypeError(f"expected a jaxpr, found {type(jaxpr).__name__}")
    function = _LinearMap(
        jaxprs.usable(jaxpr), expect(in_tree, _TREEDEF), expect(out_tree, _TREEDEF)
    )
    return Partial(function, expect(residuals, tuple))


CODEC = LeafCodec(
    "linear_map",
    lambda cls: cls is Partial or jax_internals.is_pullback_class(cls),
    _split,
    _make,
    is_rehearsed=False,
    accepts=is_linear_map,
)
