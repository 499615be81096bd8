"""SPEC.md, "Values": what a node can hold, and the base of all nodes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeAlias

from msgspec import Meta, structs

from ..._errors import FormatError
from ..._runtime.display import one_line
from .. import limits
from ..records import Count, FloatText, Record, Text
from .paths import name_step
from .traits import Traits

if TYPE_CHECKING:
    from .nodes import Graph


class Ref(Record, frozen=True, gc=False):
    """A value that JSON has no literal for. Exactly one member is present."""

    node: Count = -1
    array: Count = -1
    name: Text = ""
    float: FloatText = ""


SafeInteger = Annotated[int, Meta(ge=-limits.SAFE_INTEGER, le=limits.SAFE_INTEGER)]
Value: TypeAlias = bool | SafeInteger | str | Ref | None
LITERALS = frozenset({str, int, bool, type(None)})  # the types of the values that are no Ref
Fields: TypeAlias = list[tuple[str, Value]]
KeyStep: TypeAlias = Callable[[Any], str | None]  # spells a key as a step, if it can be spelt


class Node(Record, tag_field="kind", frozen=True):
    """A node lists its `values`, names them with `steps`, and can be copied with other values.

    The layers above use such copies to hold live objects, on the way in and on the way out.
    """

    kind_traits: ClassVar[Traits]
    groups: ClassVar[tuple[str, ...]] = ()  # the members that hold named values, in order
    names_a_site: ClassVar[bool] = False  # `own_name` is a place in code, and not an object

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def traits(self) -> Traits:
        """Those of its kind, unless its members say more."""
        return self.kind_traits

    @property
    def own_name(self) -> str:
        """The entry of `names` that this node needs, if any."""
        return ""

    @property
    def has_fields(self) -> bool:
        """Whether its values are named by code that may change, so that they can be renamed."""
        return bool(self.groups and self.own_name)

    @property
    def codec_name(self) -> str:
        """The name of its built-in codec, if it has one."""
        return ""

    @property
    def has_setstate(self) -> bool:
        """Whether its class gave its state through `__getstate__`, for `__setstate__` to take."""
        return False

    @property
    def needs_setstate(self) -> bool:
        """Whether its attributes alone would not make a whole object."""
        return False

    @property
    def has_base(self) -> bool:
        """Whether it is an instance of a subclass of a built-in type, such as `dict`."""
        return False

    @property
    def is_function(self) -> bool:
        """Whether it is code: a function, a method, a partial, or a decorator's wrapper."""
        return self.traits.role == "function"

    def named(self) -> list[tuple[str, Any]]:
        return [pair for group in self.groups for pair in getattr(self, group)]

    def values(self) -> list[Any]:
        return [value for group in self.groups for _, value in getattr(self, group)]

    def steps(self, key_step: KeyStep) -> list[str]:
        return [name_step(name) for name, _ in self.named()]

    def refill(self, values: list[Any]) -> Self:
        return structs.replace(self, **self._refill_groups(iter(values)))

    def _refill_groups(self, rest: Iterator[Any]) -> dict[str, Any]:
        return {
            group: [(name, next(rest)) for name, _ in getattr(self, group)] for group in self.groups
        }

    def hashed_values(self) -> list[Any]:
        """The values that are keys, or members of a set."""
        return []

    def static_positions(self) -> Sequence[int] | set[int]:
        """The positions of the values that JAX takes for static data, and not for children."""
        return ()

    def check(self, graph: "Graph") -> None:
        """Raise FormatError if the node breaks a rule that the schema cannot express."""


def graph_fault(problem: str) -> FormatError:
    return FormatError(one_line(problem, 300), "graph")


def check_distinct(items: Sequence[Any], what: str) -> None:
    if len(set(items)) < len(items):
        raise graph_fault(f"it repeats {what}")
