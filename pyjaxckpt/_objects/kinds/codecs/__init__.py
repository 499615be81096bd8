"""SPEC.md, "Leaf codecs": values of well-known types, as named fields."""

from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import leaf_codecs, nodes
from ...leaf_codec import Codec
from . import callables, jax_values, numpy_values, standard, typing_values

_FILES = (standard, callables, typing_values, numpy_values, jax_values)
BY_NAME: dict[str, Codec] = {codec.name: codec for file in _FILES for codec in file.CODECS}
_NOT_REHEARSED = ("device", "ref")  # one depends on the machine, and one would copy an array


def for_type(cls: type) -> Codec | None:
    return next((codec for codec in BY_NAME.values() if codec.handles(cls)), None)


def describe(codec: Codec, obj: Any) -> nodes.Codec:
    values = codec.split(obj)
    if codec.name not in _NOT_REHEARSED:
        try:
            codec.make(*values)  # so that `save` refuses whatever `load` would
        except (TypeError, ValueError, LookupError) as error:
            raise UnsupportedError(f"a {codec.name} that could not be loaded: {error}.") from None
    return nodes.Codec(codec.name, list(zip(leaf_codecs.FIELDS[codec.name], values, strict=True)))


def make(node: nodes.Codec) -> Any:
    return BY_NAME[node.codec].make(*node.values())
