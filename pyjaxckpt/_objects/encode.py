"""A tree of live objects to a graph, one level at a time and without recursion."""

import platform
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arrays.export import ArrayTable
from .._errors import FormatError, UnsupportedError, bullets, warn
from .._format import limits, nodes, paths, traversal
from .._format.nodes import Graph, Ref
from .._format.scalars import is_unicode, spell_float
from .._version import __version__
from . import instances, lookup
from .describe import Describer, Description
from .names import is_own
from .registry import CODECS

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
    if unfindable := [name for name in names if name in encoder.describer.namer.unfindable]:
        warn(
            "these classes cannot be found by name, so loading will need rename={name: class}."
            f" Define them at the top level of a module to avoid that:{bullets(unfindable)}"
        )
    return Encoded(graph, names, _versions(names), encoder.table)


def _names_in(graph: Graph, seen: dict[int, tuple[Any, Ref]]) -> set[str]:
    names = {node.own_name for node in graph.nodes}
    return (names | {ref.name for _, ref in seen.values()}) - {""}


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


def live_steps(node: nodes.Node) -> list[str]:
    return paths.distinct(node.steps(paths.key_step))


def find_live_edge(
    tree: Any, steps: Sequence[str], describe: Callable[[Any], Description]
) -> traversal.Edge | None:
    def table_of(obj: Any) -> dict[str, tuple[int, Any]]:
        if type(obj) in _SCALARS or not isinstance(node := describe(obj), nodes.Node):
            return {}
        return dict(zip(live_steps(node), enumerate(node.values())))

    return traversal.find_edge(tree, steps, table_of)[0]


class _Frame:
    __slots__ = ("children", "done", "index", "marks", "node", "obj")

    def __init__(self, obj: Any, index: int, marks: tuple[int, int]) -> None:
        self.obj, self.index = obj, index
        self.marks = marks  # how much had been recorded before its children


class _Refusal(NamedTuple):
    obj: Any
    error: UnsupportedError


class Encoder:
    def __init__(self) -> None:
        self.describer = Describer()
        self.table = ArrayTable()
        self._nodes: list[Any] = []
        self._stack: list[Any] = []
        self.seen: dict[int, tuple[Any, Ref]] = {}  # keeps each object alive, and so its id
        self._described: dict[int, tuple[Any, Description]] = {}
        self._skips: dict[int, dict[int, Any]] = {}  # by holder and position, what goes there
        self._device_array: type | None = None  # once known, a short cut for the commonest leaf
        self._beyond_help: set[int] = set()
        self._first_error: UnsupportedError | None = None

    def encode(self, tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Graph:
        for steps in skip:
            self._mark_skipped(tree, steps)
        top: Any = _Frame(None, -1, (0, 0))
        top.node, top.children, top.done = None, [_SKIPPED if () in skip else tree], []
        self._stack.append(top)
        while len(top.done) < 1:
            try:
                self._advance(self._stack[-1])
            except (UnsupportedError, FormatError) as error:
                self._recover(error)
        return Graph(top.done[0], self._nodes)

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
                value = seen[id(child)][1]
            elif kind is self._device_array:
                value = Ref(-1, self.table.add_device_array(child))
                seen[id(child)] = child, value
            elif (value := self._begin(child)) is _PENDING:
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
            self.seen[id(obj)] = obj, value
            if description is None and type(obj).__name__ == "ArrayImpl":
                self._device_array = type(obj)
            return value
        if len(self._stack) > limits.DEPTH:
            raise limits.exceeded("the depth of the tree", limits.DEPTH)
        index = len(self._nodes)
        self._nodes.append(description)
        if not _is_constant(obj):
            self.seen[id(obj)] = obj, Ref(index)
        frame = _Frame(obj, index, (len(self.seen), len(self.table.entries)))
        self._stack.append(frame)
        self._start(frame, description)
        return _PENDING

    def _describe(self, obj: Any) -> Description:
        if type(obj) is _Refusal:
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
        for position in instances.doubtful_positions(node, layout):
            if problem := instances.objection(node, position, obj, layout):
                children[position] = _Refusal(obj, UnsupportedError(f"{problem}."))

    def _describe_once(self, obj: Any) -> Description:
        """Descriptions hold fresh containers, which a skipped path must find again."""
        if id(obj) not in self._described:
            try:
                self._described[id(obj)] = obj, self._describe(obj)
            except UnsupportedError:
                return None
        return self._described[id(obj)][1]

    def _mark_skipped(self, tree: Any, steps: tuple[str, ...]) -> None:
        if edge := find_live_edge(tree, steps, self._describe_once):
            holder, position = edge
            node = self._described[id(holder)][1]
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

    def _recover(self, error: Exception) -> None:
        """Fall back on the hooks of a pytree node whose attributes would not all save."""
        if self._first_error is None or not any(f.node and _is_retry(f) for f in self._stack):
            self._first_error = self._located(error)
        is_limit = isinstance(error, FormatError)
        while len(self._stack) > 1 and not is_limit:
            frame = self._stack[-1]
            if (node := self._by_hooks(frame)) is not None:
                del self._nodes[frame.index + 1 :]
                while len(self.seen) > frame.marks[0]:
                    self.seen.popitem()
                self.table.truncate(frame.marks[1])
                self._start(frame, node)
                return
            self._beyond_help.add(id(self._stack.pop().obj))
        raise self._first_error from error.__cause__

    def _by_hooks(self, frame: Any) -> nodes.Node | None:
        node, obj = frame.node, frame.obj
        if type(node) is not nodes.Object or not self.describer.layouts[type(obj)].is_node:
            return None
        failed = node.value_names()[len(frame.done)]
        holders = [route if type(route) is str else route[0] for route in node.children or ()]
        if failed in holders or id(obj) in self._beyond_help or id(obj) in self._skips:
            return None
        try:
            return self.describer.by_hooks(obj)
        except UnsupportedError:
            return None

    def _located(self, error: Exception) -> UnsupportedError:
        frames = self._stack[1:]
        steps = [live_steps(frame.node)[len(frame.done)] for frame in frames]
        if isinstance(error, FormatError):
            where = paths.shown(paths.join(steps[:8])) + "..." * (len(steps) > 8)
            return UnsupportedError(f"cannot save {where}: {error}", error.code)
        where = paths.join(steps)
        # What has no data form is often deep inside something that the user would leave out whole.
        inside = next((i for i, f in enumerate(frames) if _is_opaque(f)), len(frames))
        whole = paths.join(steps[:inside]) or where
        remedy = f"\nYou can leave it out with skip=[{whole!r}]." if whole else ""
        return UnsupportedError(f"cannot save {paths.shown(where)}, {error}{remedy}")


def _is_retry(frame: Any) -> bool:
    return type(frame.node) is nodes.Pytree


def _is_opaque(frame: Any) -> bool:
    node, cls = frame.node, type(frame.obj)
    is_foreign = type(node) is nodes.Object and not node.children and not is_own(cls.__module__)
    return type(node) is nodes.Codec or (is_foreign and cls not in CODECS and not node.fields)


def _is_constant(obj: Any) -> bool:
    """Python shares such values at its own whim, which must not show in the file."""
    if type(obj) is tuple:
        return len(obj) <= _SHORT_TUPLE and all(type(item) in _SCALARS for item in obj)
    return type(obj) is complex
