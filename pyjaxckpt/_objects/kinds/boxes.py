"""Live boxes around one array, such as NNX's variables, and its flags for what is data."""

from collections.abc import Mapping
from typing import Any

import jax

from ..._format.graph.values import LITERALS
from ..libraries import NNX


def is_array(value: Any) -> bool:
    """Whether it is a bare array, which may be abstract or lazy."""
    is_leaf = jax.tree_util.all_leaves([value]) and not isinstance(value, type)
    return is_leaf and hasattr(value, "shape") and hasattr(value, "dtype")


def is_box(value: Any) -> bool:
    is_container = type(value) in LITERALS or isinstance(value, (list, tuple, Mapping))
    if is_container or jax.tree_util.all_leaves([value]):
        return False
    inside = jax.tree_util.tree_leaves_with_path(value, is_leaf=lambda inner: inner is not value)
    return [jax.tree_util.keystr(path) for path, _ in inside] == [".value"] and is_array(
        inside[0][1]
    )


def boxed_like(box: Any, array: Any) -> Any:
    return jax.tree.map(lambda _: array, box)


def kept_in_kind(before: Mapping[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The attributes after an edit, in which a box is still a box and data is still data."""
    after = {
        name: boxed_like(before[name], value)
        if name in before and is_array(value) and is_box(before[name])
        else value
        for name, value in after.items()
    }
    flags = before.get(NNX.DATA_FLAGS)
    if type(flags) is not dict:
        return after
    data = {id(v) for name, v in before.items() if flags.get(name) and type(v) not in LITERALS}
    # A name that gets no flag here is judged by its value, as a new attribute is.
    kept = {
        name: flag
        for name, flag in flags.items()
        if name not in before or (name in after and (flag or after[name] is before[name]))
    }
    moved = {name: True for name, value in after.items() if id(value) in data}
    return after | {NNX.DATA_FLAGS: kept | moved}
