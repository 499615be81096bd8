"""Functions that fetch an attribute by a stored name, within the limits of a stored lambda."""

import operator
from typing import Any

from ...._errors import UntrustedError
from ...leaf_codec import LeafCodec, exactly, expect, expect_callable, expect_each
from ...libraries import is_own
from ...reflect import lookup
from ..functions import access, guards


class AttributeGetter:
    """Does what `operator.attrgetter` does, but reaches only data.

    The real one would hand any method, frame or module to whoever wrote the file.
    """

    __slots__ = ("may_use", "names")

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.may_use: access.MayUse | None = None

    def __call__(self, obj: Any, /) -> Any:
        values = tuple(self._get(obj, name) for name in self.names)
        return values if len(values) > 1 else values[0]

    def _get(self, obj: Any, dotted: str) -> Any:
        assert self.may_use is not None  # the load has given it
        for name in dotted.split("."):
            obj = access.attribute(obj, name, self.may_use)
        return obj

    def __repr__(self) -> str:
        return repr(operator.attrgetter(*self.names))


def _split_attrgetter(getter: Any) -> tuple[Any, ...]:
    # `__reduce__` is the only way to read the names of the real one.
    return (getter.names if type(getter) is AttributeGetter else getter.__reduce__()[1],)


def _make_attrgetter(names: Any) -> AttributeGetter:
    names = expect_each(names, str)
    if not names or any(name.startswith("__") or ".__" in name for name in names):
        raise ValueError("it reads no attribute, or a special one")
    return AttributeGetter(names)


class MethodGetter:
    """Gives a stored lambda one method of whichever object stands in its place at each call."""

    __slots__ = ("__func__", "may_use", "name")

    def __init__(self, name: str, function: Any) -> None:
        self.name = name
        self.__func__ = function  # under a name that no stored code can take
        self.may_use: access.MayUse | None = None  # None for one that no file has made

    def __call__(self, obj: Any, /) -> Any:
        member = lookup.follow(type(obj), self.name)
        function = self.__func__
        # The file has named the function, so that the load has checked it, but not an override.
        owner = lookup.owner_of(function)
        is_override = owner in type(obj).__mro__ and is_own(lookup.home_of(member))
        is_allowed = is_override and (not self.may_use or self.may_use(type(obj), self.name))
        if member is function or is_allowed:
            return guards.method_of(obj, self.name)
        raise UntrustedError(
            f"a stored lambda calls {lookup.plain_name(function)}, and may not call"
            f" .{self.name} of a {type(obj).__name__} in its place. Define the function with def."
        )


def _make_method_getter(name: Any, function: Any) -> MethodGetter:
    if not expect(name, str).isidentifier() or name.startswith("__"):
        raise ValueError("its name is not that of an ordinary method")
    return MethodGetter(name, expect_callable(guards.bare(function)))


CODECS = (
    LeafCodec(
        "attrgetter",
        exactly(operator.attrgetter, AttributeGetter),
        _split_attrgetter,
        _make_attrgetter,
        asks_at_each_call=True,
    ),
    LeafCodec(
        "method_getter",
        exactly(MethodGetter),
        operator.attrgetter("name", "__func__"),
        _make_method_getter,
        asks_at_each_call=True,
    ),
)
