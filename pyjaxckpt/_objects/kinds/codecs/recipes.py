"""Instances that only their class can make again, such as a decision tree that is written in C.

The class says with `__reduce_ex__` how an instance is made. That is followed only if it asks for
nothing but the class itself, so a file can name no other function for a load to call.
"""

import copyreg
import sys
import types
from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import nodes
from ...._runtime.cpython.objects import is_written_in_python
from ...leaf_codec import LeafCodec, expect
from ...libraries import library_of
from ...reflect import lookup
from ...reflect.classes import ClassLayout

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


def written_hook(cls: type, name: str) -> Any:
    """A hook of pickle's that the class has from outside Python and the known libraries."""
    owner = next((base for base in cls.__mro__ if name in base.__dict__), object)
    is_native = owner.__module__ in ("builtins", "collections", "types")
    return None if is_native or library_of(str(owner.__module__)) else owner.__dict__[name]


def has_own_recipe(cls: type) -> bool:
    """Whether a class that is written in Python says how an instance is made again."""
    return cls in copyreg.dispatch_table or _has_reducing_hooks(cls)


@lookup.cached_by_class
def _has_reducing_hooks(cls: type) -> bool:
    def has(*names: str) -> bool:
        return any(type(written_hook(cls, name)) is types.FunctionType for name in names)

    if lookup.package_of(lookup.home_of(cls)) in sys.stdlib_module_names - {lookup.MAIN}:
        return False
    has_state = has("__getstate__", "__setstate__")
    has_arguments = has("__getnewargs__", "__getnewargs_ex__")
    return has("__reduce__", "__reduce_ex__") or (has_state and has_arguments)


def recipe_of(obj: Any) -> tuple[Any, ...]:
    """A function, its arguments, a state, and any further steps, as pickle would be given them."""
    reduce = copyreg.dispatch_table.get(type(obj))
    try:
        recipe = reduce(obj) if reduce else obj.__reduce_ex__(_PROTOCOL)
    except Exception as error:
        raise UnsupportedError(f"it gives no recipe ({error})") from None
    if type(recipe) is not tuple or len(recipe) < 2:
        raise UnsupportedError("it gives no recipe")
    return (*recipe, None)


def set_state(obj: Any, state: Any) -> None:
    if state is None:
        return
    if hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
        return
    layout = ClassLayout(type(obj))
    parts = state if type(state) is tuple else (state,)
    pairs = [pair for part in parts if part is not None for pair in expect(part, dict).items()]
    for name, _ in pairs:
        if layout.objection(expect(name, str)):
            raise TypeError(f"its attribute {name[:80]!r} {layout.objection(name)}")
    layout.set(obj, pairs)


def _split(obj: Any) -> tuple[Any, ...]:
    cls = type(obj)
    function, args, state, *rest = recipe_of(obj)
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
    if not (lookup.is_class(cls) and (may_have_recipe(cls) or has_own_recipe(cls))):
        raise TypeError("its class is not an extension type, and has no __reduce__ of its own")
    expect(args, tuple)
    if expect(maker, str) == _CALL:
        obj = cls(*args)
    elif maker == _NEW:
        obj = cls.__new__(cls, *args)
    else:
        obj = _cython_maker(cls, maker)(cls, *args)
    set_state(obj, state)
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
