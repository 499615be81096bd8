"""A run and a text form that release 2.0 wrote. They are never regenerated."""

import json
import shutil

import pytest
from support import frozen_2_0_values as values, frozen_files

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

pytestmark = pytest.mark.core

FROZEN = frozen_files.ROOT / "release-2.0"


def test_the_files_are_as_they_were_released():
    expected = "a64105c1d370ae526d61c241467f01d48f2297380894086d54ac815d190aef37"
    assert frozen_files.digest_of(FROZEN) == expected


def test_the_run_knows_its_best_step_and_the_age_of_its_class():
    run = ckpt.Manager(FROZEN / "run", read_only=True)
    assert run.load("best")(1).tolist() == [6, 6]
    assert run.load_local() == {"seen": 96}


def test_its_fingerprints_notice_an_edit(monkeypatch):
    monkeypatch.setattr(values.Layer, "__call__", lambda self, x: x)
    with pytest.warns(ckpt.CheckpointWarning, match="Layer.__call__"):
        ckpt.Manager(FROZEN / "run").load(trust=values)


def test_a_step_knows_that_it_had_local_state(tmp_path):
    folder = shutil.copytree(FROZEN / "run", tmp_path / "run")
    (local,) = folder.glob("*/*-local-*")
    local.unlink()
    with pytest.raises(ckpt.FormatError):
        ckpt.Manager(folder).load_local()


def test_the_text_form_lists_its_features_and_converts_back(tmp_path):
    text = FROZEN / "step-1.json"
    assert json.loads(text.read_bytes())["features"] == ["objects", "source"]
    assert main(["convert", str(text), str(tmp_path / "back.jaxckpt")]) == 0
    assert (
        main(["diff", str(FROZEN / "run/step-00000001.jaxckpt"), str(tmp_path / "back.jaxckpt")])
        == 0
    )
