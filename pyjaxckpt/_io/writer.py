"""Write a checkpoint in one pass: encode and hash on threads, append in order."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import xxhash
from msgspec import UNSET, UnsetType, structs

from .._errors import FormatError, UnsupportedError
from .._format import container, layout, limits, regions, step_facts
from .._format.encodings import Coder
from .._format.graph import ordering, paths, rules, traversal
from .._format.graph.nodes import Graph
from .._format.manifest import (
    Array,
    Block,
    Contents,
    Features,
    Manifest,
    Parts,
    Region,
    Shard,
    total_bytes,
)
from .._runtime.gc_pause import deferred_collection
from .._runtime.progress import Advance
from .._runtime.threads import cores, ordered_map
from .._storage.base import Buffer, Place, Write

BLOCK_BYTES = 2 << 20
_SMALL_BYTES = 4096  # copying so few bytes is quicker than making a view of them
_BATCH_BLOCKS = 256  # few enough that a batch of small ones reuses memory that is in the cache
_HEAD_BYTES = 4096
_XXH3_SHORT_BYTES = 240  # past this, the 64-bit hash is the low half of the 128-bit one
_ZEROS = bytes(container.ALIGNMENT)


class Blob(msgspec.Struct, gc=False):
    """The values of one shard, on their way into a file."""

    array: int  # its index in the manifest
    dtype: str
    # Arrays whose elements follow each other in C order. Bytes are a whole shard of one block.
    chunks: Iterable[np.ndarray] | bytes
    region: Region | UnsetType = UNSET


class WrittenBlobs(msgspec.Struct, array_like=True):
    """What was written to one file. Processes send this to each other as JSON."""

    end: int  # the offset at which the blobs end, which is the size of a part
    shards: list[tuple[int, Shard]]  # each with the index of its array


class Digest(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Of the decoded bytes of a blob."""

    head: str  # of its first few, which is a quick proof of a change and never of its absence
    whole: str  # 128 bits


class _Digests:
    """Joins the hashes of blocks, as they pass in order, into a digest for each blob."""

    def __init__(self) -> None:
        self._blobs: list[tuple[str, list[str]]] = []
        self._current: Blob | None = None

    def add(self, batch: "_Batch") -> None:
        for blob, plain, block_hash in zip(batch.blobs, batch.plain, batch.hashes):
            if blob is not self._current:
                self._blobs.append((_hash_head(plain), []))
                self._current = blob
            self._blobs[-1][1].append(block_hash)

    def result(self) -> list[Digest]:
        return [
            Digest(head, xxhash.xxh3_128_hexdigest("".join(hashes).encode()))
            for head, hashes in self._blobs
        ]


def draft(contents: Contents, arrays: Sequence[Array], graph: Graph) -> Manifest:
    """Make a manifest that lacks only its shards, or refuse whatever a reader would refuse."""
    try:
        with deferred_collection():
            rules.check(graph, contents.names, len(arrays))
            found = traversal.array_paths(graph, graph.root)
            arrays = [structs.replace(array, path=found[i]) for i, array in enumerate(arrays)]
            layout.check_contents(contents, arrays)
            encoded = msgspec.Raw(msgspec.json.encode(graph))
        _check_manifest_size(len(encoded))
    except ordering.NodeFault as fault:
        where = paths.shown(traversal.path_of(graph, fault.index))
        message = f"cannot save {where}: {fault.problem}. Leave it out with skip."
        raise UnsupportedError(message, "limit" if fault.code == "limit" else None) from None
    except FormatError as error:
        code = "limit" if error.code == "limit" else None
        raise UnsupportedError(f"cannot save this tree: {error}", code) from None
    features = Features(graph=rules.features_used(graph, contents.names))
    return Manifest(**contents.content_fields(), features=features, arrays=arrays, graph=encoded)


def redraft(earlier: Manifest, contents: Contents, graph: Graph) -> Manifest:
    """The draft of a tree that differs from a checked one only in values that no rule concerns."""
    encoded = msgspec.Raw(msgspec.json.encode(graph))
    _check_manifest_size(len(encoded))
    return structs.replace(earlier, **contents.content_fields(), graph=encoded)


@deferred_collection()
def completed(draft: Manifest, files: Sequence[WrittenBlobs], save_id: str = "") -> Manifest:
    """The draft with its shards. With a `save_id`, the files are the parts of a directory."""
    shards: list[list[Shard]] = [[] for _ in draft.arrays]
    for index, shard in chain.from_iterable(file.shards for file in files):
        shards[index].append(shard)
    manifest = structs.replace(
        draft,
        arrays=[structs.replace(array, shards=own) for array, own in zip(draft.arrays, shards)],
        parts=Parts(save_id, [file.end for file in files]) if save_id else UNSET,
    )
    features = Features(layout.features_used(manifest), draft.features.graph)
    return structs.replace(manifest, features=features)


def _check_manifest_size(size: int) -> None:
    if size > limits.MANIFEST_BYTES:
        raise UnsupportedError(
            f"cannot save this tree: its manifest is past the limit of {limits.MANIFEST_BYTES:,}"
            " bytes. Hold long lists, strings and bytes in arrays.",
            "limit",
        )


def write_file(
    place: Place,
    draft: Manifest,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Advance | None = None,
) -> None:
    """Write a checkpoint as one file. `level` is None for no compression."""
    with place.create(total_bytes(draft.arrays)) as write:
        write([container.PREAMBLE])
        written = _append_blobs(write, blobs, level, advance, -1, limits.FREE_DECODED_BYTES)
        _append_manifest(write, completed(draft, [written]))


def write_part(
    place: Place,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Advance | None,
    *,
    part: int,
    part_count: int,
    size_hint: int,
) -> WrittenBlobs:
    """Write one part of a checkpoint directory."""
    with place.create(size_hint) as write:
        write([container.PART_PREAMBLE])
        credit = limits.FREE_DECODED_BYTES // part_count
        return _append_blobs(write, blobs, level, advance, part, credit)


def write_reusable_part(
    place: Place,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Advance | None,
    *,
    part: int,
    size_hint: int,
) -> tuple[WrittenBlobs, list[Digest]]:
    """Write a part that is valid beside any others, and give the digest of each blob."""
    digests = _Digests()
    with place.create(size_hint) as write:
        write([container.PART_PREAMBLE])
        written = _append_blobs(write, blobs, level, advance, part, 0, digests)
    return written, digests.result()


def digests_of(blobs: Iterable[Blob]) -> list[Digest]:
    """What `write_reusable_part` would give, with nothing written."""
    digests = _Digests()
    workers = cores()
    work = ordered_map(_hash_all, _groups(blobs), workers, workers + 1, _are_worth_a_thread)
    with closing(work) as groups:
        for batch in chain.from_iterable(groups):
            digests.add(batch)
    return digests.result()


def head_of(blob: Blob) -> str:
    """The `head` of a blob's digest. The blob is of no use afterwards."""
    first = blob.chunks if isinstance(blob.chunks, bytes) else next(_blocks(blob.chunks))[0]
    return _hash_head(_gather(first) if type(first) is list else first)


def _hash_head(first_block: Buffer) -> str:
    return xxhash.xxh3_64_hexdigest(first_block[:_HEAD_BYTES])


def write_manifest_file(directory: Place, manifest: Manifest, is_exclusive: bool = False) -> None:
    """Commit a checkpoint directory whose parts are all in place."""
    file = directory.child(container.MANIFEST_NAME)
    with (file.exclusive() if is_exclusive else file).create() as write:
        write([container.PREAMBLE])
        _append_manifest(write, manifest)


def _append_manifest(write: Write, manifest: Manifest) -> None:
    encoded = step_facts.encode_manifest(manifest)
    _check_manifest_size(len(encoded))
    write([encoded, container.trailer(encoded)])


class _Batch:
    """Blocks that follow each other in the file."""

    def __init__(self) -> None:
        self.blobs: list[Blob] = []  # of each block
        self.plain: list[Any] = []  # bytes, or a list of views that must be gathered
        self.stored: list[Buffer] = []
        self.blocks: list[Block] = []
        self.hashes: list[str] = []  # 128 bits of each plain block, if digests are wanted
        self.size = 0

    def is_worth_a_thread(self) -> bool:
        """Work on small blocks holds the interpreter lock, so a thread only adds hand-overs."""
        return self.size >= _SMALL_BYTES * len(self.blobs)


def _append_blobs(
    write: Write,
    blobs: Iterable[Blob],
    level: int | None,
    advance: Advance | None,
    part: int,
    credit: int,  # this file's share of the decoded bytes that rule Z5 allows for free
    digests: _Digests | None = None,
) -> WrittenBlobs:
    shards: list[tuple[int, Shard]] = []
    coder = Coder()
    offset = len(container.PREAMBLE)
    current = None
    encode = functools.partial(_encode, coder, level, digests is not None)
    workers = cores()
    work = ordered_map(encode, _batches(blobs), workers, workers + 3, _Batch.is_worth_a_thread)
    with closing(work) as batches:
        for batch in batches:
            buffers = []
            for blob, plain, data, block in zip(
                batch.blobs, batch.plain, batch.stored, batch.blocks
            ):
                if level is not None:
                    if credit + limits.DECODED_RATIO * len(data) < block.size:
                        # The format limits how well a file may compress (rule Z5). A block that
                        # is left raw raises that limit for the ones that follow.
                        data = plain
                        block = Block(block.size, xxhash.xxh3_64_hexdigest(plain))
                    credit += limits.DECODED_RATIO * len(data) - block.size
                if blob is current:
                    shards[-1][1].blocks.append(block)
                else:
                    padding = -offset % container.ALIGNMENT
                    if padding:
                        buffers.append(_ZEROS[:padding])
                        offset += padding
                    shards.append((blob.array, Shard(offset, [block], blob.region, part)))
                    current = blob
                buffers.append(data)
                offset += len(data)
            write(buffers if batch.is_worth_a_thread() else [b"".join(buffers)])
            if digests:
                digests.add(batch)
            if advance:
                advance(batch.size)
    return WrittenBlobs(offset, shards)


def _groups(blobs: Iterable[Blob]) -> Iterator[list[_Batch]]:
    """Hashing one batch takes too little time to hand it to a thread."""
    batches = _batches(blobs)
    return iter(lambda: list(islice(batches, 4)), [])


def _are_worth_a_thread(batches: list[_Batch]) -> bool:
    return any(batch.is_worth_a_thread() for batch in batches)


def _hash_all(batches: list[_Batch]) -> list[_Batch]:
    for batch in batches:
        _gather_and_hash(batch, True)
    return batches


def _gather_and_hash(batch: _Batch, wants_hashes: bool) -> None:
    batch.plain = [_gather(data) if type(data) is list else data for data in batch.plain]
    if wants_hashes:
        batch.hashes = list(map(xxhash.xxh3_128_hexdigest, batch.plain))


def _checksum_from(plain: Buffer, block_hash: str) -> str:
    return block_hash[16:] if len(plain) > _XXH3_SHORT_BYTES else xxhash.xxh3_64_hexdigest(plain)


def _encode(coder: Coder, level: int | None, wants_hashes: bool, batch: _Batch) -> _Batch:
    _gather_and_hash(batch, wants_hashes)
    if level is None:
        checksums = (
            map(_checksum_from, batch.plain, batch.hashes)
            if wants_hashes
            else map(xxhash.xxh3_64_hexdigest, batch.plain)
        )
        batch.stored = batch.plain
        batch.blocks = list(map(Block, map(len, batch.plain), checksums))
        return batch
    for blob, plain in zip(batch.blobs, batch.plain):
        encoding, data = coder.encode(plain, blob.dtype, level)
        stored = 0 if encoding == "raw" else len(data)
        batch.stored.append(data)
        batch.blocks.append(Block(len(plain), xxhash.xxh3_64_hexdigest(data), encoding, stored))
    return batch


def _batches(blobs: Iterable[Blob]) -> Iterator[_Batch]:
    batch = _Batch()
    for blob in blobs:
        chunks = blob.chunks
        blocks = ((chunks, len(chunks)),) if isinstance(chunks, bytes) else _blocks(chunks)
        for data, length in blocks:
            batch.blobs.append(blob)
            batch.plain.append(data)
            batch.size += length
            if batch.size >= BLOCK_BYTES or len(batch.blobs) == _BATCH_BLOCKS:
                yield batch
                batch = _Batch()
    if batch.blobs:
        yield batch


def _blocks(chunks: Iterable[np.ndarray]) -> Iterator[tuple[Buffer | list[np.ndarray], int]]:
    """Cut a shard into blocks, each with its size, at fixed offsets however it was chunked.

    So a tree gives the same file from a CPU, from an accelerator and through `convert`.
    """
    views: list[np.ndarray] = []
    filled = 0
    for chunk in chunks:
        first = 0
        item_bytes = chunk.itemsize
        while first < chunk.size:
            stop = min(chunk.size, first + (BLOCK_BYTES - filled) // item_bytes)
            views += _views(chunk, first, stop)
            filled += (stop - first) * item_bytes
            first = stop
            if filled == BLOCK_BYTES:
                yield _without_copy(views), filled
                views = []
                filled = 0
    if views:
        yield _without_copy(views), filled


def _views(chunk: np.ndarray, first: int, stop: int) -> list[np.ndarray]:
    """Views that hold the elements from `first` to `stop`, in C order."""
    if stop - first == chunk.size:
        return [chunk]
    if chunk.flags.c_contiguous:
        return [chunk.reshape(-1)[first:stop]]
    whole = Region((0,) * chunk.ndim, chunk.shape)
    return [
        chunk[regions.within(region, whole)]
        for region in regions.range_as_regions(whole, first, stop)
    ]


def _without_copy(views: list[np.ndarray]) -> Buffer | list[np.ndarray]:
    """A block's bytes if they are cheap to get, or else its views, for a thread to gather."""
    view = views[0]
    if len(views) > 1 or not view.dtype.isnative:
        return views
    if view.nbytes < _SMALL_BYTES:
        return view.tobytes()
    return regions.as_bytes(view) if view.flags.c_contiguous else views


def _gather(views: list[np.ndarray]) -> np.ndarray:
    """Copy one block together. An array of any layout or byte order is never copied whole."""
    raw = np.dtype(f"V{views[0].itemsize}")
    joined = np.concatenate([view.view(raw).reshape(-1) for view in views]).view(views[0].dtype)
    return regions.as_bytes(joined if joined.dtype.isnative else joined.byteswap())
