"""A live tree as a document, whose arrays are read from memory."""

from typing import Any

from msgspec import structs

from ..._arrays.live_sources import source_of
from ..._format.graph import traversal
from ..._format.manifest import Contents
from ..._io.document import Document
from . import refusals
from .encode import Encoded, attempt


def document_of_arrays(tree: Any) -> Document:
    """Leave out what `save` would refuse, unless it is data, such as a tracer or a tensor."""
    encoded, refused = attempt(tree)
    lost = [refusal for refusal in refused if refusal.is_data]
    if lost:
        raise refusals.error(lost, [], is_complete=True)
    return document_of(encoded)


def document_of(encoded: Encoded) -> Document:
    entries, shardings = encoded.table.records()
    found = traversal.array_paths(encoded.graph, encoded.graph.root)
    arrays = [
        source_of(structs.replace(entry, path=found[index]), values)
        for index, (entry, values) in enumerate(zip(entries, encoded.table.values))
    ]
    return Document(Contents(shardings=shardings), encoded.graph, arrays)
