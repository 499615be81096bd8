"""Subscripted classes, such as the `__orig_class__` of a generic module."""

import functools
import operator
import types
import typing
from typing import Any

from ...._errors import UnsupportedError
from ...._runtime.cpython.objects import written_origin
from ...leaf_codec import LeafCodec, expect
from ...libraries import STANDARD_NAMES
from ...reflect import lookup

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


CODECS = (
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
