"""Classes that are made at run time from another, such as `nn.remat(Block)` or `Model[int]`.

No name leads to one, so a codec stores how to make it again from its base.
"""

from typing import Any

from msgspec import UNSET

from ..._format.graph import nodes
from ..leaf_codec import LeafCodec
from ..reflect import lookup
from . import codecs
from .kind import Description, Loading, Saving


def describe_class(cls: type, saving: Saving) -> Description:
    """A class as a value: its own name, else its derivation, else the best name that there is."""
    codec = _derivation_of(cls, saving)
    return codecs.describe(codec, cls, saving) if codec else saving.namer.of_class(cls)


def _derivation_of(cls: type, saving: Saving) -> LeafCodec | None:
    if saving.namer.of(cls):
        return None
    codec = codecs.for_value(cls)
    # That one makes a new class at each load, so any name for the old one is better.
    is_last_resort = codec and codec.name == "made_subclass"
    return None if is_last_resort and saving.namer.of_held_class(cls) else codec


def members_for(cls: type, saving: Saving) -> tuple[str, dict[str, Any]]:
    """The `class` of an instance's node, and its `subclass` if the class is derived."""
    if cls not in saving.class_members:
        origin = cls
        while not saving.is_template:
            codec = _derivation_of(origin, saving)
            if codec is None:
                break
            origin = codec.split(origin)[0]
        members = {} if origin is cls else {"subclass": cls}
        saving.class_members[cls] = saving.namer.of_class(origin), members
    return saving.class_members[cls]


def class_of(node: nodes.Object | nodes.NamedTuple, loading: Loading) -> Any:
    """The class to instantiate, for a node whose `subclass` has been built."""
    named = loading.objects[node.cls]
    derived = getattr(node, "subclass", UNSET)
    if derived is UNSET:
        return named
    if not (lookup.is_class(derived) and named in derived.__mro__):  # type: ignore[union-attr]
        raise TypeError("its subclass is not derived from its class")
    return derived
