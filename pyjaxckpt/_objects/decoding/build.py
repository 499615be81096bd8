"""Build live objects from a checked graph, without recursion and without constructors."""

import collections
import functools
import itertools
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from ..._errors import CheckpointError, FormatError, MismatchError
from ..._format import scalars
from ..._format.graph import nodes, ordering
from ..._format.graph.nodes import Codec, Custom, Dict, Graph, Node, Pytree, Ref, Tuple
from ..._format.graph.values import LITERALS
from ..._runtime.display import one_line
from ..._runtime.gc_pause import deferred_collection, usual_collection
from ..kinds.kind import Default, Given, Kind, Loading
from ..kinds.table import KINDS


class _Maker(NamedTuple):
    """The first item of a tuple that stands for what a function makes of its other items."""

    make: Callable[..., Any]


def computed(make: Callable[..., Any], *values: Any) -> Node:
    """A node whose object is `make` of some built values. No file can hold one."""
    items: list[Any] = [_Maker(make), *values]
    return Tuple(items)


def _may_have_an_original(node: Node) -> bool:
    if type(node) in (nodes.Closure, nodes.Lambda, nodes.Codec):
        return True
    return bool(getattr(node, "same_as", "") or getattr(node, "singleton", ""))


def is_computed(node: Node | None) -> bool:
    return type(node) is Tuple and type(next(iter(node.values()), None)) is _Maker


class Subgraph:
    """The nodes, arrays and names under one value, and the order to build the nodes in."""

    @deferred_collection()
    def __init__(self, graph: Graph, start: Any) -> None:
        self.graph = graph
        self.start = start
        self.names: set[str] = set()
        self.values: set[str] = set()  # the names that are values, and not classes of instances
        self.sites: set[str] = set()
        self.arrays: set[int] = set()
        self.literal_dicts: set[int] = set()  # as half of NNX's nodes are
        self._successors: dict[int, list[int]] = {}
        self.order, self._is_cyclic = ordering.finish_order(self._note([start]), self._visit)
        self.values.discard("")
        self.names = (self.names | self.values) - {""}

    def _note(self, values: list[Any]) -> list[int]:
        """Record the arrays and names among the values, and return the nodes."""
        found = []
        for value in values:
            if type(value) is Ref:
                if value.node >= 0:
                    found.append(value.node)
                elif value.array >= 0:
                    self.arrays.add(value.array)
                else:
                    self.values.add(value.name)
        return found

    def _visit(self, index: int) -> list[int]:
        node = self.graph.nodes[index]
        if type(node) is Dict and _is_small_and_literal(node.items):
            self.literal_dicts.add(index)
            self._successors[index] = []
        else:
            (self.sites if node.names_a_site else self.names).add(node.own_name)
            self._successors[index] = self._note(node.values())
        return self._successors[index]

    @functools.cached_property
    def static_candidates(self) -> set[int]:
        """The functions and held objects that are in a key, or in JAX's static data."""
        holders = collections.defaultdict(list)
        for index, successors in self._successors.items():
            for successor in successors:
                holders[successor].append(index)
        candidates = [i for i in self.order if _may_have_an_original(self.graph.nodes[i])]
        around = ordering.with_all_holders(candidates, holders.__getitem__)
        starts = []
        for node in map(self.graph.nodes.__getitem__, around):
            values = node.values()
            static = range(len(values)) if node.codec_name == "treedef" else node.static_positions()
            starts += ordering.targets([*node.hashed_values(), *(values[i] for i in static)])
        inside = ordering.finish_order(starts, lambda i: self._successors[i] if i in around else ())
        return set(inside[0])

    @functools.cached_property
    def _uses(self) -> collections.Counter[int]:
        return collections.Counter(itertools.chain.from_iterable(self._successors.values()))

    def held_only_by(self, index: int) -> list[int]:
        found = [index]
        for holder in found:
            found += (
                one for one in self._successors[holder] if self._uses[one] == 1 and one != index
            )
        return found[1:]

    def groups(self) -> list[Any]:
        """Indices of nodes, and lists of those on a cycle. Each needs only the earlier ones."""
        if not self._is_cyclic:
            return self.order
        return ordering.build_order(self.graph, self.order, self._successors.__getitem__)


class Builder:
    """Builds each node by the functions of its kind."""

    def __init__(self, graph: Graph, loading: Loading, arrays: Mapping[int, Any]) -> None:
        self._graph = graph
        self._loading = loading
        self._arrays = arrays
        self._built: dict[int, Any] = {}
        self._order: list[int] = []
        self._literal_dicts: set[int] = set()
        self._ranks: dict[int, int] = {}
        self._current = -1  # the node to blame for an error

    @deferred_collection()
    def build(self, subgraph: Subgraph, explain: Callable[[int], tuple[str, str]]) -> Any:
        """Return the subgraph's value. `explain` gives a node's path, and advice for its error."""
        self._order = subgraph.order
        self._literal_dicts = subgraph.literal_dicts
        self._loading.is_static = lambda: self._current in subgraph.static_candidates
        self._loading.private_ids = lambda: {
            id(self._built[index]) for index in subgraph.held_only_by(self._current)
        }
        try:
            for group in subgraph.groups():
                if type(group) is int and not _runs_hooks(self._graph.nodes[group]):
                    self._built[group] = self._build_whole(group)
                    continue
                with usual_collection():
                    if type(group) is int:
                        self._built[group] = self._build_whole(group)
                    else:
                        self._build_cycle(group)
        except (MemoryError, FormatError):
            raise
        except Exception as error:
            node = self._graph.nodes[self._current]
            where, advice = explain(self._current)
            kind = "" if isinstance(error, CheckpointError) else f"{type(error).__name__}: "
            what = node.own_name or node.codec_name or node.kind
            problem = one_line(f"cannot rebuild {where}, a {what}: {kind}{_text_of(error)}", 2000)
            raise MismatchError(f"{problem}\n{advice}", "rebuild") from error
        finally:
            self._loading.is_static = lambda: False  # which lets go of all that was built
            self._loading.private_ids = set
        return self._value(subgraph.start)

    def _value(self, value: Any) -> Any:
        kind = type(value)
        if kind is not Ref:
            return value.obj if kind is Given else value.make() if kind is Default else value
        if value.array >= 0:
            return self._arrays[value.array]
        if value.node >= 0:
            return self._built[value.node]
        return self._loading.objects[value.name] if value.name else scalars.parse_float(value.float)

    def _with_built_values(self, index: int) -> Node:
        self._current = index
        node = self._graph.nodes[index]
        return node.refill([v if type(v) in LITERALS else self._value(v) for v in node.values()])

    def _kind_of(self, index: int) -> Kind:
        return KINDS[type(self._graph.nodes[index])]

    def _loading_for(self, index: int) -> Loading:
        return self._loading

    def _build_whole(self, index: int) -> Any:
        stored = self._graph.nodes[index]
        if index in self._literal_dicts and type(stored) is Dict:
            built = dict(stored.items)
            if len(built) == len(stored.items):
                return built
        node = self._with_built_values(index)
        if type(node) is Tuple and is_computed(node):
            maker, *arguments = node.values()
            with usual_collection():
                return maker.make(*arguments)
        loading = self._loading_for(index)
        kind = self._kind_of(index)
        obj = kind.make(node, loading)
        if kind.fill:
            kind.fill(obj, node, loading)
        return kind.finish(obj, node, loading) if kind.finish else obj

    @staticmethod
    def _is_unbuilt(value: Any, cycle: set[int]) -> bool:
        return type(value) is Default or (type(value) is Ref and value.node in cycle)

    def _rank(self, index: int) -> int:
        """The node's place in an order that has children first, as far as a cycle allows."""
        if not self._ranks:
            self._ranks = {node: rank for rank, node in enumerate(self._order)}
        return self._ranks[index]

    def _build_cycle(self, group: list[int]) -> None:
        """Make the mutable nodes empty, make the others from them, and then fill them."""
        stored = self._graph.nodes
        members = set(group)
        mutable = [index for index in group if self._graph.is_mutable(stored[index])]
        for index in mutable:
            self._current = index
            node = stored[index]
            values = [v if self._is_unbuilt(v, members) else self._value(v) for v in node.values()]
            make = self._kind_of(index).make
            self._built[index] = make(node.refill(values), self._loading_for(index))
        for index in group[: len(group) - len(mutable)]:
            self._built[index] = self._build_whole(index)
        for index in sorted(mutable, key=lambda i: (_filling_stage(stored[i]), self._rank(i))):
            fill = self._kind_of(index).fill
            assert fill is not None  # every mutable kind has one
            fill(self._built[index], self._with_built_values(index), self._loading_for(index))
        for index in mutable:
            finish = self._kind_of(index).finish
            if finish:
                finish(self._built[index], self._with_built_values(index), self._loading_for(index))


def _is_small_and_literal(pairs: list[tuple[Any, Any]]) -> bool:
    return len(pairs) <= 64 and LITERALS.issuperset(map(type, chain.from_iterable(pairs)))


def _runs_hooks(node: Node) -> bool:
    """Whether building it may call the program's code, or import a library."""
    return node.has_setstate or type(node) in (Custom, Pytree, Codec)


def _filling_stage(node: Node) -> int:
    """When to fill a node of a cycle: keys before they are hashed, a state before it is read."""
    if node.has_setstate:
        return 3
    if node.has_base:
        return 2
    return 1 if ordering.targets(node.hashed_values()) else 0


def _text_of(error: Exception) -> str:
    try:
        return str(error)
    except Exception:  # as for a KeyError that holds an integer too long to print
        return "(no message)"
