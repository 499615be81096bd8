"""A lazy array gives what NumPy would, from any origin, and blocks never depend on the route."""

from contextlib import closing

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from support import stand_in
from support.parts import write_parts
from support.sharded_state import counting_reads

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._io import writer
from pyjaxckpt._io.array_source import ArraySource
from pyjaxckpt._io.checkpoint import Checkpoint
from pyjaxckpt._io.document import CheckpointDocument
from pyjaxckpt._storage.locate import locate
from pyjaxckpt._storage.streams import BytesPlace

pytestmark = pytest.mark.core


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_any_basic_index_agrees_with_numpy(data):
    shape = data.draw(array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    values = np.arange(np.prod(shape, dtype=int), dtype=np.int16).reshape(shape)
    index = data.draw(basic_indices(shape, allow_newaxis=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_BYTES", 14)
        (stored,) = CheckpointDocument(Checkpoint(BytesPlace(ckpt.dumps(values)))).arrays
    chunks = [chunk for chunk in np.array_split(values.reshape(-1), 3) if chunk.size]
    for lazy in (stored, ArraySource(stored.header, lambda: chunks)):
        assert type(lazy[index]) is type(values[index])
        np.testing.assert_array_equal(lazy[index], values[index], strict=True)
        np.testing.assert_array_equal(np.asarray(lazy), values, strict=True)


def test_a_row_costs_one_block(tmp_path):
    values = np.arange(6 << 20, dtype=np.float32).reshape(96, -1)
    with closing(Checkpoint(locate(write_parts(tmp_path / "a", values)))) as opened:
        (lazy,) = CheckpointDocument(opened).arrays
        with counting_reads() as sizes:
            np.testing.assert_array_equal(lazy[70], values[70])
        assert sum(sizes) == writer.BLOCK_BYTES
        np.testing.assert_array_equal(lazy[30:70:13, 5], values[30:70:13, 5])
        with pytest.raises(IndexError, match="out of bounds"):
            lazy[96]
        with pytest.raises(TypeError, match="integers, slices"):
            lazy[[1, 2]]


@pytest.mark.parametrize("compress", [False, True])
def test_every_route_gives_the_same_file(tmp_path, compress):
    # Its rows divide neither a block, nor a slab, nor a chunk.
    array = jnp.arange(1031 * 5003, dtype=jnp.float32).reshape(1031, 5003)
    from_cpu = ckpt.dumps(array, compress=compress)
    with stand_in.accelerator(8 << 20, 3 << 20, 8 << 20) as (cuts, _):
        assert ckpt.dumps(array, compress=compress) == from_cpu
    assert cuts.call_count > 1
    ckpt.save(tmp_path / "a", array, compress=not compress)
    flags = ["--compress"] if compress else []
    assert main(["convert", str(tmp_path / "a"), str(tmp_path / "b"), *flags]) == 0
    assert (tmp_path / "b").read_bytes() == from_cpu
    *full, last = ckpt.info(tmp_path / "b")._tree.arrays[0].shards[0].blocks
    assert {block.size for block in full} == {writer.BLOCK_BYTES} and last.size < writer.BLOCK_BYTES
