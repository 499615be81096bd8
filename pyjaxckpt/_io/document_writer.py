"""Write a document, or an open checkpoint again, as one checkpoint file."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from msgspec import UNSET, structs

from .._format import layout
from .._format.manifest import Manifest, Region
from .._runtime.progress import Advance
from .._storage.base import Place
from . import writer
from .array_source import ArraySource, stream_many
from .document import CheckpointDocument, Document


def draft_of(document: Document) -> Manifest:
    """Check a document against the format's rules, and give each array its path."""
    return writer.draft(document.contents, document.headers, document.graph)


Write = Callable[[Manifest, Iterable[writer.Blob]], None]


def to_file(place: Place, level: int | None, advance: Advance | None = None) -> Write:
    return lambda draft, blobs: writer.write_file(place, draft, blobs, level, advance)


def write_document(
    document: Document, place: Place, level: int | None, advance: Advance | None = None
) -> None:
    """Write a checkpoint file in which each array is one shard."""
    copy_joined(document, to_file(place, level, advance))


def copy_joined(document: Document, write: Write) -> None:
    shards = [(index, None) for index in range(len(document.arrays))]
    _copy(draft_of(document), document.arrays, shards, write)


def copy_sharded(document: CheckpointDocument, write: Write) -> None:
    """Change only how the bytes are stored. Shards stay, and so does a graph too new to read."""
    if document.has_readable_graph:
        _ = document.graph  # so that an invalid one is not passed on
    shards = [
        (index, None if region.shape == array.shape else region)
        for index, array in enumerate(document.headers)
        for region in sorted(
            (layout.region_of(array, shard) for shard in array.shards), key=lambda r: r.start
        )
    ]
    draft = structs.replace(document.files.manifest, parts=UNSET)
    _copy(draft, document.arrays, shards, write)


def _copy(
    draft: Manifest,
    arrays: Sequence[ArraySource],
    shards: Sequence[tuple[int, Region | None]],
    write: Write,
) -> None:
    with closing(stream_many([(arrays[index], region) for index, region in shards])) as streams:
        blobs = (
            writer.Blob(index, arrays[index].header.dtype, chunks, region or UNSET)
            for (index, region), chunks in zip(shards, streams)
        )
        write(draft, blobs)
