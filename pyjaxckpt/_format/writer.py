"""Write a checkpoint in one pass: encode and hash on threads, append in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash
from msgspec import UNSET, UnsetType

from .._errors import FormatError, UnsupportedError
from .._storage.base import Buffer, Place, Write
from .._threads import cores, ordered_map
from . import boxes, container, layout, limits, ordering, paths, traversal
from . import graph as graph_rules
from .encodings import Coder
from .manifest import Array, Block, Box, Contents, Features, Manifest, Parts, Shard
from .nodes import Graph

BLOCK_BYTES = 2 << 20
_MAX_BATCH_BLOCKS = 2048
_ZEROS = bytes(container.ALIGNMENT)


class Blob(NamedTuple):
    """The values of one shard, as runs that follow each other in C order."""

    array: Array
    runs: Iterable[np.ndarray]
    box: Box | UnsetType = UNSET


def draft(contents: Contents, arrays: list[Array], graph: Graph) -> Manifest:
    """A manifest that lacks only its shards. Gives the arrays their paths.

    Refuses whatever a reader would refuse.
    """
    try:
        graph_rules.check(graph, contents.names, len(arrays))
        for index, path in traversal.array_paths(graph, graph.root).items():
            arrays[index].path = path
        layout.check_contents(contents, arrays)
        encoded = msgspec.Raw(msgspec.json.encode(graph))
        _check_manifest_size(len(encoded))
    except ordering.NodeFault as fault:
        visits = traversal.first_visits(graph, graph.root)
        where = next((path for ref, path in visits if ref.node == fault.index), "")
        message = f"cannot save {paths.shown(where)}: {fault.problem}. Leave it out with skip."
        raise UnsupportedError(message, "limit" if fault.code == "limit" else None) from None
    except FormatError as error:
        code = "limit" if error.code == "limit" else None
        raise UnsupportedError(f"cannot save this tree: {error}", code) from None
    features = Features(graph=graph_rules.features_used(graph, contents.names))
    return Manifest(**contents.content_fields(), features=features, arrays=arrays, graph=encoded)


def _check_manifest_size(size: int) -> None:
    if size > limits.MANIFEST_BYTES:
        raise UnsupportedError(
            f"cannot save this tree: its manifest is past the limit of {limits.MANIFEST_BYTES:,}"
            " bytes. Hold long lists, strings and bytes in arrays.",
            "limit",
        )


def write_file(
    place: Place,
    manifest: Manifest,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Callable[[int], None] | None = None,
) -> None:
    with place.create(sum(array.nbytes for array in manifest.arrays)) as write:
        write([container.PREAMBLE])
        _append_blobs(write, blobs, level, advance, part=-1, part_count=1)
        _append_manifest(write, manifest)


def write_part(
    place: Place,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Callable[[int], None] | None,
    *,
    part: int,
    part_count: int,
    size_hint: int,
) -> int:
    """Returns the part's size."""
    with place.create(size_hint) as write:
        write([container.PART_PREAMBLE])
        return _append_blobs(write, blobs, level, advance, part, part_count)


def write_manifest_file(directory: Place, manifest: Manifest, parts: Parts) -> None:
    manifest.parts = parts
    with directory.child(container.MANIFEST_NAME).create() as write:
        write([container.PREAMBLE])
        _append_manifest(write, manifest)


def _append_manifest(write: Write, manifest: Manifest) -> None:
    manifest.features.storage = layout.features_used(manifest)
    encoded = msgspec.json.encode(manifest)
    _check_manifest_size(len(encoded))
    write([encoded, container.trailer(encoded)])


class _Task(NamedTuple):
    blob: Blob
    is_first: bool
    values: np.ndarray | list[np.ndarray]  # bytes, or views that must be gathered


def _append_blobs(
    write: Write,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Callable[[int], None] | None,
    part: int,
    part_count: int,
) -> int:
    """Adds a shard to each blob's array. Returns the offset at which the blobs end."""
    coder = Coder()

    def encode(batch: Sequence[_Task]) -> list[tuple[_Task, Buffer, Buffer, Block]]:
        results = []
        for task in batch:
            plain = data = _gather(task.values) if type(task.values) is list else task.values
            block = Block(len(plain), "")
            if level is not None:
                block.encoding, data = coder.encode(plain, task.blob.array.dtype, level)
                block.stored = len(data) if data is not plain else 0
            block.xxh3 = xxhash.xxh3_64_hexdigest(data)
            results.append((task, plain, data, block))
        return results

    offset = len(container.PREAMBLE)
    credit = limits.FREE_DECODED_BYTES // part_count
    workers = cores()
    with closing(ordered_map(encode, _batches(blobs), workers, workers + 3)) as batches:
        for batch in batches:
            buffers = []
            for task, plain, data, block in batch:
                if credit + limits.DECODED_RATIO * len(data) < block.size:
                    # So many zeros would look like a compression bomb. One raw block pays for them.
                    data, block = plain, Block(block.size, xxhash.xxh3_64_hexdigest(plain))
                credit += limits.DECODED_RATIO * len(data) - block.size
                if task.is_first:
                    if padding := -offset % container.ALIGNMENT:
                        buffers.append(_ZEROS[:padding])
                        offset += padding
                    shard = Shard(offset, [], task.blob.box, part)
                    task.blob.array.shards.append(shard)
                shard.blocks.append(block)
                buffers.append(data)
                offset += len(data)
            write(buffers)
            if advance:
                advance(sum(block.size for _, _, _, block in batch))
    return offset


def _batches(blobs: Iterable[Blob]) -> Iterator[list[_Task]]:
    batch: list[_Task] = []
    size = 0
    for blob in blobs:
        is_first = True
        for run in blob.runs:
            for values, nbytes in _blocks(run):
                batch.append(_Task(blob, is_first, values))
                is_first, size = False, size + nbytes
                if size >= BLOCK_BYTES or len(batch) >= _MAX_BATCH_BLOCKS:
                    yield batch
                    batch, size = [], 0
    if batch:
        yield batch


def _blocks(run: np.ndarray) -> list[tuple[np.ndarray | list[np.ndarray], int]]:
    size = run.nbytes
    if run.flags.c_contiguous and run.dtype.isnative:
        data = boxes.as_bytes(run)
        if size <= BLOCK_BYTES:
            return [(data, size)] if size else []
        starts = range(0, size, BLOCK_BYTES)
        return [(data[i : i + BLOCK_BYTES], min(BLOCK_BYTES, size - i)) for i in starts]
    whole, count = Box((0,) * run.ndim, run.shape), BLOCK_BYTES // run.itemsize
    blocks: list[tuple[np.ndarray | list[np.ndarray], int]] = []
    for first in range(0, run.size, count):
        stop = min(first + count, run.size)
        views = [run[boxes.within(box, whole)] for box in boxes.run_as_boxes(whole, first, stop)]
        blocks.append((views, (stop - first) * run.itemsize))
    return blocks


def _gather(views: list[np.ndarray]) -> np.ndarray:
    """One block of an array with another layout or byte order, so that it is never copied whole."""
    raw = np.dtype(f"V{views[0].itemsize}")
    joined = np.concatenate([view.view(raw).reshape(-1) for view in views]).view(views[0].dtype)
    return boxes.as_bytes(joined if joined.dtype.isnative else joined.byteswap())
