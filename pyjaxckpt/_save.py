"""`save` and `dumps`."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

from . import _queue
from ._arrays import export
from ._draft import draft
from ._format import writer
from ._format.checkpoint import no_collection
from ._format.paths import TreePath
from ._progress import Progress, tracking
from ._storage.base import Place
from ._storage.locate import Location, StorageOptions, locate


def save(
    path: "Location | Place",
    tree: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    collective: bool | None = None,
    timeout: float = 600,
    storage_options: StorageOptions = None,
) -> None:
    """Write `tree` to `path`, replacing what is there atomically."""
    place = locate(path, storage_options)
    drafted = draft(tree, metadata, compress, skip)
    _queue.wait_for(place)
    with no_collection():
        pieces = drafted.table.pieces(False)
    with tracking(progress, sum(p.values.nbytes for p in pieces), "Saving") as advance:
        writer.write_file(place, drafted.manifest, export.blobs(pieces), drafted.level, advance)


def dumps(
    tree: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
) -> bytes:
    """The bytes that `save` would write to a file."""
    stream = io.BytesIO()
    save(
        stream,
        tree,
        metadata=metadata,
        compress=compress,
        skip=skip,
        progress=progress,
        collective=False,
    )
    return stream.getvalue()
