"""A stream of an array reads each block once, however the array was sharded."""

import itertools
import random

import numpy as np
import pytest
from support.sharded_state import counting_reads

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.graph.nodes import Graph, Ref
from pyjaxckpt._format.manifest import Array, Contents, Region
from pyjaxckpt._io import reader, writer
from pyjaxckpt._storage.locate import locate
from pyjaxckpt._weights.open import read_document

pytestmark = pytest.mark.core


def write_tiles(path, values, counts, level=None):
    header = Array(path="", kind="numpy", dtype=values.dtype.name, shape=values.shape, shards=[])
    draft = writer.draft(Contents(), [header], Graph(Ref(node=0), [nodes.List([Ref(array=0)])]))
    shape = tuple(extent // count for extent, count in zip(values.shape, counts))
    starts = itertools.product(*map(range, [0] * len(shape), values.shape, shape))
    blobs = [
        writer.Blob(
            0,
            header.dtype,
            [values[tuple(slice(a, a + n) for a, n in zip(start, shape))]],
            Region(start, shape),
        )
        for start in starts
    ]
    writer.write_file(locate(path), draft, blobs, level)


def streamed(path, chunk_bytes):
    def stream(document):
        with counting_reads() as sizes:
            return np.concatenate(list(document.arrays[0].chunks(chunk_bytes))), sum(sizes)

    return read_document(locate(path), stream)


@pytest.mark.parametrize("seed", range(30))
def test_each_block_is_read_once(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(writer, "BLOCK_BYTES", rng.choice([256, 1024, 4096]))
    counts = [rng.choice([2, 4]), *(rng.choice([1, 2, 8]) for _ in range(rng.randrange(3)))]
    rng.shuffle(counts)
    shape = [count * rng.choice([3, 16, 20][: 3 if len(counts) < 3 else 1]) for count in counts]
    values = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    write_tiles(tmp_path / "f", values, counts, rng.choice([None, 1]))
    flat, size = streamed(tmp_path / "f", rng.choice([40, 300, 5000]))
    np.testing.assert_array_equal(flat, values.ravel())
    assert size <= ckpt.info(tmp_path / "f").arrays["0"].stored_bytes + 64 * np.prod(counts)


def test_past_its_bound_on_memory_a_stream_reads_blocks_again(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(reader, "FILLED_AHEAD_BYTES", 3 * 1024)
    values = np.arange(1 << 13, dtype="int32").reshape(128, 64)
    write_tiles(tmp_path / "f", values, [1, 8])
    flat, size = streamed(tmp_path / "f", 1024)
    np.testing.assert_array_equal(flat, values.ravel())
    assert size == 2 * values.nbytes
