"""Saved on 8 CPU devices, loaded on 1, 2, 4 and 8. The file is also its own worker script."""

import sys
import tracemalloc
import warnings
from contextlib import closing
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from support import cluster, scenarios, stand_in
from support.sharded_state import assert_state, mesh_of, spread, state, values

import pyjaxckpt as ckpt
from pyjaxckpt._arrays import jax_internals
from pyjaxckpt._io.checkpoint import Checkpoint
from pyjaxckpt._storage.locate import locate

pytestmark = pytest.mark.core


def each_shard_is_written_once(folder):
    ckpt.save(folder / "state", state(mesh_of(4, 2)))
    ckpt.save(folder / "packed", state(mesh_of(4, 2, AxisType.Explicit)), compress=True)
    ckpt.verify(folder / "state")
    with closing(Checkpoint(locate(folder / "state"))) as opened:
        arrays = {array.path: array for array in opened.manifest.arrays}
    counts = {name: len(arrays[name].shards) for name in values()}
    assert counts == {
        **{"rows": 4, "columns": 2, "grid": 8, "joint": 8, "keys": 4},
        **{"copied": 1, "scalar": 1, "key": 1, "empty": 0},
    }


def no_array_is_gathered(folder):
    big = spread(np.ones((2048, 4096), np.float32), NamedSharding(mesh_of(4, 2), P(None, "data")))
    tracemalloc.start()
    ckpt.save(folder / "big", big)
    ckpt.save_async(folder / "big", big).result()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 4


def the_layout_comes_back(folder):
    assert_state(ckpt.load(folder / "state"), mesh=mesh_of(4, 2))
    assert_state(ckpt.load(folder / "packed"), mesh=mesh_of(4, 2, AxisType.Explicit))


def a_loaded_state_does_not_recompile(folder):
    for kind in (AxisType.Auto, AxisType.Explicit):
        saved = state(mesh_of(2, 4, kind, jax.devices()[::-1]))
        saved = {name: saved[name] for name in values()} | {"free": jnp.ones(3)}
        keys = jax.random.split(jax.random.key(0), 8)
        saved["keys"] = jax.device_put(keys, saved["keys"].sharding)
        saved["key"] = jax.device_put(keys[0], saved["key"].sharding)
        step = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree))
        step(saved)
        loaded = ckpt.loads(ckpt.dumps(saved))
        assert not loaded["free"].committed
        assert {k: v.sharding for k, v in loaded.items()} == {
            k: v.sharding for k, v in saved.items()
        }
        with jax.no_tracing():
            step(loaded)


def memory_kinds_and_single_devices_come_back(folder):
    pinned = NamedSharding(mesh_of(4, 2), P("data"), memory_kind="pinned_host")
    places = [pinned, jax.devices()[5], jax_internals.on_device(jax.devices()[3], "pinned_host")]
    saved = [jax.device_put(np.arange(8.0), place) for place in places]
    for is_quick in (True, False):
        with mock.patch.object(jax_internals.quick_put, "works", is_quick):
            loaded = ckpt.loads(ckpt.dumps(saved))
        for before, after in zip(saved, loaded):
            assert after.sharding == before.sharding and jax.typeof(after) == jax.typeof(before)
            assert after.committed
            np.testing.assert_array_equal(after, before)


def a_template_gives_its_layouts(folder):
    whole = np.arange(32, dtype=np.float32).reshape(4, 8)
    ckpt.save(folder / "matrix", [jnp.asarray(whole)] * 4)
    by_column = Format(Layout((1, 0)), NamedSharding(mesh_of(2, 1), P("data")))
    alone = Format(Layout((1, 0)), jax_internals.on_device(jax.devices()[3]))
    like = [jax.device_put(whole * 0, form) for form in (by_column, alone, by_column.sharding)]
    like.append(jax.ShapeDtypeStruct(whole.shape, whole.dtype, sharding=by_column))
    with jax.set_mesh(mesh_of(4, 2)):
        loaded = ckpt.load_into(folder / "matrix", like)
    assert [array.format for array in loaded] == [like[n].format for n in (0, 1, 2, 0)]
    assert like[0].format != like[2].format
    np.testing.assert_array_equal(loaded, [whole] * 4)


def reduced_axes_are_refused_at_save_and_can_be_asked_for_at_load(folder):
    mesh = mesh_of(2, 2, AxisType.Explicit)
    reduced = NamedSharding(mesh, P("data", reduced={"model"}))
    array = jax.device_put(np.arange(4.0), reduced)
    with pytest.raises(ckpt.UnsupportedError, match=r"cannot save w, an array with reduced axes"):
        ckpt.dumps({"w": array})
    data = ckpt.dumps(jax.device_put(array, NamedSharding(mesh, P("data"))))
    loaded = ckpt.loads(data, sharding=reduced)
    assert jax.typeof(loaded) == jax.typeof(array) and loaded.tolist() == [0, 1, 2, 3]
    with pytest.raises(ckpt.MismatchError, match="unreduced"):
        ckpt.loads(data, sharding=NamedSharding(mesh, P("data", unreduced={"model"})))


def write_files_for_three_hosts(folder):
    for count in (1, 2, 4, 6, 8):
        mesh = mesh_of(count, 1)
        sharding = NamedSharding(mesh, P("data")) if count > 1 else jax.devices()[1]
        ckpt.save(folder / f"on {count}", jax.device_put(np.arange(24.0), sharding))


def any_other_mesh_will_do(folder):
    for mesh in (mesh_of(2, 4), mesh_of(1, 8), mesh_of(8, 1, AxisType.Explicit), mesh_of(1, 1)):
        for name in ("state", "packed"):
            assert_state(ckpt.load(folder / name, sharding=mesh), mesh=mesh)


def a_function_chooses_for_each_array(folder):
    across = NamedSharding(mesh_of(2, 4), P(None, ("model", "data")))
    loaded = ckpt.load(
        folder / "state", sharding=lambda path, struct: across if path == "rows" else None
    )
    assert_state(loaded)
    assert loaded["rows"].sharding == across
    assert loaded["grid"].sharding.mesh == mesh_of(4, 2)


def a_template_gives_its_shardings(folder):
    assert_state(ckpt.load_into(folder / "state", state(mesh_of(2, 2), 9)), mesh=mesh_of(2, 2))


def a_mesh_that_does_not_fit_is_refused(folder):
    with pytest.raises(ckpt.MismatchError, match="rows"):
        ckpt.load(folder / "state", sharding=mesh_of(3, 2))
    with pytest.raises(ckpt.MismatchError, match="'data'"):
        ckpt.load(folder / "state", sharding=jax.make_mesh((8,), ("model",)))


def shards_survive_donation(folder):
    tree = state(mesh_of(4, 2))
    future = ckpt.save_async(folder / "donated", tree)
    jax.jit(lambda x: x + 1, donate_argnums=0)(tree["rows"]).block_until_ready()
    tree["grid"].delete()
    future.result()
    assert_state(ckpt.load(folder / "donated"))


def large_shards_move_in_slabs(folder):
    whole = np.arange(16 * 64, dtype=np.float32).reshape(16, 64)
    other = mesh_of(2, 2, AxisType.Explicit, jax.devices()[:3:-1])
    rows, columns = NamedSharding(mesh_of(2, 1), P("data")), NamedSharding(other, P(None, "model"))
    saved = spread(whole, rows)
    with stand_in.accelerator(1024, 512, 1024) as (cuts, pastes), jax.set_mesh(other):
        ckpt.save(folder / "slabs", saved)
        same, moved = ckpt.load(folder / "slabs"), ckpt.load(folder / "slabs", sharding=columns)
    assert (cuts.call_count, pastes.call_count) == (2 * 4, 2 * 4 + 4 * 4)
    for loaded, sharding in ((same, rows), (moved, columns)):
        assert loaded.sharding == sharding
        for shard in loaded.addressable_shards:
            np.testing.assert_array_equal(shard.data, whole[shard.index], strict=True)


def fewer_devices_need_no_arguments(folder):
    for name in ("state", "packed"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            loaded = ckpt.load(folder / name)
            ckpt.load(folder / name, arrays="numpy")
            ckpt.load(folder / name, sharding=mesh_of(1, 1))
        assert_state(loaded)
        assert loaded["grid"].devices() == {jax.devices()[0]}
        assert ["sharding=" in str(w.message) for w in caught] == [True] * (jax.device_count() > 1)


def fewer_devices_take_a_mesh(folder):
    count = jax.device_count()
    for mesh in (mesh_of(count, 1), mesh_of(1, count)):
        assert_state(ckpt.load(folder / "packed", sharding=mesh), mesh=mesh)


def all_hosts_make_the_same_choice(folder):
    """On three processes with two devices each."""
    own = jax.local_devices()
    with warnings.catch_warnings():
        warnings.simplefilter("error", ckpt.CheckpointWarning)
        loaded = {count: ckpt.load(folder / f"on {count}") for count in (1, 2, 4, 6)}
    assert loaded[1].devices() == {own[1]} and loaded[1].committed
    assert loaded[2].sharding == NamedSharding(mesh_of(2, 1, devices=own), P("data"))
    for count in (4, 6):
        assert loaded[count].sharding == NamedSharding(mesh_of(count, 1), P("data"))
    with pytest.warns(ckpt.CheckpointWarning, match="sharding="):
        loaded[8] = ckpt.load(folder / "on 8")
    assert loaded[8].devices() == {own[0]} and not loaded[8].committed
    for array in loaded.values():
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shard.data, np.arange(24.0)[shard.index])
    ckpt.save(folder / f"of {jax.process_index()}", loaded[2])
    assert ckpt.load(folder / f"of {jax.process_index()}").sharding == loaded[2].sharding


ON_EIGHT = [
    each_shard_is_written_once,
    no_array_is_gathered,
    the_layout_comes_back,
    a_loaded_state_does_not_recompile,
    memory_kinds_and_single_devices_come_back,
    any_other_mesh_will_do,
    a_function_chooses_for_each_array,
    a_template_gives_its_shardings,
    a_template_gives_its_layouts,
    reduced_axes_are_refused_at_save_and_can_be_asked_for_at_load,
    a_mesh_that_does_not_fit_is_refused,
    shards_survive_donation,
    large_shards_move_in_slabs,
]
ON_FEWER = [fewer_devices_need_no_arguments, fewer_devices_take_a_mesh]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("sharding"), {}
    for counts in ([8], [1, 2, 4]):
        started = [scenarios.start(__file__, folder, devices=count) for count in counts]
        found |= dict(zip(counts, scenarios.finish(started)))
    found["hosts"] = scenarios.finish(cluster.launch(__file__, 3, folder, devices=2))
    return found


@pytest.mark.parametrize("scenario", ON_EIGHT)
def test_on_eight_devices(outcomes, scenario):
    outcomes[8].check(scenario.__name__)


@pytest.mark.parametrize("devices", [1, 2, 4])
@pytest.mark.parametrize("scenario", ON_FEWER)
def test_on_fewer_devices(outcomes, scenario, devices):
    outcomes[devices].check(scenario.__name__)


def test_on_three_hosts(outcomes):
    for outcome in outcomes["hosts"]:
        outcome.check("all_hosts_make_the_same_choice")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        scenarios.run([all_hosts_make_the_same_choice], Path(*cluster.join(*sys.argv[1:])))
    elif jax.device_count() == 8:
        scenarios.run([*ON_EIGHT, write_files_for_three_hosts], Path(sys.argv[1]))
    else:
        scenarios.run(ON_FEWER, Path(sys.argv[1]))
