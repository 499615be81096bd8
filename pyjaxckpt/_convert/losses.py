"""What a tree has that a file of named arrays leaves behind."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import UNSET

from .._foreign import safetensors
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._io.document import Document, Loss
from .._weights.write import Export


def losses_of_export(document: Document, export: Export, form: str) -> list[Loss]:
    lost = defaultdict(list)
    for name, array in export.arrays.items():
        header = array.header
        if header.prng:
            lost[f"the type of {header.prng} random keys (written as their data)"].append(name)
        if header.weak:
            lost["weak types"].append(name)
        if header.sharding >= 0:
            lost["shardings and devices"].append(name)
    for what, path in _beyond_arrays(document.graph):
        lost[what].append(paths.shown(path))
    losses = [Loss(what, where) for what, where in lost.items()]
    if document.graph.programs:
        losses.append(Loss("programs", [program.name for program in document.graph.programs]))
    if document.graph.source:
        losses.append(Loss("source", [name for name, _ in document.graph.source.modules]))
    if document.contents.step is not UNSET:
        losses.append(Loss("the manager's step number and metrics"))
    metadata = document.contents.metadata
    if form == "safetensors":
        return losses + safetensors.as_strings(metadata)[1]
    return [*losses, Loss("metadata", list(metadata))] if metadata else losses


def _beyond_arrays(graph: Graph) -> Iterator[tuple[str, str]]:
    """What the graph says that the names of its arrays do not, with paths."""
    with_arrays = traversal.nodes_with_arrays(graph)
    for ref, path in traversal.first_visits(graph, graph.root):
        if ref.node not in with_arrays:
            continue
        node = graph.nodes[ref.node]
        if not isinstance(node, (nodes.Dict, nodes.List)):
            yield "classes, and containers other than dictionaries and lists", path
        for step, value in traversal.edges(graph, node):
            if paths.leads_to_key(step):
                continue
            is_held = type(value) is Ref and (value.array >= 0 or value.node in with_arrays)
            if not is_held and not isinstance(graph.node_of(value), nodes.Skipped):
                yield "values that are not arrays", paths.extend(path, step)
