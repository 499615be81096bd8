"""Transfers to and from accelerators. Without one, CPU arrays stand in."""

import contextlib
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import stand_in
from support.bits import JAX_DTYPES, assert_same, patterns
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._arrays import host_values, jax_internals, transfers

pytestmark = pytest.mark.core

SLAB = 4000


@pytest.fixture
def slab_counts():
    with stand_in.accelerator(2 * SLAB, SLAB, 3 * SLAB) as calls:
        yield lambda: tuple(mock.call_count for mock in calls)


def test_downloads_run_ahead_by_the_budget(slab_counts):
    started = []

    def arrays(sizes):
        for size in sizes:
            started.append(size)
            yield jnp.zeros(size, jnp.uint8)

    def lead(sizes):
        started.clear()
        return [len(started) - 1 - i for i, _ in enumerate(transfers.to_host(arrays(sizes)))]

    assert lead([SLAB] * 7) == [3, 3, 3, 3, 2, 1, 0]
    assert lead([10 * SLAB] * 3) == [1, 1, 0]
    assert max(lead([1] * 1000)) == 256


def test_uploads_are_awaited_past_the_budget(slab_counts):
    class Upload:
        is_done = False

        def block_until_ready(self):
            self.is_done = True

    uploads, started = transfers.Uploads(), [Upload() for _ in range(5)]
    for upload in started:
        uploads.note(upload, SLAB)
    assert [upload.is_done for upload in started] == [True, False, False, False, False]


@pytest.mark.parametrize("dtype", JAX_DTYPES, ids=str)
def test_slabs_keep_every_bit(slab_counts, dtype):
    values = patterns(dtype, (70, 500 // dtype.itemsize))
    with jax.enable_x64():
        array = jax.device_put(values)
    data = ckpt.dumps(array)  # with x64 off again
    assert_same(ckpt.loads(data, arrays="numpy"), values)
    with jax.enable_x64():
        assert_same(ckpt.loads(data), array)
    assert slab_counts() == ((0, 0) if jax_internals.is_packed(dtype) else (9, 9))


@pytest.mark.parametrize("dtype", JAX_DTYPES, ids=str)
def test_a_background_save_keeps_every_bit(slab_counts, monkeypatch, tmp_path, dtype):
    monkeypatch.setattr(host_values, "_COPY_BYTES", 1008)
    values = [patterns(dtype, shape) for shape in [(), (2000 // dtype.itemsize,), (9, 1000)]]
    with jax.enable_x64():
        arrays = jax.device_put(values)
    future = ckpt.save_async(tmp_path / "file", [*arrays, values[1]])
    for array in arrays:
        array.delete()
    future.result()
    loaded = ckpt.load(tmp_path / "file", arrays="numpy")
    for got, expected in zip(loaded, [*values, values[1]], strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize("failing", ["at once", "on arrival"])
def test_a_save_does_without_page_locked_memory(slab_counts, monkeypatch, failing):
    class Exhausted:
        def __init__(self, array):
            tries.append(array)
            if failing == "at once":
                self.__array__()

        def __array__(self, *arguments, **options):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(transfers, "_is_worth_pinning", lambda array: True)
    monkeypatch.setattr(transfers, "_pinned", Exhausted)
    tree, tries = [jnp.full(1000, i) for i in range(20)], []
    for got, expected in zip(trip(tree), tree, strict=True):
        assert_same(got, expected)
    assert len(tries) == (1 if failing == "at once" else 4)


@pytest.mark.parametrize("shape", [(5001,), (3, 2500), (2, 3, 5, 400), (1, 2001, 1), (2000,)])
@pytest.mark.parametrize("compress", [False, True])
def test_slabs_of_any_shape_among_other_leaves(slab_counts, shape, compress):
    large = jnp.arange(math.prod(shape), dtype=jnp.float32).reshape(shape)
    tree = [jnp.ones(3), large, np.arange(9000), jnp.zeros((0, 4)), -large, np.float32(2)]
    for got, expected in zip(ckpt.loads(ckpt.dumps(tree, compress=compress)), tree, strict=True):
        assert_same(got, expected)
    assert all(slab_counts()) == (large.nbytes > 2 * SLAB)


@pytest.mark.parametrize("private_route", [True, False])
def test_slabs_keep_weak_types_keys_and_commitment(slab_counts, monkeypatch, private_route):
    if not private_route:
        monkeypatch.setattr(jax_internals.quick_put, "works", False)
    keys = jax.random.split(jax.random.key(1), 2000)
    tree = [jnp.full(3000, 0.5), jax.device_put(jnp.arange(3000), jax.devices()[0]), keys]
    for got, expected in zip(trip(tree), tree, strict=True):
        assert (got.aval, got.committed) == (expected.aval, expected.committed)
        assert got.sharding == expected.sharding
        assert (got == expected).all()
    assert slab_counts() == (10, 10)


def test_slabs_are_cast_counted_and_loaded_into_a_template(slab_counts, tmp_path):
    array, path, reports = jnp.linspace(0, 1, 9000), tmp_path / "file", []
    ckpt.save(path, {"w": array})
    expected = jnp.asarray(np.asarray(array).astype(jnp.bfloat16))
    cast = ckpt.load(path, dtype="bfloat16", mmap=True, progress=lambda *at: reports.append(at))
    assert_same(cast["w"], expected)
    assert reports[-1] == (array.nbytes, array.nbytes)
    assert_same(ckpt.load_into(path, {"w": jnp.zeros(9000)})["w"], array)
    assert slab_counts() == (9, 5 + 9)


def test_slabs_compile_once_for_a_shape(slab_counts, caplog):
    first, second = jnp.zeros((41, 250)), jnp.ones((41, 250))
    with jax.log_compiles():
        trip(first)
        assert caplog.text.count("Compiling") == 5  # a blank, and two sizes of cut and of paste
        trip(second)
        assert caplog.text.count("Compiling") == 5


MODES = {
    "debug_nans": lambda: jax.debug_nans(True),
    "debug_infs": lambda: jax.debug_infs(True),
    "disable_jit": jax.disable_jit,
    "mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("x",))),
    "guard": lambda: jax.transfer_guard("disallow"),
}


@pytest.mark.parametrize("mode", MODES)
def test_slabs_move_in_any_mode(slab_counts, mode):
    array = jnp.array([np.nan, np.inf, 1] * 1000)
    with MODES[mode]():
        loaded = trip(array)
    assert_same(loaded, array)
    assert (loaded.sharding, slab_counts()) == (array.sharding, (3, 3))


def test_slabs_move_while_a_function_is_traced(slab_counts):
    array = jnp.arange(3000.0)
    assert_same(jax.jit(lambda x: x + trip(array))(array), 2 * array)
    assert slab_counts() == (3, 3)


@pytest.mark.parametrize("level", ["disallow", "disallow_explicit"])
@pytest.mark.parametrize("standing_in", [False, True])
def test_the_transfer_guard_lets_saves_and_loads_through(tmp_path, level, standing_in):
    tree, loss = {"w": jnp.arange(4.0), "key": jax.random.key(3)}, jnp.float32(0.5)
    path = tmp_path / "file"
    device = stand_in.accelerator(SLAB, SLAB, SLAB) if standing_in else contextlib.nullcontext()
    with device, jax.transfer_guard(level), ckpt.Manager(tmp_path / "run") as manager:
        ckpt.save(path, tree, metadata={"loss": loss})
        ckpt.save_async(path, tree).result()
        manager.save(1, tree, metrics={"loss": loss}).result()
        results = [ckpt.load(path), ckpt.load_into(path, tree), manager.load(), trip(tree)]
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):
            jnp.sin(np.ones(3))
    for result in results:
        assert_same(result["w"], tree["w"])
        assert result["key"] == tree["key"]
