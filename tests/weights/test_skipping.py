"""`skip` and `select` change the paths that they name, and leave a file that loads."""

import datetime
import threading

import numpy as np
import pandas as pd
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

TRUST = [__name__]


def by_save(tree, skip):
    return ckpt.loads(ckpt.dumps(tree, skip=skip), trust=TRUST)


def by_convert(tree, skip):
    ckpt.save("whole", tree)
    assert main(["convert", "whole", "part", *(f"--skip={path}" for path in skip)]) == 0
    return ckpt.load("part", trust=TRUST)


each_way = pytest.mark.parametrize("without", [by_save, by_convert])


class Client:
    def __init__(self):
        self.w = np.ones(1)
        self.token = "dummy-token"
        self.child = {"parent": self}

    def read(self):
        return self.w


@each_way
def test_another_path_keeps_what_is_skipped(without):
    params = {"embed": np.ones(1), "head": np.ones(2)}
    got = without({"params": params, "best": params}, ["best.embed"])
    assert (got["params"]["embed"], got["best"]["embed"]) == (1, None)
    assert got["params"]["head"] is got["best"]["head"]


@each_way
@pytest.mark.parametrize("skip", [["*.w"], ["**.w"], ["0.w", "1.w"]])
def test_an_object_that_loses_the_same_at_every_path_stays_one(without, skip):
    got = without([{"w": np.ones(1), "b": np.ones(2)}] * 2, skip)
    assert got[0] is got[1] and got[0]["w"] is None


@each_way
def test_methods_and_cycles_follow_their_object(without):
    client = Client()
    got = without({"call": client.read, "client": client}, ["client.token"])
    assert got["call"].__self__ is got["client"] is got["client"].child["parent"]
    assert got["client"].token is None


def test_text_that_another_path_keeps_is_not_kept_in_silence():
    config = {"token": "dummy-token"}
    tree = {"config": config, "model": {"config": config}}
    with pytest.warns(ckpt.CheckpointWarning, match="text is saved:\n  - config.token"):
        assert by_save(tree, ["config.token"])["model"]["config"] == config
    assert b"dummy-token" not in ckpt.dumps(tree, skip=["**.token"])


@pytest.mark.parametrize("value", [threading.Lock(), [threading.Lock()]])
def test_what_cannot_be_saved_is_left_out_at_every_path(value):
    shared = {"lock": value, "w": np.ones(1)}
    got = by_save({"a": shared, "b": shared}, ["a.lock", "a.w"])
    assert got == {"a": {"lock": None, "w": None}, "b": {"lock": None, "w": 1}}


class Deriving:
    def __init__(self, w):
        self.w = w
        self.double = 2 * w

    def __getstate__(self):
        return {"w": self.w}

    def __setstate__(self, state):
        self.__init__(state["w"])


def test_convert_leaves_out_whole_values_and_keeps_keys(capsys):
    tree = {"a": np.ones(1), "log": pd.Series([0.9]), "day": datetime.date.min}
    ckpt.save("whole", tree | {"hooked": Deriving(np.ones(1)), np.int64(3): np.ones(1)})
    assert main(["convert", "whole", "part", "--select", "**.a"]) == 0
    assert ckpt.load("part") == tree | {"log": None, "hooked": None, 3: None}
    for path in ("day.iso", "log.parts.data"):
        assert main(["convert", "whole", "broken", "--skip", path]) == 1
        assert f"Skip all of {path.partition('.')[0]}." in capsys.readouterr().err
