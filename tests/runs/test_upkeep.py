"""Going back, deleting, cleaning, and what is kept with a step."""

import os
import shutil
import threading

import numpy as np
import pytest
from support.gate import Gate
from support.system_calls import System, files_under

import pyjaxckpt as ckpt
from pyjaxckpt._runs import run as run_module
from pyjaxckpt._saving import step_locks
from pyjaxckpt._storage.local import LocalPlace

pytestmark = pytest.mark.core

both_layouts = pytest.mark.parametrize("local", [None, "mine"], ids=["files", "directories"])
ID = "0123456789abcdef" * 2


def entry(folder, step):
    return folder / f"step-{step:08}.jaxckpt"


def filled(folder, steps, local=None, **options):
    with ckpt.Manager(folder, **options) as manager:
        for step in steps:
            manager.save(step, step, local=local)
    return manager


@both_layouts
def test_after_a_rewind_the_new_steps_are_the_run(tmp_path, local):
    manager = filled(tmp_path, [100, 300, 400, 500], local, keep_last=4)
    manager.add_metrics(400, {"loss": 9})
    damaged = entry(tmp_path, 500) / "manifest.jaxckpt" if local else entry(tmp_path, 500)
    os.truncate(damaged, 20)
    with pytest.raises(ckpt.FormatError, match=r"rewind\(400\)"):
        manager.load()
    with pytest.raises(ckpt.StepNotFoundError, match="no step 200"):
        manager.rewind(200)
    manager.rewind(300)
    assert sorted(os.listdir(tmp_path)) == [entry(tmp_path, step).name for step in (100, 300)]
    for step in (310, 320, 400):
        manager.save(step, "retrained")
    assert (manager.steps(), manager.metrics(400)) == ([300, 310, 320, 400], {})
    assert ckpt.Manager(tmp_path).load() == "retrained"


def test_deleting_a_linked_step_spares_its_target(tmp_path):
    filled(tmp_path / "first", [1], "mine")
    manager = filled(tmp_path / "second", [2])
    entry(tmp_path / "second", 1).symlink_to(entry(tmp_path / "first", 1))
    manager.delete(1)
    assert (manager.steps(), ckpt.Manager(tmp_path / "first").load_local()) == ([2], "mine")


def test_read_only(tmp_path):
    filled(tmp_path, [1, 2])
    manager = ckpt.Manager(tmp_path, read_only=True, keep_last=1)
    calls = {"save": (3, 3), "delete": (1,), "rewind": (1,), "add_metrics": (1, {}), "clean": ()}
    for name, arguments in calls.items():
        with pytest.raises(PermissionError, match=f"To {name},"):
            getattr(manager, name)(*arguments)
    assert (manager.steps(), manager.load(), len(os.listdir(tmp_path))) == ([1, 2], 2, 2)


def test_load_into_and_dtype(tmp_path):
    manager = ckpt.Manager(tmp_path)
    manager.save(1, {"w": np.ones(2), "act": abs}, dtype="float16", local=np.ones(1))
    like = {"w": np.zeros(2, "float16"), "act": round}
    with pytest.warns(ckpt.CheckpointWarning, match="act is builtins:round in the template"):
        assert manager.load_into(like)["act"] is round
    assert manager.load_into(like["w"], 1, select="w").tolist() == [1, 1]
    assert manager.load_local().dtype == np.float64


def test_local_state_goes_with_its_step(tmp_path):
    manager = ckpt.Manager(tmp_path, keep_last=2)
    position = {"seen": np.zeros(2), "rng": np.random.default_rng(0)}
    with Gate() as gate:
        manager.save(1, np.ones(3), local=position, progress=gate)
        position["seen"] += 1
    assert manager.load_local()["seen"].tolist() == [0, 0]
    manager.save(1, 1, local=0, overwrite=True)
    manager.save(2, 2)
    assert (manager.load_all_local(1), manager.load_all_local(2)) == ([0], [])
    assert (manager.load_local(1), manager.load_local(2)) == (0, None)
    assert len(os.listdir(entry(tmp_path, 1))) == 3
    with pytest.raises(ckpt.UnsupportedError, match="(?s)lock.*`local`"):
        manager.save(3, 3, local={"lock": threading.Lock()})
    manager.save(3, 3).result()
    assert files_under(tmp_path) == [entry(tmp_path, step).name for step in (2, 3)]


@pytest.mark.parametrize("harm", [os.remove, lambda file: os.truncate(file, 30)])
def test_verify_checks_local_state(tmp_path, harm):
    step = filled(tmp_path, [1], "mine").path()
    (file,) = entry(tmp_path, 1).glob("*-local-*")
    ckpt.verify(step)
    harm(file)
    for call in (lambda: ckpt.verify(step), ckpt.Manager(tmp_path).load_local):
        with pytest.raises(ckpt.FormatError, match="local-0-of-1"):
            call()


def test_a_stray_file_cannot_claim_countless_processes(tmp_path):
    manager = filled(tmp_path, [1], "mine")
    (file,) = entry(tmp_path, 1).glob("*-local-*")
    shutil.copy(file, str(file).replace("0-of-1", "0-of-1000000"))
    assert manager.load_all_local() == ["mine"]


@both_layouts
def test_an_evaluation_that_ends_later_picks_the_best(tmp_path, local):
    trainer = filled(tmp_path, [1, 2], local, keep_best=1, metric="eval.loss", keep_unscored=True)
    trainer.save(3, 3, metrics={"train": {"loss": 1}}, local=local).result()
    evaluator = ckpt.Manager(tmp_path)
    for step, loss in [(1, 0.1), (2, 0.5), (3, 0.7), (1, 0.9)]:
        evaluator.add_metrics(step, {"eval": {"loss": np.float64(loss)}})
    assert (trainer.best_step(), trainer.metrics()) == (2, {"train.loss": 1, "eval.loss": 0.7})
    trainer.save(4, 4, local=local)
    assert trainer.steps() == [2, 4]
    assert len(os.listdir(tmp_path)) == 3
    with pytest.raises(ckpt.StepNotFoundError):
        evaluator.add_metrics(1, {"late": 1})
    trainer.save(2, "another", overwrite=True, local=local)
    assert trainer.metrics(2) == {}


def test_metrics_with_one_name_are_refused(tmp_path):
    with pytest.raises(ValueError, match="both called 'a.b'"):
        ckpt.Manager(tmp_path).save(1, 1, metrics={"a.b": 1, "a": {"b": 2}})


@both_layouts
def test_metrics_of_a_step_that_retention_deletes(tmp_path, monkeypatch, local):
    trainer = filled(tmp_path, [1], local, keep_last=1)

    def overtaken(place):
        monkeypatch.undo()
        step = trainer.latest_step() + 1
        trainer.save(step, step, metrics={"step": step}, local=local).result()
        return run_module.read_record(place)

    monkeypatch.setattr(run_module, "read_record", overtaken)
    assert ckpt.Manager(tmp_path).metrics() == {"step": 2}
    monkeypatch.setattr(run_module, "read_record", overtaken)
    with pytest.raises(ckpt.StepNotFoundError, match="no step 2"):
        ckpt.Manager(tmp_path).metrics(2)


def test_steps_are_kept_by_the_time_that_they_record(tmp_path, monkeypatch):
    def save_at(hour, step, **options):
        monkeypatch.setattr("time.time", lambda: 3600 * hour)
        manager = ckpt.Manager(tmp_path, keep_every_seconds=7200)
        manager.save(step, step, **options).result()
        os.utime(entry(tmp_path, step), (0, 0))
        return manager.steps()

    for step, hour in enumerate([0, 1, 2.5, 3, 4, 4.6]):
        save_at(hour, step)
    assert save_at(5, 6) == [0, 2, 5, 6]
    assert save_at(5.5, 2, overwrite=True) == [0, 2, 5, 6]
    save_at(1000, 7)  # by a clock that is wrong
    for step, hour in [(8, 7), (9, 8), (10, 9.5)]:
        save_at(hour, step)
    assert save_at(10, 11) == [0, 2, 5, 7, 8, 10, 11]


def test_a_step_that_records_no_time_is_kept(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # as release 1.1 saved them
        patch.setattr("pyjaxckpt._format.step_facts.added_to", lambda manifest, _: manifest)
        filled(tmp_path, [1, 2], "mine")
    manager = filled(tmp_path, [3, 4, 5], keep_every_seconds=3600)
    assert (manager.steps(), manager.load_local(1)) == ([1, 2, 3, 5], "mine")


def test_a_step_that_another_program_deleted_does_not_count_as_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("pyjaxckpt._runs.pruning._STEPS_PER_SAVE", 2)
    manager = filled(tmp_path, [*range(0, 80, 10), 81], keep_last=2, keep_every=10)
    for step in range(82, 92, 2):
        manager.save(step, step).result()
        entry(tmp_path, step).unlink()
        assert 81 in ckpt.Manager(tmp_path).steps()


def test_the_cost_of_a_save_does_not_grow_with_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("pyjaxckpt._storage.atomic._sync", lambda fd: None)
    manager = filled(tmp_path, range(0, 1600, 10), keep_last=2, keep_every=10)
    listed, list_all = [], LocalPlace.list
    monkeypatch.setattr(LocalPlace, "list", lambda self: listed.append(self.name) or list_all(self))
    system = System().install(monkeypatch)
    for step in range(1601, 1621):
        manager.save(step, step).result()
    assert 1 <= listed.count(str(tmp_path)) <= 6
    assert len(system.calls) < 20 * 80
    assert manager.steps() == [*range(0, 1600, 10), 1610, 1619, 1620]


@pytest.mark.parametrize("error", [OSError("503"), RuntimeError("503")])
@both_layouts
def test_a_step_that_cannot_be_deleted_fails_no_save(tmp_path, monkeypatch, capsys, error, local):
    manager, remove = filled(tmp_path, [1], local, keep_last=1), LocalPlace.remove

    def refuse_the_first(self):
        if str(entry(tmp_path, 1)) in self.name and "manifest" not in self.name:
            raise error
        remove(self)

    monkeypatch.setattr(LocalPlace, "remove", refuse_the_first)
    with pytest.warns(ckpt.CheckpointWarning, match="step 2 is saved.*503"):
        manager.save(2, 2).result()
    manager.save(3, 3).result()  # with warnings as errors
    assert "step 3 is saved" in capsys.readouterr().err
    assert manager.steps() == ([3] if local else [1, 3])
    monkeypatch.undo()
    manager.save(4, 4).result()
    assert os.listdir(tmp_path) == [entry(tmp_path, 4).name]


def litter(folder):
    """What killed writers leave."""
    files = [
        entry(folder, 1) / f"{ID}-0",
        entry(folder, 2) / f"{ID}-local-0-of-1.jaxckpt",
        folder / f".{entry(folder, 3).name}.{ID[:16]}.tmp",
        folder / "step-00000004.metrics" / f"{ID[:16]}-1-{ID[:16]}.json",
    ]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("half")
    return sorted(map(str, files))


def test_clean_spares_steps_other_files_and_a_live_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(step_locks, "_file_system_of", lambda _: "ext4")
    manager = filled(tmp_path, [1], "mine")
    manager.add_metrics(1, {"loss": 1})
    for file in (tmp_path / f".notes.{ID[:16]}.tmp", entry(tmp_path, 1) / "notes"):
        file.write_text("mine")
    with Gate() as gate:
        manager.save(5, np.ones(3), local="live", progress=gate)
        assert gate.reached.wait(120)
        before, left = files_under(tmp_path), litter(tmp_path)
        assert sorted(ckpt.Manager(tmp_path).clean(older_than=0)) == left
        assert files_under(tmp_path) == before
        left = litter(tmp_path)
        assert sorted(ckpt.Manager(tmp_path).clean()) == left
    assert (manager.load_local(), manager.metrics(1)) == ("live", {"loss": 1})
    assert not entry(tmp_path, 2).exists()


def test_on_shared_storage_clean_goes_by_age(tmp_path, monkeypatch):
    monkeypatch.setattr(step_locks, "_file_system_of", lambda _: "nfs4")
    manager, left = filled(tmp_path, [1], "mine"), litter(tmp_path)
    assert manager.clean() == left[-1:]
    for file in left[:-1]:
        os.utime(file, (0, 0))
    assert manager.clean() == left[:1]  # the others could be new links to old files
    os.utime(entry(tmp_path, 2), (0, 0))
    assert manager.clean() == left[2:3]
    assert manager.clean(older_than=0) == left[1:2]


def test_the_kind_of_file_system_is_found():
    descriptor = os.open("/proc", os.O_RDONLY)
    assert step_locks._file_system_of(descriptor) == "proc"
    os.close(descriptor)


def test_clean_keeps_the_parts_of_a_damaged_step(tmp_path):
    manager = filled(tmp_path, [1], "mine")
    os.truncate(entry(tmp_path, 1) / "manifest.jaxckpt", 20)
    assert manager.clean(older_than=0) == []


@pytest.mark.parametrize(
    "name",
    [
        "1000/_CHECKPOINT_METADATA",
        "ckpt_001000/state/_METADATA",
        "checkpoint_1000",
        "1000/checkpoint",
    ],
)
def test_another_librarys_run_is_not_an_empty_one(tmp_path, name):
    for other in ("log_1", "2024/notes", "7.orbax-checkpoint-tmp-1/_METADATA", name):
        assert ckpt.Manager(tmp_path).latest_step() is None
        (tmp_path / other).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / other).write_bytes(b"\x81\xa1w\x01" if other == name else b"text")
    for call in ("latest_step", "steps", "load"):
        with pytest.raises(ckpt.CheckpointError, match="up to step 1000.*convert"):
            getattr(ckpt.Manager(tmp_path), call)()
    shutil.copy(filled(tmp_path / "ours", [1001]).path(), tmp_path)
    assert ckpt.Manager(tmp_path).latest_step() == 1001
