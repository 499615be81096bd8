"""Walk two graphs side by side, in time that follows their size and not their number of paths."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import xxhash

from .._errors import MismatchError
from .._format import limits, scalars
from .._format.graph import nodes, paths, patterns, traversal
from .._format.graph.nodes import Node, Ref
from .._format.manifest import Array
from .._io.opened import ForeignFile, Opened
from .._runtime.display import one_line
from .._weights.names import by_loose_name, selected_arrays
from .info import program_info
from .outline import labels

MAX_DIFFERENCES = 10_000

Kind = Literal[
    "removed", "added", "changed", "order", "sharing",
    "metadata", "step", "metric", "program", "stopped",
]  # fmt: skip

_ABSENT = object()


class Difference(NamedTuple):
    path: str
    kind: Kind
    old: str | None
    new: str | None


class Pair(NamedTuple):
    """Two arrays of one shape, at one path."""

    path: str
    old: Array
    new: Array


Start = tuple[str, Any, Any]  # a path, and the value that each side has there


class _Side:
    def __init__(self, checkpoint: Opened) -> None:
        self.checkpoint, self.manifest = checkpoint, checkpoint.manifest
        self.first_paths: dict[Ref, str] = {}

    def array(self, value: Any) -> Array | None:
        return self.manifest.arrays[value.array] if _is_stored(value) and value.array >= 0 else None

    def node(self, value: Any) -> Node | None:
        found: Node | None = self.checkpoint.graph.node_of(value)
        return found

    def table(self, value: Ref) -> dict[str, Any]:
        graph = self.checkpoint.graph
        node = graph.nodes[value.node]
        pairs = list(traversal.edges(graph, node))
        if not isinstance(node, nodes.Keyed):
            return dict(pairs)
        # Keys are matched by step. A step says all about a plain key, but not an enum's class.
        pairs = pairs[len(node.items) :]
        keys = zip(pairs, node.keys())
        return dict(pairs) | {f"{step}[key]": k for (step, _), k in keys if _is_unspelt(step, k)}

    def describe(self, value: Any) -> str:
        array = self.array(value)
        if array:
            return self.describe_array(array)
        node = self.node(value)
        if node is None:
            return labels.of_plain(value)
        is_named = node.own_name and not isinstance(node, (nodes.Enum, nodes.Closure))
        return one_line(node.own_name, 200) if is_named else labels.of_node(node)

    def describe_array(self, array: Array) -> str:
        note = labels.of_placement(array, self.manifest.shardings)
        return labels.of_array(array) + (f" ({note})" if note else "")

    def header(self, array: Array) -> dict[str, Any]:
        sharding = self.manifest.shardings[array.sharding] if array.sharding >= 0 else None
        return array.header_fields() | {"path": "", "sharding": sharding}


def compare(
    old: Opened, new: Opened, select: Sequence[str] = ()
) -> tuple[list[Difference], list[Pair]]:
    walk = _Walk(_Side(old), _Side(new))
    if _are_of_different_formats(old, new):
        walk.compare_arrays_by_name(select)
        return walk.differences, walk.pairs
    if select:
        walk.compare_graphs(_selected(old, new, select))
        return walk.differences, walk.pairs
    walk.compare_contents()
    if old.has_readable_graph and new.has_readable_graph:
        walk.compare_graphs([(paths.THROUGH, old.graph.root, new.graph.root)])
        walk.differences += _program_differences(old, new)
    else:
        walk.compare_arrays_by_path()
    return walk.differences, walk.pairs


def _program_differences(old: Opened, new: Opened) -> Iterator[Difference]:
    before, after = ({p.name: p for p in side.graph.programs} for side in (old, new))
    for name in before | after:
        sides = [(old, before.get(name)), (new, after.get(name))]
        texts = [program and _program_text(opened, program) for opened, program in sides]
        if texts[0] != texts[1]:
            yield Difference(name, "program", *texts)  # type: ignore[arg-type]


def _program_text(opened: Opened, program: nodes.Program) -> str:
    """Its signature, and a hash of all else but how the file numbers its arrays."""
    weights = [opened.manifest.arrays[index].path for _, index in program.weights]
    rest = msgspec.json.encode([weights, msgspec.structs.replace(program, weights=[])])
    return f"#{xxhash.xxh3_64_hexdigest(rest)[:8]} {program_info(program)}"


def _are_of_different_formats(old: Opened, new: Opened) -> bool:
    """A format that holds only arrays has no classes, boxes or scalars to compare."""
    is_bare = [isinstance(side, ForeignFile) and side.holds_only_arrays for side in (old, new)]
    return is_bare[0] != is_bare[1]


def _selected(old: Opened, new: Opened, select: Sequence[str]) -> list[Start]:
    """What the patterns match on either side. Each must match on at least one."""
    found: dict[str, list[Any]] = {}
    for pattern in map(paths.parse_pattern, select):
        errors = []
        for side, opened in enumerate((old, new)):
            try:
                for steps, value in patterns.find_all(
                    traversal.Index(opened.graph), opened.graph.root, pattern
                ):
                    found.setdefault(paths.join(steps), [_ABSENT, _ABSENT])[side] = value
            except MismatchError as error:
                errors.append(error)
        if len(errors) == 2:
            raise errors[0]
    return [(path, before, after) for path, (before, after) in found.items()]


class _Walk:
    def __init__(self, old: _Side, new: _Side) -> None:
        self.old, self.new = old, new
        self.differences: list[Difference] = []
        self.pairs: list[Pair] = []
        self._joined: dict[tuple[int, Ref], tuple[int, Ref]] = {}
        self._path_budget = limits.MANIFEST_BYTES

    def _note(self, path: str, kind: Kind, old: str | None, new: str | None) -> None:
        self.differences.append(Difference(path, kind, old, new))

    def compare_contents(self) -> None:
        old, new = self.old.manifest, self.new.manifest
        for key in old.metadata | new.metadata:
            before, after = (_json(side.metadata.get(key, _ABSENT)) for side in (old, new))
            if before != after:
                self._note(key, "metadata", before, after)
        steps = [None if side.step is msgspec.UNSET else side.step for side in (old, new)]
        before, after = (_json(msgspec.to_builtins(step)) if step else None for step in steps)
        if before != after:
            self._note("", "step", before, after)

    def compare_arrays_by_path(self) -> None:
        old, new = ({a.path: a for a in side.manifest.arrays} for side in (self.old, self.new))
        for path in old | new:
            if path not in new:
                self._note(path, "removed", self.old.describe_array(old[path]), None)
            elif path not in old:
                self._note(path, "added", None, self.new.describe_array(new[path]))
            else:
                self._compare_arrays(path, old[path], new[path])
        if bytes(self.old.manifest.graph) != bytes(self.new.manifest.graph):
            self._note("", "changed", "a graph", "another graph; upgrade pyjaxckpt to see how")

    def compare_arrays_by_name(self, select: Sequence[str]) -> None:
        old, new = (
            {
                name: side.manifest.arrays[number]
                for name, number in by_loose_name(
                    selected_arrays(side.checkpoint, list(select) or None)
                ).items()
            }
            for side in (self.old, self.new)
        )
        for name in old | new:
            before, after = (labels.of_array(s[name]) if name in s else None for s in (old, new))
            if before is None or after is None:
                self._note(name, "added" if after else "removed", before, after)
                continue
            if (old[name].dtype, old[name].shape) != (new[name].dtype, new[name].shape):
                self._note(name, "changed", before, after)
            if old[name].shape == new[name].shape:
                self.pairs.append(Pair(name, old[name], new[name]))

    def compare_graphs(self, starts: list[Start]) -> None:
        stack: list[tuple[str, Iterator[Start]]] = [("", iter(starts))]
        while stack:
            prefix, rest = stack[-1]
            for step, old, new in rest:
                if not _is_stored(old) and _plain(old) == _plain(new):
                    continue
                path = paths.extend(prefix, step)
                self._path_budget -= len(path)
                if len(self.differences) >= MAX_DIFFERENCES or self._path_budget < 0:
                    self._note(path, "stopped", None, None)
                    return
                if self._compare_values(path, old, new):
                    stack.append((path, self._children(path, old, new)))
                    break
            else:
                stack.pop()

    def _compare_values(self, path: str, old: Any, new: Any) -> bool:
        """Note how two values differ, and return whether their insides are still to be compared."""
        before, after = self.old.array(old), self.new.array(new)
        first, second = self.old.node(old), self.new.node(new)
        if new is _ABSENT:
            self._note(path, "removed", self.old.describe(old), None)
        elif old is _ABSENT:
            self._note(path, "added", None, self.new.describe(new))
        elif before and after:
            if self._join(path, old, new, has_identity=True):
                self._compare_arrays(path, before, after)
        elif first and second:
            has_identity = first.traits.has_identity and type(first) is type(second)
            if not self._join(path, old, new, has_identity):
                return False
            changed = _changed_members(first, second)
            if changed:
                self._changed(path, self.old.describe(old), self.new.describe(new), changed)
            return True
        else:
            self._changed(path, self.old.describe(old), self.new.describe(new), ["content"])
        return False

    def _changed(self, path: str, old: str, new: str, members: list[str]) -> None:
        detail = f" (differs in {', '.join(members)})" if old == new else ""
        self._note(path, "changed", old, new + detail)

    def _compare_arrays(self, path: str, old: Array, new: Array) -> None:
        before, after = self.old.header(old), self.new.header(new)
        changed = [name for name in before if before[name] != after[name]]
        if changed:
            self._changed(path, self.old.describe_array(old), self.new.describe_array(new), changed)
        if old.shape == new.shape:
            self.pairs.append(Pair(path, old, new))

    def _join(self, path: str, old: Ref, new: Ref, has_identity: bool) -> bool:
        """Link two values. Returns False if they are linked already, which bounds the walk."""
        left, right = self._leader((0, old)), self._leader((1, new))
        before = self.old.first_paths.setdefault(old, path)
        after = self.new.first_paths.setdefault(new, path)
        if has_identity and before != after:
            texts = [
                "its own" if p == path else f"same as {paths.shown(p)}" for p in (before, after)
            ]
            self._note(path, "sharing", *texts)
        if left != right:
            self._joined[right] = left
        return left != right

    def _leader(self, member: tuple[int, Ref]) -> tuple[int, Ref]:
        passed = []
        while member in self._joined:
            passed.append(member)
            member = self._joined[member]
        self._joined.update(dict.fromkeys(passed, member))
        return member

    def _children(self, path: str, old: Ref, new: Ref) -> Iterator[tuple[str, Any, Any]]:
        before, after = self.old.table(old), self.new.table(new)
        orders = [
            [s for s in one if s in other] for one, other in ((before, after), (after, before))
        ]
        if orders[0] != orders[1]:
            start = next(i for i, (a, b) in enumerate(zip(*orders)) if a != b)
            texts = [one_line(", ".join(order[start : start + 4]), 200) for order in orders]
            self._note(path, "order", *texts)
        # Unmatched steps first: a wide node met again and again then soon ends the walk.
        for step in sorted(before | after, key=lambda step: step in before and step in after):
            yield step, before.get(step, _ABSENT), after.get(step, _ABSENT)


def _is_stored(value: Any) -> bool:
    return type(value) is Ref and not (value.name or value.float)


def _is_unspelt(step: str, key: Any) -> bool:
    return _is_stored(key) or step.startswith(("[#", "[@"))


def _plain(value: Any) -> tuple[type, Any]:
    """A key that is equal only for the same value: 1 is not true, and 0.0 is not -0.0."""
    if type(value) is Ref and value.float:
        return float, scalars.spell_float(scalars.parse_float(value.float))
    return type(value), value


def _own_members(node: Node) -> list[str]:
    """The members that hold none of the node's values, and so survive a refill."""
    refilled = node.refill([_ABSENT] * len(node.values()))
    return [n for n in node.__struct_fields__ if getattr(refilled, n) is getattr(node, n)]


def _changed_members(old: Node, new: Node) -> list[str]:
    """The members in which two nodes differ, apart from the values that they hold."""
    if type(old) is not type(new):
        return ["kind"]
    own = [name for name in _own_members(old) if name in _own_members(new)]
    if [name for name, _ in old.named()] != [name for name, _ in new.named()]:
        own = [name for name in own if name not in ("children", "keys")]  # they follow the names
    # By repr, since 1 equals true in Python.
    changed = [name for name in own if repr(getattr(old, name)) != repr(getattr(new, name))]
    groups = [
        {name: group for group in n.groups for name, _ in getattr(n, group)} for n in (old, new)
    ]
    moved = {group for name, group in groups[0].items() if groups[1].get(name, group) != group}
    return changed + sorted(moved)


def _json(value: Any) -> str | None:
    return None if value is _ABSENT else json.dumps(value, sort_keys=True, ensure_ascii=False)
