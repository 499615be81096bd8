"""What `replace` and `rename` change in a graph. Each gives a new graph, and leaves the old."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ..._errors import MismatchError
from ..._format.graph import paths, traversal
from ..._format.graph.nodes import Graph
from ..kinds.kind import Given
from ..reflect import lookup
from ..reflect.lookup import ABSENT

Rename: TypeAlias = Mapping[Any, Any] | None
Replace: TypeAlias = Mapping[Any, Any] | None


class Renamed(NamedTuple):
    name: str
    holder: Any = ABSENT  # an object that the caller gave; `name` is then relative to it


class Renames:
    def __init__(self, rename: Rename) -> None:
        self._names: dict[str, Any] = {}
        self._fields: dict[str, dict[str, str | None]] = {}
        for old, new in (rename or {}).items():
            if isinstance(old, tuple) and len(old) == 2 and (new is None or isinstance(new, str)):
                owner = old[0] if isinstance(old[0], str) else lookup.plain_name(old[0])
                self._fields.setdefault(owner, {})[old[1]] = new
            elif isinstance(old, str) and _is_target(old, new):
                self._names[old] = new.__name__ if lookup.is_module(new) else new
            else:
                raise TypeError(
                    f"rename cannot map {old!r} to {new!r}. It takes 'module:Name' to an object or"
                    " to 'module:Name', 'package' to 'package', and ('module:Class', 'field') to"
                    " 'field' or None."
                )

    @property
    def objects(self) -> list[Any]:
        return [new for new in self._names.values() if not isinstance(new, str)]

    def apply(self, name: str) -> Renamed:
        """The longest match wins. Renaming a class carries its methods along."""
        for old in sorted(self._names, key=len, reverse=True):
            rest = name[len(old) :]
            if name.startswith(old) and rest[:1] in ("." if ":" in old else ".:"):
                new = self._names[old]
                return Renamed(new + rest) if isinstance(new, str) else Renamed(rest[1:], new)
        return Renamed(name)

    def rename_fields(self, graph: Graph) -> Graph:
        """The graph with its fields under their new names."""
        if not self._fields:
            return graph
        renamed = {}
        for index, node in enumerate(graph.nodes):
            changes = self._changes(node.own_name) if node.has_fields else None
            if changes:
                renamed[index] = _with_names(node, changes)
        return graph.with_nodes(renamed)

    def _changes(self, stored: str) -> dict[str, str | None]:
        """A class may be given by its stored name, its new one, or the one it gives itself."""
        name, holder = self.apply(stored)
        cls = lookup.find(name) if holder is ABSENT else holder
        spellings = (stored, name, lookup.plain_name(cls))
        return {k: v for key in spellings[::-1] for k, v in self._fields.get(key, {}).items()}


def _is_target(old: str, new: Any) -> bool:
    if isinstance(new, str):
        return (":" in old) == (":" in new)
    return lookup.is_module(new) if ":" not in old else new is not None


def _with_names(node: Any, changes: dict[str, str | None]) -> Any:
    supplied = {name for name, value in node.named() if type(value) is Given and value.missing}
    members: dict[str, Any] = {}
    for group in node.groups:
        pairs = [(changes.get(name, name), name, value) for name, value in getattr(node, group)]
        members[group] = [
            (new, value)
            for new, old, value in pairs
            if new is not None and (new == old or new not in supplied)
        ]
    for member in ("unset", "from_class", "overrides"):
        names = getattr(node, member, ())
        if names:
            members[member] = list(filter(None, (changes.get(name, name) for name in names)))
    if getattr(node, "places", ()):
        renamed = [(changes.get(name, name), where) for name, where in node.places]
        members["places"] = [(name, where) for name, where in renamed if name is not None]
    return structs.replace(node, **members)


def replace(graph: Graph, replacements: Replace) -> Graph:
    """The graph with the caller's values at the given paths."""
    edits = [(paths.parse(path), value) for path, value in (replacements or {}).items()]
    replacer = _Replacer(graph)
    # Shorter paths go first, so that a path inside another is reported and not lost.
    for steps, value in sorted(edits, key=lambda edit: len(edit[0])):
        replacer.put(steps, value)
    return replacer.result()


class _Replacer:
    """Collects replacements, so that each node is copied once however many it gets."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._index = graph, traversal.Index(graph)
        self._root: Any = graph.root
        self._replaced: defaultdict[int, dict[int, Given]] = defaultdict(dict)
        self._supplied: defaultdict[int, dict[str, Given]] = defaultdict(dict)

    def _find(self, steps: Sequence[str]) -> tuple[traversal.Edge | None, Any]:
        return traversal.find_edge(self._root, steps, self._index.table_of)

    def put(self, steps: Sequence[str], value: Any) -> None:
        try:
            edge, _ = self._find(steps)
        except MismatchError as error:
            _, holder = self._find(steps[:-1])
            node = self._graph.node_of(holder)
            if not (node and node.has_fields and steps[-1].isidentifier()):
                raise
            self._supplied[holder.node][steps[-1]] = Given(value, error)
            return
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
