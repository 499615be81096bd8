"""Instances of classes that the user has given a codec with `register`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._format.graph import nodes
from .kind import FITS, Describe, Fit, Kind, Loading, Saving


class UserCodec(NamedTuple):
    to_state: Callable[[Any], Any]
    from_state: Callable[[Any, int], Any]
    version: int
    takes_subclasses: bool = False


USER_CODECS: dict[type, UserCodec] = {}


def classes_with_codecs() -> list[type]:
    """The classes that were registered, and the subclasses that their codecs take."""
    families = [cls for cls, codec in USER_CODECS.items() if codec.takes_subclasses]
    for cls in families:
        families += type.__subclasses__(cls)
    return [*USER_CODECS, *families]


def _describer(cls: type, saving: Saving) -> Describe | None:
    """An instance of a subclass is stored under the name of the class that has the codec."""
    for base in cls.__mro__ if USER_CODECS else ():
        codec = USER_CODECS.get(base)
        if codec and (base is cls or codec.takes_subclasses):
            name = saving.namer.of_class(base)
            return lambda obj: nodes.Custom(name, codec.version, codec.to_state(obj))
    return None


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
