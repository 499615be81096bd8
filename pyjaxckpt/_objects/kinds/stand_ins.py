"""`StandIn`: a stored object whose code is missing or untrusted, kept as the data that it is."""

import dataclasses
import types
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
from msgspec import UNSET, UnsetType, structs

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..._format.graph.source import Source
from ..reflect import nested
from ..reflect.classes import ClassLayouts
from . import codecs, equality
from .kind import Describe, Description, Kind, Saving


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """What the stand-ins of one load share."""

    libraries: Mapping[str, str]
    cells: dict[int, types.CellType]  # the variables that stored functions share, by number
    programs: Sequence[str] = ()  # the names of those in their file
    source: Source | UnsetType = UNSET  # of their file

    def __post_init__(self) -> None:
        if self.programs:
            ORIGINS_WITH_PROGRAMS.add(self)


# Empty unless some stand-in from a file with programs is alive, so most saves look no further.
ORIGINS_WITH_PROGRAMS: weakref.WeakSet[Origin] = weakref.WeakSet()


class _Stored(NamedTuple):
    what: Any  # a name, or a node that holds built values
    origin: Origin
    skipped: frozenset[str] = frozenset()  # the names of the values that the file leaves out


class _Omitted:
    """In a node that is saved again, a value that the file had left out."""


class StandIn:
    """An inert object in the place of one whose class or function is missing or untrusted.

    It has the stored attributes, which can be set, and the stored items. It is a pytree if the
    original was stored as one. Saving it writes the original again.

    Examples:
        >>> import statistics, pyjaxckpt as ckpt
        >>> ckpt.loads(ckpt.dumps(statistics.median), stand_ins=True)
        <StandIn for statistics:median>
    """

    __slots__ = ("__stored__", "__weakref__")  # a name that no stored attribute can reach
    __stored__: _Stored
    __iter__ = None  # or `__getitem__` would make it a sequence

    def __init__(self) -> None:
        raise TypeError("only load(..., stand_ins=True) makes a StandIn")

    def __getattr__(self, name: str) -> Any:
        attributes = {} if name.startswith("__") else _attributes(self)
        if name not in attributes:
            subject = "a stand-in" if name.startswith("__") else _label(self)
            raise AttributeError(f"{subject} has no stored attribute {name!r}")
        return attributes[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "__stored__":  # as `copy` does
            object.__setattr__(self, name, value)
            return
        getattr(self, name)
        fill(self, _with_attributes(self.__stored__.what, {name: value}))

    def __getitem__(self, key: Any) -> Any:
        node = self.__stored__.what
        if isinstance(node, nodes.Pytree):
            return dict(node.items)[key]
        if isinstance(node, nodes.NamedTuple):
            return tuple(value for _, value in node.fields)[key]
        if isinstance(node, nodes.Object) and (node.through or node.base is not UNSET):
            return node.values()[node.value_names().index(node.through or paths.BASE)][key]
        raise TypeError(f"{_label(self)} has no stored items")

    def __dir__(self) -> list[str]:
        return [name for name in _attributes(self) if not name.startswith("__")]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"cannot call {_label(self)}: it is a stand-in for code that is missing or not"
            " trusted. Load without stand_ins=True to see what is needed."
        )

    def __repr__(self) -> str:
        return f"<StandIn for {_label(self)}: {', '.join(dir(self))}>".replace(": >", ">")

    def __eq__(self, other: object) -> bool:
        """Names and members of enums are equal across loads, so that they work as keys."""
        is_same = isinstance(other, StandIn) and _is_constant(self) and _is_constant(other)
        return self is other or (is_same and _label(self) == _label(other))  # type: ignore[arg-type]

    def __hash__(self) -> int:
        return hash(_label(self)) if _is_constant(self) else id(self)

    def __lt__(self, other: "StandIn") -> bool:
        return _label(self) < _label(other)  # JAX sorts the keys of a dictionary


class _Branch(StandIn):
    """A stand-in with children. A class is a pytree node for all its instances or for none."""

    __slots__ = ()


def allocate(what: Any, origin: Origin, skipped: frozenset[str] = frozenset()) -> StandIn:
    """A stand-in for a name, or for a node whose values `fill` gives later."""
    is_branch = not isinstance(what, str) and _routes(what) is not None
    return _holding(_Branch if is_branch else StandIn, _Stored(what, origin, skipped))


def fill(stand_in: StandIn, node: nodes.Node) -> None:
    object.__setattr__(stand_in, "__stored__", stand_in.__stored__._replace(what=node))


def kind_like(original: StandIn) -> Kind:
    """The way to build a copy of a stand-in."""
    stored = original.__stored__
    return Kind(
        record=type(stored.what),
        make=lambda node, loading: allocate(node, stored.origin, stored.skipped),
        fill=lambda copy, node, loading: fill(copy, node),
    )


def programs_beside(obj: Any) -> Sequence[str]:
    """The programs of the file that a stand-in came from. Any other object has none."""
    return obj.__stored__.origin.programs if isinstance(obj, StandIn) else ()


def _holding(cls: type[StandIn], stored: _Stored) -> StandIn:
    stand_in = object.__new__(cls)
    object.__setattr__(stand_in, "__stored__", stored)
    return stand_in


def _attributes(stand_in: StandIn) -> dict[str, Any]:
    what = stand_in.__stored__.what
    return {} if isinstance(what, str) else dict(what.named())


def _with_attributes(node: nodes.Node, changes: Mapping[str, Any]) -> nodes.Node:
    groups = {
        group: [(name, changes.get(name, value)) for name, value in getattr(node, group)]
        for group in node.groups
    }
    return structs.replace(node, **groups)


def _is_constant(stand_in: StandIn) -> bool:
    return isinstance(stand_in.__stored__.what, (str, nodes.Enum))


def _label(stand_in: StandIn) -> str:
    what = stand_in.__stored__.what
    if isinstance(what, nodes.Enum):
        members = [*what.members, str(what.bits)] if what.bits else what.members
        return f"{what.cls}.{'|'.join(members)}"
    return what if isinstance(what, str) else what.own_name or what.codec_name or what.kind


def describer_for(cls: type, saving: Saving) -> Describe | None:
    if issubclass(cls, StandIn):
        return lambda stand_in: _describe(stand_in, saving)
    if cls is _Static:
        return _refuse_structure
    return (lambda omitted: nodes.Skipped()) if cls is _Omitted else None


def _refuse_structure(static: "_Static") -> None:
    raise UnsupportedError(f"the tree structure of a stand-in for {static}. Save the tree itself.")


def _describe(stand_in: StandIn, saving: Saving) -> Description:
    what, origin, skipped = stand_in.__stored__
    saving.origins[origin] = None
    if isinstance(what, str):
        return what
    node = what
    if skipped:
        unfilled = [name for name, value in node.named() if name in skipped and value is None]
        node = _with_attributes(node, {name: _Omitted() for name in unfilled})
    if getattr(node, "shared", ()):
        cells = [(name, origin.cells.setdefault(n, types.CellType())) for name, n in node.shared]
        node = structs.replace(node, shared=[(name, saving.number_of(c)) for name, c in cells])
    return node  # type: ignore[no-any-return]


def _routes(node: nodes.Node) -> list[tuple[Any, nested.Position]] | None:
    """Each child's key and its position among the node's values. None for a leaf."""
    key = jax.tree_util.GetAttrKey
    if isinstance(node, nodes.NamedTuple):
        return [(key(name), (i,)) for i, (name, _) in enumerate(node.fields)]
    if isinstance(node, nodes.Pytree):
        count = len(node.items)
        return [(jax.tree_util.FlattenedIndexKey(i), (count + i,)) for i in range(count)]
    if isinstance(node, nodes.Codec) and node.record.static:
        named = enumerate(name for name, _ in node.fields)
        return [(key(name), (i,)) for i, name in named if name not in node.record.static]
    if not isinstance(node, nodes.Object) or node.children is UNSET:
        return None
    numbers = {name: i for i, name in enumerate(node.value_names())}
    return [
        (key(route), (numbers[route],))
        if isinstance(route, str)
        else (jax.tree_util.FlattenedIndexKey(i), (numbers[route[0]], *route[1]))
        for i, route in enumerate(node.children)
    ]


class _Static:
    """A stand-in without its children. It compares by value, so two loads have one structure."""

    def __init__(self, stored: _Stored) -> None:
        self.stored = stored

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Static):
            return False
        pair = self.stored.what, other.stored.what
        origins = self.stored.origin, other.stored.origin
        return equality.difference(*pair, ClassLayouts(), codecs.for_value, same=origins) is None

    def __hash__(self) -> int:
        return hash(self.stored.what.own_name)

    def __repr__(self) -> str:
        return str(self.stored.what.own_name)


def _with_children(stored: _Stored, children: Any) -> _Stored:
    node = stored.what
    positions = [position for _, position in _routes(node) or ()]
    values = nested.with_values(node.values(), dict(zip(positions, children)))
    return stored._replace(what=node.refill(values))


def _flatten(branch: _Branch) -> tuple[list[tuple[Any, Any]], _Static]:
    stored = branch.__stored__
    values = stored.what.values()
    routes = _routes(stored.what) or []
    children = [(key, nested.value_at(values, position)) for key, position in routes]
    return children, _Static(_with_children(stored, [None] * len(children)))


jax.tree_util.register_pytree_with_keys(
    _Branch,
    _flatten,
    lambda static, children: _holding(_Branch, _with_children(static.stored, children)),  # type: ignore[arg-type, return-value]
)
