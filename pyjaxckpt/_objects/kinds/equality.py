"""Whether two live objects hold the same data, found without running any code of theirs."""

import struct
import threading
import types
from collections.abc import Callable, Collection, Hashable
from typing import Any

import jax
import numpy as np
import xxhash

from ..._errors import UnsupportedError
from ..._format.graph import leaf_codecs, nodes, paths
from ..leaf_codec import LeafCodec
from ..libraries import adapter_for
from ..reflect import lookup, nested_functions
from ..reflect.classes import ClassLayouts, base_value
from ..reflect.contents import SCALARS
from ..reflect.nested import MAPPINGS

# A new one of these is as good as an old one.
STATELESS = (type(threading.Lock()), type(threading.RLock()))


Parts = dict[Any, Any]


def difference(
    first: Any,
    second: Any,
    layouts: ClassLayouts,
    codec_for: Callable[[Any], LeafCodec | None],
    ignored: Collection[str] = (),
    same: tuple[Any, Any] = (None, None),
) -> str | None:
    """The path of a value in which the two differ, or None. A value that cannot be read differs.

    The attributes of `first` and `second` whose names are in `ignored` are not compared. The
    two objects in `same` count as equal.
    """
    pending = [(first, second, "")]
    seen: dict[tuple[int, int], Any] = {
        (id(same[0]), id(same[1])): same
    }  # it holds each pair, so that no id is used again
    while pending:
        one, other, path = pending.pop()
        if one is other or (id(one), id(other)) in seen:
            continue
        seen[id(one), id(other)] = one, other
        if type(one) is not type(other):
            return path
        try:
            ones, others = (_parts(side, layouts, codec_for) for side in (one, other))
        except UnsupportedError:
            return path
        for name in ignored if one is first else ():
            ones.pop(name, None)
            others.pop(name, None)
        if ones.keys() != others.keys():
            odd = next(iter(ones.keys() ^ others.keys()))
            return paths.extend(path, odd) if type(odd) is str else path
        for key, value in ones.items():
            pending.append(
                (value, others[key], paths.extend(path, key) if type(key) is str else path)
            )
    return None


def _parts(obj: Any, layouts: ClassLayouts, codec_for: Callable[[Any], LeafCodec | None]) -> Parts:
    """What an object is made of. A key that is no string adds no step to paths, or is the value."""
    cls = type(obj)
    if cls in (float, complex):
        return {(struct.pack("dd", obj.real, obj.imag),): None}
    if cls in SCALARS or cls in STATELESS:
        return {(None if cls in STATELESS else obj,): None}
    if cls in (list, tuple):
        return {str(index): item for index, item in enumerate(obj)}
    if cls in (set, frozenset):
        return {(type(m), m if type(m) in SCALARS else id(m)): None for m in obj}
    if cls in MAPPINGS:
        steps = paths.distinct([paths.key_step(key) or "[#]" for key in obj])
        return {
            0: list(obj),
            1: getattr(obj, "default_factory", None),
            **dict(zip(steps, obj.values())),
        }
    if issubclass(cls, nodes.Node):  # in a stand-in
        values = obj.values()
        return {(repr(obj.refill([None] * len(values))),): values}
    codec = codec_for(obj)
    if codec and codec.prefers_name:  # a function that is compiled or cached, with any options
        return {0: obj.__wrapped__}
    if codec:
        return dict(zip(leaf_codecs.FIELDS[codec.name], codec.split(obj)))
    if isinstance(obj, (jax.Array, np.ndarray, np.generic)):
        return _array_parts(obj)
    if cls is types.FunctionType:
        code = (id(obj.__code__), id(obj.__globals__))
        return {
            code: obj.__defaults__,
            0: obj.__kwdefaults__,
            1: vars(obj),
            **dict(nested_functions.cells_of(obj)),
        }
    layout = layouts[cls]
    if not layout.is_plain or lookup.is_class(obj):
        raise UnsupportedError("an object whose data cannot be read")
    attributes: Parts = layout.attributes_of(obj)
    adapter = adapter_for(cls)
    if adapter:
        adapter.prepare(obj, attributes)
    return attributes | ({0: base_value(obj, layout.native)} if layout.has_base else {})


def digest_of(array: Any) -> Hashable:
    """Equal for two arrays that have the same bits. One that cannot be read equals only itself."""
    try:
        is_key = not isinstance(array.dtype, np.dtype)
        return tuple(_array_parts(jax.random.key_data(array) if is_key else array))
    except UnsupportedError:
        return id(array)


def _array_parts(array: Any) -> Parts:
    if isinstance(array, jax.Array):
        if array.is_deleted() or not array.is_fully_addressable:
            raise UnsupportedError("an array that this process cannot read")
        if not isinstance(array.dtype, np.dtype):
            return {(array.dtype,): jax.random.key_data(array)}
    values = np.asarray(array)
    if values.dtype.kind in "OT":
        return {(values.dtype, values.shape): values.reshape(-1).tolist()}
    return {(values.dtype, values.shape, xxhash.xxh3_128_digest(values.tobytes())): None}
