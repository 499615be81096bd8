"""Pair the values of a mirror in a graph with those of the model that it stands for."""

from typing import Any, NamedTuple

from ...._format.graph import nodes, paths, traversal
from ...._format.graph.nodes import Node, Ref
from ...._format.graph.values import LITERALS
from ...kinds import upgrades
from ...kinds.kind import Given
from ...libraries import OPTIMISER_STATES
from . import keys
from .following import Entry
from .places import is_box


class Twin(NamedTuple):
    model: Ref
    entries: list[Entry]  # which hold values of the graph


def of_same_classes(index: traversal.Index, mirror: Ref, model: Ref) -> Twin | None:
    """None unless the two have one structure and the same static data."""
    entries = []
    pending: list[tuple[str, Any, Any]] = [("", model, mirror)]
    seen = set()
    for name, weight, held in pending:  # which grows as we go
        node = index.node_of(weight)
        other = index.node_of(held)
        is_hole = held is None or bool(other and other.own_name.endswith(OPTIMISER_STATES.hole))
        if type(weight) is Given and held is None:
            continue
        if is_hole or node is None or type(held) is Given or node.traits.in_template != "opened":
            if weight is None and not is_hole:
                return None
            entries.append(Entry(paths.plain(name), weight, held))
        elif (weight.node, held) not in seen:
            seen.add((weight.node, held))
            inside = _inside(index, node, other)
            if inside is None:
                return None
            pending += [(paths.extend(name, step), one, two) for step, one, two in inside]
    return Twin(model, entries)


def _inside(index: traversal.Index, node: Node, other: Node | None) -> list[Any] | None:
    if other is None or (type(node), node.own_name) != (type(other), other.own_name):
        return None
    own = _stored_edges(index, node)
    theirs = _stored_edges(index, other)
    if own.keys() != theirs.keys():
        return None
    found = []
    for step, (is_static, value) in own.items():
        if not is_static:
            found.append((step, value, theirs[step][1]))
        elif _differ(index, value, theirs[step][1]):
            return None
    return found


def _stored_edges(index: traversal.Index, node: Node) -> dict[str, tuple[bool, Any]]:
    """By step, whether each value is static, and the value. Supplied ones are left out."""
    node = upgrades.without_mark(node)
    static = node.static_positions()
    return {
        step: (position in static, value)
        for position, (step, value) in enumerate(traversal.edges(index.graph, node))
        if position >= len(node.hashed_values()) and not (type(value) is Given and value.missing)
    }


def _differ(index: traversal.Index, one: Any, other: Any) -> bool:
    """Whether two static values plainly differ."""
    if Given in (type(one), type(other)) or index.is_array(one):
        return False
    node = index.node_of(one)
    if node is None:
        return bool(one != other)
    is_plain = type(node) is nodes.Tuple and LITERALS.issuperset(map(type, node.items))
    return is_plain and node != index.node_of(other)


def of_state(index: traversal.Index, mirror: Ref, model: Ref) -> Twin | None:
    """The same for an NNX `State`. None unless the model has each of its keys."""
    pairs = keys.match(index, mirror, model)
    if not pairs:
        return None
    mappings = {pair.mapping for pair in pairs}
    entries = []
    for pair in pairs:
        for step, held, box in pair.values:
            inner = keys.dictionary_of(index.graph, held)
            if inner is None or inner.node not in mappings:
                name = paths.plain(paths.extend(pair.path, step))
                entries.append(Entry(name, _array_of(index, box), held, box))
    # The rest, by which a weight that the mirror left out is told from a new one.
    for value, path in traversal.first_visits(index.graph, model):
        if index.is_array(value) or is_box(index, value):
            entries.append(Entry(f"[{path}]", _array_of(index, value), None, value))
    return Twin(model, entries)


def _array_of(index: traversal.Index, value: Any) -> Any:
    return index.table_of(value)[paths.BOXED][1] if is_box(index, value) else value
