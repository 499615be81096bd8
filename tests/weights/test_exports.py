"""An export leaves one model in its folder, whenever it stops."""

import contextlib
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

SHARD_SIZES = {"one file": 10**6, "two shards": 1600, "three shards": 800}


def model(value):
    return {name: np.full(100, value) for name in "abc"}


def export(layout, value, name="model"):
    return ckpt.save_arrays(f"out/{name}.safetensors", model(value), shard_size=SHARD_SIZES[layout])


def write_old(layout, name):
    if layout in SHARD_SIZES:
        return export(layout, 1.0, name)
    os.makedirs("out", exist_ok=True)
    if layout == "no index":
        return os.remove(export("three shards", 1.0, name)[0])
    files = {key: f"part-{key}.safetensors" for key in "abc"}
    for key, file in files.items():
        save_file({key: model(1.0)[key]}, f"out/{file}")
    return Path(f"out/{name}.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(changes, monkeypatch):
    """From some change to the folder on, none takes effect, as if the process were dead."""
    count = itertools.count()

    def dying(function):
        def call(*arguments, **options):
            if next(count) >= changes:
                raise Killed
            return function(*arguments, **options)

        return call

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        for name in ("replace", "rename", "remove", "unlink"):
            patch.setattr(os, name, dying(getattr(os, name)))
        yield


@pytest.mark.parametrize("name", ["model", "weights"])
@pytest.mark.parametrize("new", SHARD_SIZES)
@pytest.mark.parametrize("old", [*SHARD_SIZES, "no index", "other names"])
def test_a_kill_leaves_the_old_model_the_new_one_or_an_error(old, new, name, monkeypatch):
    for changes in itertools.count():
        for file in Path("out").glob("*"):
            file.unlink()
        write_old(old, name)
        written = []
        with killed_after(changes, monkeypatch):
            written = export(new, 2.0, name)
        try:
            got = {key: array[0] for key, array in ckpt.load_arrays("out").items()}
        except ckpt.FormatError:
            assert not written
            continue
        assert got in [dict.fromkeys("abc", value) for value in ([2] if written else [1, 2])]
        if written:
            break
    assert changes and sorted(map(os.path.basename, written)) == sorted(os.listdir("out"))


@pytest.mark.parametrize("command", [["convert", "f"], ["average", "f", "-o"]])
def test_a_command_replaces_a_model_in_another_layout_only_with_force(command, capsys):
    ckpt.save("f", model(2.0))
    export("three shards", 1.0)
    Path("out/adapter.safetensors").touch()
    assert main([*command, "out/model.safetensors"]) == 2
    assert "--force" in capsys.readouterr().err and ckpt.load_arrays("out")["a"][0] == 1
    assert main([*command, "out/model.safetensors", "--force"]) == 0
    assert sorted(os.listdir("out")) == ["adapter.safetensors", "model.safetensors"]


def test_numpy_finds_each_name_that_save_arrays_writes():
    tree = {"a": np.zeros(1), "a.npy": np.ones(1)}
    ckpt.save_arrays("f.npz", tree)
    assert sorted(array.item() for array in np.load("f.npz").values()) == [0, 1]
    assert ckpt.load_into("f.npz", {name: np.full(1, 5.0) for name in tree}) == tree
    with pytest.raises(ckpt.UnsupportedError, match="numpy.load would give"):
        ckpt.save_arrays("f.npz", {"a": np.zeros(1), "b": np.ones(1)}, paths={"b": "a.npy"})


def test_a_mean_that_its_dtype_cannot_hold_is_refused():
    ckpt.save("single", {"w": np.float32([200_000, 1])})
    ckpt.save("half", {"w": np.float16([60_000, 1])})
    with pytest.raises(ckpt.MismatchError, match="mean of w has values that float16 cannot hold"):
        ckpt.average(["single", "half"], "mean")
    assert not os.path.exists("mean")
