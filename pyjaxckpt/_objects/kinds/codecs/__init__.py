"""SPEC.md, "Leaf codecs": values of well-known types, as named fields."""

from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import leaf_codecs, nodes
from ... import libraries
from ...leaf_codec import LeafCodec
from ..kind import Describe, Kind, Saving
from . import callables, jax_values, numpy_values, standard, typing_values

_FILES = (standard, callables, typing_values, numpy_values, jax_values, libraries)
BY_NAME: dict[str, LeafCodec] = {codec.name: codec for file in _FILES for codec in file.CODECS}


def for_type(cls: type) -> LeafCodec | None:
    return next((codec for codec in BY_NAME.values() if codec.handles(cls)), None)


def describe(codec: LeafCodec, obj: Any) -> nodes.Codec:
    values = codec.split(obj)
    if codec.is_rehearsed:
        try:
            codec.make(*values)
        except (TypeError, ValueError, LookupError) as error:
            raise UnsupportedError(f"a {codec.name} that could not be loaded: {error}.") from None
    return nodes.Codec(codec.name, list(zip(leaf_codecs.FIELDS[codec.name], values, strict=True)))


def _describer(cls: type, saving: Saving) -> Describe | None:
    codec = for_type(cls)
    if codec is None:
        return None
    if codec.prefers_name:
        return lambda function: saving.namer.of(function) or describe(codec, function)
    return lambda value: describe(codec, value)


KIND = Kind(
    record=nodes.Codec,
    describer=_describer,
    make=lambda node, loading: BY_NAME[node.codec].make(*node.values()),
)
