"""A live tree as a document, for writing only its arrays."""

from typing import Any

from msgspec import structs

from ..._arrays.live_sources import source_of
from ..._format.graph import traversal
from ..._format.manifest import Contents
from ..._io.document import Document
from . import refusals
from .encode import Encoder


def document_of_arrays(tree: Any) -> Document:
    """What `save` would refuse is left out, unless it is data, such as a tracer or a tensor."""
    encoder = Encoder(tree, ())
    graph = encoder.encode()
    lost = [refusal for refusal in encoder.refusals if refusal.is_data]
    if lost:
        raise refusals.error(lost, [], is_complete=True)
    entries, _ = encoder.table.records()
    found = traversal.array_paths(graph, graph.root)
    arrays = [
        source_of(structs.replace(entry, path=found[index]), values)
        for index, (entry, values) in enumerate(zip(entries, encoder.table.values))
    ]
    return Document(Contents(), graph, arrays)
