"""Codecs and an incremental run that release 1.1 wrote. They are never regenerated."""

import shutil

import msgspec
import numpy as np
import pytest
from support import frozen_1_1_values as values, frozen_files

import pyjaxckpt as ckpt
from fuzz.mutate import unseal
from pyjaxckpt._format.features import GRAPH_FEATURES
from pyjaxckpt._format.graph import leaf_codecs

FROZEN = frozen_files.ROOT / "release-1.1"


def load(name):
    return ckpt.load(FROZEN / f"{name}.jaxckpt", trust=[values, msgspec.Raw, msgspec.msgpack.Ext])


@pytest.mark.core
def test_the_files_are_as_they_were_released():
    expected = "860875ed92933f41bc400996e08112e9e5745ca181714414929d5c07a4998526"
    assert frozen_files.digest_of(FROZEN) == expected
    for path in FROZEN.rglob("*.jaxckpt"):
        if path.name != "manifest.jaxckpt":
            ckpt.verify(path)


@pytest.mark.core
def test_every_graph_feature_and_every_later_codec_has_a_frozen_file():
    files = [path for path in frozen_files.ROOT.rglob("*.jaxckpt") if path.is_file()]
    manifests = [unseal(path.read_bytes())[1] for path in files]
    features = {name for m in manifests for name in m.get("features", {}).get("graph", ())}
    assert features == set(GRAPH_FEATURES)
    frozen = {node.get("codec") for m in manifests for node in m["graph"]["nodes"]}
    later = {name for name, one in leaf_codecs.RECORDS.items() if len(one.traits.features) > 1}
    assert later - frozen == set()


@pytest.mark.core
def test_a_lambda_calls_the_method_of_whatever_is_in_its_place():
    got = load("codecs")
    assert got["call"](2) == 6
    got["holder"].layer = values.Scale(5)
    assert got["call"](2) == 10


@pytest.mark.core
def test_recipes():
    got = load("codecs")
    assert (got["raw"], got["extension"]) == (msgspec.Raw(b"[1]"), msgspec.msgpack.Ext(5, b"ab"))


def test_a_function_under_jaxtyped_still_checks_its_arguments():
    import jaxtyping

    scale = load("jaxtyped")
    assert scale(3) == 6
    with pytest.raises(jaxtyping.TypeCheckError):
        scale("3")


def test_a_function_under_nnx_jit():
    from flax import nnx

    layer, x = nnx.Linear(2, 1, rngs=nnx.Rngs(0)), np.ones(2, "float32")
    project = load("nnx_jit")
    assert type(project) is type(values.jitted())
    np.testing.assert_allclose(project(layer, x, 3), layer(x) + 3, 1e-3)
    with pytest.raises(ValueError, match="hashable"):  # so the argument is still static
        project(layer, x, x)


@pytest.mark.core
def test_a_run_with_local_state_and_late_metrics():
    with ckpt.Manager(FROZEN / "run", metric="eval.accuracy", mode="max", read_only=True) as run:
        assert (run.steps(), run.best_step()) == (list(values.STEPS), 2)
        assert run.metrics(1) == {"loss": 1.0, "eval.accuracy": 0.5}
        assert run.metrics(2) == {"loss": 0.5, "eval.accuracy": 0.75}
        for step in values.STEPS:
            np.testing.assert_equal(run.load(step), values.state(step))
            assert run.load_local(step) == {"seen": 32 * step}


@pytest.mark.core
def test_a_new_step_takes_over_a_part_of_the_frozen_run(tmp_path):
    folder = shutil.copytree(FROZEN / "run", tmp_path / "run")
    with ckpt.Manager(folder, incremental=True) as run:
        run.save(4, values.state(4))
        np.testing.assert_equal(run.load(), values.state(4))
    (shared,) = [p for p in (folder / "step-00000004.jaxckpt").iterdir() if p.stat().st_nlink > 1]
    assert values.TABLE.tobytes() in shared.read_bytes()
