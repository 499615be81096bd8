"""`stand_ins=True`: which nodes cannot be built here, and a builder that keeps them as data."""

import collections
from collections.abc import Mapping
from typing import Any

from ..._format.graph import nodes, ordering
from ..._format.graph.nodes import Graph, Node, Ref
from ..kinds import stand_ins, upgrades
from ..kinds.kind import Kind, Loading
from ..kinds.table import KINDS
from ..reflect import lookup
from .build import Builder, Subgraph


def nodes_to_keep(subgraph: Subgraph, loading: Loading) -> set[int]:
    """The nodes that lack their code, and those whose making would have to use one of them."""
    stored = subgraph.graph.nodes
    missing = loading.missing
    kept = {index for index in subgraph.order if _lacks_code(stored[index], loading)}
    kept |= loading.withheld
    holders = collections.defaultdict(list)
    pending = list(kept)
    for index in subgraph.order:
        values = stored[index].values()
        for target in ordering.targets(values):
            holders[target].append(index)
        if any(type(value) is Ref and value.name in missing for value in values):
            pending.append(index)
    reached = ordering.with_all_holders(pending, holders.__getitem__)
    return kept | {i for i in reached if i not in kept and not _only_holds(stored[i], loading)}


def _lacks_code(node: Node, loading: Loading) -> bool:
    if node.own_name in loading.missing:
        return True
    # An edited function, or a codec that is not registered, is as good as missing.
    compare = KINDS[type(node)].compare
    is_code = node.names_a_site or isinstance(node, nodes.Custom)
    return bool(is_code and compare and compare(node, loading).problems)


def _only_holds(node: Node, loading: Loading) -> bool:
    """Whether the node can be built around values that are stand-ins."""
    if isinstance(node, (nodes.Object, nodes.NamedTuple)):
        cls = loading.objects[node.cls]
        is_wrapper = lookup.is_class(cls) and hasattr(cls, "__wrapped__")
        is_derived = type(getattr(node, "subclass", None)) is Ref
        return not (is_wrapper or is_derived or node.has_setstate)
    return not isinstance(node, (nodes.Codec, nodes.Lambda)) and not node.own_name


class StandInBuilder(Builder):
    """Builds a stand-in for each missing name, and for each node in `kept`."""

    def __init__(
        self,
        graph: Graph,
        loading: Loading,
        arrays: Mapping[int, Any],
        kept: set[int],
        origin: stand_ins.Origin,
    ) -> None:
        super().__init__(graph, loading, arrays)
        self._kept = set(kept)
        self._origin = origin
        for name in loading.missing:
            loading.objects[name] = stand_ins.allocate(name, self._origin)

    def _kind_of(self, index: int) -> Kind:
        if index not in self._kept:
            return super()._kind_of(index)
        stored = self._graph.nodes[index]
        node_of = self._graph.node_of
        skipped = frozenset(n for n, v in stored.named() if isinstance(node_of(v), nodes.Skipped))
        return Kind(
            record=type(stored),
            make=lambda node, loading: stand_ins.allocate(node, self._origin, skipped),
            fill=lambda stand_in, node, _: stand_ins.fill(stand_in, upgrades.without_mark(node)),
        )

    def _build_whole(self, index: int) -> Any:
        try:
            return super()._build_whole(index)
        except ImportError:  # the codec of a library that is not installed, such as pandas
            if not isinstance(self._graph.nodes[index], nodes.Codec):
                raise
            self._kept.add(index)
            return super()._build_whole(index)
