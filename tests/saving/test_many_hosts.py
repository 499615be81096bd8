"""Saved by 2 processes, loaded by 1, 2 and 4. The file is also its own worker script."""

import contextlib
import dataclasses
import functools
import os
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from support import cluster, run_model, scenarios
from support.gate import Gate, disk_full
from support.sharded_state import assert_state, counting_reads, mesh_of, spread, state, values

import pyjaxckpt as ckpt
from pyjaxckpt._arrays import jax_internals
from pyjaxckpt._io import writer
from pyjaxckpt._saving import peers, replica_samples
from pyjaxckpt._saving.peers import Peers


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
    (folder / "alone").touch()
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


def a_refused_save_uses_up_its_turn_whatever_the_tree(folder):
    for culprit in (0, 1):
        first = threading.Lock() if me() == culprit else version(20)
        with pytest.raises(ckpt.UnsupportedError, match="lock"):
            ckpt.save_async(folder / "state", first)
        ckpt.save_async(folder / "state", version(21 + culprit)).result()
        assert_state(ckpt.load(folder / "state"), 21 + culprit)


def a_refused_local_save_disturbs_no_other(folder):
    for number, culprits in enumerate([[0], [1], [0, 1], [1, 1]]):
        for _ in range(culprits.count(me())):
            with pytest.raises(ckpt.UnsupportedError):
                ckpt.save(folder / f"log-{me()}", threading.Lock())
        ckpt.save(folder / "state", version(number), timeout=60)
        assert_state(ckpt.load(folder / "state"), number)
    with pytest.raises(ckpt.CheckpointError, match="same path"):
        ckpt.save(folder / f"disk-{me()}", version(0))


def replicated_counters_must_agree(folder):
    counter = spread(np.array(7 + me(), "int32"), NamedSharding(mesh_of(2, 2), P()))
    with pytest.raises(ckpt.MismatchError, match="at counter: .*contents"):
        ckpt.save_async(folder / "state", version(2) | {"counter": counter}).result()


def an_interrupt_just_before_the_commit_discards_nothing(folder):
    exchange = Peers.exchange

    def interrupted(self, *arguments):
        answer = exchange(self, *arguments)
        if me() == 1 and self.round == 3:
            raise KeyboardInterrupt
        return answer

    with mock.patch.object(Peers, "exchange", interrupted), contextlib.suppress(BaseException):
        ckpt.save(folder / "state", version(2))
    ckpt.save(folder / "afterwards", version(0))
    assert_state(ckpt.load(folder / "state"), 2)


def a_run_with_local_state_and_frozen_weights(folder):
    values = np.arange(1 << 18, dtype="float32")
    frozen = [spread(values, NamedSharding(mesh_of(4, 1), P("data"))), values]
    for step in range(1, 5):
        if step % 2:  # as after a restart
            manager = ckpt.Manager(folder / "run", incremental=True, keep_last=3)
        local = None if (step, me()) == (3, 0) else {"process": me(), "step": step}
        manager.save(step, [frozen, version(step)], local=local).result()
    assert manager.load_local() == {"process": me(), "step": 4}
    files = {file.stat().st_ino: file.stat().st_size for file in folder.glob("run/*/*")}
    assert sum(files.values()) < 1.2 * 2 * values.nbytes, sorted(files.values())
    manager.rewind(3)
    assert manager.steps() == [2, 3]
    ckpt.verify(manager.path())
    assert_state(manager.load()[1], 3)
    assert manager.load_all_local() == [None, {"process": 1, "step": 3}]
    with pytest.raises(ckpt.MismatchError, match="2 processes.*has 1.*load_all_local"):
        ckpt.Manager(folder / "run", collective=False).load_local()
    with pytest.raises(ckpt.MismatchError, match=r"called delete\(2\)"):
        manager.delete(2 + me())


def clocks_that_differ_give_one_answer(folder):
    clock = mock.Mock(monotonic=lambda: step * (1 + 2 * me()))
    step = 0
    with (
        mock.patch("pyjaxckpt._runs.timer.time", clock),
        ckpt.Manager(folder / "run", save_every_seconds=6, timeout=60) as manager,
    ):
        for step in range(1, 21):
            jax_internals.coordinator().wait_at_barrier(f"step-{step}", 60_000)  # as training does
            if manager.should_save(step):
                manager.save(step, step)
    assert set(np.diff([0, *manager.steps()])) <= {6, 7} and len(manager.steps()) >= 2


def a_signal_to_one_process_saves_all(folder, has_own_handler=False):
    with ckpt.Manager(folder / "run", on_preemption=True, timeout=60) as manager:
        heard = []
        if has_own_handler:
            signal.signal(signal.SIGTERM, lambda *_: heard.append(me()))
        for step in range(0, 60_000, 10):
            if (step, me()) == (30, 1):
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.01 * (1 + me()))
            if manager.should_save(step):
                manager.save(step, version(1), local=me())
            if manager.preempted:
                break
    assert step > 30 and (manager.steps(), manager.load_all_local()) == ([step], [0, 1])
    assert heard == ([1] if has_own_handler and me() else [])


def a_signal_is_heard_beside_another_handler(folder):
    a_signal_to_one_process_saves_all(folder, has_own_handler=True)


def replicas_of_any_size_must_agree(folder):
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("hosts", "model"))
    for spec in (P(), P("model"), P(None, "model")):
        weights = np.zeros((512, 512), "float32")
        good = spread(weights.copy(), NamedSharding(mesh, spec))  # JAX may adopt its memory
        ckpt.save(folder / "state", {"good": good})
        weights[300:] = me()
        tree = {"good": good, "bad": spread(weights, NamedSharding(mesh, spec))}
        with pytest.raises(ckpt.MismatchError, match="processes 0 and 1 .* at bad, so"):
            ckpt.save_async(folder / "state", tree).result()


def a_retry_is_made_by_all_processes(folder):
    for step in (19, 20, 21):
        tree = [version(step), threading.Lock() if (me(), step) == (1, 20) else None]
        try:
            future = ckpt.save_async(folder / "latest", tree, timeout=60)
        except ckpt.UnsupportedError:
            future = ckpt.save_async(folder / "latest", [tree[0], None], timeout=60)
        future.result()
        assert_state(ckpt.load(folder / "latest")[0], step)


def a_restarted_process_goes_on_from_its_last_turn(folder):
    ckpt.save(folder / "state", version(1))
    if me() == 1:
        peers._turns_with.cache_clear()
    else:
        with pytest.raises(TimeoutError):
            ckpt.save(folder / "state", version(3), timeout=0.1)
    jax_internals.coordinator().wait_at_barrier("restarted", 60_000)
    ckpt.save(folder / "state", version(2), timeout=60)
    ckpt.verify(folder / "state")
    assert_state(ckpt.load(folder / "state"), 2)


def a_run_matches_its_model(folder):
    """Both processes draw the same calls. `RUN_SEEDS` widens the search."""
    for seed in range(int(os.environ.get("RUN_SEEDS", "1"))):
        _follow_the_model(folder / str(seed), random.Random(seed))


def _follow_the_model(folder, rng):
    rules = dataclasses.replace(run_model.Rules.drawn(rng), keep_every_seconds=None)
    options = {"metric": "loss", "incremental": rng.random() < 0.5, **dataclasses.asdict(rules)}
    manager, steps = ckpt.Manager(folder, timeout=60, **options), {}
    calls = ["save", "save", "overwrite", "fail", "refuse", "restart", "rewind", "evaluate"]
    for number in range(1, 26):
        call, culprit = rng.choice(calls) if steps else "save", rng.randrange(2)
        is_new = call in ("save", "fail", "refuse")
        step = max(steps, default=0) + 1 if is_new else rng.choice([*steps])
        metrics = {"loss": rng.random()}
        save = functools.partial(
            manager.save, step, metrics=metrics, local=(number, me()), overwrite=not is_new
        )
        if call == "fail":
            with pytest.raises(OSError, match="No space"):
                save(version(0), progress=disk_full if me() == culprit else None).result()
        if call == "refuse":
            with pytest.raises(ckpt.UnsupportedError):
                save(threading.Lock() if me() == culprit else version(0))
        if is_new or call == "overwrite":
            save(version(number)).result()
            held = run_model.Held(number, [(number, 0), (number, 1)], metrics)
            steps = rules.states_after_saving(steps | {step: held}, step, {})[-1]
        elif call == "rewind":
            manager.rewind(step)
            steps = run_model.states_of_rewinding(steps, step)[-1]
        elif call == "evaluate":
            steps[step] = steps[step]._replace(metrics=metrics)
            if me() == culprit:
                manager.add_metrics(step, metrics)
        elif me() == culprit:
            manager = ckpt.Manager(folder, timeout=60, **options)
            peers._turns_with.cache_clear()
        jax_internals.coordinator().wait_at_barrier(f"{folder.name}-{number}", 60_000)
        assert (manager.steps(), manager.best_step()) == (sorted(steps), rules.ranked(steps)[0])
        for step, held in steps.items():
            assert_state(manager.load(step), held.version)
            assert (manager.load_all_local(step), manager.metrics(step)) == held[1:]
        jax_internals.coordinator().wait_at_barrier(f"{folder.name}-{number}-read", 60_000)


def samples_are_the_same_on_a_device_and_on_the_host(folder):
    array = jax.numpy.arange(300 * 70).reshape(300, 70)
    sample = replica_samples.sample_on_device(array)
    np.testing.assert_array_equal(sample, replica_samples._sample(array))
    assert len(np.unique(sample % 70)) == 70 and len(sample) < 2 * replica_samples.ELEMENTS


def a_slow_save_holds_up_no_other(folder):
    with Gate() as gate:
        slow = ckpt.save_async(folder / "slow", version(1), progress=gate if me() else None)
        ckpt.save_async(folder / "fast", version(2)).result(60)
    slow.result()
    assert_state(ckpt.load(folder / "slow"), 1)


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
    with (
        mock.patch.object(writer, "_append_manifest", die),
        pytest.raises((TimeoutError, jax.errors.JaxRuntimeError), match="commit|UNAVAILABLE"),
    ):
        manager.save(1, version(2), overwrite=True).result()


def overwriting_version_one(scenario):
    """For a scenario whose saves must all fail, and leave the old checkpoint as it was."""

    @functools.wraps(scenario)
    def run(folder):
        ckpt.save(folder / "state", version(1))
        scenario(folder)

    return run


def two_processes_save_for_others(folder):
    ckpt.save(folder / "state", version(1))
    with ckpt.Manager(folder / "run") as manager:
        manager.save(1, version(1))
        manager.save(3, version(7))


ON_TWO = [
    each_process_writes_a_part,
    background_saves_overwrite_in_order,
    a_manager_is_collective,
    one_process_can_save_alone,
    overwriting_version_one(a_failed_write_raises_everywhere),
    a_tree_that_one_cannot_save_raises_everywhere,
    a_manager_stays_in_step_after_a_failure,
    overwriting_version_one(trees_that_differ_are_refused),
    equal_local_arrays_may_be_laid_out_differently,
    storage_must_be_shared,
    a_file_is_not_replaced,
    overwriting_version_one(a_late_process_cannot_commit_alone),
    a_refused_save_uses_up_its_turn_whatever_the_tree,
    a_refused_local_save_disturbs_no_other,
    replicated_counters_must_agree,
    an_interrupt_just_before_the_commit_discards_nothing,
    a_run_with_local_state_and_frozen_weights,
    replicas_of_any_size_must_agree,
    a_retry_is_made_by_all_processes,
    a_restarted_process_goes_on_from_its_last_turn,
    a_run_matches_its_model,
    a_slow_save_holds_up_no_other,
    samples_are_the_same_on_a_device_and_on_the_host,
    clocks_that_differ_give_one_answer,
    a_signal_to_one_process_saves_all,
]
ON_FOUR = [four_processes_load_it, each_reads_only_its_own_blocks]
SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *ON_TWO,
        *ON_FOUR,
        two_processes_save_for_others,
        a_signal_is_heard_beside_another_handler,
        a_writer_dies,
        the_leader_dies,
    )
}


def on_cluster(count, folder, *chosen):
    """Each scenario gets a folder of its own, under `folder` and with its name."""
    names = [scenario.__name__ for scenario in chosen]
    return scenarios.finish(cluster.launch(__file__, count, folder, *names, devices=4 // count))


@pytest.fixture(scope="module")
def two(request, tmp_path_factory):
    """A cluster is slow to start, so one runs all the scenarios that this session has selected."""
    selected = [
        item.callspec.params["scenario"]
        for item in request.session.items
        if getattr(item, "function", None) is test_on_two_processes
    ]
    return on_cluster(2, tmp_path_factory.mktemp("hosts"), *selected)


@pytest.fixture(scope="module")
def saved_by_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for outcome in on_cluster(2, folder, two_processes_save_for_others):
        outcome.check("two_processes_save_for_others")
    return folder / "two_processes_save_for_others"


@pytest.mark.parametrize("scenario", ON_TWO)
@pytest.mark.slow
def test_on_two_processes(two, scenario):
    for outcome in two:
        outcome.check(scenario.__name__)


@pytest.mark.slow
def test_on_four_processes(saved_by_two, tmp_path):
    shutil.copytree(saved_by_two, tmp_path / "four_processes_load_it")
    for outcome in on_cluster(4, tmp_path, *ON_FOUR):
        for scenario in ON_FOUR:
            outcome.check(scenario.__name__)


@pytest.mark.slow
def test_preemption_beside_another_handler(tmp_path):
    """JAX's service tells of pre-emption only once, so this needs a cluster of its own."""
    for outcome in on_cluster(2, tmp_path, a_signal_is_heard_beside_another_handler):
        outcome.check("a_signal_is_heard_beside_another_handler")


@pytest.mark.slow
def test_on_one_process(saved_by_two):
    ckpt.verify(saved_by_two / "state")
    assert_state(ckpt.load(saved_by_two / "state"), 1)
    assert_state(ckpt.Manager(saved_by_two / "run").load(1), 1)


@pytest.mark.slow
def test_a_killed_writer_leaves_the_old_version(tmp_path):
    two = on_cluster(2, tmp_path, a_writer_dies)
    two[0].check("a_writer_dies")
    assert two[1].status == -signal.SIGKILL
    assert_state(ckpt.load(tmp_path / "a_writer_dies" / "writer"), 1)


@pytest.mark.slow
def test_a_leader_killed_in_the_commit_leaves_the_old_version(tmp_path):
    leader, other = on_cluster(2, tmp_path, the_leader_dies)
    assert leader.status == -signal.SIGKILL, leader.output
    if "the_leader_dies" in other.failures:
        other.check("the_leader_dies")
    else:  # JAX ends a process that has lost its coordinator
        assert other.status != 0 and "JAX distributed service" in other.output, other.output
    manager = ckpt.Manager(tmp_path / "the_leader_dies" / "leader")
    assert len([name for name in os.listdir(manager.path(1)) if name[-2] == "-"]) == 4
    assert_state(manager.load(), 1)
    manager.save(1, "again", overwrite=True)
    assert manager.load() == "again"


if __name__ == "__main__":
    root, *names = cluster.join(*sys.argv[1:])
    for name in names:
        Path(root, name).mkdir(exist_ok=True)
        scenarios.run([SCENARIOS[name]], Path(root, name))
    if names[-1].endswith("_dies"):
        os._exit(0)  # JAX's shutdown would wait for the dead
