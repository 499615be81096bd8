"""Saved by 2 processes, loaded by 1, 2 and 4. The file is also its own worker script."""

import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import cluster, scenarios
from support.gate import disk_full
from support.sharded_state import assert_state, counting_reads, mesh_of, spread, state, values

import pyjaxckpt as ckpt
from pyjaxckpt._io import writer


def me():
    return jax.process_index()


def version(number):
    return state(mesh_of(2, jax.device_count() // 2), number)


def each_process_writes_a_part(folder):
    ckpt.save(folder / "state", version(1), metadata={"by": me()})
    manifest, *parts = sorted((folder / "state").iterdir(), key=lambda p: (len(p.name), p.name))
    assert manifest.name == "manifest.jaxckpt"
    assert [part.name[-2:] for part in parts] == ["-0", "-1"]
    sizes, needed = [p.stat().st_size for p in parts], sum(v.nbytes for v in values().values())
    assert needed < sum(sizes) < needed + 2000
    assert min(sizes) > 0.4 * needed
    assert ckpt.info(folder / "state").metadata == {"by": 0}
    assert_state(ckpt.load(folder / "state"), 1, mesh_of(2, 2))


def background_saves_overwrite_in_order(folder):
    trees = [version(number) for number in range(3)]
    futures = [ckpt.save_async(folder / "often", tree, compress=True) for tree in trees]
    for tree in trees:
        tree["rows"].delete()
        tree["host"] += me() + 1
    ckpt.save(folder / "meanwhile", version(5))
    for future in futures:
        future.result()
    assert_state(ckpt.load(folder / "often"), 2)
    assert_state(ckpt.load(folder / "meanwhile"), 5)
    assert len(os.listdir(folder / "often")) == 3


def a_manager_is_collective(folder):
    with ckpt.Manager(folder / "run", keep_last=1, keep_best=1, metric="loss") as manager:
        for step, loss in enumerate([3, 1, 2, 4]):
            manager.save(step, version(step), metrics={"loss": loss * (1 - 2 * me())})
        assert (manager.steps(), manager.best_step()) == ([1, 3], 1)
        with pytest.raises(FileExistsError):
            manager.save(3, version(9))
        manager.save(3, version(7), overwrite=True)
        assert_state(manager.load(), 7, mesh_of(2, 2))
    assert len(os.listdir(folder / "run")) == 2


def one_process_can_save_alone(folder):
    if me() == 1:
        ckpt.save(folder / "alone", {"local": jax.numpy.ones(3)})
        ckpt.save(folder / "copied", version(0)["copied"], collective=False)
        assert (folder / "alone").is_file()
        np.testing.assert_array_equal(ckpt.load(folder / "copied"), values()["copied"])
    with pytest.raises(ckpt.UnsupportedError, match="other processes hold part"):
        ckpt.save(folder / "partial", version(0), collective=False)


def a_failed_write_raises_everywhere(folder):
    for culprit in (0, 1):
        progress = disk_full if me() == culprit else None
        with pytest.raises(OSError, match="No space"):
            ckpt.save(folder / "state", version(2), progress=progress)
        with pytest.raises(OSError, match="No space"):
            ckpt.save_async(folder / "state", version(2), progress=progress).result()
    with (
        mock.patch.object(writer, "write_manifest_file", side_effect=KeyError("commit")),
        pytest.raises(ckpt.CheckpointError if me() else KeyError, match="commit"),
    ):
        ckpt.save(folder / "state", version(2))
    assert_state(ckpt.load(folder / "state"), 1)


def a_tree_that_one_cannot_save_raises_everywhere(folder):
    for culprit in (0, 1):
        tree = version(2) | {"extra": threading.Lock() if me() == culprit else None}
        with pytest.raises(ckpt.UnsupportedError, match="extra"):
            ckpt.save(folder / "state", tree)
        with pytest.raises(ckpt.UnsupportedError, match="extra"):
            ckpt.save_async(folder / "state", tree).result()


def a_manager_stays_in_step_after_a_failure(folder):
    manager = ckpt.Manager(folder / "shaky", timeout=60)
    manager.save(1, version(1), progress=disk_full if me() else None)
    if me() == 0:  # only this process hears of it before the next save
        with pytest.raises(OSError, match="No space"):
            manager.wait()
    with pytest.raises(OSError, match="No space"):
        manager.save(2, version(2)).result()
    if me() == 0:
        with pytest.raises(OSError, match="No space"):
            manager.wait()
    manager.save(3, version(3))
    assert manager.steps() == [3]


def trees_that_differ_are_refused(folder):
    rows = values()["rows"]
    cases = {
        "at extra.rate: process 0 has 0 and process 1 has 1": {"rate": me()},
        "at extra.0: .*contents": [np.array([1, me()])],
        r"at extra: .*float32\[3\]": jax.numpy.zeros(2 + me()),
        "at extra.b: process 0 has nothing": dict.fromkeys("abc" if me() else "ac"),
        "at extra: process 0 has list and process 1 has tuple": (tuple if me() else list)([1]),
        "at extra: .*sharding": spread(
            rows, NamedSharding(mesh_of(2, 2), P(["data", "model"][me()]))
        ),
    }
    for message, extra in cases.items():
        with pytest.raises(ckpt.MismatchError, match=message):
            ckpt.save(folder / "state", version(2) | {"extra": extra})
    with pytest.raises(ckpt.MismatchError, match="step number"):
        ckpt.Manager(folder / "apart").save(me(), version(0)).result()
    assert not (folder / "apart").exists()
    assert_state(ckpt.load(folder / "state"), 1)


def equal_local_arrays_may_be_laid_out_differently(folder):
    rows, local = values()["rows"], Mesh(jax.local_devices(), "x")
    tree = [
        spread(rows, NamedSharding(local, P(None, "x") if me() else P())),
        np.asfortranarray(rows) if me() else rows,
        jax.device_put(rows, jax.local_devices()[1]),
    ]
    ckpt.save_async(folder / "local", tree, collective=True).result()
    for leaf in ckpt.load(folder / "local"):
        np.testing.assert_array_equal(leaf, rows)


def storage_must_be_shared(folder):
    with pytest.raises(ckpt.CheckpointError, match="process 1 wrote is missing"):
        ckpt.save(folder / f"disk-{me()}", version(0))
    assert not os.listdir(folder / f"disk-{me()}")


def a_file_is_not_replaced(folder):
    with pytest.raises(NotADirectoryError, match="remove the file"):
        ckpt.save(folder / "alone", version(0))


def a_late_process_cannot_commit_alone(folder):
    for late in (0, 1):
        gave_up = folder / f"gave-up-on-{late}"
        while me() == late and not gave_up.exists():
            time.sleep(0.01)
        try:
            with pytest.raises(TimeoutError, match=f"no word from process {late}"):
                ckpt.save(folder / "state", version(3), timeout=0.3)
        finally:
            gave_up.touch()
        ckpt.save(folder / "meanwhile", version(late))
    assert_state(ckpt.load(folder / "state"), 1)


def four_processes_load_it(folder):
    assert_state(ckpt.load(folder / "state"), 1, mesh_of(2, 2))
    assert_state(ckpt.Manager(folder / "run").load(sharding=mesh_of(1, 4)), 7, mesh_of(1, 4))


def each_reads_only_its_own_blocks(folder):
    wide = np.arange(1 << 22, dtype=np.float32).reshape(4, -1)
    ckpt.save(folder / "wide", spread(wide, NamedSharding(mesh_of(2, 2), P("data"))))
    with counting_reads() as sizes:
        loaded = ckpt.load(folder / "wide", sharding=mesh_of(4, 1))
    assert wide.nbytes / 4 <= sum(sizes) < wide.nbytes / 4 + 10_000
    np.testing.assert_array_equal(loaded.addressable_data(0), wide[me()][None])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def a_writer_dies(folder):
    ckpt.save(folder / "writer", version(1))
    with pytest.raises(TimeoutError, match="process 1"):
        ckpt.save(folder / "writer", version(2), progress=die if me() else None, timeout=2)


def the_leader_dies(folder):
    manager = ckpt.Manager(folder / "leader", keep_last=1, timeout=60)
    manager.save(1, version(1)).result()
    with mock.patch.object(writer, "_append_manifest", die):
        manager.save(1, version(2), overwrite=True).result()


ON_TWO = [
    each_process_writes_a_part,
    background_saves_overwrite_in_order,
    a_manager_is_collective,
    one_process_can_save_alone,
    a_failed_write_raises_everywhere,
    a_tree_that_one_cannot_save_raises_everywhere,
    a_manager_stays_in_step_after_a_failure,
    trees_that_differ_are_refused,
    equal_local_arrays_may_be_laid_out_differently,
    storage_must_be_shared,
    a_file_is_not_replaced,
    a_late_process_cannot_commit_alone,
    a_writer_dies,  # last, since it ends process 1
]
ON_FOUR = [four_processes_load_it, each_reads_only_its_own_blocks]
LISTS = {"two": ON_TWO, "four": ON_FOUR, "leader": [the_leader_dies]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module")
def two(folder):
    return scenarios.finish(cluster.launch(__file__, 2, "two", folder, devices=2))


@pytest.fixture(scope="module")
def four(folder, two):
    return scenarios.finish(cluster.launch(__file__, 4, "four", folder))


@pytest.mark.parametrize("scenario", ON_TWO[:-1])
def test_on_two_processes(two, scenario):
    for outcome in two:
        outcome.check(scenario.__name__)


@pytest.mark.parametrize("scenario", ON_FOUR)
def test_on_four_processes(four, scenario):
    for outcome in four:
        outcome.check(scenario.__name__)


def test_on_one_process(folder, two):
    ckpt.verify(folder / "state")
    assert_state(ckpt.load(folder / "state"), 1)
    assert_state(ckpt.Manager(folder / "run").load(1), 1)


def test_a_killed_writer_leaves_the_old_version(folder, two):
    two[0].check("a_writer_dies")
    assert two[1].status == -signal.SIGKILL
    assert_state(ckpt.load(folder / "writer"), 1)


def test_a_leader_killed_in_the_commit_leaves_the_old_version(folder):
    leader, other = scenarios.finish(cluster.launch(__file__, 2, "leader", folder))
    assert leader.status == -signal.SIGKILL, leader.output
    with pytest.raises(AssertionError):  # it raised, or JAX ended it
        other.check("the_leader_dies")
    manager = ckpt.Manager(folder / "leader")
    assert len([name for name in os.listdir(manager.path(1)) if name[-2] == "-"]) == 4
    assert_state(manager.load(), 1)
    manager.save(1, "again", overwrite=True)
    assert manager.load() == "again"


if __name__ == "__main__":
    name, path = cluster.join(*sys.argv[1:])
    scenarios.run(LISTS[name], Path(path))
    if name != "four":
        os._exit(0)  # JAX's shutdown would wait for the dead
