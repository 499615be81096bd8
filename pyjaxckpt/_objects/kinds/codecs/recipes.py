"""Instances of extension types, such as a decision tree, whose data only their class can read.

The class says with `__reduce_ex__` how an instance is made. That is followed only if it asks for
nothing but the class itself, so a file can name no other function for a load to call.
"""

import copyreg
import sys
from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import nodes
from ...._runtime.cpython.objects import is_written_in_python
from ...leaf_codec import LeafCodec, expect
from ...libraries import library_of
from ...reflect import lookup

_CALL = "call"
_NEW = "new"
# Cython writes such a function for each class. It checks that the class has the same members.
_CYTHON_PREFIX = "__pyx_unpickle_"
_PROTOCOL = 4  # the last in which no data is passed out of band


def may_have_recipe(cls: type) -> bool:
    """Python's own types and those of the known libraries have a codec, or are not data."""
    homes = [str(base.__module__) for base in cls.__mro__ if not is_written_in_python(base)]
    return any(
        lookup.package_of(home) not in sys.stdlib_module_names and not library_of(home)
        for home in homes
    )


def _split(obj: Any) -> tuple[Any, ...]:
    cls = type(obj)
    try:
        recipe: list[Any] = [*obj.__reduce_ex__(_PROTOCOL), None]
        function, args, state, *rest = recipe
    except Exception as error:
        raise UnsupportedError(f"it gives no recipe ({error})") from None
    if any(item is not None for item in rest):
        raise UnsupportedError("its recipe has further steps")
    if function is cls:
        return cls, _CALL, args, state
    if not (type(args) is tuple and args and args[0] is cls):
        raise UnsupportedError("its recipe calls another function")
    name = lookup.text_attribute(function, "__name__")
    if name.startswith(_CYTHON_PREFIX):
        return cls, name, args[1:], state
    if function is not copyreg.__newobj__ and len(args) > 1:  # type: ignore[attr-defined]
        raise UnsupportedError("its recipe calls another function")
    return cls, _NEW, args[1:], state


def _make(cls: Any, maker: Any, args: Any, state: Any) -> Any:
    if not (lookup.is_class(cls) and may_have_recipe(cls)):
        raise TypeError("its class is not an extension type")
    expect(args, tuple)
    if expect(maker, str) == _CALL:
        obj = cls(*args)
    elif maker == _NEW:
        obj = cls.__new__(cls, *args)
    else:
        obj = _cython_maker(cls, maker)(cls, *args)
    if state is not None:
        obj.__setstate__(state)
    return obj


def _cython_maker(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name == _CYTHON_PREFIX + base.__name__:
            return vars(sys.modules[base.__module__])[name]
    raise TypeError(f"its class has no maker {name!r}")


def rehearse(node: nodes.Codec) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The node's recipe and that of an object made from it, which should be the same."""
    values = tuple(node.values())
    try:
        return values, _split(_make(*values))
    except Exception as error:
        raise UnsupportedError(f"its recipe fails ({error})") from None


# The describer turns to it last, when no other way is left.
RECIPE = LeafCodec("recipe", lambda cls: False, _split, _make, is_rehearsed=False)
CODECS = (RECIPE,)
