"""Weak references and their collections. The encoder checks that the tree holds their targets."""

import types
import weakref
from typing import Any

from ...._errors import UnsupportedError
from ...leaf_codec import LeafCodec, exactly, expect
from ..containers import check_collisions, in_stable_order
from ..functions import guards

_TYPES: dict[type, str] = {
    weakref.ref: "ref",
    weakref.ProxyType: "proxy",
    weakref.CallableProxyType: "proxy",
    weakref.WeakMethod: "method",
    weakref.WeakSet: "set",
    weakref.WeakKeyDictionary: "keys",
    weakref.WeakValueDictionary: "values",
}


class _Gone:
    """The target of a reference that was dead already."""


def _split(weak: Any) -> tuple[Any, ...]:
    """The objects that are held weakly, the type, and the values that are held strongly."""
    kind = _TYPES[type(weak)]
    if kind == "proxy":
        try:
            return (weak.__repr__.__self__,), kind, ()  # a proxy has no other way to its target
        except ReferenceError:
            return (), kind, ()
    if kind == "set":
        return tuple(in_stable_order(weak)), kind, ()
    if kind == "keys":
        return tuple(weak.keys()), kind, tuple(weak.values())
    if kind == "values":
        return tuple(weak.values()), kind, tuple(weak.keys())
    target = weak()
    if target is None:
        return (), "ref", ()
    if kind == "method":
        return (target.__self__,), kind, guards.unbind(target)[:1]
    if weak.__callback__ is not None:
        raise UnsupportedError("a weak reference with a callback.")
    return (target,), kind, ()


def _make(targets: Any, kind: Any, values: Any) -> Any:
    expect(targets, tuple)
    expect(values, tuple)
    if expect(kind, str) in ("ref", "proxy"):
        (target,) = targets or (_Gone(),)
        return weakref.ref(target) if kind == "ref" else weakref.proxy(target)
    if kind == "method":
        return weakref.WeakMethod(types.MethodType(*values, *targets))
    check_collisions(list(values if kind == "values" else targets))
    if kind == "set":
        return weakref.WeakSet(targets)
    if kind == "keys":
        return weakref.WeakKeyDictionary(zip(targets, values, strict=True))
    if kind == "values":
        return weakref.WeakValueDictionary(zip(values, targets, strict=True))
    raise ValueError("it is no known type of weak reference")


CODECS = (LeafCodec("weak", exactly(*_TYPES), _split, _make),)
