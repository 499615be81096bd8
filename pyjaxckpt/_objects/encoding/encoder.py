"""The walk that turns live objects into a graph, one level at a time and without recursion."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._arrays import jax_internals
from ..._arrays.table import ArrayTable
from ..._errors import FormatError, UnsupportedError
from ..._format import limits
from ..._format.graph import nodes, ordering
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.values import LITERALS
from ..._format.scalars import is_unicode, spell_float
from ..._runtime.gc_pause import deferred_collection
from ..kinds import instances
from ..kinds.kind import Description
from ..kinds.stand_ins import StandIn
from ..libraries import proxy_for
from . import refusals
from .describe import Describer
from .narrowing import Narrower
from .skips import Cuts, Edge

E = TypeVar("E", bound="Encoder")

SKIPPED: Any = object()

_PENDING: Any = object()
_NO_CUTS = Cuts()
_SHORT_TUPLE = 16
_CONSTANT_ITEMS = LITERALS | {float}
_SMALL_DICT = 64
_FLAGS = frozenset({bool, type(None)})
_MOST_REFUSALS = 1000
_DANGLING = "a weak reference to an object that is not in the tree. Save that object too."


class Live(NamedTuple):
    """The objects that a graph was made from."""

    root: Any
    objects: Sequence[Any]  # of each node. None for one that stands for a skipped value.
    values_of: Callable[[int], Sequence[Any]]  # the live values of a node, by their positions


def is_constant(obj: Any) -> bool:
    """Whether Python may share the value at its own whim, which must not show in the file."""
    if type(obj) is tuple:
        return len(obj) <= _SHORT_TUPLE and _CONSTANT_ITEMS.issuperset(map(type, obj))
    return type(obj) is complex


class _Cut(NamedTuple):
    edge: Edge


class _Frame:
    __slots__ = ("children", "done", "index", "is_retry", "marks", "node", "obj")

    def __init__(self, obj: Any, index: int, marks: tuple[int, int]) -> None:
        self.obj = obj
        self.index = index
        self.is_retry = False
        self.marks = marks  # how much had been recorded before its children


class _Objection(NamedTuple):
    obj: Any
    error: UnsupportedError


class Encoder:
    """One attempt to encode a tree."""

    def __init__(
        self, tree: Any, describer: Describer, cuts: Cuts = _NO_CUTS, whole: Container[int] = ()
    ) -> None:
        """`whole` has the ids of objects to store whole, even for a function that reads a part."""
        self.describer = describer
        self._root = tree
        self._described = cuts.described
        self._cuts: defaultdict[int, list[int]] = defaultdict(list)  # positions, by a holder's id
        for holder, position in cuts.values:
            self._cuts[holder].append(position)
        self._left_out = {id(value): value for value in cuts.values.values()}
        self.cut_nodes: dict[int, Edge] = {}  # the nodes that stand for cut references
        self.around_refusals: set[int] = set()  # the ids of what is refused, and of its holders
        self.table = ArrayTable()
        self._nodes: list[Any] = []
        self._stack: list[Any] = []
        self.seen: dict[int, Ref] = {}  # by the id of each object
        seen = self.seen
        holders = set(self._cuts)
        self.narrower = Narrower(lambda key: key in seen or key in holders or key in whole)
        self.narrowed: dict[int, set[int]] = {}  # the positions of stand-ins, by a function's node
        self._alive: list[Any] = []  # the arrays, so that none of those ids is used again
        self.named: list[Any] = []  # the objects that are stored as names
        self._to_check: dict[tuple[Any, ...], list[int]] = {}  # by a class and attribute names
        self._device_array: type | None = None  # once known, a short cut for the commonest leaf
        self._beyond_help: set[int] = set()
        self._needing_hooks: dict[int, Any] = {}  # or each retry would retry all that is inside it
        self._objects: list[Any] = []
        self._values: list[Sequence[Any]] = []
        self.live = Live(tree, self._objects, self._values.__getitem__)
        self._text_budget = limits.MANIFEST_BYTES
        self._weak: dict[int, refusals.Refusal] = {}  # by node, in case its target is not held
        self._refusal: Any = None  # the latest, before any retry with hooks
        self.refusals: dict[refusals.Refusal, None] = {}

    @deferred_collection()
    def encode(self) -> Graph:
        """The graph, in which whatever is in `refusals` has been skipped."""
        top: Any = _Frame(None, -1, (0, 0))
        top.node = None
        top.children = [self._root]
        top.done = []
        self._stack.append(top)
        while len(top.done) < 1:
            try:
                self._advance(self._stack[-1])
            except UnsupportedError as error:
                self._recover(error)
            except FormatError as error:
                raise refusals.past_a_limit(error, self._stack[1:]) from None
        graph = Graph(top.done[0], tuple(self._nodes))
        if self._weak:
            self._refuse_dangling_references(graph)
        return graph

    def names_in(self, graph: Graph) -> set[str]:
        names = {node.own_name for node in graph.nodes}
        return (names - {""}) | self.names_of_values()

    def names_of_values(self) -> set[str]:
        return {ref.name for ref in self.seen.values()} - {""}

    @property
    def is_regular(self) -> bool:
        """Whether each node is simply its object's description."""
        is_edited = self._left_out or self._needing_hooks or self._root is SKIPPED
        return not (is_edited or self._weak or any(self._to_check.values()))

    def _refuse_dangling_references(self, graph: Graph) -> None:
        """A weak reference would be dead after a load, unless the tree also holds its target."""

        def held_strongly(index: int) -> list[int]:
            node = graph.nodes[index]
            return ordering.targets(node.values()[1:] if _is_weak(node) else node.values())

        alive = set(ordering.finish_order(ordering.targets([graph.root]), held_strongly)[0])
        arrays = {v.array for i in alive for v in graph.nodes[i].values() if type(v) is Ref}
        for index, refusal in self._weak.items():
            if index in alive and _is_weak(graph.nodes[index]):
                held = graph.nodes[graph.nodes[index].values()[0].node].values()
                targets = [value for value in held if type(value) is Ref]
                if not all(v.name or v.node in alive or v.array in arrays - {-1} for v in targets):
                    self.refusals[refusal] = None

    def _advance(self, frame: Any) -> None:
        """Encode children until one needs a frame of its own, or there are no more."""
        done = frame.done
        children = frame.children
        seen = self.seen
        for position in range(len(done), len(children)):
            child = children[position]
            kind = type(child)
            if kind is str:
                self._text_budget -= len(child)
                if self._text_budget < 0:  # now, since JSON would write out each use of it
                    raise limits.exceeded("the size of the manifest", limits.MANIFEST_BYTES)
                if child.isascii() or is_unicode(child):
                    done.append(child)
                    continue
            elif (
                child is None or kind is bool or (kind is int and abs(child) <= limits.SAFE_INTEGER)
            ):
                done.append(child)
                continue
            elif kind is float:
                done.append(Ref(float=spell_float(child)))
                continue
            if id(child) in seen:
                value = seen[id(child)]
            elif kind is self._device_array:
                value = Ref(-1, self.table.add_device_array(child))
                seen[id(child)] = value  # the table keeps it alive
            else:
                value = self._begin(child)
                if value is _PENDING:
                    return
            done.append(value)
        if frame.node is not None:
            self._nodes[frame.index] = frame.node.refill(done)
            self._stack.pop()
            self._stack[-1].done.append(Ref(frame.index))

    def _begin(self, obj: Any) -> Any:
        if obj is SKIPPED or type(obj) is _Cut:
            index = self._add(nodes.Skipped(), None)
            if obj is not SKIPPED:
                self.cut_nodes[index] = obj.edge
            return Ref(index)
        description = self._describe(obj)
        if not isinstance(description, nodes.Node):
            value = Ref(array=self.table.add(obj)) if description is None else Ref(name=description)
            self.seen[id(obj)] = value
            (self._alive if description is None else self.named).append(obj)
            if description is None and jax_internals.is_device_array_class(type(obj)):
                self._device_array = type(obj)
            return value
        if len(self._stack) > limits.DEPTH:
            raise limits.exceeded("the depth of the tree", limits.DEPTH)
        if len(self._nodes) == limits.NODES:
            raise limits.exceeded("the number of nodes", limits.NODES)
        index = self._add(description, obj)
        if _is_weak(description):
            self._note_weak(index)
        if not is_constant(obj):
            self.seen[id(obj)] = Ref(index)
        if (
            type(obj) is dict
            and type(description) is nodes.Dict
            and not self._cuts
            and self._is_all_literal(obj)
        ):
            self._values[index] = description.values()
            return Ref(index)  # as for half of NNX's nodes, which then need no frame
        frame = _Frame(obj, index, (len(self.seen), len(self.table.values)))
        frame.is_retry = id(obj) in self._needing_hooks
        self._stack.append(frame)
        self._start(frame, description)
        return _PENDING

    def _is_all_literal(self, mapping: dict[Any, Any]) -> bool:
        """Whether a small dictionary can be written just as it is."""
        if len(mapping) > _SMALL_DICT or not _FLAGS.issuperset(map(type, mapping.values())):
            return False
        return len(self._plain_keys(list(mapping))) == len(mapping)

    def _add(self, node: nodes.Node, obj: Any) -> int:
        self._nodes.append(node)
        self._objects.append(obj)
        self._values.append(())
        return len(self._nodes) - 1

    def _note_weak(self, index: int) -> None:
        self._weak[index] = self._locate(UnsupportedError(_DANGLING), None)

    def _describe(self, obj: Any) -> Description:
        if type(obj) is _Objection:
            raise obj.error
        if self._needing_hooks and id(obj) in self._needing_hooks:
            return self.describer.by_hooks(obj)
        if self._described and id(obj) in self._described:
            return self._described[id(obj)][1]
        return self.describer.describe(obj)

    def _start(self, frame: Any, node: nodes.Node) -> None:
        values = node.values()
        if values and (type(node) is nodes.Lambda or type(node) is nodes.Closure):
            values = self._narrow(frame, node, values)
        self._values[frame.index] = values
        frame.node = node
        frame.children = list(values)
        frame.done = []
        if len(frame.children) > limits.NODES:
            _check_width(frame.children)
        if type(node) is nodes.Dict:
            frame.done = self._plain_keys(frame.children[: len(node.items)])
        elif type(node) in (nodes.Object, nodes.NamedTuple) and not isinstance(frame.obj, StandIn):
            self._vet(frame.obj, node, frame.children)
        if self._cuts and type(node) is type(self._described.get(id(frame.obj), (0, 0))[1]):
            for position in self._cuts.get(id(frame.obj), ()):
                frame.children[position] = _Cut((id(frame.obj), position))

    def _narrow(self, frame: Any, node: nodes.Lambda | nodes.Closure, held: list[Any]) -> list[Any]:
        values = self.narrower.narrowed(node, frame.obj, held)
        positions = {i for i, value in enumerate(values) if value is not held[i]}
        if positions:
            self.narrowed[frame.index] = positions
        return values

    def _plain_keys(self, keys: list[Any]) -> list[Any]:
        """All the keys, if they can be written as they are, and otherwise none."""
        is_text = set(map(type, keys)) == {str} and all(map(str.isascii, keys))
        if not is_text or sum(map(len, keys)) > self._text_budget:
            return []
        self._text_budget -= sum(map(len, keys))
        return keys

    def _vet(self, obj: Any, node: Any, children: list[Any]) -> None:
        if proxy_for(type(obj)):
            return
        layout = self.describer.layouts[type(obj)]
        shape = (type(obj), *map(itemgetter(0), node.fields + node.attributes))
        if shape not in self._to_check:
            self._to_check[shape] = instances.attributes_to_check(node, layout)
        for position in self._to_check[shape]:
            problem = instances.objection(node, position, obj, layout)
            if problem:
                children[position] = _Objection(obj, UnsupportedError(f"{problem}."))

    def _locate(self, error: UnsupportedError, failed: Any) -> refusals.Refusal:
        return refusals.locate(error, self._stack[1:], failed, self.describer.layouts)

    def _recover(self, error: UnsupportedError) -> None:
        """Fall back on the hooks of a pytree node, or else note the refusal and go on."""
        frames = self._stack[1:]
        failed = self._stack[-1].children[len(self._stack[-1].done)]
        if not any(frame.is_retry for frame in frames):
            self._refusal = self._locate(error, None if type(failed) is _Objection else failed)
        if id(failed) not in self._left_out:  # or the caller has skipped it under another path
            for depth, frame in reversed(list(enumerate(frames, 2))):
                node = self._by_hooks(frame)
                if node is not None:
                    del self._stack[depth:]
                    self._forget_nodes_after(frame.index)
                    while len(self.seen) > frame.marks[0]:
                        self.seen.popitem()
                    self.table.truncate(frame.marks[1])
                    frame.is_retry = True
                    self._needing_hooks[id(frame.obj)] = frame.obj
                    self._start(frame, node)
                    return
                self._beyond_help.add(id(frame.obj))
            self.refusals[self._refusal] = None
            self.around_refusals.update([id(failed)], (id(frame.obj) for frame in frames))
            self._left_out[id(failed)] = failed
            if len(self.refusals) >= _MOST_REFUSALS:
                raise refusals.error(list(self.refusals), [], is_complete=False) from None
        self._stack[-1].done.append(self._begin(SKIPPED))

    def _forget_nodes_after(self, index: int) -> None:
        for records in (self._nodes, self._objects, self._values):
            del records[index + 1 :]
        self.cut_nodes = {i: edge for i, edge in self.cut_nodes.items() if i <= index}

    def _by_hooks(self, frame: Any) -> nodes.Node | None:
        node = frame.node
        obj = frame.obj
        if (
            type(node) is not nodes.Object
            or node.setstate
            or self.describer.may_leave_out(type(obj))  # which its aux data might hold
            or isinstance(obj, StandIn)
            or not self.describer.layouts[type(obj)].is_node
        ):
            return None
        failed = node.value_names()[len(frame.done)]
        if (
            failed in node.names_of_children()
            or id(obj) in self._beyond_help
            or id(obj) in self._cuts
        ):
            return None
        try:
            return self.describer.by_hooks(obj)
        except UnsupportedError:
            return None


def encode_with(make: Callable[[Container[int]], E]) -> tuple[E, Graph]:
    """Encode, and do so again if an object that a function reads in part proves to be in the tree.

    `make` takes an encoder's `whole`.
    """
    whole: dict[int, Any] = {}
    while True:
        encoder = make(whole)
        graph = encoder.encode()
        replaced = encoder.narrower.replaced
        shared = replaced.keys() & encoder.seen.keys()
        if not shared:
            return encoder, graph
        whole |= {key: replaced[key] for key in shared}


def _check_width(children: list[Any]) -> None:
    """Refuse a container that is past a limit by itself, before a node is made for each item."""
    if len(children) > limits.UNFOLDED_VALUES:
        raise limits.exceeded("the number of values", limits.UNFOLDED_VALUES)
    ids = np.fromiter(
        (id(child) for child in children if type(child) in (list, dict, set)), np.uint64
    )
    if len(np.unique(ids)) > limits.NODES:
        raise limits.exceeded("the number of nodes", limits.NODES)


def _is_weak(node: nodes.Node) -> bool:
    return type(node) is nodes.Codec and node.record.is_weak
