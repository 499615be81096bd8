"""SPEC.md, "Graph": the one table of node kinds, with the members, traits and rules of each."""

import dataclasses
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

from msgspec import UNSET, Meta, UnsetType, field, structs

from .. import limits, scalars
from ..records import Base64, Checksum, Count, FloatText, Positive, Record, Text
from . import expressions, leaf_codecs
from .expressions import Expression, Parameter
from .paths import BASE, STATE, SUBCLASS, THROUGH, name_step, step_to_key
from .slots import Slot
from .source import Source
from .traits import Traits
from .values import Fields, KeyStep, Node, Ref, SafeInteger, Value, check_distinct, graph_fault

Positions = Annotated[list[Count], Meta(min_length=1)]
# The name of one of an object's values, perhaps with positions in the containers under it.
Route: TypeAlias = str | tuple[str, Positions]

_FIRST = itemgetter(0)
_SECOND = itemgetter(1)
_SCALAR = Traits(
    features=(),
    on_cycle="allowed",
    has_identity=False,
    role="value",
    in_template="scalar",
    hooks="none",
)
_CONTAINER = Traits(
    features=(),
    on_cycle="mutable",
    has_identity=True,
    role="container",
    in_template="opened",
    hooks="none",
)
_RECORD = Traits(
    features=("objects",),
    on_cycle="allowed",
    has_identity=False,
    role="object",
    in_template="opened",
    hooks="none",
)
_INSTANCE = dataclasses.replace(_RECORD, on_cycle="mutable", has_identity=True)
_FUNCTION = Traits(
    features=("functions",),
    on_cycle="mutable",
    has_identity=False,
    role="function",
    in_template="kept",
    hooks="opaque",
)

PROGRAMS = "programs"
EXTENDED = "extended_objects"
_EXTENDED_INSTANCE = dataclasses.replace(_INSTANCE, features=("objects", EXTENDED))
_EXTENDED_FUNCTION = dataclasses.replace(_FUNCTION, features=("functions", EXTENDED))


class Scalar(Node, frozen=True):
    """A number or a string that JSON has no literal for."""

    kind_traits = _SCALAR

    def value(self) -> int | complex | bytes | str:
        raise NotImplementedError

    def check(self, graph: "Graph") -> None:
        self.value()


class Int(Scalar, tag="int", frozen=True):
    hex: Annotated[str, Meta(pattern=f"^{scalars.INTEGER}$")]

    def value(self) -> int:
        return scalars.parse_integer(self.hex)


class Complex(Scalar, tag="complex", frozen=True):
    real: FloatText
    imag: FloatText

    def value(self) -> complex:
        return complex(scalars.parse_float(self.real), scalars.parse_float(self.imag))


class Bytes(Scalar, tag="bytes", frozen=True):
    base64: Base64

    def value(self) -> bytes:
        return scalars.parse_bytes(self.base64)


class CodePoints(Scalar, tag="code_points", frozen=True):
    """A string that is not Unicode text."""

    points: list[Annotated[int, Meta(ge=0, le=0x10FFFF)]]

    def value(self) -> str:
        return "".join(map(chr, self.points))

    def check(self, graph: "Graph") -> None:
        if scalars.is_unicode(self.value()):
            raise graph_fault("it has no surrogate, so it must be written as a string")


class Marker(Node, tag="marker", frozen=True):
    """A bare `object()`."""

    kind_traits = dataclasses.replace(_SCALAR, has_identity=True, in_template="kept")


class Skipped(Node, tag="skipped", frozen=True):
    """A value that was left out on purpose."""

    kind_traits = dataclasses.replace(_SCALAR, in_template="kept")


class Items(Node, frozen=True):
    items: list[Value]

    def values(self) -> list[Any]:
        return self.items

    def steps(self, key_step: KeyStep) -> list[str]:
        return list(map(str, range(len(self.items))))

    def refill(self, values: list[Any]) -> Self:
        return type(self)(values)


class List(Items, tag="list", frozen=True):
    kind_traits = _CONTAINER


class Tuple(Items, tag="tuple", frozen=True):
    kind_traits = dataclasses.replace(_CONTAINER, on_cycle="allowed", has_identity=False)


class _Members(Items, frozen=True):
    def hashed_values(self) -> list[Any]:
        return self.items

    def check(self, graph: "Graph") -> None:
        _check_keys(self.items)


class Set(_Members, tag="set", frozen=True):
    kind_traits = dataclasses.replace(_CONTAINER, in_template="whole")


class FrozenSet(_Members, tag="frozenset", frozen=True):
    kind_traits = dataclasses.replace(Set.kind_traits, on_cycle="forbidden", has_identity=False)


class Keyed(Node, frozen=True):
    """Its values are all the keys, and then all that they map to."""

    items: list[tuple[Value, Value]]

    def keys(self) -> list[Any]:
        return list(map(_FIRST, self.items))

    def values(self) -> list[Any]:
        return [*map(_FIRST, self.items), *map(_SECOND, self.items)]

    def steps(self, key_step: KeyStep) -> list[str]:
        steps = [key_step(key) or f"[#{i}]" for i, (key, _) in enumerate(self.items)]
        return [*map(step_to_key, range(len(steps))), *steps]

    def refill(self, values: list[Any]) -> Self:
        count = len(self.items)
        return structs.replace(self, items=list(zip(values[:count], values[count:])))

    def hashed_values(self) -> list[Any]:
        return self.keys()

    def check(self, graph: "Graph") -> None:
        _check_keys(self.keys())


def _check_keys(keys: list[Any]) -> None:
    if len(set(keys)) < len(keys):  # two NaNs are different keys, and so are 1 and true
        typed = [(type(key), key) for key in keys if not (type(key) is Ref and "nan" in key.float)]
        check_distinct(typed, "a key")


class Dict(Keyed, tag="dict", frozen=True):
    kind_traits = _CONTAINER


class OrderedDict(Keyed, tag="ordered_dict", frozen=True):
    kind_traits = _CONTAINER


class _KeyedWithExtra(Keyed, frozen=True):
    extra: ClassVar[str]  # the member that holds its last value

    def values(self) -> list[Any]:
        return [*super().values(), getattr(self, self.extra)]

    def steps(self, key_step: KeyStep) -> list[str]:
        return [*super().steps(key_step), f"[{self.extra}]"]

    def refill(self, values: list[Any]) -> Self:
        return structs.replace(super().refill(values[:-1]), **{self.extra: values[-1]})

    def static_positions(self) -> Sequence[int]:
        return (2 * len(self.items),)


class DefaultDict(_KeyedWithExtra, tag="default_dict", frozen=True):
    kind_traits = _CONTAINER
    extra = "factory"
    factory: Value


class Pytree(_KeyedWithExtra, tag="pytree", frozen=True):
    """An instance that is rebuilt by its class's own unflatten function."""

    kind_traits = dataclasses.replace(_RECORD, on_cycle="forbidden", hooks="unflattens")
    extra = "aux"
    aux: Value
    cls: Text = field(name="class")

    @property
    def own_name(self) -> str:
        return self.cls


class Instance(Node, frozen=True):
    cls: Text = field(name="class")

    @property
    def own_name(self) -> str:
        return self.cls


class NamedTuple(Instance, tag="namedtuple", frozen=True):
    kind_traits = _RECORD
    groups = ("fields", "attributes")
    # Members of an `object` node that a named tuple never needs.
    unset: ClassVar[Sequence[str]] = ()
    from_class: ClassVar[Sequence[str]] = ()
    overrides: ClassVar[Sequence[str]] = ()
    fields: Fields
    attributes: Fields = []

    def check(self, graph: "Graph") -> None:
        check_distinct([name for name, _ in self.named()], "a name")


class Object(Instance, tag="object", frozen=True):
    """An instance that is stored by the names of its attributes."""

    kind_traits = _INSTANCE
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
    same_as: Text = ""
    overrides: list[str] = []
    setstate: Literal["optional", "required"] | UnsetType = UNSET
    state: Value | UnsetType = UNSET
    places: list[tuple[str, Positions]] = []
    subclass: Value | UnsetType = UNSET

    @property
    def traits(self) -> Traits:
        has_values = self.state is not UNSET or self.subclass is not UNSET
        is_extended = has_values or self.setstate or self.same_as or self.overrides or self.places
        return _EXTENDED_INSTANCE if is_extended else _INSTANCE

    @property
    def has_setstate(self) -> bool:
        return self.setstate is not UNSET

    @property
    def needs_setstate(self) -> bool:
        return self.setstate == "required"

    @property
    def has_base(self) -> bool:
        return self.base is not UNSET

    @property
    def is_function(self) -> bool:
        return self.children is UNSET and "__wrapped__" in map(_FIRST, self.attributes)

    def _last_values(self) -> dict[str, Any]:
        """The values that follow its attributes, by their steps."""
        if self.base is self.state is self.subclass is UNSET:
            return {}
        last = {BASE: self.base, STATE: self.state, SUBCLASS: self.subclass}
        return {step: value for step, value in last.items() if value is not UNSET}

    def has_only_named_values(self) -> bool:
        """Whether each value is a field or an attribute, whose step is its name."""
        return not (self.keys or self.through or self._last_values())

    def value_names(self) -> list[str]:
        return [*map(_FIRST, self.fields + self.attributes), *self._last_values()]

    def values(self) -> list[Any]:
        named = list(map(_SECOND, self.fields + self.attributes))
        if self.base is self.state is self.subclass is UNSET:  # as for nearly all objects
            return named
        return [*named, *self._last_values().values()]

    def steps(self, key_step: KeyStep) -> list[str]:
        names = list(map(_FIRST, self.fields + self.attributes))
        if self.has_only_named_values():
            return list(map(name_step, names))
        special = {name: key_step(key) or "" for name, key in self.keys}
        if self.through:
            special[self.through] = THROUGH
        last = [special.get(BASE, BASE) if step == BASE else step for step in self._last_values()]
        return [special[name] if name in special else name_step(name) for name in names] + last

    def refill(self, values: list[Any]) -> Self:
        rest = iter(values)  # `zip` takes from it only as many as there are names
        return structs.replace(
            self,
            fields=list(zip(map(_FIRST, self.fields), rest)),
            attributes=self.attributes and list(zip(map(_FIRST, self.attributes), rest)),
            base=self.base if self.base is UNSET else next(rest),
            state=self.state if self.state is UNSET else next(rest),
            subclass=next(rest, UNSET),
        )

    def names_of_children(self) -> set[str]:
        """The names of the values in which JAX finds children."""
        return {route if isinstance(route, str) else route[0] for route in self.children or ()}

    def static_positions(self) -> set[int]:
        if self.children is UNSET:
            return set()
        holders = self.names_of_children() | {STATE}
        return {i for i, name in enumerate(self.value_names()) if name not in holders}

    def check(self, graph: "Graph") -> None:
        named = dict(self.fields + self.attributes)
        if self.unset or BASE in named or len(named) < len(self.fields) + len(self.attributes):
            check_distinct([*(name for name, _ in self.named()), *self.unset, BASE], "a name")
        base = None if self.base is UNSET else graph.node_of(self.base)
        if self.aliased and not isinstance(base, MAPPINGS):
            raise graph_fault("it is aliased, and its base is not a dictionary")
        if self.base is not UNSET:
            named[BASE] = self.base
        if self.keys:
            check_distinct(list(map(_FIRST, self.keys)), "a name in `keys`")
            if not named.keys() >= set(map(_FIRST, self.keys)):
                raise graph_fault("`keys` names a value that it does not have")
        if self.through:
            inner = graph.node_of(named.get(self.through))
            if not isinstance(inner, (List, Tuple, Skipped, *MAPPINGS)):
                raise graph_fault("`through` does not name a list, a tuple or a dictionary")
        try:
            for route in self.children or ():
                if type(route) is not str or route not in named:
                    graph.follow_route(named, route)
        except LookupError:
            raise graph_fault("one of its `children` leads nowhere") from None
        if self.traits is _EXTENDED_INSTANCE:
            self._check_extended_members(graph)

    def _check_extended_members(self, graph: "Graph") -> None:
        names = {name for name, _ in self.named()}
        for listed in (self.overrides, [name for name, _ in self.places]):
            check_distinct(listed, "a name")
            if not names.issuperset(listed):
                raise graph_fault("`overrides` or `places` names a value that it does not have")
        if (self.places and self.state is UNSET) or (self.state is not UNSET and not self.setstate):
            raise graph_fault("`places` needs `state`, and `state` needs `setstate`")
        try:
            for _, positions in self.places:
                graph.follow_route({STATE: self.state}, (STATE, positions))
        except LookupError:
            raise graph_fault("one of its `places` leads nowhere") from None
        if self.subclass is not UNSET and (
            graph.node_of(self.subclass) is None
            or graph.origin_of(self.subclass) != Ref(name=self.cls)
        ):
            raise graph_fault("its `subclass` is not derived from its class")


class Enum(Instance, tag="enum", frozen=True):
    kind_traits = dataclasses.replace(_RECORD, in_template="whole")
    members: list[str]
    bits: Count = 0

    def check(self, graph: "Graph") -> None:
        check_distinct(self.members, "a member")


class Custom(Instance, tag="custom", frozen=True):
    """The state that a user's codec made."""

    kind_traits = dataclasses.replace(_RECORD, on_cycle="forbidden", in_template="whole")
    version: Count
    state: Value

    def values(self) -> list[Any]:
        return [self.state]

    def steps(self, key_step: KeyStep) -> list[str]:
        return [THROUGH]

    def refill(self, values: list[Any]) -> Self:
        return structs.replace(self, state=values[0])


class Codec(Node, tag="codec", frozen=True):
    """A value of a well-known type. Each codec has traits of its own."""

    kind_traits = leaf_codecs.RECORDS["slice"].traits
    groups = ("fields",)
    codec: str
    fields: Fields

    @property
    def record(self) -> leaf_codecs.CodecRecord:
        return leaf_codecs.RECORDS[self.codec]

    @property
    def traits(self) -> Traits:
        return self.record.traits

    @property
    def codec_name(self) -> str:
        return self.codec

    @property
    def is_function(self) -> bool:
        return self.record.is_callable

    def static_positions(self) -> Sequence[int]:
        return [i for i, (name, _) in enumerate(self.fields) if name in self.record.static]

    def check(self, graph: "Graph") -> None:
        expected = leaf_codecs.FIELDS.get(self.codec)
        if expected is None:
            raise graph_fault(f"'{self.codec}' is not a codec")
        if tuple(name for name, _ in self.fields) != expected:
            raise graph_fault(f"{self.codec} has the fields {', '.join(expected)}")


class Lambda(Node, tag="lambda", frozen=True):
    """A small function, as an expression."""

    kind_traits = _FUNCTION
    groups = ("captures", "defaults")
    parameters: list[Parameter]
    body: Expression
    captures: Fields = []
    defaults: Fields = []
    shared: list[tuple[str, Positive]] = []

    @property
    def traits(self) -> Traits:
        return _EXTENDED_FUNCTION if self.shared else _FUNCTION

    def check(self, graph: "Graph") -> None:
        check_distinct([name for name, _ in self.defaults], "a default")
        check_distinct([name for name, _ in self.shared], "a name")
        if not dict(self.shared).keys() <= dict(self.captures).keys():
            raise graph_fault("`shared` names a capture that it does not have")
        expressions.check_lambda(self)


class Closure(Node, tag="closure", frozen=True):
    """A nested function of installed code, with the values of its variables."""

    kind_traits = _FUNCTION
    groups = ("cells", "defaults", "attributes")
    names_a_site = True
    site: Text
    fingerprint: Checksum = ""
    alone: bool = False
    cells: Fields = []
    defaults: Fields = []
    attributes: Fields = []
    unset: list[str] = []
    imports: list[tuple[str, Text]] = []
    shared: list[tuple[str, Positive]] = []
    globals: list[tuple[str, Text]] = []

    @property
    def traits(self) -> Traits:
        return _EXTENDED_FUNCTION if self.globals else _FUNCTION

    @property
    def own_name(self) -> str:
        return self.site

    def check(self, graph: "Graph") -> None:
        cells = [name for name, _ in self.cells] + self.unset
        check_distinct(cells + [name for name, _ in self.imports], "a cell")
        for group in (self.defaults, self.attributes, self.shared, self.globals):
            check_distinct([name for name, _ in group], "a name")
        if not {name for name, _ in self.shared} <= set(cells):
            raise graph_fault("`shared` names a cell that it does not have")
        if not (self.fingerprint or self.alone):
            raise graph_fault("it has no fingerprint and is not alone")


AnyNode: TypeAlias = (
    Int | Complex | Bytes | CodePoints | Marker | Skipped
    | List | Tuple | Set | FrozenSet | Dict | OrderedDict | DefaultDict
    | NamedTuple | Object | Enum | Pytree | Custom | Codec | Lambda | Closure
)  # fmt: skip
KINDS: tuple[type[Node], ...] = get_args(AnyNode)
MAPPINGS = (Dict, OrderedDict, DefaultDict)


class Result(Record, frozen=True):
    """What a program returns: a tree of its own, whose arrays are the program's outputs."""

    root: Value
    nodes: tuple[AnyNode, ...] = ()
    names: list[str] = []


class Program(Record, kw_only=True, frozen=True):
    """SPEC.md, "Programs": a compiled function of the file's arrays."""

    name: Text
    jax: Text
    platforms: Annotated[list[Text], Meta(min_length=1)]
    weights: list[tuple[str, Count]] = []
    parameters: list[Text] = []
    inputs: list[Slot] = []
    outputs: list[Slot] = []
    result: Result
    module: Base64
    gradient: Base64 = ""
    checks: list[str] = []  # the messages. With any, each module also gives which one has failed.

    @property
    def features(self) -> list[str]:
        is_extended = self.checks or any(slot.weak for slot in (*self.inputs, *self.outputs))
        return [PROGRAMS, leaf_codecs.BEHAVIOUR] if is_extended else [PROGRAMS]

    @property
    def result_graph(self) -> "Graph":
        return Graph(self.result.root, self.result.nodes)


class Graph(Record, frozen=True):
    root: Value
    nodes: tuple[AnyNode, ...]
    programs: tuple[Program, ...] = ()
    source: Source | UnsetType = UNSET

    def node_of(self, value: Value) -> Node | None:
        """The node that a value refers to, or None."""
        return self.nodes[value.node] if type(value) is Ref and value.node >= 0 else None

    def with_nodes(self, changed: Mapping[int, Any]) -> "Graph":
        """A graph that has other nodes at some indices, and shares the rest with this one."""
        if not changed:
            return self
        edited = tuple(changed.get(i, node) for i, node in enumerate(self.nodes))
        return structs.replace(self, nodes=edited)

    def is_mutable(self, node: Node) -> bool:
        """Whether the node can exist, empty, before the values that it holds."""
        if isinstance(node, Object) and node.base is not UNSET:
            return isinstance(self.node_of(node.base), (List, Set, *MAPPINGS))
        return node.traits.on_cycle == "mutable"

    def origin_of(self, value: Any) -> Any:
        """The value that a class was first derived from. Any other value is its own origin."""
        for _ in range(limits.DERIVATIONS + 1):
            node = self.node_of(value)
            record = leaf_codecs.RECORDS.get(node.codec_name) if node else None
            if not (node and record and record.is_derived_class and node.values()):
                return value
            value = node.values()[0]
        raise limits.exceeded("the number of derivations of a class", limits.DERIVATIONS)

    def follow_route(self, named: Mapping[str, Any], route: Route) -> Any:
        """The value that a route leads to among an object's values. LookupError if none."""
        name, positions = (route, []) if isinstance(route, str) else route
        value = named[name]
        for position in positions:
            holder = self.node_of(value)
            if isinstance(holder, Skipped):
                break
            if isinstance(holder, MAPPINGS):
                value = holder.items[position][1]
            elif isinstance(holder, (List, Tuple)):
                value = holder.items[position]
            else:
                raise LookupError(position)
        return value
