"""What an evaluator or an operator sees of a run."""

import json
import logging
import threading

import numpy as np
import pytest
from support.gate import Gate, disk_full

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._format import step_facts

pytestmark = pytest.mark.core


def trained(folder, accuracies=(0.5, 0.9, 0.1), **options):
    with ckpt.Manager(folder, **options) as manager:
        for step, accuracy in enumerate(accuracies, 1):
            manager.save(step, {"w": np.full(2, step)}, metrics={"accuracy": accuracy}, local=step)
    return manager


@pytest.mark.parametrize(
    ("options", "best"),
    [({}, 2), ({"metric": "accuracy"}, 2), ({"mode": "min"}, 3), ({"keep_best": 1}, 2)],
)
def test_a_run_remembers_how_it_is_ranked(tmp_path, options, best):
    trained(tmp_path, metric="accuracy", mode="max")
    manager = ckpt.Manager(tmp_path, **options)
    assert manager.best_step() == manager.load_local("best") == best
    assert (
        manager.load("best")["w"][0]
        == manager.load_into({"w": np.zeros(2, int)}, "best")["w"][0]
        == best
    )
    assert manager.path("best") == manager.path(best)


def test_a_resumed_run_keeps_the_best_by_its_own_mode(tmp_path):
    trained(tmp_path, metric="accuracy", mode="max")
    ckpt.Manager(tmp_path, metric="loss").save(4, 4, metrics={"loss": 1, "accuracy": 0}).result()
    manager = ckpt.Manager(tmp_path, keep_best=1, metric="accuracy")
    manager.save(5, 5, metrics={"accuracy": 0.2})
    assert manager.steps() == [2, 5]


def test_a_misspelt_metric_is_an_error(tmp_path):
    trained(tmp_path)
    with pytest.raises(ckpt.CheckpointError, match="'acc'. They have accuracy"):
        ckpt.Manager(tmp_path, metric="acc").best_step()
    with pytest.raises(ValueError, match="metric='loss'"):
        ckpt.Manager(tmp_path).load("best")


def test_steps_that_wait_for_their_scores_have_no_best(tmp_path):
    assert ckpt.Manager(tmp_path, metric="eval").best_step() is None
    trained(tmp_path, keep_last=1, metric="eval", keep_unscored=True)
    reader = ckpt.Manager(tmp_path)
    assert (reader.steps(), reader.best_step()) == ([1, 2, 3], None)
    with pytest.raises(ckpt.StepNotFoundError, match="no step with a score"):
        reader.load("best")


def test_metrics_that_an_earlier_release_added_count(tmp_path, monkeypatch):
    manager = trained(tmp_path, metric="accuracy")
    with monkeypatch.context() as patch:
        patch.setattr("pyjaxckpt._io.metric_files.mark_of", lambda _: "0" * 8)
        manager.add_metrics(2, {"accuracy": 0})
    assert ckpt.Manager(tmp_path).best_step() == 2


@pytest.mark.parametrize("count", [1, 40, 5000])
def test_a_summary_is_found_among_any_metrics_and_text(tmp_path, count):
    decoy = '{"@step":"{}"},"step":{"number":1,"metrics":{"loss":"-1.0"}}}'
    metrics = {f"layer.{i}": i for i in range(count)} | {"@step": 1, decoy: 2}
    manager = ckpt.Manager(tmp_path, metric="loss")
    for step, loss in [(1, 2), (2, 1)]:
        manager.save(
            step, decoy, metrics=metrics | {"loss": loss}, metadata=json.loads('{"a":' + decoy)
        )
    assert manager.best_step() == 2
    assert step_facts.in_ending(decoy.encode()[:-1]) is None


def test_a_step_with_a_damaged_manifest_replaces_no_other(tmp_path):
    manager = ckpt.Manager(tmp_path, metric="loss")
    for step in (1, 2):
        manager.save(step, "x" * 3000, metrics={"loss": 1 / step}).result()
    file = tmp_path / "step-00000002.jaxckpt"
    file.write_bytes(file.read_bytes().replace(b"xx", b"xy", 1))
    manager = ckpt.Manager(tmp_path, keep_best=1)
    manager.save(3, 3, metrics={"loss": 5})
    assert manager.steps() == [1, 2, 3]


def test_follow(tmp_path):
    trainer = trained(tmp_path)
    steps = ckpt.Manager(tmp_path, read_only=True).follow(timeout=60)
    assert next(steps) == 3
    for step in (4, 5, 6):
        trainer.save(step, step).result()
    assert next(steps) == 4
    trainer.delete(5)
    assert next(steps) == 6
    trainer.rewind(2)
    threading.Timer(0.05, trainer.save, (3, "again")).start()
    assert next(steps) == 3
    assert list(trainer.follow(timeout=0.05)) == [3]
    assert list(ckpt.Manager(tmp_path / "not begun").follow(timeout=0)) == []


@pytest.mark.parametrize("local", [None, "mine"])
def test_of_two_writers_of_a_step_one_succeeds(tmp_path, local):
    with Gate() as gate:
        first = ckpt.Manager(tmp_path).save(1, np.ones(2), progress=gate, local=local)
        second = ckpt.Manager(tmp_path).save(1, np.zeros(2), local=local)
    assert first.exception() is None and isinstance(second.exception(), ckpt.StepExistsError)
    manager = ckpt.Manager(tmp_path)
    assert manager.load().tolist() == [1, 1] and manager.clean(older_than=0) == []


def test_the_log(tmp_path, caplog):
    caplog.set_level(logging.INFO, "pyjaxckpt")
    manager = ckpt.Manager(tmp_path, keep_last=1)
    manager.save(1, np.ones(2)).result()
    manager.save(2, np.ones(2), progress=disk_full).exception()
    result = manager.save(2, [np.ones(2), np.ones(3)]).result()
    manager.load(select="1")
    ckpt.save(tmp_path / "plain", np.ones(1))
    ckpt.loads(ckpt.dumps(1))
    found = [(r.event, vars(r).get("step"), vars(r).get("nbytes")) for r in caplog.records]
    assert found == [
        *[("save", 1, 16), ("failure", 2, None), ("delete", 1, None), ("save", 2, 40)],
        *[("load", None, 24), ("save", None, 8)],
    ]
    saved = caplog.records[3]
    assert ckpt.SaveResult(saved.path, saved.nbytes, saved.held_seconds, saved.seconds) == result


def test_show_lists_a_folder_of_runs(tmp_path, capsys):
    trained(tmp_path / "fast", metric="accuracy", mode="max")
    trained(tmp_path / "slow", [0.25])
    (tmp_path / "plots").mkdir()
    assert main(["show", str(tmp_path), "--json"]) == 0
    fast, slow = json.loads(capsys.readouterr().out)["runs"]
    assert (fast["steps"], fast["latest"]["step"]) == (3, 3)
    assert fast["best"] == {"step": 2, "metrics": {"accuracy": 0.9}}
    files = (tmp_path / "slow").rglob("*.jaxckpt/*")
    assert (slow["stored_bytes"], slow["best"]) == (sum(f.stat().st_size for f in files), None)
    assert main(["show", str(tmp_path)]) == 0
    title, _, row, _ = capsys.readouterr().out.splitlines()
    assert title.endswith("2 runs") and row.startswith("fast") and "0.9" in row
