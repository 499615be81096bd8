"""SPEC.md, "Graph": the typed model of values and nodes.

Every node lists its `values`, names them with `steps`, and can be copied with others in their
place. The layers above use that to hold live objects in a node on the way in and on the way out.
"""

from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

from msgspec import UNSET, Meta, UnsetType, field, structs

from .. import limits, scalars
from ..records import Checksum, Count, FloatText, Positive, Record, Text
from .paths import BASE, THROUGH, name_step


class Ref(Record, frozen=True, gc=False):
    """Exactly one member is present."""

    node: Count = -1
    array: Count = -1
    name: Text = ""
    float: FloatText = ""


SafeInteger = Annotated[int, Meta(ge=-limits.SAFE_INTEGER, le=limits.SAFE_INTEGER)]
Value: TypeAlias = bool | SafeInteger | str | Ref | None
Fields: TypeAlias = list[tuple[str, Value]]
Base64 = Annotated[str, Meta(pattern=f"^{scalars.BASE64}$")]
Route: TypeAlias = str | tuple[str, Annotated[list[Count], Meta(min_length=1)]]
_FIRST, _SECOND = itemgetter(0), itemgetter(1)
KeyStep = Callable[[Any], str | None]


class Node(Record, tag_field="kind", frozen=True):
    feature: ClassVar[str] = ""
    groups: ClassVar[tuple[str, ...]] = ()  # the members that hold named values, in order

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def own_name(self) -> str:
        """The entry of `names` that this node needs, if any."""
        return ""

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


class Int(Node, tag="int", frozen=True):
    hex: Annotated[str, Meta(pattern=f"^{scalars.INTEGER}$")]


class Complex(Node, tag="complex", frozen=True):
    real: FloatText
    imag: FloatText


class Bytes(Node, tag="bytes", frozen=True):
    base64: Base64


class CodePoints(Node, tag="code_points", frozen=True):
    """A string that is not Unicode text."""

    points: list[Annotated[int, Meta(ge=0, le=0x10FFFF)]]


class Marker(Node, tag="marker", frozen=True):
    """A bare `object()`."""


class Skipped(Node, tag="skipped", frozen=True):
    pass


class Items(Node, frozen=True):
    items: list[Value]

    def values(self) -> list[Any]:
        return self.items

    def steps(self, key_step: KeyStep) -> list[str]:
        return list(map(str, range(len(self.items))))

    def refill(self, values: list[Any]) -> Self:
        return type(self)(values)


class List(Items, tag="list", frozen=True):
    pass


class Tuple(Items, tag="tuple", frozen=True):
    pass


class Set(Items, tag="set", frozen=True):
    pass


class FrozenSet(Items, tag="frozenset", frozen=True):
    pass


class Keyed(Node, frozen=True):
    """Its values are all the keys, then all that they map to."""

    items: list[tuple[Value, Value]]

    def keys(self) -> list[Any]:
        return list(map(_FIRST, self.items))

    def values(self) -> list[Any]:
        return [*map(_FIRST, self.items), *map(_SECOND, self.items)]

    def steps(self, key_step: KeyStep) -> list[str]:
        steps = [key_step(key) or f"[#{i}]" for i, (key, _) in enumerate(self.items)]
        return [f"[key#{i}]" for i in range(len(steps))] + steps

    def refill(self, values: list[Any]) -> Self:
        count = len(self.items)
        return structs.replace(self, items=list(zip(values[:count], values[count:])))


class Dict(Keyed, tag="dict", frozen=True):
    pass


class OrderedDict(Keyed, tag="ordered_dict", frozen=True):
    pass


class _KeyedWithExtra(Keyed, frozen=True):
    extra: ClassVar[str]

    def values(self) -> list[Any]:
        return [*super().values(), getattr(self, self.extra)]

    def steps(self, key_step: KeyStep) -> list[str]:
        return [*super().steps(key_step), f"[{self.extra}]"]

    def refill(self, values: list[Any]) -> Self:
        return structs.replace(super().refill(values[:-1]), **{self.extra: values[-1]})


class DefaultDict(_KeyedWithExtra, tag="default_dict", frozen=True):
    extra = "factory"
    factory: Value


class Pytree(_KeyedWithExtra, tag="pytree", frozen=True):
    """Rebuilt by the class's own unflatten function."""

    feature, extra = "objects", "aux"
    aux: Value
    cls: Text = field(name="class")

    @property
    def own_name(self) -> str:
        return self.cls


class Instance(Node, frozen=True):
    feature = "objects"
    cls: Text = field(name="class")

    @property
    def own_name(self) -> str:
        return self.cls


class NamedTuple(Instance, tag="namedtuple", frozen=True):
    groups = ("fields", "attributes")
    fields: Fields
    attributes: Fields = []


class Object(Instance, tag="object", frozen=True):
    groups = ("fields", "attributes")
    fields: Fields = []
    attributes: Fields = []
    unset: list[str] = []
    from_class: list[str] = []
    base: Value | UnsetType = UNSET
    children: list[Route] | UnsetType = UNSET
    keys: list[tuple[str, str | SafeInteger]] = []
    through: Text = ""
    singleton: Text = ""
    aliased: bool = False

    def value_names(self) -> list[str]:
        names = [name for name, _ in self.fields + self.attributes]
        return names if self.base is UNSET else [*names, BASE]

    def values(self) -> list[Any]:
        values = list(map(_SECOND, self.fields + self.attributes))
        return values if self.base is UNSET else [*values, self.base]

    def steps(self, key_step: KeyStep) -> list[str]:
        if not self.keys and not self.through and self.base is UNSET:
            return [name_step(name) for name, _ in self.fields + self.attributes]
        special = {BASE: BASE} | {name: key_step(key) or "" for name, key in self.keys}
        if self.through:
            special[self.through] = THROUGH
        return [special[n] if n in special else name_step(n) for n in self.value_names()]

    def refill(self, values: list[Any]) -> Self:
        rest = iter(values)
        return structs.replace(self, **self._refill_groups(rest), base=next(rest, UNSET))


class Enum(Instance, tag="enum", frozen=True):
    members: list[str]
    bits: Count = 0


class Custom(Instance, tag="custom", frozen=True):
    """The state that a user's codec made."""

    version: Count
    state: Value

    def values(self) -> list[Any]:
        return [self.state]

    def steps(self, key_step: KeyStep) -> list[str]:
        return [THROUGH]

    def refill(self, values: list[Any]) -> Self:
        return structs.replace(self, state=values[0])


class Codec(Node, tag="codec", frozen=True):
    feature, groups = "codecs", ("fields",)
    codec: str
    fields: Fields


class Parameter(Record, frozen=True):
    name: Text
    kind: Literal["positional_only", "positional", "rest", "keyword_only", "rest_keywords"]


class Expression(Record, frozen=True):
    op: str
    args: "list[Expression]" = []
    name: Text = ""
    names: list[Text] = []
    value: Value | UnsetType = UNSET


class Lambda(Node, tag="lambda", frozen=True):
    feature, groups = "functions", ("captures", "defaults")
    parameters: list[Parameter]
    body: Expression
    captures: Fields = []
    defaults: Fields = []


class Closure(Node, tag="closure", frozen=True):
    feature, groups = "functions", ("cells", "defaults", "attributes")
    site: Text
    fingerprint: Checksum = ""
    alone: bool = False
    cells: Fields = []
    defaults: Fields = []
    attributes: Fields = []
    unset: list[str] = []
    imports: list[tuple[str, Text]] = []
    shared: list[tuple[str, Positive]] = []

    @property
    def own_name(self) -> str:
        return self.site


AnyNode: TypeAlias = (
    Int | Complex | Bytes | CodePoints | Marker | Skipped
    | List | Tuple | Set | FrozenSet | Dict | OrderedDict | DefaultDict
    | NamedTuple | Object | Enum | Pytree | Custom | Codec | Lambda | Closure
)  # fmt: skip
KINDS = get_args(AnyNode)
SCALARS = (Int, Complex, Bytes, CodePoints)
MAPPINGS = (Dict, OrderedDict, DefaultDict)


class Graph(Record, frozen=True):
    root: Value
    nodes: tuple[AnyNode, ...]

    def node_of(self, value: Any) -> Any:
        """The node that a value refers to, or None."""
        return self.nodes[value.node] if type(value) is Ref and value.node >= 0 else None

    def with_nodes(self, changed: Mapping[int, Any]) -> "Graph":
        """A graph that has other nodes at some indices, and shares the rest with this one."""
        if not changed:
            return self
        return Graph(self.root, tuple(changed.get(i, node) for i, node in enumerate(self.nodes)))


def scalar_of(node: Node) -> int | complex | bytes | str:
    """The Python value of a node that is one of SCALARS."""
    if isinstance(node, Int):
        return scalars.parse_integer(node.hex)
    if isinstance(node, Complex):
        return complex(scalars.parse_float(node.real), scalars.parse_float(node.imag))
    if isinstance(node, Bytes):
        return scalars.parse_bytes(node.base64)
    assert isinstance(node, CodePoints)
    return "".join(map(chr, node.points))
