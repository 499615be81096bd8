"""Walk two graphs side by side, in time that follows their size and not their number of paths."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import xxhash

from .._format import fingerprints, limits, scalars
from .._format.graph import nodes, paths, patterns, traversal
from .._format.graph.nodes import Node, Ref
from .._format.manifest import Array
from .._io.document import CheckpointDocument, Document
from .._runtime.display import one_line
from .._weights.names import ArrayNames, DocumentIndex, Leaf
from .info import as_shown, program_info
from .outline import labels

MAX_DIFFERENCES = 10_000

Kind = Literal[
    "removed", "added", "changed", "order", "sharing",
    "metadata", "step", "metric", "program", "code", "source", "stopped",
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
    def __init__(self, document: Document) -> None:
        self.document = document
        self.contents = document.contents
        self.first_paths: dict[Ref, str] = {}

    def array(self, value: Any) -> Array | None:
        return (
            self.document.headers[value.array] if _is_stored(value) and value.array >= 0 else None
        )

    def node(self, value: Any) -> Node | None:
        return self.document.graph.node_of(value)

    def table(self, value: Ref) -> dict[str, Any]:
        graph = self.document.graph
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
        note = labels.of_placement(array, self.contents.shardings)
        return labels.of_array(array) + (f" ({note})" if note else "")

    def header(self, array: Array) -> dict[str, Any]:
        sharding = self.contents.shardings[array.sharding] if array.sharding >= 0 else None
        return array.header_fields() | {"path": "", "sharding": sharding}


def compare(
    old: Document, new: Document, select: Sequence[str] = ()
) -> tuple[list[Difference], list[Pair]]:
    # A format that holds only arrays has no classes, boxes or scalars to compare.
    if old.holds_only_arrays != new.holds_only_arrays:
        walk = _Walk(_Side(old), _Side(new))
        walk.compare_arrays_by_name(select)
        return walk.differences, walk.pairs
    old = as_shown(old)
    new = as_shown(new)
    walk = _Walk(_Side(old), _Side(new))
    if select:
        walk.compare_graphs(_selected(old, new, select))
        return walk.differences, walk.pairs
    walk.compare_contents()
    if old.has_readable_graph and new.has_readable_graph:
        walk.compare_graphs([(paths.THROUGH, old.graph.root, new.graph.root)])
        walk.differences += _program_differences(old, new)
        walk.differences += _code_differences(old, new)
    else:
        walk.compare_arrays_by_path()
    return walk.differences, walk.pairs


def _program_differences(old: Document, new: Document) -> Iterator[Difference]:
    before, after = ({p.name: p for p in side.graph.programs} for side in (old, new))
    for name in before | after:
        sides = [(old, before.get(name)), (new, after.get(name))]
        texts = [program and _program_text(document, program) for document, program in sides]
        if texts[0] != texts[1]:
            yield Difference(name, "program", *texts)  # type: ignore[arg-type]


def _code_differences(old: Document, new: Document) -> Iterator[Difference]:
    """The definitions that both files have fingerprints of, where those differ, and the source."""
    found = fingerprints.differences(old.contents.libraries, new.contents.libraries)
    for name, (before, after) in found.items():
        yield Difference(name, "code", before.short, after.short)
    digests = [side.graph.source.digest if side.graph.source else None for side in (old, new)]
    if digests[0] != digests[1]:
        yield Difference("", "source", *digests)


def _program_text(document: Document, program: nodes.Program) -> str:
    """Its signature, and a hash of all else but how the file numbers its arrays."""
    weights = [document.headers[index].path for _, index in program.weights]
    rest = msgspec.json.encode([weights, msgspec.structs.replace(program, weights=[])])
    return f"#{xxhash.xxh3_64_hexdigest(rest)[:8]} {program_info(program)}"


def _selected(old: Document, new: Document, select: Sequence[str]) -> list[Start]:
    """What the patterns match on either side. Each must match on at least one."""
    wanted = list(map(paths.parse_pattern, select))
    indexes = [DocumentIndex(side) for side in (old, new)]
    selectors = [patterns.Selector(index, index.graph.root, wanted) for index in indexes]
    for pattern in selectors[0].unmatched():
        if pattern in selectors[1].unmatched():
            raise patterns.matches_nothing(indexes[0], indexes[0].graph.root, pattern)
    found: dict[str, list[Any]] = {}
    for side, selector in enumerate(selectors):
        for steps, value in selector.matches():
            found.setdefault(paths.join(steps), [_ABSENT, _ABSENT])[side] = value
    return [(path, before, after) for path, (before, after) in found.items()]


class _Walk:
    def __init__(self, old: _Side, new: _Side) -> None:
        self.old = old
        self.new = new
        self.differences: list[Difference] = []
        self.pairs: list[Pair] = []
        self._joined: dict[tuple[int, Ref], tuple[int, Ref]] = {}
        self._path_budget = limits.MANIFEST_BYTES

    def _note(self, path: str, kind: Kind, old: str | None, new: str | None) -> None:
        self.differences.append(Difference(path, kind, old, new))

    def compare_contents(self) -> None:
        old = self.old.contents
        new = self.new.contents
        for key in old.metadata | new.metadata:
            before, after = (_json(side.metadata.get(key, _ABSENT)) for side in (old, new))
            if before != after:
                self._note(key, "metadata", before, after)
        steps = [None if side.step is msgspec.UNSET else side.step for side in (old, new)]
        before, after = (_json(msgspec.to_builtins(step)) if step else None for step in steps)
        if before != after:
            self._note("", "step", before, after)

    def compare_arrays_by_path(self) -> None:
        old, new = ({a.path: a for a in side.document.headers} for side in (self.old, self.new))
        for path in old | new:
            if path not in new:
                self._note(path, "removed", self.old.describe_array(old[path]), None)
            elif path not in old:
                self._note(path, "added", None, self.new.describe_array(new[path]))
            else:
                self._compare_arrays(path, old[path], new[path])
        if _stored_graph(self.old.document) != _stored_graph(self.new.document):
            self._note("", "changed", "a graph", "another graph; upgrade pyjaxckpt to see how")

    def compare_arrays_by_name(self, select: Sequence[str]) -> None:
        old, new = (_selected_leaves(side.document, select) for side in (self.old, self.new))
        new_names = ArrayNames(new)
        twins = [(leaf, new_names.find(leaf.name, leaf.path)) for leaf in old]
        # A tied array is compared once, and one of its names on either side is enough.
        pairs = {(leaf.number, twin.number): leaf.name for leaf, twin in reversed(twins) if twin}
        for (first, second), name in reversed(pairs.items()):
            before = self.old.document.headers[first]
            after = self.new.document.headers[second]
            if (before.dtype, before.shape) != (after.dtype, after.shape):
                self._note(name, "changed", labels.of_array(before), labels.of_array(after))
            if before.shape == after.shape:
                self.pairs.append(Pair(name, before, after))
        for name, text in _unpaired(self.old.document, old, {first for first, _ in pairs}):
            self._note(name, "removed", text, None)
        for name, text in _unpaired(self.new.document, new, {second for _, second in pairs}):
            self._note(name, "added", None, text)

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
        before = self.old.array(old)
        after = self.new.array(new)
        first = self.old.node(old)
        second = self.new.node(new)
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
        before = self.old.header(old)
        after = self.new.header(new)
        changed = [name for name in before if before[name] != after[name]]
        if changed:
            self._changed(path, self.old.describe_array(old), self.new.describe_array(new), changed)
        if old.shape == new.shape:
            self.pairs.append(Pair(path, old, new))

    def _join(self, path: str, old: Ref, new: Ref, has_identity: bool) -> bool:
        """Link two values. Returns False if they are linked already, which bounds the walk."""
        left = self._leader((0, old))
        right = self._leader((1, new))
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
        before = self.old.table(old)
        after = self.new.table(new)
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


def _selected_leaves(document: Document, select: Sequence[str]) -> list[Leaf]:
    index = DocumentIndex(document)
    return list(index.leaves(index.selector(list(select) or None)))


def _unpaired(document: Document, leaves: list[Leaf], paired: set[int]) -> list[tuple[str, str]]:
    """The first name and the type of each array that the other side lacks."""
    names = {leaf.number: leaf.name for leaf in reversed(leaves) if leaf.number not in paired}
    return [(name, labels.of_array(document.headers[n])) for n, name in reversed(names.items())]


def _stored_graph(document: Document) -> bytes:
    return bytes(document.files.manifest.graph) if isinstance(document, CheckpointDocument) else b""


def _is_stored(value: Any) -> bool:
    return type(value) is Ref and not (value.name or value.float)


def _is_unspelt(step: str, key: Any) -> bool:
    return _is_stored(key) or paths.is_by_position(step)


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
