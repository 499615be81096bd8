"""The one index of names: a name, a path or a pattern goes in, and a tree's leaves come out.

A *path* is spelt as a checkpoint spells it. A *name* is the spelling that all formats share: it
has no step into a box, flat keys are split, and keys and columns go by their values.
"""

import difflib
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._errors import MismatchError, UnsupportedError
from .._format.graph import nodes, paths, patterns, traversal
from .._format.graph.nodes import Graph, Node, Ref, Value
from .._format.graph.paths import TreePath
from .._format.graph.patterns import SELECTED, Progress, Selector
from .._format.manifest import Array
from .._io.document import OWN_FORMATS, Document
from .keys import KeyNames, ReadArray
from .roles import Role, roles_inside

Selection: TypeAlias = TreePath | list[TreePath] | None

BOX_SUFFIX = f".{paths.BOXED}"
ROOT_NAME = "array"

_FURTHER_PATHS = 1 << 16
_PATHS_FOR_A_NODE = 16
_FURTHER_CHARACTERS = 1 << 26


class Leaf(NamedTuple):
    """An array, or another value that is wanted whole, at one of its paths."""

    path: str
    name: str
    value: Any
    role: Role
    route: tuple[int, ...] = ()  # the position of each step among its node's values
    is_boxed: bool = False
    is_selected: bool = True

    @property
    def number(self) -> int:
        """Its number among the arrays, or -1 if it is no array."""
        return self.value.array if type(self.value) is Ref else -1

    @property
    def short_path(self) -> str:
        """Its path without the step into a box."""
        return without_box(self.path) if self.is_boxed else self.path


class Budget:
    """Bounds a walk along every path, whose number sharing can make exponential."""

    def __init__(self, graph: Graph) -> None:
        self._paths = _FURTHER_PATHS + _PATHS_FOR_A_NODE * len(graph.nodes)
        self._characters = _FURTHER_CHARACTERS

    def spend(self, path: str, width: int) -> None:
        """Count one more visit to an object that has been visited before, and its values."""
        self._paths -= 1 + width // 8
        self._characters -= len(path) * width
        if self._paths < 0 or self._characters < 0:
            raise UnsupportedError(
                f"the objects around {paths.shown(path[:200])} are shared along too many paths"
                " to name each array at each of them. Choose a part of the tree with select, or"
                " use save and load, which need no names.",
                "limit",
            )


class NameIndex(traversal.Index):
    """Finds the leaves of one graph. It alone knows of boxes, flat keys and further names."""

    def __init__(
        self,
        graph: Graph,
        is_scalar: Callable[[int], bool],
        read: ReadArray,
        names_by_value: Mapping[str, str] | None = None,
    ) -> None:
        """`is_scalar` and `read` take an array's number, and serve for keys that are arrays."""
        super().__init__(graph)
        self.keys = KeyNames(graph, is_scalar, read)
        self._is_scalar = is_scalar
        self._read = read
        self.names_by_value = names_by_value or {}  # of the root's keys
        self._steps_by_value: dict[int, Mapping[str, str]] = {}
        self._names: dict[int, list[str]] = {}
        self._holders: dict[object, set[int]] = {}
        self._budget = Budget(graph)

    def steps_by_value(self, value: Any) -> Mapping[str, str]:
        if self.node_of(value) is None:
            return {}
        if value.node not in self._steps_by_value:
            found = self.keys.steps_for(value.node, list(self.table_of(value)))
            if value == self.graph.root:
                pairs = self.names_by_value.items()
                found |= {paths.name_step(key): paths.name_step(name) for key, name in pairs}
            self._steps_by_value[value.node] = found
        return self._steps_by_value[value.node]

    def names_in(self, value: Ref) -> list[str]:
        """What each of a node's values adds to a name, by its position."""
        if value.node not in self._names:
            better = self.steps_by_value(value)
            steps = (better.get(step, step) for step in self.table_of(value))
            self._names[value.node] = [s if s.isalnum() else paths.plain(s) for s in steps]
        return self._names[value.node]

    def selector(self, select: Selection) -> Selector:
        """A selector for a caller's `select`, each of whose patterns must match something."""
        return Selector(self, self.graph.root, self.parse(select)).checked()

    def parse(self, select: Selection) -> list[tuple[str, ...]]:
        """The steps of each pattern. Whatever its characters, a key of the root names itself."""
        given = select if isinstance(select, list) else [() if select is None else select]
        if not given:
            raise ValueError("select is an empty list, which would select nothing")
        return [self._as_flat_key(pattern) or paths.parse_pattern(pattern) for pattern in given]

    def _as_flat_key(self, pattern: TreePath) -> tuple[str, ...]:
        step = paths.key_step(pattern) if type(pattern) is str and "*" not in pattern else None
        if step not in self.table_of(self.graph.root) or not step:
            return ()
        try:  # a path that leads somewhere as it is spelt comes first
            self.find_edge(paths.parse(pattern))
        except MismatchError:
            return (step,)
        return ()

    def first_paths(self, select: Selection) -> dict[int, str]:
        """The arrays that `select` covers, each with its first path in the selection."""
        chosen: dict[int, str] = {}
        for steps, value in self.selector(select).matches():
            for number, path in traversal.array_paths(self.graph, value, paths.join(steps)).items():
                chosen.setdefault(number, path)
        return chosen

    def find(self, name: TreePath) -> int | None:
        """The number of the one array that a name or a path stands for."""
        try:
            (steps,) = self.parse(name)
            if patterns.has_wildcards(steps):
                return None
            value = patterns.unboxed(self, patterns.find_one(self, self.graph.root, steps).value)
        except MismatchError:
            return self._find_other_spelling(name)
        return value.array if self.is_array(value) else None

    def _find_other_spelling(self, name: TreePath) -> int | None:
        """Find a name that is no tree path, or that leaves out the `.value` of a flat key."""
        text = name if isinstance(name, str) else ".".join(map(str, name))
        words = tuple(map(paths.name_step, paths.words(text)))
        for steps in (words, (*words, paths.BOXED)):
            try:
                value = patterns.find_one(self, self.graph.root, steps).value
            except MismatchError:
                continue
            return value.array if self.is_array(value) else None
        return None

    def subtree(self, steps: Sequence[str]) -> tuple["NameIndex", str]:
        """An index of what one path names, and that path as the file spells it.

        Among flat keys such as `h.0.w`, the path `h.0` names a dictionary of those that it begins.
        """
        if not steps:
            return self, ""
        root = self.graph.root
        found = Selector(self, root, [steps]).checked().matches()
        rests = [patterns.words_beyond(self, root, match, steps) for match in found]
        if len(found) == 1 and not rests[0]:
            graph = Graph(found[0].value, self.graph.nodes, self.graph.programs)
            return NameIndex(graph, self._is_scalar, self._read), paths.join(found[0].steps)
        keys = list(map(paths.join, rests))
        if len(set(keys) - {""}) < len(keys):
            spellings = ", ".join(paths.join(match.steps) for match in found[:4])
            raise MismatchError(f"{paths.join(steps)} could mean any of {spellings}.", "path")
        by_value = {}
        for key, match in zip(keys, found):
            better = paths.words(self.steps_by_value(root).get(match.steps[0], ""))
            if better:
                by_value[key] = paths.join(better[len(paths.words(paths.join(steps))) :])
        table = nodes.Dict([(key, match.value) for key, match in zip(keys, found)])
        graph = Graph(Ref(len(self.graph.nodes)), (*self.graph.nodes, table), self.graph.programs)
        return NameIndex(graph, self._is_scalar, self._read, by_value), paths.join(steps)

    def leaves(
        self,
        selector: Selector | None = None,
        *,
        also: Callable[[Value, Role], bool] | None = None,
        start: Leaf | None = None,
        only_selected: bool = True,
    ) -> Iterator[Leaf]:
        """Each array at each of its paths that does not go round a cycle, in the tree's order.

        `also` picks further values to give whole. With no selector, a walk may begin at `start`.
        """
        holders = self._with_arrays if also is None else self._holders_for(also)
        progress = selector.start if selector else SELECTED
        # One budget for the walks from all the places of a tree, but not for those of each call.
        budget = self._budget if start else Budget(self.graph)
        seen: set[int] = set()
        enclosing: dict[tuple[int, Progress], None] = {}
        stack = [iter([(start or Leaf("", "", self.graph.root, Role.WEIGHT), progress)])]
        while stack:
            for leaf, progress in stack[-1]:
                value = leaf.value
                if only_selected and not progress:
                    continue
                if self.is_array(value) or (also and also(value, leaf.role)):
                    yield leaf if progress == SELECTED else leaf._replace(is_selected=False)
                elif type(value) is Ref and value.node in holders:
                    if self._goes_round(value.node, progress, enclosing):
                        continue
                    if value.node in seen:
                        budget.spend(leaf.path, len(self.table_of(value)))
                    seen.add(value.node)
                    enclosing[value.node, progress] = None
                    stack.append(self._children(leaf, selector, progress))
                    break
            else:
                stack.pop()
                if stack:
                    enclosing.popitem()

    @staticmethod
    def _goes_round(number: int, progress: Progress, enclosing: Mapping[Any, None]) -> bool:
        if progress:  # a path that the caller has spelt out may lead back to an enclosing object
            return (number, progress) in enclosing
        return any(number == outer for outer, _ in enclosing)

    def _children(
        self, parent: Leaf, selector: Selector | None, progress: Progress
    ) -> Iterator[tuple[Leaf, Progress]]:
        value = parent.value
        roles = roles_inside(self.graph, self.graph.nodes[value.node], parent.role)
        names = self.names_in(value)
        is_box = patterns.is_box(self, value)
        is_open = selector is not None and progress and progress != SELECTED
        inside = selector.inside(value, progress) if selector and is_open else {}
        for step, (position, child) in self.table_of(value).items():
            if child is None:
                continue
            is_boxed = is_box and step == paths.BOXED
            name = parent.name if is_boxed else paths.extend(parent.name, names[position])
            # A flat file can tell of a key only by its name.
            role = Role.SETTING if paths.leads_to_key(step) else roles.at(position)
            route = (*parent.route, position)
            leaf = Leaf(paths.extend(parent.path, step), name, child, role, route, is_boxed)
            yield leaf, inside.get(position, patterns.UNSELECTED) if is_open else progress

    @functools.cached_property
    def _with_arrays(self) -> set[int]:
        return traversal.nodes_with_arrays(self.graph)

    def _holders_for(self, also: Callable[[Value, Role], bool]) -> set[int]:
        if also not in self._holders:
            self._holders[also] = traversal.nodes_that_reach(
                self.graph, lambda value: self.is_array(value) or also(value, Role.WEIGHT)
            )
        return self._holders[also]

    def holds_arrays(self, value: Value) -> bool:
        return type(value) is Ref and (value.array >= 0 or value.node in self._with_arrays)


class ArrayNames:
    """Looks up many names among some leaves. A name that two arrays share finds neither."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self.by_name: dict[str, Leaf | None] = {}
        self._by_path: dict[str, Leaf] = {}
        for leaf in leaves:
            self._by_path[leaf.path] = leaf
            first = self.by_name.setdefault(leaf.name, leaf)
            if first is not None and first.value != leaf.value:
                self.by_name[leaf.name] = None

    def find(self, name: str, path: str | None = None) -> Leaf | None:
        """The leaf with a name, whether or not either side spells out the step into a box.

        Where the name is ambiguous, the exact `path` decides.
        """
        for spelling in (name, name + BOX_SUFFIX, without_box(name)):
            if spelling in self.by_name:
                return self.by_name[spelling] or self.at(name if path is None else path)
        return None

    def at(self, path: str) -> Leaf | None:
        """The leaf with exactly this path, or this flat key."""
        return self._by_path.get(path) or self._by_path.get(paths.key_step(path) or "")


class DocumentIndex(NameIndex):
    """The index of a document, which also knows what the document's format calls each array."""

    def __init__(self, document: Document) -> None:
        headers = document.headers
        super().__init__(
            document.graph if document.has_readable_graph else _flat_graph(headers),
            lambda number: headers[number].kind == "scalar",
            lambda number: document.arrays[number].read(),
            document.names_by_value,
        )
        self._document = document

    def select(self, select: Selection) -> dict[int, str]:
        """The arrays that `select` covers, each with what the format calls it there."""
        document = self._document
        found = self.first_paths(select)
        if document.is_flat:
            return {number: _key_in(path) for number, path in found.items()}
        if document.format in OWN_FORMATS and document.has_readable_graph:
            return found
        return {number: document.headers[number].path for number in found}


def selected_arrays(document: Document, select: Selection) -> dict[int, str]:
    """As `DocumentIndex.select`, but all the arrays are listed without decoding the graph."""
    if select is None or select in ("", ()):
        return {number: header.path for number, header in enumerate(document.headers)}
    return DocumentIndex(document).select(select)


def hint_for(name: str, known: Sequence[str]) -> str:
    """A sentence with the known names that are most like one that was not found."""
    close = difflib.get_close_matches(name, known[:5000], 3, 0.5)
    if close:
        return f"It has {', '.join(close)}."
    return f"It has names such as {', '.join(known[:3])}." if known else ""


def without_box(name: str) -> str:
    return "" if name == paths.BOXED else name.removesuffix(BOX_SUFFIX)


def flat_name(path: str) -> str:
    """A path as a flat format's name. A key of the root, such as `h.0.w`, gains no brackets."""
    if path.startswith('["') and len(paths.parse(path)) == 1:
        key = _key_in(path)
        return key if key.isprintable() and not key.startswith("[") else path
    return path or ROOT_NAME


def _key_in(step: str) -> str:
    return str(json.loads(step[1:-1])) if step.startswith('["') else step


def _flat_graph(headers: Sequence[Array]) -> Graph:
    """The arrays under their stored paths, for a file whose graph is too new to read."""
    table: Node = nodes.Dict([(header.path, Ref(array=n)) for n, header in enumerate(headers)])
    return Graph(Ref(0), (table,))  # type: ignore[arg-type]
