"""Registered nodes that cannot be stored by attribute, through their own flatten and unflatten."""

from typing import Any

import jax
import numpy as np

from ..._arrays import jax_internals
from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..._runtime.probes import InternalsChangedError
from ..reflect import children
from ..reflect.classes import ClassLayout
from ..reflect.lookup import ABSENT
from .kind import FITS, Fit, Kind, Loading

_PLAIN = (str, bytes, int, float, complex, bool, type(None), set, frozenset)


def describe(obj: Any, layout: ClassLayout, name: str) -> nodes.Pytree:
    try:
        keyed, aux = children.flatten(obj)
        twin = _unflatten(layout.cls, aux, [child for _, child in keyed])
    except InternalsChangedError:
        raise
    except Exception as error:
        raise UnsupportedError(f"a pytree node whose own hooks fail ({error}).") from error
    rebuilt = layout.attributes_of(twin) if type(twin) is layout.cls else {}
    for attribute, value in layout.attributes_of(obj).items():
        is_cache = "hash" in attribute and attribute in rebuilt
        if not is_cache and not _survives(value, rebuilt.get(attribute, ABSENT)):
            raise UnsupportedError(f"a pytree node whose unflatten loses .{attribute}.")
    keys = _labels(obj, keyed, layout)
    return nodes.Pytree([(key, child) for key, (_, child) in zip(keys, keyed)], aux, name)


def _survives(before: Any, after: Any) -> bool:
    """Data must come back equal. A lock or a compiled function need only be made again."""
    if before is after:
        return True
    if type(before) is not type(after):
        return False
    if type(before) in (list, tuple):
        return len(before) == len(after) and all(map(_survives, before, after))
    if type(before) is dict:
        return before.keys() == after.keys() and all(_survives(before[k], after[k]) for k in before)
    if isinstance(before, (jax.Array, np.ndarray, np.generic)):
        return bool(np.array_equal(before, after))
    return bool(before == after) if type(before) in _PLAIN else True


def _labels(obj: Any, keyed: list[tuple[Any, Any]], layout: ClassLayout) -> list[Any]:
    """For each child JAX's key, else the attribute that holds it, else its position."""
    finder, labels = children.Finder(layout.attributes_of(obj)), []
    for position, (key, child) in enumerate(keyed):
        if key is ABSENT:
            place = finder.find(key, child)
            key = position if place is None else (place.name, *place.keys)
            key = key[0] if type(key) is tuple and len(key) == 1 else key
        labels.append(key if paths.key_step(key) else position)
    return labels if len(set(labels)) == len(labels) else list(range(len(labels)))


def _unflatten(cls: type, aux: Any, values: list[Any]) -> Any:
    leaves = [jax.tree.structure(0)] * len(values)
    return jax_internals.treedef_of(cls, aux, leaves).unflatten(values)


def _compare(node: nodes.Pytree, loading: Loading) -> Fit:
    layout = loading.layouts[loading.objects[node.cls]]
    is_built_in = layout.is_namedtuple or layout.cls.__module__ in ("builtins", "collections")
    if layout.is_node and not is_built_in:
        return FITS
    return Fit(["it is not a registered pytree node here"])


def _make(node: nodes.Pytree, loading: Loading) -> Any:
    layout = loading.layouts[loading.objects[node.cls]]
    stored = dict(node.items)
    if len(stored) < len(node.items):
        raise ValueError("two of its children have one key")
    if list(stored) == list(range(len(stored))):
        return _unflatten(layout.cls, node.aux, list(stored.values()))
    # The class may order its children differently now. Ask it, with stand-ins that are all
    # distinct if it takes them, and then put each child where its key belongs.
    try:
        probe = _unflatten(layout.cls, node.aux, [object() for _ in stored])
        order = _labels(probe, children.flatten(probe)[0], layout)
    except Exception:
        order = []
    if set(order) != set(stored):
        probe = _unflatten(layout.cls, node.aux, list(stored.values()))
        order = _labels(probe, children.flatten(probe)[0], layout)
    if set(order) != set(stored):
        then, now = ([paths.key_step(key) for key in keys][:20] for keys in (stored, order))
        raise ValueError(f"its children were {then} and are now {now}")
    return _unflatten(layout.cls, node.aux, [stored[key] for key in order])


KIND = Kind(record=nodes.Pytree, compare=_compare, make=_make)
