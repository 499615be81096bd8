"""Our own format, as a source and as a target."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice

from msgspec import UNSET, structs

from .._format import boxes, layout
from .._format.dtypes import ITEM_BYTES
from .._format.manifest import Array, Box, Contents
from .._io import reader, writer
from .._io.checkpoint import Checkpoint
from .._storage.base import Place
from .bundle import RUN_BYTES, Bundle, Tensor


def read(checkpoint: Checkpoint) -> Bundle:
    manifest = checkpoint.manifest
    tensors = [
        Tensor(_unwritten(array), functools.partial(reader.read_runs, checkpoint, array, RUN_BYTES))
        for array in manifest.arrays
    ]
    return Bundle(Contents(**manifest.content_fields()), checkpoint.graph, tensors)


def write(bundle: Bundle, place: Place, level: int | None) -> None:
    manifest = writer.draft(bundle.contents, [t.header for t in bundle.tensors], bundle.graph)
    blobs = (writer.Blob(i, t.header.dtype, t.runs()) for i, t in enumerate(bundle.tensors))
    writer.write_file(place, manifest, blobs, level)


def rewrite(
    checkpoint: Checkpoint, place: Place, level: int | None, advance: Callable[[int], None] | None
) -> None:
    """Change only how the bytes are stored. Shards stay, and so does a graph too new to read."""
    old = checkpoint.manifest
    if checkpoint.has_readable_graph:
        _ = checkpoint.graph  # do not pass an invalid one on
    new = structs.replace(
        old,
        features=structs.replace(old.features),
        parts=UNSET,
        arrays=list(map(_unwritten, old.arrays)),
    )
    plan = [
        (index, array, box, [reader.Request(array, [slab]) for slab in _slabs(array, box)])
        for index, array in enumerate(old.arrays)
        for box in sorted((layout.box_of(array, s) for s in array.shards), key=lambda b: b.start)
    ]
    requests = [request for *_, some in plan for request in some]
    with closing(reader.read_boxes(checkpoint, requests)) as results:
        blobs = (
            writer.Blob(
                index,
                array.dtype,
                (run for (run,) in islice(results, len(some))),
                UNSET if box.shape == array.shape else box,
            )
            for index, array, box, some in plan
        )
        writer.write_file(place, new, blobs, level, advance)


def _slabs(array: Array, box: Box) -> Iterator[Box]:
    for slab in boxes.slabs(box.shape, RUN_BYTES // ITEM_BYTES[array.dtype]):
        yield Box(tuple(map(sum, zip(box.start, slab.start))), slab.shape)


def _unwritten(array: Array) -> Array:
    return structs.replace(array, shards=[])
