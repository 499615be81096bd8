import contextlib
import inspect
import math
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support.gate import Gate, disk_full

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

both_layouts = pytest.mark.parametrize("collective", [False, True], ids=["files", "directories"])


def tree(step):
    return {"step": step, "weights": np.full(100, step)}


def entry(folder, step):
    return folder / f"step-{step:08}.jaxckpt"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@both_layouts
def test_a_run(tmp_path, collective):
    with ckpt.Manager(tmp_path / "run", metric="loss", collective=collective) as manager:
        assert (manager.steps(), manager.latest_step(), manager.best_step()) == ([], None, None)
        with pytest.raises(FileNotFoundError, match="no steps"):
            manager.load()
        assert not (tmp_path / "run").exists()
        for step, loss in [(0, 3), (jnp.int32(9), jnp.float32(0.5)), (10**9, np.inf)]:
            manager.save(step, tree(int(step)), metrics={"loss": loss}, metadata={"by": "test"})
        assert manager.steps() == [0, 9, 10**9]
    again = ckpt.Manager(tmp_path / "run", metric="loss", mode="max")
    assert (manager.best_step(), again.best_step()) == (9, 10**9)
    assert again.load()["step"] == 10**9
    assert again.load(0, select="step") == 0
    assert (again.metrics(9), again.metrics()) == ({"loss": 0.5}, {"loss": math.inf})
    assert ckpt.info(again.path(9)).metadata == {"by": "test"}
    with pytest.raises(ckpt.CheckpointError, match="no step 5. It has 0, 9, 1000000000"):
        again.load(5)


counts = st.none() | st.integers(1, 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    last=counts,
    best=counts,
    every=counts,
    mode=st.sampled_from(["min", "max"]),
    losses=st.lists(st.sampled_from([None, math.nan, -1.0, 0.0, 2.0, math.inf]), max_size=7),
)
def test_rules_combine(tmp_path_factory, last, best, every, mode, losses):
    folder = tmp_path_factory.mktemp("run")
    rules = {"keep_last": last, "keep_best": best, "keep_every": every, "mode": mode}
    for step, loss in enumerate(losses):
        if step % 4 == 0:  # as after a restart
            manager = ckpt.Manager(folder, metric="loss", **rules)
        manager.save(step, step, metrics=None if loss is None else {"loss": loss}).result()
    steps = range(len(losses))
    ranked = [step for step in steps if losses[step] is not None and not math.isnan(losses[step])]
    ranked.sort(key=losses.__getitem__, reverse=mode == "max")
    expected = {*steps[-(last or 1) :], *ranked[: best or 0], *(steps[::every] if every else ())}
    reader = ckpt.Manager(folder, metric="loss", mode=mode)
    assert reader.steps() == sorted(expected if last or best or every else steps)
    if best:
        assert reader.best_step() == next(iter(ranked), None)


@both_layouts
def test_an_old_step_goes_only_after_the_new_one_is_committed(tmp_path, collective):
    manager = ckpt.Manager(tmp_path, keep_last=1, collective=collective)
    manager.save(1, tree(1))
    manager.save(2, tree(2), progress=disk_full).exception()
    with Gate() as gate:
        manager.save(2, tree(2), progress=gate)
        assert gate.reached.wait(120)
        assert ckpt.Manager(tmp_path).steps() == [1]
    manager.wait()
    assert os.listdir(tmp_path) == [entry(tmp_path, 2).name]


@both_layouts
def test_an_existing_step_needs_overwrite(tmp_path, collective):
    manager = ckpt.Manager(tmp_path, keep_best=1, metric="loss", collective=collective)
    manager.save(1, "first", metrics={"loss": 0})
    with pytest.raises(FileExistsError, match="overwrite=True") as caught:
        manager.save(1, "second")
    assert caught.value.code == "step-exists"
    assert manager.load(1) == "first"
    manager.save(1, "third", metrics={"loss": 9}, overwrite=True)
    assert manager.load(1) == "third"
    manager.save(2, "", metrics={"loss": 5})
    assert manager.steps() == [2]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_new_step_below_the_latest_is_refused(tmp_path, overwrite):
    manager = ckpt.Manager(tmp_path, keep_last=2)
    manager.save(20, 20)
    manager.save(30, 30).result()
    for one in (manager, ckpt.Manager(tmp_path)):
        with pytest.raises(ckpt.CheckpointError, match=r"already has step 30.*rewind\(") as caught:
            one.save(25, 25, overwrite=overwrite)
        assert caught.value.code == "step-behind"
    manager.save(20, "again", overwrite=True)
    manager.rewind(20)
    manager.save(25, 25)
    assert (manager.steps(), manager.load(20)) == ([20, 25], "again")


def test_another_writers_later_steps_do_not_push_ours_out(tmp_path):
    ours = ckpt.Manager(tmp_path, keep_last=2)
    ours.save(1, 1).result()
    for step in (900, 1000):
        ckpt.Manager(tmp_path).save(step, step).result()
    ours.save(2, 2).result()
    with pytest.raises(ckpt.CheckpointError, match="already has step 1000"):
        ours.save(3, 3)
    assert ours.steps() == [1, 2, 900, 1000]


def test_a_step_takes_the_options_of_save(tmp_path):
    assert set(inspect.signature(ckpt.save).parameters) - {"path"} <= set(
        inspect.signature(ckpt.Manager.save).parameters
    )
    manager = ckpt.Manager(tmp_path)
    manager.save(1, np.ones(2), collective=True)
    assert os.path.isdir(manager.path(1))
    with pytest.raises(ValueError, match="timeout"):
        manager.save(2, 2, timeout=0)
    with pytest.raises(TypeError, match="programs"):
        manager.save(2, 2, programs=[])


@pytest.mark.parametrize(
    "call",
    [
        lambda manager: manager.save(2, 2),
        lambda manager: manager.load(),
        lambda manager: manager.steps(),
        lambda manager: manager.latest_step(),
        lambda manager: manager.best_step(),
        lambda manager: manager.wait(),
        lambda manager: manager.__exit__(None, None, None),
    ],
)
def test_a_failure_is_raised_once_by_the_next_call(tmp_path, call):
    manager = ckpt.Manager(tmp_path, metric="loss")
    manager.save(1, tree(1), progress=disk_full)
    with pytest.raises(OSError, match="background save of step 1"):
        call(manager)
    assert manager.steps() == []


@both_layouts
def test_leftovers_neither_count_nor_block(tmp_path, collective):
    ckpt.Manager(tmp_path, collective=True).save(5, tree(0)).result()
    (entry(tmp_path, 5) / "manifest.jaxckpt").unlink()
    entry(tmp_path, 6).mkdir()
    (tmp_path / ".step-00000007.jaxckpt.0123456789abcdef.tmp").write_bytes(b"half")
    before = contents(tmp_path)
    with ckpt.Manager(tmp_path, keep_last=1, collective=collective) as manager:
        assert manager.steps() == []
        for step in (5, 6, 7):
            manager.save(step, tree(step))
            assert (manager.steps(), manager.load()["step"]) == ([step], step)
    assert {p: data for p, data in before.items() if data}.items() <= contents(tmp_path).items()


@both_layouts
def test_it_removes_only_what_it_wrote(tmp_path, collective):
    with ckpt.Manager(tmp_path, collective=collective) as manager:
        for step in (1, 2):
            manager.save(step, tree(step))
    (shutil.copytree if collective else shutil.copy)(entry(tmp_path, 1), entry(tmp_path, 3))
    ckpt.save(entry(tmp_path, 4), "saved by hand")
    entry(tmp_path, 5).write_text("not a checkpoint")
    for name in ("notes.txt", "step-6.jaxckpt", "step-000000006.jaxckpt"):
        (tmp_path / name).write_text("mine")
    note = entry(tmp_path, 1) / "note" if collective else tmp_path / "note"
    note.write_text("mine")
    before = contents(tmp_path)
    with ckpt.Manager(tmp_path, keep_last=1, collective=collective) as manager:
        assert manager.steps() == [1, 2, 3, 4, 5]
    assert contents(tmp_path) == before
    manager.save(7, tree(7))
    assert manager.steps() == [3, 4, 5, 7]
    gone = {path.relative_to(tmp_path).parts[0] for path in before if not path.exists()}
    assert gone == {entry(tmp_path, 1).name, entry(tmp_path, 2).name}
    assert note.read_text() == "mine"


def test_a_step_that_another_program_replaced_is_kept(tmp_path):
    manager = ckpt.Manager(tmp_path, keep_last=1)
    manager.save(1, tree(1)).result()
    ckpt.save(entry(tmp_path, 1), "saved by hand")
    manager.save(2, tree(2))
    assert manager.load(1) == "saved by hand"


def test_a_damaged_latest_step_names_the_last_good_one(tmp_path):
    def flip_a_bit(step):
        data = bytearray(entry(tmp_path, step).read_bytes())
        data[100] ^= 1
        entry(tmp_path, step).write_bytes(data)

    with ckpt.Manager(tmp_path) as manager:
        for step in (1, 2, 3):
            manager.save(step, tree(step))
    os.truncate(entry(tmp_path, 3), 200)
    flip_a_bit(2)
    with pytest.raises(ckpt.FormatError, match="last good step is 1") as caught:
        manager.load()
    assert caught.value.code == "truncated"
    flip_a_bit(1)
    with pytest.raises(ckpt.FormatError, match="No earlier step"):
        manager.load()


@both_layouts
def test_a_reader_whose_step_is_deleted_takes_the_next(tmp_path, monkeypatch, collective):
    trainer = ckpt.Manager(tmp_path, keep_last=1, collective=collective)
    trainer.save(1, tree(1))

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        trainer.save(trainer.latest_step() + 1, tree(trainer.latest_step() + 1)).result()
        return ckpt.load(*arguments, **options)

    trainer.wait()
    monkeypatch.setattr("pyjaxckpt._api.manager.load", overtaken)
    assert ckpt.Manager(tmp_path).load()["step"] == 2
    monkeypatch.setattr("pyjaxckpt._api.manager.load", overtaken)
    with pytest.raises(FileNotFoundError, match="no step 2"):
        ckpt.Manager(tmp_path).load(2)


@both_layouts
def test_it_can_be_read_during_training(tmp_path, collective):
    trainer = ckpt.Manager(tmp_path, keep_last=1, collective=collective)
    trainer.save(0, tree(0)).result()
    done = threading.Event()

    def read():
        reader, last = ckpt.Manager(tmp_path), 0
        while not done.is_set():
            found = reader.load()
            assert set(found["weights"]) == {found["step"]}
            assert found["step"] >= last
            last = found["step"]

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for step in range(1, 40):
                trainer.save(step, tree(step))
            trainer.wait()
        finally:
            done.set()
    for reader in readers:
        reader.result()


def test_threads_can_share_a_manager(tmp_path):
    def save(step):
        with contextlib.suppress(ckpt.CheckpointError):  # another thread was ahead
            return manager.save(step, step) and step

    with ckpt.Manager(tmp_path) as manager, ThreadPoolExecutor(4) as pool:
        saved = list(filter(None, pool.map(save, range(1, 13))))
    assert [manager.load(step) for step in manager.steps()] == saved and saved[-1] == 12


@pytest.mark.parametrize(
    "options",
    [{"keep_last": 0}, {"keep_every": -1}, {"keep_best": 1}, {"mode": "best"}, {"timeout": -1}],
)
def test_bad_rules(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ckpt.Manager(tmp_path, **options)


@pytest.mark.parametrize(
    ("step", "metrics", "error", "message"),
    [
        (-1, None, ValueError, "step"),
        (1.5, None, TypeError, "step"),
        (True, None, TypeError, "step"),
        (1, {"loss": "0.5"}, TypeError, "one number"),
        (1, {"loss": np.ones(2)}, TypeError, "one number"),
        (1, {"los": 0.5}, ValueError, "ranks steps by 'loss'"),
    ],
)
def test_bad_steps_and_metrics(tmp_path, step, metrics, error, message):
    with pytest.raises(error, match=message):
        ckpt.Manager(tmp_path, keep_best=1, metric="loss").save(step, 1, metrics=metrics)
    assert not os.listdir(tmp_path)


def test_a_repeated_save_writes_what_a_first_one_would(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1.0)
    monkeypatch.setattr("secrets.token_hex", lambda count: "00" * count)

    def tree(step):
        return {"w": np.full(1 + step // 3, step), "step": step, "flag": [True, 1][step % 2]}

    with ckpt.Manager(tmp_path / "reused") as reused:
        for step in range(6):
            options = {"metadata": {"n": step}, "metrics": {"loss": step}}
            reused.save(step, tree(step), **options).result()
            ckpt.Manager(tmp_path / "fresh").save(step, tree(step), **options).result()
    for file in (tmp_path / "fresh").iterdir():
        assert file.read_bytes() == (tmp_path / "reused" / file.name).read_bytes()
