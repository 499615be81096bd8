"""Subscripted classes, such as the `__orig_class__` of a generic module."""

import contextlib
import functools
import operator
import types
import typing
from typing import Any

from ...._errors import UnsupportedError
from ...._runtime.cpython.objects import written_origin
from ...leaf_codec import LeafCodec, expect, is_metaclass
from ...libraries import STANDARD_NAMES
from ...reflect import lookup

_NO_ARGUMENTS = ()
_ALIAS: Any = type(typing.List[int])  # noqa: UP006
_LITERAL, _UNION = type(typing.Literal[0]), type(typing.Union[int, str])  # noqa: UP007


def _split_alias(alias: Any) -> tuple[Any, ...]:
    is_typing = type(alias) is not types.GenericAlias
    origin = written_origin(alias) if is_typing else alias.__origin__
    if is_typing and not _may_subscript(origin):
        raise UnsupportedError(f"the type annotation {alias}.")
    return origin, alias.__args__, is_typing


def _may_subscript(origin: Any) -> bool:
    if lookup.is_class(origin):
        return typing.Generic in origin.__mro__ and not hasattr(type(origin), "__getitem__")
    return any(lookup.find(name) is origin for name in STANDARD_NAMES if name.startswith("typing:"))


def _types(args: Any) -> tuple[Any, ...]:
    # typing would compile a string, and look for strings inside the others.
    if any(isinstance(arg, (str, tuple, list)) for arg in expect(args, tuple)):
        raise TypeError("a type argument is a string or a sequence")
    return tuple(args)


def _make_alias(origin: Any, args: Any, is_typing: bool) -> Any:
    if not is_typing and lookup.is_class(origin):
        return types.GenericAlias(origin, expect(args, tuple))
    if not _may_subscript(origin):
        raise TypeError("its origin is not generic")
    return origin[expect(args, tuple) if origin is typing.Literal else _types(args)]


def _make_union(args: Any, is_typing: bool) -> Any:
    union: Any = typing.Union[_types(args)]  # noqa: UP007
    return union if is_typing else functools.reduce(operator.or_, union.__args__)


def _subscription(cls: type) -> tuple[Any, Any] | None:
    """The base and the argument for which `base[argument]` is this very class, if there are such.

    Libraries that parametrise classes keep the argument on the class, each under its own name.
    """
    held = [v for name, v in lookup.own_dict(cls).items() if name not in ("__module__", "__doc__")]
    held += [item for value in held if type(value) is dict for item in value.values()]
    arguments = [value for value in held if not _is_certainly_no_argument(value)]
    arguments += [value[0] for value in arguments if type(value) is tuple and len(value) == 1]
    for base in filter(_is_subscriptable, cls.__bases__):
        for argument in sorted(arguments, key=lambda value: type(value) is not tuple):
            with contextlib.suppress(Exception):  # whatever the class raises for a wrong guess
                if base[argument] is cls:  # type: ignore[index]
                    return base, argument
    return None


def _is_certainly_no_argument(value: Any) -> bool:
    is_descriptor = not lookup.is_class(value) and hasattr(type(value), "__get__")
    return (
        is_descriptor or value is None or type(value) in (dict, list, set) or value is _NO_ARGUMENTS
    )


def _is_subscriptable(cls: Any) -> bool:
    """Whether a class has a subscription that is written in Python, and so may make a class."""
    own = lookup.follow(cls, "__class_getitem__") if lookup.is_class(cls) else None
    hooks = (own, lookup.class_member(type(cls), "__getitem__"))
    return any(
        callable(hook) and lookup.home_of(hook) not in ("typing", "builtins") for hook in hooks
    )


def _make_subscripted(base: Any, argument: Any) -> type:
    made = base[argument] if lookup.is_class(base) and _is_subscriptable(base) else None
    if not (lookup.is_class(made) and base in made.__mro__):  # type: ignore[union-attr]
        raise TypeError("subscripting its base does not give a subclass")
    return typing.cast(type, made)


CODECS = (
    LeafCodec(
        "subscripted_class",
        is_metaclass,
        lambda cls: _subscription(cls) or (),
        _make_subscripted,
        accepts=lambda cls: _subscription(cls) is not None,
    ),
    LeafCodec(
        "generic_alias",
        lambda cls: cls in (types.GenericAlias, _ALIAS, _LITERAL),
        _split_alias,
        _make_alias,
    ),
    LeafCodec(
        "union",
        lambda cls: cls in (types.UnionType, _UNION),
        lambda union: (union.__args__, type(union) is not types.UnionType),
        _make_union,
    ),
)
