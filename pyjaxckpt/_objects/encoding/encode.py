"""A tree of live objects to a graph, one level at a time and without recursion."""

import platform
import sys
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ..._arrays import jax_internals
from ..._arrays.table import ArrayTable
from ..._errors import FormatError, UnsupportedError, warn
from ..._format import limits
from ..._format.graph import nodes, paths
from ..._format.graph.nodes import Graph, Ref
from ..._format.scalars import is_unicode, spell_float
from ..._runtime.display import bullets
from ..._version import __version__
from ..kinds import instances
from ..kinds.kind import Description
from ..reflect import lookup
from . import refusals
from .describe import Describer
from .live_paths import find_live_edge

_PENDING: Any = object()
_SKIPPED: Any = object()
_SCALARS = (int, float, str, bool, type(None))
_SHORT_TUPLE = 16


class Encoded(NamedTuple):
    graph: Graph
    names: list[str]
    libraries: dict[str, str]
    table: ArrayTable


def encode(tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Encoded:
    encoder = Encoder()
    graph = encoder.encode(tree, skip)
    names = sorted(_names_in(graph, encoder.seen))
    unfindable = [name for name in names if name in encoder.describer.namer.unfindable]
    if unfindable:
        warn(
            "these classes cannot be found by name, so loading will need rename={name: class}."
            f" A class written at the top level of a module needs none:{bullets(unfindable)}"
        )
    return Encoded(graph, names, _versions(names), encoder.table)


def _names_in(graph: Graph, seen: dict[int, Ref]) -> set[str]:
    names = {node.own_name for node in graph.nodes}
    return (names | {ref.name for ref in seen.values()}) - {""}


def _versions(names: list[str]) -> dict[str, str]:
    packages = {"jax", "numpy", *(lookup.package_of(name.partition(":")[0]) for name in names)}
    found = {package: version_of(package) for package in sorted(packages)}
    versions = {"pyjaxckpt": __version__, "python": platform.python_version()}
    return versions | {package: version for package, version in found.items() if version}


def version_of(package: str) -> str | None:
    if package in sys.stdlib_module_names or package == lookup.MAIN:
        return None
    version = lookup.own_dict(sys.modules.get(package)).get("__version__")
    return version if type(version) is str else None


class _Frame:
    __slots__ = ("children", "done", "index", "is_retry", "marks", "node", "obj")

    def __init__(self, obj: Any, index: int, marks: tuple[int, int]) -> None:
        self.obj, self.index, self.is_retry = obj, index, False
        self.marks = marks  # how much had been recorded before its children


class _Objection(NamedTuple):
    obj: Any
    error: UnsupportedError


class Encoder:
    def __init__(self) -> None:
        self.describer = Describer()
        self.table = ArrayTable()
        self._nodes: list[Any] = []
        self._stack: list[Any] = []
        self.seen: dict[int, Ref] = {}  # by the id of each object
        self._alive: list[Any] = []  # so that none of those ids is used again
        self._to_check: dict[tuple[Any, ...], list[int]] = {}  # by a class and attribute names
        self._described: dict[int, tuple[Any, Description]] = {}
        self._skips: dict[int, dict[int, Any]] = {}  # by holder and position, what goes there
        self._device_array: type | None = None  # once known, a short cut for the commonest leaf
        self._beyond_help: set[int] = set()
        self._left_out: dict[int, Any] = {}
        self._refusal: Any = None  # the latest, before any retry with hooks
        self._refusals: dict[refusals.Refusal, None] = {}

    def encode(self, tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Graph:
        for steps in skip:
            self._mark_skipped(tree, steps)
        top: Any = _Frame(None, -1, (0, 0))
        top.node, top.children, top.done = None, [_SKIPPED if () in skip else tree], []
        self._stack.append(top)
        while len(top.done) < 1:
            try:
                self._advance(self._stack[-1])
            except UnsupportedError as error:
                self._recover(error)
            except FormatError as error:
                raise refusals.past_a_limit(error, self._stack[1:]) from None
        if self._refusals:
            raise refusals.error(list(self._refusals))
        return Graph(top.done[0], tuple(self._nodes))

    def _advance(self, frame: Any) -> None:
        """Encode children until one needs a frame of its own, or there are no more."""
        done, children, seen = frame.done, frame.children, self.seen
        for position in range(len(done), len(children)):
            child = children[position]
            kind = type(child)
            if kind is str:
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
        if obj is _SKIPPED:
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
        self._nodes.append(description)
        if not _is_constant(obj):
            self.seen[id(obj)] = Ref(index)
            self._alive.append(obj)
        frame = _Frame(obj, index, (len(self.seen), len(self.table.values)))
        self._stack.append(frame)
        self._start(frame, description)
        return _PENDING

    def _describe(self, obj: Any) -> Description:
        if type(obj) is _Objection:
            raise obj.error
        if self._described and id(obj) in self._described:
            return self._described[id(obj)][1]
        return self.describer.describe(obj)

    def _start(self, frame: Any, node: nodes.Node) -> None:
        frame.node, frame.children, frame.done = node, list(node.values()), []
        if type(node) in (nodes.Object, nodes.NamedTuple):
            self._vet(frame.obj, node, frame.children)
        if self._skips and type(node) is type(self._described.get(id(frame.obj), (0, 0))[1]):
            for position, stand_in in self._skips.get(id(frame.obj), {}).items():
                frame.children[position] = stand_in

    def _vet(self, obj: Any, node: Any, children: list[Any]) -> None:
        layout = self.describer.layouts[type(obj)]
        shape = (type(obj), *map(itemgetter(0), node.fields + node.attributes))
        if shape not in self._to_check:
            self._to_check[shape] = instances.attributes_to_check(node, layout)
        for position in self._to_check[shape]:
            problem = instances.objection(node, position, obj, layout)
            if problem:
                children[position] = _Objection(obj, UnsupportedError(f"{problem}."))

    def _describe_once(self, obj: Any) -> Description:
        """Descriptions hold fresh containers, which a skipped path must find again."""
        if id(obj) not in self._described:
            try:
                self._described[id(obj)] = obj, self._describe(obj)
            except UnsupportedError:
                return None
        return self._described[id(obj)][1]

    def _mark_skipped(self, tree: Any, steps: tuple[str, ...]) -> None:
        edge = find_live_edge(tree, steps, self._describe_once)
        if edge:
            holder, position = edge
            node: Any = self._described[id(holder)][1]
            skipped = node.values()[position]
            self._left_out[id(skipped)] = skipped
            if isinstance(node, nodes.Codec) or steps[-1] == paths.BASE or "[key#" in steps[-1]:
                raise UnsupportedError(
                    f"cannot skip {paths.join(steps)}: what holds it could not be built without"
                    f" it. Skip all of {paths.shown(paths.join(steps[:-1]))}."
                )
            if _is_constant(holder) and (
                outer := find_live_edge(tree, steps[:-1], self._describe_once)
            ):
                # Equal tuples elsewhere may be this very one, so the edge gets a copy of its own.
                stand_ins = self._skips.setdefault(id(outer[0]), {})
                items: Any = stand_ins.get(outer[1], holder)
                if items is not _SKIPPED:
                    stand_ins[outer[1]] = (*items[:position], _SKIPPED, *items[position + 1 :])
            else:
                self._skips.setdefault(id(holder), {})[position] = _SKIPPED

    def _recover(self, error: UnsupportedError) -> None:
        """Fall back on the hooks of a pytree node, or else note the refusal and go on."""
        frames = self._stack[1:]
        failed = self._stack[-1].children[len(self._stack[-1].done)]
        if not any(frame.is_retry for frame in frames):
            self._refusal = refusals.locate(error, frames)
        if id(failed) not in self._left_out:  # or the caller has skipped it under another path
            for depth, frame in reversed(list(enumerate(frames, 2))):
                node = self._by_hooks(frame)
                if node is not None:
                    del self._stack[depth:], self._nodes[frame.index + 1 :]
                    while len(self.seen) > frame.marks[0]:
                        self.seen.popitem()
                    self.table.truncate(frame.marks[1])
                    frame.is_retry = True
                    self._start(frame, node)
                    return
                self._beyond_help.add(id(frame.obj))
            self._refusals[self._refusal] = None
            self._left_out[id(failed)] = failed
            if len(self._refusals) >= refusals.MOST:
                raise refusals.error(list(self._refusals)) from None
        self._stack[-1].done.append(self._begin(_SKIPPED))

    def _by_hooks(self, frame: Any) -> nodes.Node | None:
        node, obj = frame.node, frame.obj
        if type(node) is not nodes.Object or not self.describer.layouts[type(obj)].is_node:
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


def _is_constant(obj: Any) -> bool:
    """Whether Python may share the value at its own whim, which must not show in the file."""
    if type(obj) is tuple:
        return len(obj) <= _SHORT_TUPLE and all(type(item) in _SCALARS for item in obj)
    return type(obj) is complex
