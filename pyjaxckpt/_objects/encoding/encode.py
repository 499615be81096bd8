"""A tree of live objects to a graph, one level at a time and without recursion."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import jax_internals
from ..._arrays.table import ArrayTable
from ..._errors import CheckpointError, FormatError, UnsupportedError, warn
from ..._format import limits
from ..._format.graph import nodes, ordering, paths
from ..._format.graph.nodes import Graph, Ref
from ..._format.scalars import is_unicode, spell_float
from ..._runtime.display import bullets
from ..._runtime.gc_pause import deferred_collection
from ..history import SUCCESSORS
from ..kinds import instances
from ..kinds.kind import Description
from ..kinds.stand_ins import StandIn
from ..reflect import lookup
from . import refusals
from .describe import Describer
from .skips import SKIPPED, Skips, is_constant
from .versions import versions_for

_PENDING: Any = object()
_MOST_TRIALS = 5
_MOST_REFUSALS = 1000
_DANGLING = "a weak reference to an object that is not in the tree. Save that object too."


class Encoded(NamedTuple):
    graph: Graph
    names: list[str]
    libraries: dict[str, str]
    table: ArrayTable
    unfindable: dict[str, type]  # the classes that no name leads to
    # The class of each node's object. Empty if a node is not simply its object's description.
    classes: Sequence[type] = ()
    repeats: Graph | None = None  # an earlier graph, from which this one differs only in scalars


def encode(tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Encoded:
    """Make the graph of a tree, or raise one error with all that cannot be saved."""
    encoder = Encoder(tree, skip)
    graph = encoder.encode()
    if encoder.refusals:
        raise _explain(tree, skip, encoder)
    return encoder.result(graph)


def superseded(names: list[str]) -> dict[str, str]:
    """The names that `formerly` gives to another object, each with that object's own name."""
    return {
        name: lookup.plain_name(SUCCESSORS[name])
        for name in names
        if name in SUCCESSORS and SUCCESSORS[name] is not lookup.find(name)
    }


def warn_of_names(encoded: Encoded) -> None:
    """Warn of the names that a plain load will not find, or will take for something else."""
    for name, successor in superseded(encoded.names).items():
        warn(f"{name} will load as {successor}, which has that name in `formerly`.")
    unfindable = encoded.unfindable
    if unfindable:
        warn(
            "no global holds these classes, so loading will need rename={name: class}. To avoid"
            f" that, define or assign each at the top level of a module:{bullets(unfindable)}"
        )


def _explain(tree: Any, skip: Sequence[tuple[str, ...]], failed: "Encoder") -> UnsupportedError:
    """The error for a failed attempt. It offers a `skip` only after a trial shows that it works."""
    found, trial = list(failed.refusals), failed
    wanted = dict.fromkeys(map(paths.join, skip))
    for _ in range(_MOST_TRIALS):
        additions = [refusal.to_skip for refusal in trial.refusals]
        if not all(additions):
            break
        wanted.update(dict.fromkeys(filter(None, additions)))
        try:
            trial = Encoder(tree, paths.parse_all(wanted, "skip"))
            trial.encode()
        except CheckpointError:
            break
        if not trial.refusals:
            return refusals.error(found, list(wanted), is_complete=True)
        found += trial.refusals
    return refusals.error(found, [], is_complete=len(found) < refusals.MOST)


def _names_in(graph: Graph, seen: dict[int, Ref]) -> set[str]:
    names = {node.own_name for node in graph.nodes}
    return (names | {ref.name for ref in seen.values()}) - {""}


class _Frame:
    __slots__ = ("children", "done", "index", "is_retry", "marks", "node", "obj")

    def __init__(self, obj: Any, index: int, marks: tuple[int, int]) -> None:
        self.obj, self.index, self.is_retry = obj, index, False
        self.marks = marks  # how much had been recorded before its children


class _Objection(NamedTuple):
    obj: Any
    error: UnsupportedError


class Encoder:
    """One attempt to encode a tree."""

    def __init__(self, tree: Any, skip: Sequence[tuple[str, ...]]) -> None:
        self.describer = Describer()
        self._root = SKIPPED if {(), (paths.ANY_STEPS,)} & set(skip) else tree
        skips = Skips(tree, skip, self.describer.describe)
        self._described, self._skips, self._left_out = (
            skips.described,
            skips.stand_ins,
            skips.left_out,
        )
        self.table = ArrayTable()
        self._nodes: list[Any] = []
        self._stack: list[Any] = []
        self.seen: dict[int, Ref] = {}  # by the id of each object
        self._alive: list[Any] = []  # so that none of those ids is used again
        self._to_check: dict[tuple[Any, ...], list[int]] = {}  # by a class and attribute names
        self._device_array: type | None = None  # once known, a short cut for the commonest leaf
        self._beyond_help: set[int] = set()
        self._needing_hooks: dict[int, Any] = {}  # or each retry would retry all that is inside it
        self._classes: list[type] = []
        self._text_budget = limits.MANIFEST_BYTES
        self._weak: dict[int, refusals.Refusal] = {}  # by node, in case its target is not held
        self._refusal: Any = None  # the latest, before any retry with hooks
        self.refusals: dict[refusals.Refusal, None] = {}

    @deferred_collection()
    def encode(self) -> Graph:
        """The graph, in which whatever is in `refusals` has been skipped."""
        top: Any = _Frame(None, -1, (0, 0))
        top.node, top.children, top.done = None, [self._root], []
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

    def result(self, graph: Graph) -> Encoded:
        saving, names = self.describer.saving, sorted(_names_in(graph, self.seen))
        unfindable = {n: saving.namer.unfindable[n] for n in names if n in saving.namer.unfindable}
        libraries = versions_for(names, saving.libraries_of_stand_ins)
        is_irregular = (
            self._left_out or self._needing_hooks or self._weak or any(self._to_check.values())
        )
        classes = () if is_irregular or self._root is SKIPPED else self._classes
        return Encoded(graph, names, libraries, self.table, unfindable, classes)

    def _refuse_dangling_references(self, graph: Graph) -> None:
        """A weak reference would be dead after a load, unless the tree also holds its target."""

        def held_strongly(index: int) -> list[int]:
            node = graph.nodes[index]
            return ordering.targets(node.values()[1:] if _is_weak(node) else node.values())

        alive = set(ordering.finish_order(ordering.targets([graph.root]), held_strongly)[0])
        arrays = {v.array for i in alive for v in graph.nodes[i].values() if type(v) is Ref}
        for index, refusal in self._weak.items():
            if index in alive and _is_weak(graph.nodes[index]):
                targets = [
                    v for v in graph.node_of(graph.nodes[index].values()[0]).items if type(v) is Ref
                ]
                if not all(v.name or v.node in alive or v.array in arrays - {-1} for v in targets):
                    self.refusals[refusal] = None

    def _advance(self, frame: Any) -> None:
        """Encode children until one needs a frame of its own, or there are no more."""
        done, children, seen = frame.done, frame.children, self.seen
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
        if obj is SKIPPED:
            self._nodes.append(nodes.Skipped())
            return Ref(len(self._nodes) - 1)
        description = self._describe(obj)
        if not isinstance(description, nodes.Node):
            value = Ref(array=self.table.add(obj)) if description is None else Ref(name=description)
            self.seen[id(obj)] = value
            self._alive.append(obj)
            if description is None and jax_internals.is_device_array_class(type(obj)):
                self._device_array = type(obj)
            return value
        if len(self._stack) > limits.DEPTH:
            raise limits.exceeded("the depth of the tree", limits.DEPTH)
        index = len(self._nodes)
        if index == limits.NODES:
            raise limits.exceeded("the number of nodes", limits.NODES)
        self._nodes.append(description)
        self._classes.append(type(obj))
        if _is_weak(description):
            self._weak[index] = self._locate(UnsupportedError(_DANGLING), None)
        if not is_constant(obj):
            self.seen[id(obj)] = Ref(index)
            self._alive.append(obj)
        frame = _Frame(obj, index, (len(self.seen), len(self.table.values)))
        frame.is_retry = id(obj) in self._needing_hooks
        self._stack.append(frame)
        self._start(frame, description)
        return _PENDING

    def _describe(self, obj: Any) -> Description:
        if type(obj) is _Objection:
            raise obj.error
        if self._needing_hooks and id(obj) in self._needing_hooks:
            return self.describer.by_hooks(obj)
        if self._described and id(obj) in self._described:
            return self._described[id(obj)][1]
        return self.describer.describe(obj)

    def _start(self, frame: Any, node: nodes.Node) -> None:
        frame.node, frame.children, frame.done = node, list(node.values()), []
        if len(frame.children) > limits.NODES:
            _check_width(frame.children)
        if type(node) is nodes.Dict:
            frame.done = self._plain_keys(frame.children[: len(node.items)])
        elif type(node) in (nodes.Object, nodes.NamedTuple) and not isinstance(frame.obj, StandIn):
            self._vet(frame.obj, node, frame.children)
        if self._skips and type(node) is type(self._described.get(id(frame.obj), (0, 0))[1]):
            for position, stand_in in self._skips.get(id(frame.obj), {}).items():
                frame.children[position] = stand_in

    def _plain_keys(self, keys: list[Any]) -> list[Any]:
        """All the keys, if they can be written as they are, and otherwise none."""
        is_text = set(map(type, keys)) == {str} and all(map(str.isascii, keys))
        if not is_text or sum(map(len, keys)) > self._text_budget:
            return []
        self._text_budget -= sum(map(len, keys))
        return keys

    def _vet(self, obj: Any, node: Any, children: list[Any]) -> None:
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
                    del self._stack[depth:], self._nodes[frame.index + 1 :]
                    while len(self.seen) > frame.marks[0]:
                        self.seen.popitem()
                    self.table.truncate(frame.marks[1])
                    frame.is_retry = True
                    self._needing_hooks[id(frame.obj)] = frame.obj
                    self._start(frame, node)
                    return
                self._beyond_help.add(id(frame.obj))
            self.refusals[self._refusal] = None
            self._left_out[id(failed)] = failed
            if len(self.refusals) >= _MOST_REFUSALS:
                raise refusals.error(list(self.refusals), [], is_complete=False) from None
        self._stack[-1].done.append(self._begin(SKIPPED))

    def _by_hooks(self, frame: Any) -> nodes.Node | None:
        node, obj = frame.node, frame.obj
        if (
            type(node) is not nodes.Object
            or node.setstate
            or isinstance(obj, StandIn)
            or not self.describer.layouts[type(obj)].is_node
        ):
            return None
        failed = node.value_names()[len(frame.done)]
        if (
            failed in node.names_of_children()
            or id(obj) in self._beyond_help
            or id(obj) in self._skips
        ):
            return None
        try:
            return self.describer.by_hooks(obj)
        except UnsupportedError:
            return None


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
