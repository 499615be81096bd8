"""`sharding=` as a pytree: which of its shardings each path gets."""

import functools
from typing import Any, NamedTuple

from ..._arrays.targets import ShardingRule, holds_placements, is_placement
from ..._errors import MismatchError
from ..._format.graph import paths, patterns, traversal
from ..._format.graph.nodes import Graph
from ..._io.document import Document


class Placed(NamedTuple):
    """A value of the graph, all of whose arrays get one placement."""

    value: Any
    placement: Any


def placements(rule: ShardingRule, index: patterns.Tree, start: Any) -> dict[str, Placed] | None:
    """Match a pytree of placements to a graph by path. None for any other kind of rule.

    The tree's classes need not be the graph's, and one sharding may stand for a whole subtree.
    """
    if isinstance(rule, functools.partial) or not holds_placements(rule):
        return None
    found = {}
    lacking = []
    from ..encoding.describe import Describer  # which an ordinary load does not need
    from ..encoding.live_paths import LiveIndex

    live = LiveIndex(Describer().describe)
    pending = [(rule, start, "")]
    while pending:
        here, value, path = pending.pop()
        if is_placement(here):
            found[path] = Placed(value, here)
            continue
        for (step,), child in reversed(list(patterns.data_children(live, here))):
            if not (is_placement(child) or holds_placements(child)):
                continue
            try:
                match = patterns.find_one(index, value, (step,))
                pending.append((child, match.value, paths.extend(path, paths.join(match.steps))))
            except MismatchError as error:
                lacking.append(f"sharding does not fit the tree: at {paths.shown(path)}, {error}")
    if callable(rule) and not found:  # a function that happens to be a pytree
        return None
    if lacking:
        raise MismatchError(lacking[0], "sharding")
    return found


def as_function(rule: ShardingRule, document: Document, graph: Graph, start: Any) -> ShardingRule:
    """A pytree as `fn(path, struct)`, and any other rule as it is."""
    found = placements(rule, traversal.Index(graph), start)
    if found is None:
        return rule
    chosen: dict[str, Any] = {}
    for value, placement in found.values():
        for number in traversal.array_paths(graph, value):
            chosen.setdefault(document.headers[number].path, placement)
    return lambda path, struct: chosen.get(path)
