"""Carry a change of fields into the mappings that repeat a model's attribute names as keys.

The moments of an NNX optimiser are such a mirror. Left under the old keys, they would load and
then fail at the first update.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ...._errors import MismatchError
from ...._format.graph import nodes, ordering, paths, traversal
from ...._format.graph.nodes import Graph, Node
from ...libraries import MIRRORS

Changes: TypeAlias = Mapping[str, str | None]


class Pair(NamedTuple):
    """One dictionary of a mirror, with the node that it stands for."""

    mapping: int
    model: int
    path: str  # from the mirror's root
    values: list[tuple[str, Any, Any]]  # each step, with the mirror's value and the model's


def follow(graph: Graph, changes: dict[int, Changes]) -> dict[int, Node]:
    """The dictionaries whose keys change."""
    edited: dict[int, Node] = {}
    if not changes or not any(node.own_name in MIRRORS for node in graph.nodes):
        return edited
    index = traversal.Index(graph)
    visits = [
        (ref, path) for ref, path in traversal.first_visits(graph, graph.root) if ref.node >= 0
    ]
    models = [ref for ref, _ in visits if is_model(graph.nodes[ref.node])]
    for mirror, path in visits:
        if graph.nodes[mirror.node].own_name not in MIRRORS:
            continue
        matches = filter(None, (match(index, mirror, model) for model in models))
        outcomes = [_edited(graph, pairs, changes) for pairs in matches]
        if any(outcome != outcomes[0] for outcome in outcomes):
            raise MismatchError(
                f"{paths.shown(path)} is keyed by the attributes of a model, and fits several whose"
                f" fields have changed in different ways. Load with replace={{{path!r}: None}},"
                " and make it again."
            )
        edited.update(*outcomes[:1])
    return edited


def renamed_among_ties(stored: Graph, renamed: Graph) -> set[int]:
    """The edited nodes, if a mirror may have to move: it has a tied weight under its first name."""
    if renamed is stored or not any(node.own_name in MIRRORS for node in stored.nodes):
        return set()
    models = (node for node in stored.nodes if is_model(node) and node.static_positions())
    held = [n for node in models for n in ordering.targets(node.values())]
    objects = [number for number in held if stored.nodes[number].static_positions()]
    if len(set(objects)) == len(objects):
        return set()
    return {n for n, node in enumerate(stored.nodes) if renamed.nodes[n] is not node}


def is_model(node: Node) -> bool:
    return type(node) is nodes.Object and node.cls not in MIRRORS


def dictionary_of(graph: Graph, value: Any) -> Any:
    """The value itself if it is a dictionary, or the one that a mirror holds, or else None."""
    node = graph.node_of(value)
    if type(node) is nodes.Object and node.cls in MIRRORS:
        return next((v for v in node.values() if type(graph.node_of(v)) is nodes.Dict), None)
    return value if type(node) is nodes.Dict else None


def match(index: traversal.Index, mirror: Any, model: Any) -> list[Pair]:
    """Walk the two together. Empty unless the model has every key of the mirror."""
    pairs = []
    pending = [("", mirror, model)]
    seen = set()
    for path, held, counterpart in pending:
        mapping = dictionary_of(index.graph, held)
        if mapping is None or mapping.node in seen:
            continue
        seen.add(mapping.node)
        keyed = index.children(mapping)
        offered = index.children(counterpart)
        if len(keyed) > 2 * len(offered):  # it has two steps for a key, and most models are small
            return []
        steps = [step for step in keyed if not paths.leads_to_key(step)]
        # A list of NNX keeps its items as attributes, under their numbers as text.
        found = [offered.get(step, offered.get(f'["{step}"]')) for step in steps]
        if any(value is None for value in found):
            return []
        values = list(zip(steps, map(keyed.get, steps), found))
        if steps:
            pairs.append(Pair(mapping.node, counterpart.node, path, values))
        pending += [(paths.extend(path, step), one, other) for step, one, other in values]
    return pairs


def _edited(graph: Graph, pairs: list[Pair], changes: dict[int, Changes]) -> dict[int, Node]:
    edited: dict[int, Node] = {}
    for mapping, model, *_ in pairs:
        node: Any = graph.nodes[mapping]
        changed = changes.get(model, {})
        if any(key in changed for key, _ in node.items):
            items = [(changed.get(key, key), value) for key, value in node.items]
            edited[mapping] = structs.replace(node, items=[i for i in items if i[0] is not None])
    return edited
