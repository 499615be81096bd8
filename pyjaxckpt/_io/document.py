"""What every format is read into and written from: a graph, and arrays that are not read yet."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from msgspec import UNSET, structs

from .._format import layout
from .._format.graph.nodes import Graph
from .._format.manifest import Contents, Manifest, Region
from .._runtime.progress import Advance
from .._storage.base import Place
from . import writer
from .array_source import ArraySource, stored_arrays, stream_many
from .checkpoint import Checkpoint
from .opened import Opened


class Document(NamedTuple):
    """A checkpoint's tree, apart from how and where its bytes are stored."""

    contents: Contents
    graph: Graph
    arrays: Sequence[ArraySource]

    def draft(self) -> Manifest:
        """Check it against the format's rules, and give each array its path."""
        return writer.draft(self.contents, [array.header for array in self.arrays], self.graph)


def document_of(opened: Opened) -> Document:
    contents = Contents(**opened.manifest.content_fields())
    return Document(contents, opened.graph, stored_arrays(opened))


def write_document(
    document: Document, place: Place, level: int | None, advance: Advance | None = None
) -> None:
    """Write a checkpoint file in which each array is one shard."""
    shards = [(index, None) for index in range(len(document.arrays))]
    _copy(document.draft(), document.arrays, shards, place, level, advance)


def rewrite(
    checkpoint: Checkpoint, place: Place, level: int | None, advance: Advance | None = None
) -> None:
    """Change only how the bytes are stored. Shards stay, and so does a graph too new to read."""
    manifest = checkpoint.manifest
    if checkpoint.has_readable_graph:
        _ = checkpoint.graph  # so that an invalid one is not passed on
    shards = [
        (index, None if region.shape == array.shape else region)
        for index, array in enumerate(manifest.arrays)
        for region in sorted(
            (layout.region_of(array, s) for s in array.shards), key=lambda b: b.start
        )
    ]
    draft = structs.replace(manifest, parts=UNSET)
    _copy(draft, stored_arrays(checkpoint), shards, place, level, advance)


def _copy(
    draft: Manifest,
    arrays: Sequence[ArraySource],
    shards: Sequence[tuple[int, Region | None]],
    place: Place,
    level: int | None,
    advance: Advance | None,
) -> None:
    with closing(stream_many([(arrays[index], region) for index, region in shards])) as streams:
        blobs = (
            writer.Blob(index, arrays[index].header.dtype, chunks, region or UNSET)
            for (index, region), chunks in zip(shards, streams)
        )
        writer.write_file(place, draft, blobs, level, advance)
