"""SPEC.md: the order of the values of a node, and of the walk.

An array is used twice, so its first path shows which use comes first. A node's members are
written against that order, which catches a reader that follows the JSON text.
"""

from collections.abc import Callable
from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .objects import namedtuple, pytree
from .values import (
    Array,
    Node,
    array,
    closure,
    codec,
    dict_of,
    fields,
    function,
    instance,
    list_of,
    name,
    node,
    var,
)

_Tree = Callable[[Array], Node]


def _default_dict(*entries: Any, factory: Any = None) -> Node:
    return node("default_dict", factory=factory, items=entries)


def _derived(argument: Any) -> Node:
    return codec("subscripted_class", base=name("app:Thing"), argument=argument)


def _node_met_deep_first(w: Array) -> Node:
    """A walk that marks a node as it puts it on a stack enters this one at `1`."""
    inner = list_of(w)
    return list_of(list_of(inner), inner)


def _back_to_an_open_node(w: Array) -> Node:
    outer = list_of()
    outer["items"] = [list_of(outer, w), w]
    return outer


# Each tree, with the first path of its array.
_ORDERS: dict[str, tuple[str, _Tree]] = {
    "items": ("0", lambda w: list_of(w, list_of(w), w)),
    "items_of_a_set": ("0.0", lambda w: node("set", items=[node("tuple", items=[w]), w])),
    "entries_as_stored": ("z.0", lambda w: dict_of(z=list_of(w), a=w)),
    "integer_keys_as_stored": ("2", lambda w: dict_of((2, w), (1, w))),
    "key_before_its_own_value": ("[key#0]", lambda w: dict_of((w, w))),
    "ordered_dict_keys": ("[key#1]", lambda w: node("ordered_dict", items=[("a", w), (w, 1)])),
    "default_dict_keys": ("[key#1]", lambda w: _default_dict(("a", w), (w, 1))),
    "pytree_keys": ("[key#1]", lambda w: pytree(("a", w), (w, 1))),
    "items_before_factory": ("z", lambda w: _default_dict(("z", w), factory=w)),
    "items_before_aux": ("z", lambda w: node("pytree", "app:Tree", aux=w, items=[("z", w)])),
    "fields_as_stored": ("z", lambda w: instance(fields=fields(z=w, a=w), children=["a", "z"])),
    "namedtuple_fields": ("z", lambda w: namedtuple(attributes=fields(a=w), fields=fields(z=w))),
    "fields_before_base": ("z", lambda w: instance(base=w, fields=fields(z=w))),
    "attributes_before_base": ("z", lambda w: instance(base=w, attributes=fields(z=w))),
    "attributes_before_state": (
        "z",
        lambda w: instance(state=w, setstate="required", attributes=fields(z=w)),
    ),
    "base_before_state": ("[base]", lambda w: instance(state=w, setstate="required", base=w)),
    "base_before_subclass": ("[base]", lambda w: instance(subclass=_derived(w), base=w)),
    "keys_do_not_reorder": (
        "1",
        lambda w: instance(fields=fields(a=w, b=w), keys=[("b", 0), ("a", 1)]),
    ),
    "through_is_not_first": (
        "a",
        lambda w: instance(fields=fields(a=w, b=list_of(w)), through="b"),
    ),
    "through_is_not_last": ("0", lambda w: instance(fields=fields(a=list_of(w), b=w), through="a")),
    "codec_fields": ("stop", lambda w: codec("slice", start=None, stop=w, step=w)),
    "captures_before_defaults": (
        "z",
        lambda w: function(var("x"), defaults=fields(x=w), captures=fields(z=w)),
    ),
    "defaults_as_stored": ("y", lambda w: function(var("x"), "x y", defaults=fields(y=w, x=w))),
    "cells_before_defaults": ("z", lambda w: closure(defaults=fields(a=w), cells=fields(z=w))),
    "cells_before_attributes": ("z", lambda w: closure(attributes=fields(a=w), cells=fields(z=w))),
    "defaults_before_attributes": (
        "z",
        lambda w: closure(attributes=fields(a=w), defaults=fields(z=w)),
    ),
    "node_met_deep_first": ("0.0.0", _node_met_deep_first),
    "back_to_an_open_node": ("0.1", _back_to_an_open_node),
}
# The path of the other use, which a reader that takes any path of the array lets by.
_SECOND_USES = {
    "key_before_its_own_value": "[#0]",
    "items_before_factory": "[factory]",
    "attributes_before_base": "[base]",
    "defaults_before_attributes": "a",
    "node_met_deep_first": "1.0",
}


def cases() -> Cases:
    for case, (path, tree) in _ORDERS.items():
        yield from valid("walk", "P1", **{case: File(tree(array(path)))})
    for case, path in _SECOND_USES.items():
        _, tree = _ORDERS[case]
        yield from invalid("P1", **{f"not_{case}": tree(array(path))})
