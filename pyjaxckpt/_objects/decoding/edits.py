"""What `replace` changes in a graph. It gives a new graph, and leaves the old."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import structs

from ..._errors import MismatchError
from ..._format.graph import paths, patterns, traversal
from ..._format.graph.nodes import Graph
from ..kinds.kind import Given

Replace: TypeAlias = Mapping[Any, Any] | None


def replace(index: traversal.Index, replacements: Replace) -> Graph:
    """The index's graph with the caller's values at the given paths. It uses the index up."""
    edits = [(paths.parse(path), value) for path, value in (replacements or {}).items()]
    replacer = _Replacer(index)
    # Shorter paths go first, so that a path inside another is reported and not lost.
    for steps, value in sorted(edits, key=lambda edit: len(edit[0])):
        replacer.put(steps, value)
    return replacer.result()


class _Replacer:
    """Collects replacements, so that each node is copied once however many it gets."""

    def __init__(self, index: traversal.Index) -> None:
        self._index = index
        self._graph = index.graph
        self._root: Any = index.graph.root
        self._replaced: defaultdict[int, dict[int, Given]] = defaultdict(dict)
        self._supplied: defaultdict[int, dict[str, Given]] = defaultdict(dict)

    def put(self, steps: Sequence[str], value: Any) -> None:
        try:
            steps = patterns.find_one(self._index, self._root, steps).steps
        except MismatchError as error:
            holder = patterns.find_one(self._index, self._root, steps[:-1]).value
            node = self._graph.node_of(holder)
            if not (node and node.has_fields and steps[-1].isidentifier()):
                raise
            self._supplied[holder.node][steps[-1]] = Given(value, error)
            return
        edge, _ = traversal.find_edge(self._root, steps, self._index.table_of)
        if edge is None:
            self._root = Given(value)
            return
        holder, position = edge
        self._replaced[holder.node][position] = given = Given(value)
        # Later paths must not lead into what has been replaced.
        self._index.table_of(holder)[steps[-1]] = position, given

    def result(self) -> Graph:
        changed: dict[int, Any] = {}
        for index, givens in self._replaced.items():
            node = self._graph.nodes[index]
            changed[index] = node.refill([givens.get(i, v) for i, v in enumerate(node.values())])
        for index, supplied in self._supplied.items():
            node = changed.get(index, self._graph.nodes[index])
            group = node.groups[0]
            pairs = [*getattr(node, group), *supplied.items()]
            changed[index] = structs.replace(node, **{group: pairs})
        return Graph(self._root, self._graph.with_nodes(changed).nodes)
