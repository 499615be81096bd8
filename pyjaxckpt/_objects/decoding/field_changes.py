"""A graph with its fields under today's names, as `rename` and `formerly` give them."""

from collections.abc import Container
from typing import Any, NamedTuple

from msgspec import structs

from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Node, Ref
from ..history import HISTORIES
from ..kinds import upgrades
from ..libraries import NNX
from ..reflect import lookup
from ..reflect.classes import ClassLayouts
from . import data_flags, due_refactors
from .due_refactors import Due
from .mirrors import keys
from .mirrors.keys import Changes
from .renames import Renames


def rename_fields(graph: Graph, renames: Renames, up_to_date: Container[int] = ()) -> Graph:
    """Rename the fields, and mark the nodes that need an `upgrade` for the builder."""
    if not (renames.fields or HISTORIES or renames.ages.listed):
        return graph
    planner = _Planner(renames)
    changes: dict[int, Changes] = {}
    pending: dict[int, upgrades.Plan] = {}
    for index, node in enumerate(graph.nodes):
        if node.has_fields and index not in up_to_date:
            changed, plan = planner.plan(node)
            if changed:
                changes[index] = changed
            if plan.steps or plan.problem:
                pending[index] = plan
    edited = keys.follow(graph, changes)
    for index, changed in changes.items():
        edited[index] = with_names(graph.nodes[index], changed)
        edited |= data_flags.renamed(graph, graph.nodes[index], changed)
    for index, plan in pending.items():
        edited[index] = upgrades.marked(edited.get(index, graph.nodes[index]), plan)
    return graph.with_nodes(edited)


class _Class(NamedTuple):
    """What a stored name stands for today."""

    cls: Any
    explicit: Changes  # the fields that `rename` has under any name of it
    recorded: Due | None


class _Planner:
    def __init__(self, renames: Renames) -> None:
        self._renames = renames
        self._layouts = ClassLayouts()
        self._by_name: dict[str, _Class] = {}

    def plan(self, node: Any) -> tuple[Changes, upgrades.Plan]:
        """The changes of names to make now, and the steps that must wait for the values."""
        cls, explicit, recorded = self._look_up(node.own_name)
        if not (lookup.is_class(cls) and isinstance(node, (nodes.Object, nodes.NamedTuple))):
            return explicit, upgrades.Plan()
        if cls not in HISTORIES:
            problem = recorded.problem if recorded else ""
            return explicit, upgrades.Plan(problem=problem or self._problem_of_structure(node))
        due = due_refactors.for_instance(node, self._layouts[cls], recorded, self._renames)
        names = {name: name for name, _ in node.named() if name not in explicit}
        dropped = dict.fromkeys(names)
        steps: list[upgrades.Step] = []
        for history in due.refactors:
            if steps:
                steps.append(upgrades.renaming(history.fields))
            else:
                moved = {old: history.fields.get(now, now) for old, now in names.items()}
                names = {old: now for old, now in moved.items() if now is not None}
            if history.upgrade:
                steps.append(history.upgrade)
        changed = {old: new for old, new in (dropped | names).items() if old != new}
        return {**changed, **explicit}, upgrades.Plan(steps, due.problem)

    def _look_up(self, stored: str) -> _Class:
        if stored not in self._by_name:
            cls = self._renames.find(stored)
            given = self._renames.fields
            new_name = self._renames.apply(stored).name
            spellings = (*self._renames.spellings(stored), new_name, lookup.plain_name(cls))
            explicit = {k: v for key in spellings[::-1] for k, v in given.get(key, {}).items()}
            is_class = lookup.is_class(cls)
            recorded = due_refactors.by_record(stored, cls, self._renames) if is_class else None
            self._by_name[stored] = _Class(cls, explicit, recorded)
        return self._by_name[stored]

    def _problem_of_structure(self, node: Any) -> str:
        """NNX's `GraphDef` has a module's class and attribute names, but no instance to upgrade."""
        held = dict(node.named()).get("type") if NNX.is_graph_definition(node.cls) else None
        if not (type(held) is Ref and held.name):
            return ""
        recorded = self._look_up(held.name).recorded
        if not (recorded and any(h.fields or h.upgrade for h in recorded.refactors)):
            return ""
        return (
            f"it is part of a split {held.name}, which has changed since. Merge it under the old"
            " code and save the module, or leave it out with replace"
        )


def with_names(node: Any, changes: Changes) -> Node:
    members: dict[str, Any] = {}
    for group in node.groups:
        pairs = ((changes.get(name, name), value) for name, value in getattr(node, group))
        members[group] = [(name, value) for name, value in pairs if name is not None]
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
