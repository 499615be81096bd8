"""Registered nodes that cannot be stored by attribute, through their own flatten and unflatten."""

from typing import Any

import jax

from ..._arrays import jax_internals
from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..._runtime.probes import InternalsChangedError
from ..reflect import children
from ..reflect.classes import ClassLayout
from ..reflect.lookup import ABSENT
from . import cached_hashes, codecs, equality
from .kind import FITS, Fit, Kind, Loading, Saving


def describe(obj: Any, layout: ClassLayout, saving: Saving) -> nodes.Pytree:
    """Describe a node by its children and aux data, if unflattening those gives all of it back."""
    try:
        keyed, aux = children.flatten(obj)
        twin = _unflatten(layout.cls, aux, [child for _, child in keyed])
    except InternalsChangedError:
        raise
    except Exception as error:
        raise UnsupportedError(f"a pytree node whose own hooks fail ({error}).") from error
    if type(twin) is not layout.cls:
        raise UnsupportedError(f"a pytree node whose unflatten gives a {type(twin).__name__}.")
    rebuilt = layout.attributes_of(twin)
    for name, value in layout.attributes_of(obj).items():
        if cached_hashes.is_one(obj, name, value) or (layout.is_lazy(name) and name not in rebuilt):
            continue
        other = rebuilt.get(name, ABSENT)
        lost = equality.difference(value, other, saving.layouts, codecs.for_value, same=(obj, twin))
        if lost is not None:
            raise UnsupportedError(
                f"a pytree node whose unflatten loses .{paths.extend(name, lost)}."
            )
    keys = _labels(obj, keyed, layout)
    items = [(key, child) for key, (_, child) in zip(keys, keyed)]
    return nodes.Pytree(items, aux, saving.namer.of_class(layout.cls))


def _labels(obj: Any, keyed: list[tuple[Any, Any]], layout: ClassLayout) -> list[Any]:
    """For each child JAX's key, else the attribute that holds it, else its position."""
    finder = children.Finder(layout.attributes_of(obj))
    labels = []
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
