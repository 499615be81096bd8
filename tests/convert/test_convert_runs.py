import math

import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._convert.convert import ConvertOptions
from pyjaxckpt._convert.runs import convert_run
from pyjaxckpt._storage.locate import locate


def converted(source, destination, **options):
    return convert_run(locate(source), locate(destination), ConvertOptions(**options))


def test_an_orbax_run_goes_on_under_a_manager(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["eval"]["loss"])
    with ocp.CheckpointManager(old, options=options, metadata={"name": "first"}) as manager:
        for step, loss in [(9, 0.5), (10, 0.7)]:
            metrics = {"eval": {"loss": loss, "tops": [1, math.inf]}, "note": "text"}
            args = ocp.args.StandardSave({"w": np.full(2, float(step))})
            manager.save(step, args=args, metrics=metrics, custom_metadata={"by": "me"})
    with pytest.raises(ckpt.CheckpointError, match="up to step 10"):
        ckpt.Manager(old).latest_step()
    assert converted(old / "10", new) is converted(old, tmp_path / "one.jaxckpt") is None
    with pytest.raises(ckpt.UnsupportedError, match="not one number: note"):
        converted(old, new, strict=True)
    assert not new.exists()

    report = converted(old, new)
    assert (report.arrays, len(report.files), len(report.losses)) == (2, 2, 1)
    manager = ckpt.Manager(new, keep_best=1, metric="eval.loss")
    assert manager.metrics() == {"eval.loss": 0.7, "eval.tops.0": 1, "eval.tops.1": math.inf}
    assert manager.load_into({"w": np.zeros(2)})["w"].tolist() == [10, 10]
    assert ckpt.info(manager.path()).metadata == {"name": "first", "by": "me"}
    manager.save(11, 0)
    assert manager.steps() == [9, 11]
    with pytest.raises(FileExistsError, match="--force"):
        converted(old, new)


def test_a_flax_run(tmp_path):
    def save(name, step):
        tree = {"params": (np.full(2, step, "float32"),), "other": 1}
        (tmp_path / name).write_bytes(serialization.to_bytes(tree))

    for step in (2, 10):
        save(f"checkpoint_{step}", step)
    converted(tmp_path, tmp_path / "new", nest=True, select=["params"], dtype="float16")
    manager = ckpt.Manager(tmp_path / "new", keep_last=1)
    assert (manager.load(2)[0].tolist(), manager.load()[0].dtype) == ([2, 2], "float16")
    manager.save(11, 0)
    assert manager.steps() == [11]
    for name in ("best_10", "checkpoint_1.5"):
        save(name, 0)
        with pytest.raises(ckpt.UnsupportedError, match="step number of its own"):
            converted(tmp_path, tmp_path / "again")
        (tmp_path / name).unlink()


def test_the_command_moves_a_run(convert, tmp_path, capsys):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/checkpoint_3").write_bytes(serialization.to_bytes({"w": np.ones(2)}))
    assert convert("old", "new")["arrays"] == 1
    assert ckpt.Manager("new").load(3)["w"].tolist() == [1, 1]
    assert main(["convert", "old", "again"]) == 0
    assert "Wrote again with 1 step (" in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], ["--dtype", "float16"], ["--compress"]])
def test_a_copied_step_keeps_its_local_state_and_metrics(convert, tmp_path, options):
    with ckpt.Manager("run") as manager:
        manager.save(1, {"w": np.ones(2)}, local="position", metrics={"loss": 2})
    manager.add_metrics(1, {"accuracy": 0.5})
    destination = "memory://copies/run/step-00000001.jaxckpt"
    convert(manager.path(), destination, "--strict", "--force", *options)
    with pytest.raises(FileExistsError, match="--force"):
        convert(manager.path(), destination)
    copy = ckpt.Manager("memory://copies/run")
    ckpt.verify(copy.path())
    assert (copy.load_local(), copy.metrics()) == ("position", {"loss": 2, "accuracy": 0.5})
    assert copy.load()["w"].tolist() == [1, 1]


@pytest.mark.parametrize("name", ["one.json", "one.npz"])
def test_a_step_on_its_own_leaves_local_state_behind(convert, tmp_path, name):
    with ckpt.Manager("run") as manager:
        manager.save(1, {"w": np.ones(2)}, local="position")
    with pytest.raises(ckpt.UnsupportedError, match="local state"):
        convert(manager.path(), name, "--strict")
    assert "each process's local state" in convert(manager.path(), name)["losses"]
