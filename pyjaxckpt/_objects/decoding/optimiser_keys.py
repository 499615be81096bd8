"""Carry a change of fields into the mappings that repeat a model's attribute names as keys.

The moments of an NNX optimiser are such a mirror. Left under the old keys, they would load and
then fail at the first update.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from msgspec import structs

from ..._errors import MismatchError
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Graph, Node
from ..libraries import MIRRORS

Changes: TypeAlias = Mapping[str, str | None]
Pairs: TypeAlias = list[tuple[int, int]]  # each dictionary of a mirror, with the node it stands for


class Mirrored(NamedTuple):
    edited: dict[int, Node]  # the dictionaries, with their new keys
    keys_in_use: dict[int, dict[str, set[str]]]  # by node: each mirrored name, and by which paths


def follow(graph: Graph, changes: dict[int, Changes], upgraded: set[int]) -> Mirrored:
    result = Mirrored({}, {})
    if not any(node.own_name in MIRRORS for node in graph.nodes):
        return result
    index = traversal.Index(graph)
    visits = [
        (ref, path) for ref, path in traversal.first_visits(graph, graph.root) if ref.node >= 0
    ]
    models = [ref for ref, _ in visits if _is_model(graph.nodes[ref.node])]
    for mirror, path in visits:
        if graph.nodes[mirror.node].own_name not in MIRRORS:
            continue
        matches = list(filter(None, (_match(index, mirror, model) for model in models)))
        outcomes = [_edited(graph, pairs, changes) for pairs in matches]
        if any(outcome != outcomes[0] for outcome in outcomes):
            raise MismatchError(
                f"{paths.shown(path)} is keyed by the attributes of a model, and fits several whose"
                f" fields have changed in different ways. Load with replace={{{path!r}: None}},"
                " and make it again."
            )
        result.edited.update(*outcomes[:1])
        for mapping, model in (pair for pairs in matches for pair in pairs if pair[1] in upgraded):
            keys = result.edited.get(mapping, graph.nodes[mapping]).hashed_values()
            for key in keys:
                result.keys_in_use.setdefault(model, {}).setdefault(key, set()).add(path)
    return result


def _is_model(node: Node) -> bool:
    return type(node) is nodes.Object and node.cls not in MIRRORS


def _dictionary_of(graph: Graph, value: Any) -> Any:
    """The value itself if it is a dictionary, or the one that a mirror holds, or else None."""
    node = graph.node_of(value)
    if type(node) is nodes.Object and node.cls in MIRRORS:
        return next((v for v in node.values() if type(graph.node_of(v)) is nodes.Dict), None)
    return value if type(node) is nodes.Dict else None


def _match(index: traversal.Index, mirror: Any, model: Any) -> Pairs:
    """Walk the two together. Empty unless the model has every key of the mirror."""
    pairs: Pairs = []
    pending = [(mirror, model)]
    seen = set()
    for held, counterpart in pending:
        mapping = _dictionary_of(index.graph, held)
        if mapping is None or mapping.node in seen:
            continue
        seen.add(mapping.node)
        keyed = index.children(mapping)
        offered = index.children(counterpart)
        steps = [step for step in keyed if not paths.leads_to_key(step)]
        # A list of NNX keeps its items as attributes, under their numbers as text.
        found = [offered.get(step, offered.get(f'["{step}"]')) for step in steps]
        if any(value is None for value in found):
            return []
        if steps:
            pairs.append((mapping.node, counterpart.node))
        pending += zip(map(keyed.get, steps), found)
    return pairs


def _edited(graph: Graph, pairs: Pairs, changes: dict[int, Changes]) -> dict[int, Node]:
    edited: dict[int, Node] = {}
    for mapping, model in pairs:
        node: Any = graph.nodes[mapping]
        changed = changes.get(model, {})
        if any(key in changed for key, _ in node.items):
            items = [(changed.get(key, key), value) for key, value in node.items]
            edited[mapping] = structs.replace(node, items=[i for i in items if i[0] is not None])
    return edited
