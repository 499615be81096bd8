"""What only a real GPU can show. The file is also its own worker script."""

import functools
import math
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import NamedSharding, PartitionSpec as P
from support import scenarios, stand_in
from support.bits import JAX_DTYPES, assert_same, patterns
from support.trips import trip

import pyjaxckpt as ckpt
from benchmarks.memory import peak_growth, resident
from pyjaxckpt._arrays import jax_internals, slabs, transfers

pytestmark = pytest.mark.gpu
GIB = 1 << 30


@pytest.fixture(autouse=True)
def gpu():
    assert jax.default_backend() == "gpu", "run these with `make test-gpu`"
    return jax.devices()[0]


def state():
    """The same bits on any platform, with no arithmetic."""
    device, mesh = jax.devices()[0], jax.make_mesh((1,), ("x",))
    with jax.enable_x64():
        tree = {dtype.name: jax.device_put(patterns(dtype, (301, 7))) for dtype in JAX_DTYPES}
    with jax.enable_x64(False):
        weak, empty = jnp.asarray(0.5), jnp.zeros((0, 3))
    return tree | {
        "weak": weak,
        "empty": empty,
        "key": jax.random.key(7),
        "committed": jax.device_put(np.ones(3, np.float32), device),
        "on a mesh": jax.device_put(np.ones(4, np.float32), NamedSharding(mesh, P("x"))),
    }


def assert_is_state(tree):
    expected = state()
    assert list(tree) == list(expected)
    assert tree.pop("key") == expected.pop("key")
    for name, array in expected.items():
        assert_same(tree[name], array)
        assert tree[name].weak_type == array.weak_type
        assert tree[name].devices() == {jax.devices()[0]}


def the_cpu_loads_and_saves(folder):
    assert jax.default_backend() == "cpu"
    with jax.enable_x64():
        assert_is_state(ckpt.load(folder / "from-gpu"))
    ckpt.save(folder / "from-cpu", state())


def test_from_gpu_to_cpu_and_back(tmp_path):
    ckpt.save(tmp_path / "from-gpu", state())
    (outcome,) = scenarios.finish([scenarios.start(__file__, tmp_path)])
    outcome.check("the_cpu_loads_and_saves")
    with jax.enable_x64():
        loaded = ckpt.load(tmp_path / "from-cpu")
        for name in ("committed", "on a mesh"):
            assert loaded[name].devices() == {jax.devices("cpu")[0]}
        assert loaded["float32"].devices() == {jax.devices()[0]}
        assert_is_state(ckpt.load(tmp_path / "from-cpu", sharding=jax.make_mesh((1,), ("x",))))


@pytest.mark.parametrize("options", [{}, {"mmap": True}])
def test_placement_comes_back(tmp_path, gpu, options):
    values = np.arange(5000, dtype=np.float32)
    places = [None, gpu, jax.devices("cpu")[0], jax_internals.on_device(gpu, "pinned_host")]
    tree = [jax.device_put(values, place) for place in places]
    ckpt.save(tmp_path / "file", tree)
    for got, expected in zip(ckpt.load(tmp_path / "file", **options), tree, strict=True):
        assert_same(got, expected)
        assert (got.sharding, got.committed) == (expected.sharding, expected.committed)


def test_an_array_in_column_order(tmp_path, gpu):
    values = patterns(np.dtype("float32"), (60, 70))
    array = jax.device_put(values, Format(Layout((1, 0)), jax_internals.on_device(gpu)))
    assert array.format.layout.major_to_minor == (1, 0)
    assert_same(trip(array, arrays="numpy"), values)
    with stand_in.accelerator(4000, 4000, 4000):
        assert_same(trip(array, arrays="numpy"), values)
    with stand_in.accelerator(GIB, 4000, 4000):  # whole, through page-locked memory
        assert_same(trip(array, arrays="numpy"), values)
        ckpt.save_async(tmp_path / "file", array).result()
    assert_same(ckpt.load(tmp_path / "file", arrays="numpy"), values)


def test_a_background_save_outlives_donation(tmp_path):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    array, saves = jnp.zeros(1 << 24), []
    for number in range(4):
        saves.append(ckpt.save_async(tmp_path / str(number), array))
        donated, array = array, step(array)
        assert donated.is_deleted()
    for number, save in enumerate(saves):
        save.result()
        assert (ckpt.load_arrays(tmp_path / str(number))[""] == number).all()


@functools.partial(jax.jit, static_argnums=0)
def noise(shape):
    with jax.enable_x64():
        positions = jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)
        return ((positions * 2654435761) >> 17).astype(jnp.uint16).view(jnp.bfloat16)


@pytest.mark.parametrize(
    "shapes",
    [[(100_000,)] * 12_000, [(32 << 20,)] * 40, [(5, 1 << 14, 1 << 14)], [(5 << 29,)]],
    ids=["small", "medium", "stacked", "past 32-bit indices"],
)
def test_host_memory_is_bounded_and_given_back(tmp_path, shapes):
    tree, path, loaded = jax.block_until_ready(list(map(noise, shapes))), tmp_path / "file", []
    before = resident()
    assert peak_growth(ckpt.save, path, tree) < GIB
    assert peak_growth(lambda: loaded.extend(jax.block_until_ready(ckpt.load(path)))) < GIB
    path.unlink()
    ckpt.save_async(path, tree).result()
    assert resident() - before < GIB
    same = jax.jit(lambda x, y: (x.view("uint16") == y.view("uint16")).all())
    assert all(map(same, loaded, tree))
    assert all(map(same, ckpt.load(path), tree))
    path.unlink()


def test_arrays_that_move_whole_compile_nothing(caplog):
    tree = [jax.device_put(np.ones(n << 18, np.float32)) for n in range(1, 4)]
    with jax.log_compiles():
        trip(tree)
    assert "Compiling" not in caplog.text


def page_locked_memory_runs_out(folder):
    array, hoard = noise((100 << 20,)), []
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        for _ in range(10):
            hoard.append(transfers._pinned(array).block_until_ready())
    ckpt.save(folder / "file", array)
    assert_same(ckpt.load(folder / "file", arrays="numpy"), np.asarray(array))


def test_a_save_needs_no_page_locked_memory(tmp_path):
    limited = {"JAX_PLATFORMS": "cuda,cpu", "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB": "1"}
    (outcome,) = scenarios.finish([scenarios.start(__file__, tmp_path, environment=limited)])
    outcome.check("page_locked_memory_runs_out")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float32", "bool", "complex64"])
def test_slabs_need_no_second_copy_on_the_device(dtype):
    shard = jax.ShapeDtypeStruct((8, 4096, 4096), dtype)
    slab, start = jax.ShapeDtypeStruct((1, 512, 4096), slabs._carrier(shard.dtype)), (0, 0, 0)
    size = shard.size * shard.dtype.itemsize
    cut = slabs._cut.lower(shard, start, slab.shape).compile().memory_analysis()
    paste = slabs._paste.lower(shard, slab, start).compile().memory_analysis()
    assert max(cut.temp_size_in_bytes, paste.temp_size_in_bytes) < size / 8
    assert paste.alias_size_in_bytes == size


if __name__ == "__main__":
    is_cpu = jax.default_backend() == "cpu"
    scenario = the_cpu_loads_and_saves if is_cpu else page_locked_memory_runs_out
    scenarios.run([scenario], Path(sys.argv[1]))
