"""Keep NNX's record of which attributes are data in step with edits to a graph."""

from collections.abc import Container, Mapping

from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Node
from ..libraries import NNX


def renamed(graph: Graph, node: Node, changes: Mapping[str, str | None]) -> dict[int, Node]:
    """The node's record, with each flag under its attribute's new name."""
    edited: dict[int, Node] = {}
    for index, flags in _flags_of(graph, node).items():
        kept = {name: flag for name, flag in flags.items() if name not in changes}
        moved = {changes[name]: flag for name, flag in flags.items() if changes.get(name)}
        edited[index] = nodes.Dict(list((kept | moved).items()))
    return edited


def reopened(graph: Graph, node: Node, names: Container[str]) -> dict[int, Node]:
    """The node's record, in which these attributes are static only if their new values are."""
    return {
        index: nodes.Dict(
            [(name, flag) for name, flag in flags.items() if flag or name not in names]
        )
        for index, flags in _flags_of(graph, node).items()
    }


def _flags_of(graph: Graph, node: Node) -> dict[int, dict[str, bool]]:
    value = dict(node.attributes).get(NNX.DATA_FLAGS) if type(node) is nodes.Object else None
    record = graph.node_of(value)
    if type(value) is not nodes.Ref or type(record) is not nodes.Dict:
        return {}
    return {value.node: {name: flag is True for name, flag in record.items if type(name) is str}}
