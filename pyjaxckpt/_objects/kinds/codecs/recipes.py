"""Instances that only their class can make again, such as a decision tree that is written in C.

The class says with `__reduce_ex__` how an instance is made, and `makers` finds that function again.
"""

import contextlib
import copyreg
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...._errors import UnsupportedError
from ...._runtime.cpython.objects import is_written_in_python
from ...leaf_codec import LeafCodec, expect
from ...libraries import library_of
from ...reflect import lookup
from ...reflect.classes import HIDES_MEMBER, ClassLayout, is_namedtuple
from . import makers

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

    is_standard = lookup.package_of(lookup.home_of(cls)) in sys.stdlib_module_names - {lookup.MAIN}
    arguments = () if is_namedtuple(cls) else ("__getnewargs__", "__getnewargs_ex__")
    return not is_standard and has("__reduce__", "__reduce_ex__", *arguments)


class Recipe(NamedTuple):
    """What pickle would be given."""

    function: Any
    args: tuple[Any, ...]
    state: Any
    items: list[Any]
    pairs: dict[Any, Any]


def _reduced(obj: Any) -> Any:
    reduce = copyreg.dispatch_table.get(type(obj))
    try:
        return reduce(obj) if reduce else obj.__reduce_ex__(_PROTOCOL)
    except Exception as error:
        raise UnsupportedError(f"it gives no recipe ({error})") from None


def recipe_of(obj: Any) -> Recipe:
    reduced = _reduced(obj)
    if type(reduced) is not tuple or len(reduced) < 2 or type(reduced[1]) is not tuple:
        raise UnsupportedError("it gives no recipe")
    state, items, pairs, setter = (*reduced[2:], None, None, None, None)[:4]
    if setter is not None:
        raise UnsupportedError("its recipe sets its state by another function")
    return Recipe(reduced[0], reduced[1], state, list(items or ()), dict(pairs or ()))


def global_name_of(obj: Any) -> str | None:
    """The name of an object whose class says that it is only a global."""
    with contextlib.suppress(UnsupportedError):
        reduced = _reduced(obj) if has_own_recipe(type(obj)) else None
        name = f"{lookup.home_of(type(obj))}:{reduced}" if type(reduced) is str else ""
        return name if lookup.find(name) is obj else None
    return None


def complete(obj: Any, state: Any, items: list[Any], pairs: dict[Any, Any]) -> None:
    """Take the steps of a recipe that follow the making of its object."""
    for item in items:
        obj.append(item)
    for key, value in pairs.items():
        obj[key] = value
    if state is not None and hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
    elif state is not None:
        _set_attributes(obj, state)


def _set_attributes(obj: Any, state: Any) -> None:
    layout = ClassLayout(type(obj))
    parts = state if type(state) is tuple else (state,)
    pairs = [pair for part in parts if part is not None for pair in expect(part, dict).items()]
    for name, _ in pairs:
        if layout.objection(expect(name, str)) not in ("", HIDES_MEMBER):
            raise TypeError(f"its attribute {name[:80]!r} {layout.objection(name)}")
    layout.set(obj, pairs)


def _split(obj: Any) -> tuple[Any, ...]:
    recipe = recipe_of(obj)
    maker, args, keywords = makers.spell(type(obj), recipe.function, recipe.args)
    return type(obj), maker, args, keywords, recipe.state, recipe.items, recipe.pairs


def _begin(cls: Any, maker: Any, args: Any, keywords: Any) -> Any:
    if not (lookup.is_class(cls) and (may_have_recipe(cls) or has_own_recipe(cls))):
        raise TypeError("its class is not an extension type, and has no __reduce__ of its own")
    obj = makers.find(cls, expect(maker, str))(*expect(args, tuple), **expect(keywords, dict))
    if type(obj) is not cls:
        raise TypeError(f"its recipe makes a {type(obj).__qualname__}")
    return obj


def _make(
    cls: Any, maker: Any, args: Any, keywords: Any, state: Any, items: Any, pairs: Any
) -> Any:
    obj = _begin(cls, maker, args, keywords)
    complete(obj, state, expect(items, list), expect(pairs, dict))
    return obj


def twin_of(obj: Any, fields: Sequence[Any]) -> Any:
    """What the fields of an object's recipe make. It is the object itself if that is interned."""
    try:
        twin = _begin(*fields[:4])
        if twin is not obj:
            complete(twin, *fields[4:])
    except Exception as error:
        raise UnsupportedError(f"its recipe fails ({error})") from None
    return twin


def short_fields(fields: Sequence[Any]) -> tuple[Any, ...] | None:
    """The fields of the codec `recipe`, which more readers know, if it can say the same."""
    cls, maker, args, keywords, state, items, pairs = fields
    is_short = _is_short(cls, maker) and not (keywords or items or pairs)
    return (cls, maker, args, state) if is_short else None


def _is_short(cls: Any, maker: str) -> bool:
    is_usual = maker in (makers.CALL, makers.NEW) or maker.startswith(makers.CYTHON_PREFIX)
    return is_usual and lookup.is_class(cls) and may_have_recipe(cls)


def _make_short(cls: Any, maker: Any, args: Any, state: Any) -> Any:
    if not _is_short(cls, expect(maker, str)):
        raise TypeError("its class is not an extension type, or has no such maker")
    return _make(cls, maker, args, {}, state, [], {})


# The describer turns to these last, when no other way is left.
REDUCTION = LeafCodec("reduction", lambda cls: False, _split, _make, is_rehearsed=False)
RECIPE = LeafCodec(
    "recipe", lambda cls: False, lambda obj: short_fields(_split(obj)) or (), _make_short
)
CODECS = (RECIPE, REDUCTION)
