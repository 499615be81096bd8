"""`jax.export.Exported`. It is code, so its class is never trusted by default."""

import contextlib
import dataclasses
from typing import Any

import jax

from ....._errors import UnsupportedError
from ....leaf_codec import LeafCodec, exactly, expect
from . import jax_internals

_EXPORTED: Any = jax.export.Exported
_TREEDEF: Any = jax.tree_util.PyTreeDef


def _split(exported: Any) -> tuple[Any, ...]:
    # JAX's own form holds only registered containers, so the two trees are stored beside it.
    flat = dataclasses.replace(
        exported,
        in_tree=jax.tree.structure(((0,) * len(exported.in_avals), {})),
        out_tree=jax.tree.structure((0,) * len(exported.out_avals)),
    )
    try:
        data = _serialize(jax_internals.without_locations(flat))
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UnsupportedError(f"an Exported that JAX cannot serialize: {error}") from None
    return _EXPORTED, bytes(data), exported.in_tree, exported.out_tree


def _serialize(exported: Any) -> Any:
    """With its first derivative, if it has one. Without, differentiating it raises."""
    if exported.has_vjp():
        with contextlib.suppress(Exception):
            return exported.serialize(vjp_order=1)
    return exported.serialize()


def _make(cls: Any, data: Any, in_tree: Any, out_tree: Any) -> Any:
    if cls is not _EXPORTED:
        raise TypeError("its class is not jax.export.Exported")
    flat = jax.export.deserialize(bytearray(expect(data, bytes)))
    counts = expect(in_tree, _TREEDEF).num_leaves, expect(out_tree, _TREEDEF).num_leaves
    if counts != (len(flat.in_avals), len(flat.out_avals)):
        raise ValueError("its trees do not fit its module")
    return dataclasses.replace(flat, in_tree=in_tree, out_tree=out_tree)


CODEC = LeafCodec("exported", exactly(_EXPORTED), _split, _make, is_rehearsed=False)
