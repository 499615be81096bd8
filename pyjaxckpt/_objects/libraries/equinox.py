"""Equinox: its wrappers, `filter_jit` and enumerations."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from ..leaf_codec import LeafCodec, expect, expect_each
from ..reflect.lookup import base_names, class_member, home_of, is_users_own, own_dict
from .library import Adapter, Library, names, words

# A wrapper copies these from what it wraps. Annotations can be any object at all.
_COPIED = ("__annotations__", "__doc__")
_DONATION = {
    (True, True, True): "all",
    (True, False, True): "all-except-first",
    (False, True, True): "warn",
    (False, False, True): "warn-except-first",
    (False, False, False): "none",
}


def _prepare_wrapper(module: Any, attributes: dict[str, Any]) -> None:
    for name in _COPIED:
        if name in attributes and attributes[name] is _of_wrapped(module, name):
            attributes[name] = ...


def _of_wrapped(module: Any, name: str) -> Any:
    try:
        return getattr(module.__wrapped__, name)
    except (AttributeError, TypeError):  # half of a partitioned wrapper has nothing to wrap
        return None


def _finish_wrapper(module: Any) -> None:
    attributes = object.__getattribute__(module, "__dict__")
    for name in _COPIED:
        if attributes.get(name) is ...:
            attributes[name] = _of_wrapped(module, name)


def _prepare_jit(wrapper: Any, attributes: dict[str, Any]) -> None:
    """Swap the live jitted function for the options that it was made with."""
    from ..._arrays.jax_internals import jit_options

    _prepare_wrapper(wrapper, attributes)
    options = jit_options(attributes["_cached"])
    if options is not None:
        own = ("static_arg", "donate_arg")  # filter_jit sets these itself
        attributes["_cached"] = {k: v for k, v in options.items() if not k.startswith(own)}
        attributes["_signature"] = None


def _finish_jit(wrapper: Any) -> None:
    from ..._arrays.jax_internals import JIT_OPTIONS

    # Equinox would call the methods of whatever stood in for these.
    static = wrapper._static_fun
    options = wrapper._cached
    if type(static) is not tuple or type(static[-1]) is not sys.modules["jax.tree_util"].PyTreeDef:
        raise TypeError("it has no tree definition of what it wraps")
    held = wrapper._dynamic_fun, static[0]
    if not all(type(x) is tuple for x in held) or not _are_leaves(held[0] + held[1]):
        raise TypeError("what it wraps is not flat")  # and flattening a cycle would never end
    if type(options) is not dict or not all(type(name) is str for name in options):
        raise TypeError("its options are not a dict of names")
    _finish_wrapper(wrapper)
    if not set(options) <= set(JIT_OPTIONS):
        raise ValueError(f"unknown jit options in {sorted(options)}")
    flags = wrapper.filter_warning, wrapper.donate_first, wrapper.donate_rest
    if not all(type(flag) is bool for flag in flags):
        raise TypeError("its donation flags are not booleans")
    donate = _DONATION[flags]
    fresh = sys.modules["equinox"].filter_jit(wrapper.__wrapped__, donate=donate, **options)
    vars(wrapper).update(_cached=fresh._cached, _signature=fresh._signature)


def _are_leaves(values: tuple[Any, ...]) -> bool:
    from ..._arrays.jax_internals import is_pytree_node

    held = (value for value in values if value is not None)
    return not any(is_pytree_node(type(value)) or isinstance(value, tuple) for value in held)


def _check_weight_name(name: Any, layer: type) -> None:
    """The class must declare the name: a call can put any other object in the layer's place."""
    declared = {"bias", "kernel", "weight", *getattr(layer, "__dataclass_fields__", ())}
    declared.update(getattr(layer, "_fields", ()) if issubclass(layer, tuple) else ())
    is_declared = expect(name, str) in declared
    if not is_declared and is_users_own(home_of(layer)):
        constructor = getattr(class_member(layer, "__init__"), "__code__", None)
        member = class_member(layer, name)
        is_declared = isinstance(member, property) or name in getattr(constructor, "co_names", ())
    if name.startswith("__") or not is_declared:
        raise ValueError(f"its weight_name {name[:80]!r} is not a field of {layer.__name__}")


def _finish_norm(norm: Any) -> None:
    _finish_wrapper(norm)
    attributes = own_dict(norm)
    _check_weight_name(attributes.get("weight_name", "weight"), type(attributes.get("layer")))


def _check_norm_treedef(cls: type, aux: Any, children: list[Any]) -> None:
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    dynamic = [field.name for field in fields if field.name not in static]
    # The first item has what a wrapper copies.
    stored = dict(zip(static, expect(aux, tuple)[1:], strict=True))
    layer, _ = dict(zip(dynamic, children, strict=True))["layer"].node_data() or (object, None)
    _check_weight_name(stored["weight_name"], layer)


_NORMS = ("equinox:SpectralNorm", "equinox:WeightNorm")


def _is_enumeration_item(cls: type) -> bool:
    return cls.__name__ == "EnumerationItem" and base_names(cls)[0] == "equinox:EnumerationItem"


def _split_item(item: Any) -> tuple[Any, ...]:
    return item._enumeration, tuple(item._enumeration._name_to_item), item._value


def _make_item(enumeration: Any, members: Any, value: Any) -> Any:
    if not (isinstance(enumeration, type) and "equinox:Enumeration" in base_names(enumeration)):
        raise TypeError("its class is not an Enumeration")
    items: dict[str, Any] = enumeration._name_to_item  # type: ignore[attr-defined]
    members = expect_each(members, str)
    if members != tuple(items)[: len(members)]:
        value = _renumbered(value, members, list(items), enumeration.__name__)
    item = object.__new__(type(next(iter(items.values()))))
    vars(item).update(_value=value, _enumeration=enumeration)
    return item


def _renumbered(value: Any, then: Sequence[str], now: Sequence[str], class_name: str) -> Any:
    """The numbers that mean the same members today. An abstract value stays as it is."""
    import jax
    import numpy as np

    if not isinstance(value, (jax.Array, np.ndarray, np.generic, int)):
        return value
    old = np.asarray(value)
    used = np.unique(old)
    if old.dtype.kind not in "iu" or (used.size and not 0 <= used[0] <= used[-1] < len(then)):
        raise ValueError("its value is not one of its members")
    numbers = {name: number for number, name in enumerate(now)}
    gone = [then[number] for number in used if then[number] not in numbers]
    if gone:
        raise ValueError(f"{class_name} no longer has the member {', '.join(gone)}")
    new = np.asarray(np.array([numbers.get(name, -1) for name in then], old.dtype)[old])
    if isinstance(value, jax.Array):
        return jax.device_put(new, value.sharding if value.committed else None)
    return new if isinstance(value, np.ndarray) else type(value)(new)


def is_token_class(cls: type) -> bool:
    """`str2jax` makes a class with no data and no name of its own for each token."""
    return cls.__module__ == "equinox.internal._str2jax"


# The primitives that a stored jaxpr may use, with the modules that define them.
PRIMITIVES = {
    **dict.fromkeys(words("unvmap_all unvmap_any unvmap_max"), "equinox.internal"),
    **dict.fromkeys(
        words("nonbatchable nondifferentiable_backward"), "equinox.internal._nontraceable"
    ),
    "select_if_vmap": "equinox.internal._loop.common",
}

LIBRARY = Library(
    "equinox",
    public=words("equinox equinox.nn equinox.internal"),
    in_source=names({"equinox": "error_if filter_jit tree_at"}),
    safe_methods=frozenset(words("def_bwd def_fwd def_jvp substate")),
    passive=frozenset({"equinox:Module"}),
    adapters={
        "equinox:_JitWrapper": Adapter(_prepare_jit, _finish_jit),
        "equinox:Module": Adapter(_prepare_wrapper, _finish_wrapper),
        **dict.fromkeys(_NORMS, Adapter(_prepare_wrapper, _finish_norm, _check_norm_treedef)),
    },
    roles={
        "equinox:BoundMethod": "bound_method",
        "equinox:Enumeration": "enumeration",
        "equinox:Module": "plain_hooks",
        **dict.fromkeys(_NORMS, "fetches_names"),
    },
    codecs=(LeafCodec("enumeration", _is_enumeration_item, _split_item, _make_item),),
)
