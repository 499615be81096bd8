"""The part of `replace` that must wait for today's field names, or for the upgrades."""

import contextlib
import fnmatch
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._errors import MismatchError
from ..._format.graph import ordering, paths, patterns, traversal
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.values import LITERALS
from ..kinds import upgrades
from ..kinds.kind import Given
from ..reflect import lookup
from ..reflect.classes import ClassLayout, ClassLayouts
from .build import Subgraph
from .copying import Copier, Original
from .edits import Edit, Replacer, is_in_mirror, way_to
from .renames import Renames


class LateEdits(NamedTuple):
    graph: Graph
    supplied: set[int]  # the nodes that were given a field
    after_build: list[Edit]
    errors: list[MismatchError]


def under_new_names(graph: Graph, edits: Sequence[Edit], renames: Renames) -> LateEdits:
    """Go on with the edits in a graph whose fields have been renamed."""
    if not edits:
        return LateEdits(graph, set(), [], [])
    return _Planner(graph, renames).plan(edits)


class _Planner:
    def __init__(self, graph: Graph, renames: Renames) -> None:
        self._index = traversal.Index(graph)
        self._nodes = graph.nodes
        self._has_upgrades = any(map(upgrades.is_marked_node, graph.nodes))
        self._renames = renames
        self._layouts = ClassLayouts()
        self._replacer = Replacer(self._index)
        self._last: defaultdict[int, dict[str, Any]] = defaultdict(dict)  # set after an upgrade
        self._found = LateEdits(graph, set(), [], [])

    def plan(self, edits: Sequence[Edit]) -> LateEdits:
        for edit in edits:
            (self._plan_pattern if patterns.has_wildcards(edit.steps) else self._plan_path)(edit)
        graph = self._replacer.result()
        last = {n: upgrades.with_last(graph.nodes[n], values) for n, values in self._last.items()}
        return self._found._replace(graph=graph.with_nodes(last))

    def _plan_path(self, edit: Edit) -> None:
        way = list(way_to(self._index, edit.steps))
        upgraded = [(ref.node, step) for ref, step in way if self._is_upgraded(ref.node)]
        holder = way[-1][0].node if way and len(way) == len(edit.steps) else None
        if edit.placed and not self._leads_to(edit.steps, edit.placed[0].given):
            return  # the path is the file's, and a field on it has been renamed
        if upgraded and self._has_today(*upgraded[0]):
            self._put_after_upgrade(edit)
            if holder == upgraded[0][0]:
                self._last[upgraded[0][0]][edit.steps[-1]] = edit.value
                return
            if holder is not None and edit.error and self._lacks(holder, edit.steps[-1]):
                self._supply(holder, edit)
            self._found.after_build.append(edit)
        elif edit.error:
            try:
                self._replacer.put(edit.steps, edit.value)
            except MismatchError:
                if holder is None or not self._supply(holder, edit):
                    self._found.errors.append(edit.error)

    def _leads_to(self, steps: Sequence[str], given: Given) -> bool:
        try:
            value = patterns.find_one(self._index, self._index.graph.root, steps).value
        except MismatchError:
            return False
        return (
            value is given or self._index.table_of(value).get(paths.BOXED, (-1, None))[1] is given
        )

    def _plan_pattern(self, edit: Edit) -> None:
        is_used = edit.error is None
        if self._has_upgrades:
            self._put_after_upgrade(edit)
        else:
            with contextlib.suppress(MismatchError):
                is_used |= bool(self._replacer.put(edit.steps, edit.value))
        for holder in self._lacking(edit.steps):
            is_used |= self._supply(holder, edit)
        if self._has_upgrades:
            self._found.after_build.append(edit._replace(error=None) if is_used else edit)
        elif edit.error and not is_used:
            self._found.errors.append(edit.error)

    def _put_after_upgrade(self, edit: Edit) -> None:
        """Let the upgrade see the file's own number or array, though not a replaced object."""
        for placed in edit.placed:
            names = [n for n, v in self._nodes[placed.holder].named() if v is placed.given]
            stored = placed.stored
            is_plain = type(stored) is not Ref or (stored.node < 0 and not stored.name)
            is_consumed = self._is_upgraded(placed.holder) and not all(
                self._has_today(placed.holder, name) for name in names
            )
            is_late = not patterns.has_wildcards(edit.steps) or self._is_upgraded(placed.holder)
            if is_plain and is_late and not is_consumed:
                self._replacer.take_back(placed)

    def _is_upgraded(self, number: int) -> bool:
        return upgrades.is_marked_node(self._nodes[number])

    def _layout_of(self, number: int) -> ClassLayout | None:
        name = self._nodes[number].own_name
        cls: Any = self._renames.find(name) if name else None
        return self._layouts[cls] if lookup.is_class(cls) else None

    def _has_today(self, number: int, name: str) -> bool:
        layout = self._layout_of(number)
        if layout is None:
            return False
        if layout.defaults:
            return name in layout.defaults
        return layout.mentions(name)

    def _lacks(self, number: int, name: str) -> bool:
        return name not in self._index.table_of(Ref(number)) and self._has_today(number, name)

    def _supply(self, holder: int, edit: Edit) -> bool:
        name = edit.steps[-1]
        if not (self._nodes[holder].has_fields and name.isidentifier()):
            return False
        if self._is_upgraded(holder):
            if not self._has_today(holder, name):
                return False
            self._last[holder][name] = edit.value
            return True
        error = edit.error or patterns.matches_nothing(
            self._index, self._index.graph.root, edit.steps
        )
        self._replacer.supply(holder, name, Given(edit.value, error))
        self._found.supplied.add(holder)
        return True

    def _lacking(self, steps: tuple[str, ...]) -> list[int]:
        """The objects that a pattern's last step is a field of, though the file lacks it."""
        graph = self._index.graph
        is_any_depth = steps[-2:-1] == (paths.ANY_STEPS,)
        found = {}
        for match in patterns.Selector(self._index, graph.root, [steps[:-1]]).matches():
            start = paths.join(match.steps)
            inside = traversal.first_visits(graph, match.value, start)
            for ref, path in inside if is_any_depth else [(match.value, start)]:
                layout = self._layout_of(ref.node) if graph.node_of(ref) else None
                # A class that declares no fields may mention a name for any reason.
                if layout is None or (is_any_depth and not layout.defaults):
                    continue
                if self._lacks(ref.node, steps[-1]):
                    found[ref.node] = is_in_mirror(self._index, (*paths.parse(path), steps[-1]))
        return [number for number, is_mirror in found.items() if not is_mirror]


def after_build(tree: Any, edits: Sequence[Edit], select: tuple[str, ...]) -> Any:
    """A copy of the loaded tree, with the values whose places only an upgrade has made."""
    from ..encoding.template import encode_template  # which an ordinary load does not need

    template = encode_template(tree)
    replacer = Replacer(traversal.Index(template.graph))
    for edit in edits:
        steps = _inside_selection(edit.steps, select)
        try:
            if steps:
                replacer.put(steps, edit.value)
        except MismatchError:
            is_lost = edit.error or not patterns.has_wildcards(edit.steps)
            if is_lost:
                raise
    edited = replacer.changed_nodes()
    graph = template.graph.with_nodes(edited)
    changed = {
        *edited,
        *traversal.nodes_that_reach(graph, lambda v: type(v) is Ref and v.node in edited),
    }
    if not changed:
        return tree
    originals = {n: Original(template.live.objects[n], template.live.values_of(n)) for n in changed}
    copies = {}
    for number in changed:
        values = zip(graph.nodes[number].values(), originals[number].values)
        copies[number] = graph.nodes[number].refill(
            [v if _is_settled(v, changed) else Given(live) for v, live in values]
        )
    graph = graph.with_nodes(copies)

    def explain(index: int) -> tuple[str, str]:
        return paths.shown(traversal.path_of(graph, index)), "Set the value after the load."

    return Copier(graph, originals).build(Subgraph(graph, graph.root), explain)


def _is_settled(value: Any, changed: set[int]) -> bool:
    is_copied = not changed.isdisjoint(ordering.targets([value]))
    return is_copied or type(value) is Given or type(value) in LITERALS


def _inside_selection(steps: tuple[str, ...], select: tuple[str, ...]) -> tuple[str, ...]:
    """What is left of a pattern beneath the selected path. Empty if it leads elsewhere."""
    for position, step in enumerate(select):
        pattern = steps[position] if position < len(steps) else ""
        if pattern == paths.ANY_STEPS:
            return steps[position:]
        if pattern != step and not (
            paths.is_wildcard(pattern) and fnmatch.fnmatchcase(step, pattern)
        ):
            return ()
    return steps[len(select) :]
