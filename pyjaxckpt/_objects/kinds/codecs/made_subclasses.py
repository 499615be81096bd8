"""A subclass that an installed package makes at run time, as Qwix does to quantise a model."""

import contextlib
import sys
from typing import Any

from ...._arrays.jax_internals import is_pytree_node
from ...leaf_codec import LeafCodec, expect, is_metaclass
from ...libraries import is_own, library_of
from ...reflect import lookup


@lookup.cached_by_class
def _added_names(cls: Any) -> tuple[str, ...] | None:
    """The members that a bare subclass of its base lacks. None if those do not make it."""
    home = lookup.home_of(cls)
    is_installed = not (is_own(home) or lookup.package_of(home) in sys.stdlib_module_names)
    if not is_installed or library_of(home) or len(cls.__bases__) > 1:
        return None
    if cls.__base__ is object or not is_own(lookup.home_of(cls.__base__)):
        return None
    with contextlib.suppress(Exception):  # whatever the base's hooks raise
        bare = _make(cls.__base__, lookup.plain_name(cls), {})
        names = tuple(name for name in vars(cls) if name not in vars(bare) and _is_given(name))
        twin = _make(cls.__base__, lookup.plain_name(cls), {n: vars(cls)[n] for n in names})
        is_alike = lookup.annotations_of(cls) == lookup.annotations_of(twin)
        return names if is_alike and is_pytree_node(cls) == is_pytree_node(twin) else None
    return None


def _is_given(name: str) -> bool:
    return name not in ("__firstlineno__", "__static_attributes__", "__annotations__")


def _split(cls: Any) -> tuple[Any, ...]:
    members = {name: vars(cls)[name] for name in _added_names(cls) or ()}
    return cls.__base__, lookup.plain_name(cls), members


def _make(base: Any, name: Any, members: Any) -> type:
    if not lookup.is_class(base):
        raise TypeError("its base is not a class")
    for member in expect(members, dict):
        if expect(member, str).startswith("__") and member != "__call__":
            raise TypeError(f"it may not have the member {member[:80]!r}")
    module, _, qualname = expect(name, str).partition(":")
    if library_of(module):  # whose adapters go by the names of classes
        raise TypeError("its name is that of a known library")
    labels = {"__module__": module, "__qualname__": qualname}
    return type(base)(qualname.rpartition(".")[2], (base,), labels | members)  # type: ignore[misc, no-any-return]


CODECS = (
    LeafCodec(
        "made_subclass",
        is_metaclass,
        _split,
        _make,
        is_rehearsed=False,
        accepts=lambda cls: _added_names(cls) is not None,
    ),
)
