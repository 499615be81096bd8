"""What `replace` and `rename` change in a graph before anything in it is resolved."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ..._errors import MismatchError
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Graph
from ..reflect import lookup
from ..reflect.lookup import ABSENT

Rename: TypeAlias = Mapping[Any, Any] | None
Replace: TypeAlias = Mapping[Any, Any] | None

_WITH_FIELDS = (nodes.Object, nodes.NamedTuple, nodes.Closure)


class Given:
    """A live object of the caller's, in the place of a stored value."""

    def __init__(self, obj: Any, missing: MismatchError | None = None) -> None:
        self.obj = obj
        self.missing = missing  # for a field that the file lacks: the error if the class does too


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

    def rename_fields(self, graph: Graph) -> None:
        for index, node in enumerate(graph.nodes if self._fields else ()):
            if isinstance(node, _WITH_FIELDS) and (changes := self._changes(node.own_name)):
                graph.nodes[index] = _with_names(node, changes)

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
    for member in ("unset", "from_class"):
        if names := getattr(node, member, ()):
            members[member] = [new for name in names if (new := changes.get(name, name))]
    return structs.replace(node, **members)


def replace(graph: Graph, replacements: Replace) -> None:
    """Shorter paths go first, so that one inside another is reported and not lost."""
    edits = [(paths.parse(path), value) for path, value in (replacements or {}).items()]
    index = traversal.Index(graph)
    for steps, value in sorted(edits, key=lambda edit: len(edit[0])):
        try:
            edge = index.find(steps)[0]
        except MismatchError as error:
            holder = index.find(steps[:-1])[1]
            node = graph.node_of(holder)
            if not (isinstance(node, _WITH_FIELDS) and steps[-1].isidentifier()):
                raise
            group = node.groups[0]
            supplied = [*getattr(node, group), (steps[-1], Given(value, error))]
            graph.nodes[holder.node] = structs.replace(node, **{group: supplied})
            index.forget(holder)
            continue
        if edge is None:
            graph.root = Given(value)  # type: ignore[assignment]
            continue
        holder, position = edge
        node = graph.nodes[holder.node]
        values = list(node.values())
        values[position] = Given(value)
        graph.nodes[holder.node] = node.refill(values)
        index.forget(holder)
