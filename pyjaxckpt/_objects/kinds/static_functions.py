"""Give one function for all loads of equal static ones, so that their tree definitions are equal.

Functions compare by identity. With a copy from each file, saved seeds could not be stacked.
"""

import enum
import functools
import struct
import types
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import jax
import msgspec
import numpy as np

from ..._format.graph import nodes
from ..._runtime.cpython.reads import Step
from ..libraries import adapter_for, has_role, library_of
from ..reflect import classes, lookup
from ..reflect.classes import ClassLayouts
from ..reflect.contents import SCALARS
from . import equality
from .functions import guards
from .functions.part_reads import reads_of
from .kind import Loading

_Reads: TypeAlias = list[tuple[Step, ...]]

_DEEPEST = 32
_SETTINGS = {types.SimpleNamespace: "attribute", dict: "item"}  # with how a part is read
_LOADED: dict[Hashable, tuple[weakref.ref[Any], Sequence[Any]]] = {}  # each with its values


def first_like(function: Any, node: nodes.Node, loading: Loading) -> Any:
    """The function that an earlier load made of the same parts, if this one is static data."""
    # No call changes a partial's keywords, or the settings in a known library's closure.
    is_known = library_of(node.own_name.partition(":")[0]) is not None
    has_fixed_tables = is_known or node.codec_name.startswith("partial")
    has_state = getattr(node, "shared", ()) and not is_known
    if has_state or not type(function).__weakrefoffset__ or not loading.is_static():
        return function

    values = node.values()
    reads = _reads_of_private_settings(function, node, loading)

    def contents_of(values: Sequence[Any]) -> Hashable:
        keys = Keys(loading.layouts)
        return tuple(
            keys.of_settings(value, reads[position])
            if position in reads
            else keys.of(value, opens_tables=has_fixed_tables)
            for position, value in enumerate(values)
        )

    contents = contents_of(values)
    key = shape_of(node), _code_of(function, node, loading), contents
    reference, earlier_values = _LOADED.get(key, (lambda: None, ()))
    earlier = reference()
    if earlier is not None and contents_of(earlier_values) == contents:
        return earlier
    _LOADED[key] = weakref.ref(function, functools.partial(_forget, key)), values
    return function


def _reads_of_private_settings(
    function: Any, node: nodes.Node, loading: Loading
) -> dict[int, _Reads]:
    """Find, by position, the namespaces and dictionaries that nothing can change after the load.

    Only this function holds them, and it only reads their parts, as in `lambda x: args.rate * x`.
    """
    if not isinstance(node, (nodes.Closure, nodes.Lambda)) or not any(
        type(value) in _SETTINGS for value in node.values()
    ):
        return {}
    reads = reads_of(node, function)
    private = loading.private_ids()
    return {
        position: reads[name]
        for position, (name, value) in enumerate(node.named())
        if name in reads
        and type(value) in _SETTINGS
        and all(id(one) in private for one in _settings_in(value))
    }


def _settings_in(settings: Any) -> list[Any]:
    found = {id(settings): settings}
    pending = [settings]
    for one in pending:
        inner = {id(part): part for part in _members_of(one).values() if type(part) in _SETTINGS}
        pending += (part for key, part in inner.items() if key not in found)
        found |= inner
    return pending


def _members_of(settings: Any) -> dict[Any, Any]:
    return settings if type(settings) is dict else vars(settings)


def _forget(key: Hashable, reference: weakref.ref[Any]) -> None:
    if _LOADED.get(key, (None,))[0] is reference:
        del _LOADED[key]


def shape_of(node: nodes.Node) -> bytes:
    """All of a node but its values, and the numbers that its file gives to shared variables."""
    if isinstance(node, (nodes.Closure, nodes.Lambda)):
        node = msgspec.structs.replace(node, shared=[(name, 1) for name, _ in node.shared])
    return msgspec.json.encode(node.refill([None] * len(node.values())))


def _code_of(function: Any, node: nodes.Node, loading: Loading) -> Hashable:
    if isinstance(node, nodes.Closure):
        return getattr(function, "__code__", None), id(getattr(function, "__globals__", function))
    asks_for_trust = isinstance(node, nodes.Lambda) or node.codec_name.endswith("getter")
    return loading.trust.scope() if asks_for_trust else None


class Keys:
    """Makes keys that are equal only for one object, or for equal values that cannot change."""

    def __init__(self, layouts: ClassLayouts) -> None:
        self._layouts = layouts
        self._known: dict[tuple[int, bool], tuple[Any, Any]] = {}

    def of(self, value: Any, depth: int = 0, *, opens_tables: bool = False) -> Any:
        value = guards.bare(value)
        cls = type(value)
        if cls in (float, complex):
            return cls, struct.pack("dd", value.real, value.imag)
        if cls in SCALARS or isinstance(value, (np.dtype, range, jax.sharding.PartitionSpec)):
            return cls, value
        if isinstance(value, (np.generic, jax.Array)) and not isinstance(value, jax.core.Tracer):
            return cls, jax.typeof(value), equality.digest_of(value)
        if (id(value), opens_tables) not in self._known:
            self._known[id(value), opens_tables] = value, id(value)  # for one that holds itself
            parts = self._parts_of(value, opens_tables) if depth < _DEEPEST else None
            if parts is not None:
                opens = opens_tables or has_role(cls, "mapping")
                key = cls, *(self.of(part, depth + 1, opens_tables=opens) for part in parts)
                self._known[id(value), opens_tables] = value, key
        return self._known[id(value), opens_tables][1]

    def of_settings(self, value: Any, reads: _Reads) -> Any:
        """Make the key of a private value from its parts, if `reads` take nothing but those."""
        kind = _SETTINGS.get(type(value))
        members = _members_of(value) if kind else {}
        if not kind or not all(
            steps and steps[0].kind == kind and steps[0].key in members for steps in reads
        ):
            return self.of(value)
        keys = dict.fromkeys(steps[0].key for steps in reads)
        inner = {key: [steps[1:] for steps in reads if steps[0].key == key] for key in keys}
        parts = (
            (self.of(key), self.of_settings(part, inner[key]) if key in inner else self.of(part))
            for key, part in members.items()
        )
        return type(value), *parts

    def _parts_of(self, value: Any, opens_tables: bool) -> Sequence[Any] | None:
        cls = type(value)
        if cls is slice:
            return value.start, value.stop, value.step
        if opens_tables and cls in (dict, list):
            return (*value, *value.values()) if cls is dict else value  # type: ignore[no-any-return]
        if cls is tuple or (classes.is_namedtuple(cls) and not lookup.own_dict(value)):
            return list(tuple.__iter__(value))
        is_frozen = classes.is_frozen(cls) or has_role(cls, "frozen") or has_role(cls, "mapping")
        if not is_frozen or isinstance(value, (enum.Enum, tuple)) or lookup.is_class(value):
            return None
        attributes = self._layouts[cls].attributes_of(value)
        adapter = adapter_for(cls)
        if adapter:
            adapter.prepare(value, attributes)
        pairs = (pair for pair in attributes.items() if not has_role(type(pair[1]), "call_state"))
        return [part for pair in pairs for part in pair]
