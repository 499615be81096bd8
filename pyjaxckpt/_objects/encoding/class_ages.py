"""The record of how many `formerly` entries each class of a tree has."""

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from ..._format import ages
from ..._format.graph import nodes
from ..._format.graph.nodes import Graph
from ..history import HISTORIES
from ..kinds.kind import Saving
from ..kinds.stand_ins import StandIn
from ..reflect import lookup


def record_of_names(names: Sequence[str]) -> str:
    return ages.text_of(_ages_by_name(names))


def record(
    names: list[str], graph: Graph, objects: Sequence[Any], saving: Saving
) -> dict[str, str]:
    """The member of `libraries` that holds the ages."""
    if not HISTORIES and not saving.libraries_of_stand_ins:
        return {ages.KEY: ""}
    # An instance knows better than its name, which a cell that was run again has given away.
    of_instances: dict[str, int | None] = {}
    for node, obj in zip(graph.nodes, objects):
        if isinstance(node, nodes.Instance) and getattr(node, "subclass", UNSET) is UNSET:
            age = _age_of(obj, node.cls)
            if of_instances.setdefault(node.cls, age) != age:
                of_instances[node.cls] = None
    return {ages.KEY: ages.text_of(_ages_by_name(names) | of_instances)}


def _ages_by_name(names: Sequence[str]) -> dict[str, int | None]:
    found = ((name, lookup.find(name)) for name in names)
    return {name: len(HISTORIES.get(cls, ())) for name, cls in found if lookup.is_class(cls)}


def _age_of(obj: Any, name: str) -> int | None:
    if isinstance(obj, StandIn):
        return ages.read(obj.__stored__[1].libraries).of(name)
    return len(HISTORIES.get(type(obj), ()))
