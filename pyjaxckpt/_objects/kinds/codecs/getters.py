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

    __slots__ = ("names",)

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def __call__(self, obj: Any, /) -> Any:
        values = tuple(self._get(obj, name) for name in self.names)
        return values if len(values) > 1 else values[0]

    @staticmethod
    def _get(obj: Any, dotted: str) -> Any:
        for name in dotted.split("."):
            obj = access.attribute(obj, name, access.is_known_class)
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

    __slots__ = ("function", "name")

    def __init__(self, name: str, function: Any) -> None:
        self.name = name
        self.function = function

    def __call__(self, obj: Any, /) -> Any:
        member = lookup.follow(type(obj), self.name)
        # The file has named the function, so that the load has checked it. An override is the
        # program's own business, but only if it is the program's own code.
        owner = lookup.find(lookup.plain_name(self.function).rpartition(".")[0])
        is_override = lookup.is_class(owner) and owner in type(obj).__mro__
        if member is self.function or (is_override and is_own(lookup.home_of(member))):
            return guards.method_of(obj, self.name)
        raise UntrustedError(
            f"a stored lambda calls {lookup.plain_name(self.function)}, and may not call"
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
    ),
    LeafCodec(
        "method_getter",
        exactly(MethodGetter),
        operator.attrgetter("name", "function"),
        _make_method_getter,
    ),
)
