"""A graph with its fields under today's names, as `rename` and `formerly` give them."""

from typing import Any

from msgspec import structs

from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Node
from ..history import HISTORIES, History
from ..kinds import upgrades
from ..kinds.kind import Given
from ..reflect import lookup
from ..reflect.classes import ClassLayouts
from . import optimiser_keys
from .optimiser_keys import Changes
from .renames import Renames


def rename_fields(graph: Graph, renames: Renames) -> Graph:
    """Rename the fields, and mark the nodes that need an `upgrade` for the builder."""
    if not renames.fields and not HISTORIES:
        return graph
    planner = _Planner(renames)
    changes: dict[int, Changes] = {}
    pending: dict[int, list[upgrades.Step]] = {}
    for index, node in enumerate(graph.nodes):
        if node.has_fields:
            changed, steps = planner.plan(node)
            if changed:
                changes[index] = changed
            if steps:
                pending[index] = steps
    if not changes and not pending:
        return graph
    mirrored = optimiser_keys.follow(graph, changes, set(pending))
    edited = {index: _with_names(graph.nodes[index], found) for index, found in changes.items()}
    for index, steps in pending.items():
        renamed = edited.get(index, graph.nodes[index])
        edited[index] = upgrades.marked(renamed, steps, mirrored.keys_in_use.get(index, {}))
    return graph.with_nodes(edited | mirrored.edited)


class _Planner:
    def __init__(self, renames: Renames) -> None:
        self._renames = renames
        self._layouts = ClassLayouts()
        self._by_name: dict[str, tuple[Any, Changes]] = {}

    def plan(self, node: Any) -> tuple[Changes, list[upgrades.Step]]:
        """The changes of names to make now, and the steps that must wait for the values."""
        if node.own_name not in self._by_name:
            self._by_name[node.own_name] = self._look_up(node.own_name)
        cls, explicit = self._by_name[node.own_name]
        if not (lookup.is_class(cls) and cls in HISTORIES and isinstance(node, nodes.Instance)):
            return explicit, []
        names = {name: name for name, _ in node.named() if name not in explicit}
        dropped = dict.fromkeys(names)
        steps: list[upgrades.Step] = []
        for history, is_older in self._due(node, cls):
            present = {*names.values(), *explicit.values()}
            # Under today's name, a field that is there beside its successor is a new one.
            fields = {
                old: new for old, new in history.fields.items() if is_older or new not in present
            }
            if steps:
                steps.append(upgrades.renaming(fields))
            else:
                moved = {old: fields.get(now, now) for old, now in names.items()}
                names = {old: now for old, now in moved.items() if now is not None}
            if history.upgrade and is_older:
                steps.append(history.upgrade)
        changed = {old: new for old, new in (dropped | names).items() if old != new}
        return {**changed, **explicit}, steps

    def _look_up(self, stored: str) -> tuple[Any, Changes]:
        """Find a stored name's class, and the fields that `rename` has under any name of it."""
        cls = self._renames.find(stored)
        given = self._renames.fields
        new_name = self._renames.apply(stored).name
        spellings = (*self._renames.spellings(stored), new_name, lookup.plain_name(cls))
        return cls, {k: v for key in spellings[::-1] for k, v in given.get(key, {}).items()}

    def _due(self, node: Any, cls: type) -> list[tuple[History, bool]]:
        """The refactors that may lie after a node, each with whether it surely does."""
        histories = HISTORIES[cls]
        spellings = self._renames.spellings(node.own_name)
        for position, history in enumerate(histories):
            if any(name in history.old_names for name in spellings):
                return [(later, True) for later in histories[position:]]
        declared = set(self._layouts[cls].field_names)
        unset = declared.intersection(getattr(node, "unset", ()))
        if declared and declared == unset.union(name for name, _ in node.fields):
            return []
        return [(history, bool(declared)) for history in histories]


def _with_names(node: Any, changes: Changes) -> Node:
    supplied = {name for name, value in node.named() if type(value) is Given and value.missing}
    members: dict[str, Any] = {}
    for group in node.groups:
        pairs = [(changes.get(name, name), name, value) for name, value in getattr(node, group)]
        members[group] = [
            (new, value)
            for new, old, value in pairs
            if new is not None and (new == old or new not in supplied)
        ]
    for member in ("unset", "from_class", "overrides", "places", "children", "keys"):
        if getattr(node, member, ()):
            renamed = (_with_name(item, changes) for item in getattr(node, member))
            members[member] = [item for item in renamed if item is not None]
    return structs.replace(node, **members)  # type: ignore[no-any-return]


def _with_name(item: str | tuple[str, Any], changes: Changes) -> Any:
    """A name, or a pair that begins with one, after the changes. None if it is dropped."""
    if isinstance(item, str):
        return changes.get(item, item)
    name = changes.get(item[0], item[0])
    return None if name is None else (name, item[1])
