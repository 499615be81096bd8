"""Instances of classes that the user has given a codec with `register`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._format.graph import nodes
from .kind import FITS, Describe, Fit, Kind, Loading, Saving


class UserCodec(NamedTuple):
    to_state: Callable[[Any], Any]
    from_state: Callable[[Any, int], Any]
    version: int


USER_CODECS: dict[type, UserCodec] = {}


def _describer(cls: type, saving: Saving) -> Describe | None:
    codec = USER_CODECS.get(cls)
    if codec is None:
        return None
    return lambda obj: nodes.Custom(saving.namer.of_class(cls), codec.version, codec.to_state(obj))


def _compare(node: nodes.Custom, loading: Loading) -> Fit:
    codec = USER_CODECS.get(loading.objects[node.cls])
    if codec is None:
        return Fit(["it was saved by a codec, and has none here: call pyjaxckpt.register"])
    if codec.version < node.version:
        return Fit([f"its codec has version {codec.version}, and the file needs {node.version}"])
    return FITS


def _make(node: nodes.Custom, loading: Loading) -> Any:
    return USER_CODECS[loading.objects[node.cls]].from_state(node.state, node.version)


KIND = Kind(record=nodes.Custom, describer=_describer, compare=_compare, make=_make)
