"""What `replace` changes in a graph. It gives a new graph, and leaves the old.

A path may use the file's field names or today's. Each is tried on the file's graph first, so that
the value which it replaces is never needed, and then on the graph with today's names.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ..._errors import MismatchError
from ..._format.graph import paths, patterns, traversal
from ..._format.graph.nodes import Graph, Node, Ref
from ..kinds.boxes import is_array
from ..kinds.kind import Given
from ..libraries import OPTIMISER_STATES
from . import data_flags
from .mirrors.places import is_box, is_state

Replace: TypeAlias = Mapping[Any, Any] | None


class Placed(NamedTuple):
    holder: int
    given: Given
    stored: Any


class Edit(NamedTuple):
    """One entry of `replace`, with what has come of it so far."""

    steps: tuple[str, ...]
    value: Any
    error: MismatchError | None  # to raise if it is never used
    placed: Sequence[Placed] = ()


def replace(index: traversal.Index, replacements: Replace) -> tuple[Graph, list[Edit]]:
    """The index's graph with the caller's values at the file's paths. It uses the index up."""
    given = [(paths.parse_pattern(path), value) for path, value in (replacements or {}).items()]
    replacer = Replacer(index)
    edits = []
    # Shorter paths go first, so that a path inside another is reported and not lost.
    for steps, value in sorted(given, key=lambda edit: len(edit[0])):
        try:
            edits.append(Edit(steps, value, None, replacer.put(steps, value)))
        except MismatchError as error:
            edits.append(Edit(steps, value, error))
    return replacer.result(), edits


def way_to(index: traversal.Index, steps: Sequence[str]) -> Iterator[tuple[Ref, str]]:
    """Each node on a path, with the step that leaves it, as far as the path leads."""
    value: Any = index.graph.root
    with contextlib.suppress(MismatchError):
        for step in steps:
            if index.node_of(value) is None:
                return
            yield value, step
            value = patterns.find_one(index, value, [step]).value


def is_in_mirror(index: traversal.Index, steps: Sequence[str]) -> bool:
    way = way_to(index, steps)
    return any(
        is_state(index.node_of(ref)) and OPTIMISER_STATES.is_mirror(step) for ref, step in way
    )


class Replacer:
    """Collects replacements, so that each node is copied once however many it gets."""

    def __init__(self, index: traversal.Index) -> None:
        self._index = index
        self._graph = index.graph
        self._root: Any = index.graph.root
        self._replaced: defaultdict[int, dict[int, Any]] = defaultdict(dict)
        self._supplied: defaultdict[int, dict[str, Given]] = defaultdict(dict)
        self._touched: defaultdict[int, set[str]] = defaultdict(set)

    def put(self, steps: Sequence[str], value: Any) -> list[Placed]:
        """Put a value at each place that a path or a pattern names."""
        placed = []
        for match in self._matches(steps):
            is_for_box = is_array(value) and is_box(self._index, match.value)
            placed += self._put_at(
                (*match.steps, paths.BOXED) if is_for_box else match.steps, value
            )
        return placed

    def supply(self, holder: int, name: str, given: Given) -> None:
        """Give an object a field that the file lacks."""
        self._supplied[holder][name] = given

    def take_back(self, placed: Placed) -> None:
        for position, value in enumerate(self._graph.nodes[placed.holder].values()):
            if value is placed.given:
                self._replaced[placed.holder][position] = placed.stored

    def _matches(self, steps: Sequence[str]) -> list[patterns.Match]:
        if not patterns.has_wildcards(steps):
            return [patterns.find_one(self._index, self._root, steps)]
        found = patterns.Selector(self._index, self._root, [steps]).checked().matches()
        # A value for some weights is no value for their moments.
        found = [match for match in found if not is_in_mirror(self._index, match.steps)] or found
        ends = {match.steps for match in found}
        return [m for m in found if not any(m.steps[:n] in ends for n in range(len(m.steps)))]

    def _put_at(self, steps: Sequence[str], value: Any) -> list[Placed]:
        edge, stored = traversal.find_edge(self._root, steps, self._index.table_of)
        if edge is None:
            self._root = Given(value)
            return []
        for ref, step in way_to(self._index, steps):
            self._touched[ref.node].add(paths.plain(step))
        holder, position = edge
        self._replaced[holder.node][position] = given = Given(value)
        # Later paths must not lead into what has been replaced.
        self._index.table_of(holder)[steps[-1]] = position, given
        return [Placed(holder.node, given, stored)]

    def changed_nodes(self) -> dict[int, Node]:
        changed: dict[int, Any] = {}
        for index, names in self._touched.items():
            changed |= data_flags.reopened(self._graph, self._graph.nodes[index], names)
        for index, givens in self._replaced.items():
            node = self._graph.nodes[index]
            changed[index] = node.refill([givens.get(i, v) for i, v in enumerate(node.values())])
        for index, supplied in self._supplied.items():
            node = changed.get(index, self._graph.nodes[index])
            group = node.groups[0]
            pairs = [*getattr(node, group), *supplied.items()]
            changed[index] = structs.replace(node, **{group: pairs})
        return changed

    def result(self) -> Graph:
        return Graph(self._root, self._graph.with_nodes(self.changed_nodes()).nodes)
