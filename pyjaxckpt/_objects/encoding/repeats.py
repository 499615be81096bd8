"""Encode a tree by checking that it is the last one again, with other arrays.

A training run saves one structure many times. To find that out takes a fraction of the time that
encoding takes, since it makes no nodes. It lists every value of the tree, in the order of the last
graph's nodes, and then compares the lists in bulk. Any doubt leads to a full encoding.
"""

import operator
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

import msgspec
from msgspec import UNSET

from ..._arrays import jax_internals
from ..._arrays.table import ArrayTable
from ..._errors import CheckpointError
from ..._format import limits, scalars
from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Ref
from ..._runtime.gc_pause import deferred_collection
from ..kinds import identity, state_hooks
from ..kinds.custom import USER_CODECS
from ..libraries import adapter_for
from ..reflect import lookup
from ..reflect.contents import SCALARS
from .describe import Describer
from .encode import Encoded, encode
from .encoder import Live, is_constant
from .narrowing import Narrower
from .records import libraries_of

_Read = Callable[[Any, Any], Iterable[Any]]
_NAME = operator.itemgetter(0)
_LONGEST_TEXT = 4096  # a longer one counts toward limits that only a full check applies
_CONTAINERS = {nodes.List: list, nodes.Tuple: tuple, nodes.Dict: dict}


class _Changed(Exception):
    """The tree is not the last one again."""


class RepeatEncoder:
    """Gives what `encode` would. It holds classes and scalars between calls, and no array."""

    def __init__(self) -> None:
        self._plan: _Plan | None = None

    def encode(self, tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Encoded:
        if self._plan is not None and not skip:
            try:
                return self._plan.repeat(tree)
            except (_Changed, CheckpointError):  # the full encoding explains a refusal
                pass
        encoded = encode(tree, skip)
        self._plan = _Plan(encoded) if encoded.is_regular else None
        return encoded


class _Plan:
    """Where each value of a graph is in the list of all of them, and what it must be."""

    @deferred_collection()
    def __init__(self, encoded: Encoded) -> None:
        self._graph = encoded.graph
        self._classes = list(map(type, encoded.live.objects))
        self._names = encoded.names
        self._narrowed = {id(self._graph.nodes[i]): at for i, at in encoded.narrowed.items()}
        self._codecs = dict(USER_CODECS)
        self._first: dict[Ref, int] = {}  # the place of each node, array and name
        self._again: list[int] = []  # further places of those, each followed by the first
        self._literals: dict[int, Any] = {}
        self._floats: dict[int, float] = {}
        self._free: dict[int, tuple[int, int]] = {}  # scalars that may change: node and position
        self._ends: list[int] = []
        self._note(0, self._graph.root)
        outermost = _outer_containers(self._graph)
        place = 1
        for index, node in enumerate(self._graph.nodes):
            first_free = len(node.hashed_values()) if index in outermost else limits.UNFOLDED_VALUES
            for position, value in enumerate(node.values()):
                if position >= first_free and _is_short_scalar(value):
                    self._free[place] = index, position
                else:
                    self._note(place, value)
                place += 1
            self._ends.append(place)
        self._places = [self._first[Ref(index)] for index in range(len(self._graph.nodes))]
        self._array_places = [self._first[Ref(array=i)] for i in range(len(encoded.table.values))]
        self._name_places = {ref.name: place for ref, place in self._first.items() if ref.name}
        self._literal_types = list(map(type, self._literals.values()))

    def _note(self, place: int, value: Any) -> None:
        if type(value) is not Ref:
            self._literals[place] = value
        elif value.float:
            self._floats[place] = scalars.parse_float(value.float)
        elif self._first.setdefault(value, place) != place:
            self._again += (place, self._first[value])

    @deferred_collection()
    def repeat(self, tree: Any) -> Encoded:
        _require(self._codecs == USER_CODECS)
        describer = Describer()
        narrower = Narrower(lambda key: False)
        values = self._values_of(tree, describer, narrower)
        self._check_scalars(values)
        objects = _pick(values, self._places)
        arrays = _pick(values, self._array_places)
        self._check_sharing(values, objects, arrays)
        _require(not narrower.replaced or narrower.replaced.keys().isdisjoint(map(id, objects)))
        for name, place in self._name_places.items():
            value = values[place]
            # To name a bare marker again would mean a search of every module.
            if type(value) is not object or lookup.find(name) is not value:
                _require(type(value) not in SCALARS and describer.describe(value) == name)
        # An instance that has become a global is stored with a hint, or by its name.
        for index in identity.possibly_held(objects, describer.saving):
            _described_values(self._graph.nodes[index], objects[index], describer)
        saving = describer.saving
        unfindable = {
            n: saving.namer.unfindable[n] for n in self._names if n in saving.namer.unfindable
        }
        graph = self._with_scalars(values)
        libraries = libraries_of(graph, self._names, objects, arrays, saving)
        table = _table_of(arrays, describer)
        ends = self._ends
        live = Live(tree, objects, lambda i: values[ends[i - 1] if i else 1 : ends[i]])
        return Encoded(
            graph,
            self._names,
            libraries,
            table,
            unfindable,
            live,
            frozenset(self._name_places),
            saving.origins,
            repeats=self._graph,
        )

    def _values_of(self, tree: Any, describer: Describer, narrower: Narrower) -> list[Any]:
        values = [tree]
        readers = _Readers(describer)
        for node, cls, place, end in zip(
            self._graph.nodes, self._classes, self._places, self._ends
        ):
            obj = values[place]
            if type(obj) is not cls:
                raise _Changed
            held = readers[cls](node, obj)
            if cls is FunctionType and id(node) in self._narrowed:
                held = narrower.narrowed(node, obj, list(held), self._narrowed[id(node)])  # type: ignore[arg-type]
            values += held
            if len(values) != end:
                raise _Changed
        return values

    def _check_scalars(self, values: list[Any]) -> None:
        """Compare scalars by type and by bits, since 1 equals True and 0.0 equals -0.0."""
        literals = _pick(values, self._literals)
        floats = _pick(values, self._floats)
        _require(list(map(type, literals)) == self._literal_types)
        _require(literals == list(self._literals.values()))
        _require(set(map(type, floats)) <= {float})
        bits = struct.Struct(f"{len(floats)}d").pack
        _require(bits(*floats) == bits(*self._floats.values()))

    def _check_sharing(self, values: list[Any], objects: list[Any], arrays: list[Any]) -> None:
        again = _pick(values, self._again)
        _require(all(map(operator.is_, again[::2], again[1::2])))
        distinct = [
            obj for obj in objects if type(obj) not in (tuple, complex) or not is_constant(obj)
        ]
        _require(len({*map(id, distinct), *map(id, arrays)}) == len(distinct) + len(arrays))

    def _with_scalars(self, values: list[Any]) -> Graph:
        """The graph with today's step counter, and the other scalars of the outer containers."""
        changed: dict[int, list[Any]] = {}
        for place, (index, position) in self._free.items():
            if index not in changed:
                changed[index] = list(self._graph.nodes[index].values())
            changed[index][position] = _spelt(values[place])
        stored = self._graph.nodes
        return self._graph.with_nodes(
            {index: stored[index].refill(new) for index, new in changed.items()}
        )


class _Readers(dict[type, _Read]):
    """For each class, a function that gives an object's values if its node would be this one."""

    def __init__(self, describer: Describer) -> None:
        self._describer = describer

    def __missing__(self, cls: type) -> _Read:
        self[cls] = self._reader_for(cls)
        return self[cls]

    def _reader_for(self, cls: type) -> _Read:
        describer = self._describer

        def by_describing(node: nodes.Node, obj: Any) -> Iterable[Any]:
            return _described_values(node, obj, describer)

        if cls in USER_CODECS:
            return by_describing
        if cls in _CONTAINERS.values():
            return (lambda _, obj: [*obj, *obj.values()]) if cls is dict else lambda _, obj: obj
        layout = describer.layouts[cls]
        adapter = adapter_for(cls)
        if (
            not layout.is_plain
            or layout.has_base
            or layout.tables_by_instance
            or state_hooks.hooks_of(cls)
            or describer.may_leave_out(cls)
        ):
            return by_describing
        checked: set[str] = set()

        def by_attributes(node: Any, obj: Any) -> Iterable[Any]:
            if (
                type(node) is not nodes.Object
                or node.cls not in checked
                or node.singleton
                or node.same_as
            ):
                values = by_describing(node, obj)  # which also looks up the name of the class
                if type(node) is nodes.Object and node.subclass is UNSET:
                    checked.add(node.cls)
                return values
            attributes = layout.attributes_of(obj)
            if adapter:
                adapter.prepare(obj, attributes)
            names = list(map(_NAME, node.fields + node.attributes))
            if node.from_class or len(names) != len(attributes):
                return by_describing(node, obj)
            if list(attributes) == names:
                return attributes.values()
            # Declared fields are stored in the order of their class, whichever was set first.
            is_reordered = not node.attributes and attributes.keys() == set(names)
            return map(attributes.get, names) if is_reordered else by_describing(node, obj)

        return by_attributes


def _described_values(node: nodes.Node, obj: Any, describer: Describer) -> list[Any]:
    described = describer.describe(obj)
    if type(described) is not type(node) or not isinstance(described, nodes.Node):
        raise _Changed
    values = described.values()
    _require(len(values) == len(node.values()))
    _require(msgspec.json.encode(described.refill(node.values())) == msgspec.json.encode(node))
    return values


def _outer_containers(graph: Graph) -> set[int]:
    """The lists, tuples and dictionaries that nothing but those leads to, by one path.

    No class sees their scalars, so a change of one changes nothing else in the file.
    """
    uses = Counter(v.node for node in graph.nodes for v in node.values() if type(v) is Ref)
    found: set[int] = set()
    pending: list[tuple[Any, int]] = [(graph.root, 0)]
    for value, expected_uses in pending:
        node = graph.node_of(value)
        if node is not None and type(node) in _CONTAINERS and uses[value.node] == expected_uses:
            found.add(value.node)
            pending += [(child, 1) for child in node.values()[len(node.hashed_values()) :]]
    return found


def _is_short_scalar(value: Any) -> bool:
    return (
        bool(value.float)
        if type(value) is Ref
        else type(value) is not str or len(value) <= _LONGEST_TEXT
    )


def _spelt(value: Any) -> Any:
    kind = type(value)
    if kind is float:
        return Ref(float=scalars.spell_float(value))
    is_integer = kind is int and abs(value) <= limits.SAFE_INTEGER
    is_text = kind is str and len(value) <= _LONGEST_TEXT and scalars.is_unicode(value)
    _require(value is None or kind is bool or is_integer or is_text)
    return value


def _table_of(arrays: list[Any], describer: Describer) -> ArrayTable:
    table = ArrayTable()
    kinds = set(map(type, arrays))
    _require(not any(issubclass(kind, tuple(USER_CODECS)) for kind in kinds))
    on_devices = set(filter(jax_internals.is_device_array_class, kinds))
    for array in arrays:
        if type(array) in on_devices:
            table.add_device_array(array)
        else:
            _require(type(array) not in SCALARS and describer.describe(array) is None)
            table.add(array)
    return table


def _pick(values: list[Any], places: Any) -> list[Any]:
    return list(map(values.__getitem__, places))


def _require(condition: bool) -> None:
    if not condition:
        raise _Changed
