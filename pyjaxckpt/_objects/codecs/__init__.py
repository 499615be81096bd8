"""SPEC.md, "Leaf codecs": values of well-known types, as named fields."""

from typing import Any

from ..._format import leaf_codecs, nodes
from . import callables, jax_values, numpy_values, standard, typing_values
from .codec import Codec

_FILES = (standard, callables, typing_values, numpy_values, jax_values)
BY_NAME: dict[str, Codec] = {codec.name: codec for file in _FILES for codec in file.CODECS}


def for_type(cls: type) -> Codec | None:
    return next((codec for codec in BY_NAME.values() if codec.handles(cls)), None)


def describe(codec: Codec, obj: Any) -> nodes.Codec:
    fields = zip(leaf_codecs.FIELDS[codec.name], codec.split(obj), strict=True)
    return nodes.Codec(codec.name, list(fields))


def make(node: nodes.Codec) -> Any:
    return BY_NAME[node.codec].make(*node.values())
