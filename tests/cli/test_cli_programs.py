"""The commands that list, run, unbundle and carry programs."""

import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.programs import PARAMS, X, mlp, mlp_file

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


@pytest.fixture(autouse=True)
def files(cli):
    Path("m.jaxckpt").write_bytes(mlp_file())
    np.save("x.npy", np.asarray(X, "float64"))


def test_show_lists_signatures_and_platforms(cli):
    line = "program predict: (x: float32[batch,3]) -> float32[batch,2] for cpu, cuda, tpu, with g"
    assert line in cli("show", "m.jaxckpt").out
    listed = cli("show", "m.jaxckpt", "--json").json["programs"]
    assert listed["scale"]["weights"] == ["scale"] and not listed["scale"]["has_gradient"]


def test_run_takes_and_writes_npy_and_npz(cli):
    assert cli("run", "m.jaxckpt", "predict", "x.npy", "-o", "y.npy").code == 0
    np.testing.assert_allclose(np.load("y.npy"), mlp(PARAMS, X), 1e-6)

    def pick(tree, key, batch):
        return {"row": batch["x"][batch["i"]], "key": jax.random.fold_in(key, 1)}

    spec = ckpt.program(pick, jax.random.key(0), {"x": X.astype("bfloat16"), "i": 0})
    ckpt.save("p.jaxckpt", None, programs={"pick": spec})
    np.savez("in.npz", np.array([0, 7]), **{"batch.i": 1})
    done = cli("run", "p.jaxckpt", "batch.x=x.npy", "in.npz", "-o", "out.npz")
    assert done.code == 0 and "row is written as float32" in done.err
    with np.load("out.npz") as found:
        np.testing.assert_array_equal(found["row"], X[1])
        np.testing.assert_array_equal(found["key"], jax.random.fold_in(jax.random.PRNGKey(7), 1))
    np.savez("in.npz", np.array([0, 7]), **{"batch.i": 2**40})
    assert "batch.i has values" in cli("run", "p.jaxckpt", "in.npz", "x.npy", "-o", "o.npz").err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("x.npy", 2, "name one of its programs"),
        ("predict", 1, "x is missing"),
        ("scale x.npy", 1, "x is float32[2,3], not float32[]"),
        ("predict x.npy x.npy", 2, "one array for each input"),
        ("predict m.jaxckpt", 2, "not a .npy or .npz file"),
    ],
)
def test_run_refuses(cli, arguments, code, message):
    done = cli("run", "m.jaxckpt", *arguments.split(), "-o", "y.npy")
    assert done.code == code and message in done.err and not Path("y.npy").exists()


@pytest.mark.parametrize(("options", "batch"), [((), "?"), (("--size", "batch=2"), "2")])
def test_stablehlo_lists_the_arguments_of_main_in_order(cli, options, batch):
    assert cli("stablehlo", "m.jaxckpt", "predict", *options, "-o", "out").code == 0
    *weights, given = json.loads(Path("out/arguments.json").read_text())["arguments"]
    stored = ckpt.load_arrays("m.jaxckpt")
    for weight in weights:
        np.testing.assert_array_equal(np.load(f"out/{weight['file']}"), stored[weight["name"]])
    text = Path("out/module.mlir").read_text()
    (signature,) = re.findall(r"func public @main\((.*?)\) ->", text)
    shapes = ["x".join(map(str, weight["shape"])) for weight in weights]
    assert re.findall(r"tensor<(.*?)xf32>", signature) == [*shapes, f"{batch}x3"]
    assert (given["name"], given["file"]) == ("x", None) and ".py" not in text
    assert ("custom_call" in text) == (batch == "?")
    assert cli("stablehlo", "m.jaxckpt", "predict", "-o", "out").code == 2
    assert "has: batch" in cli("stablehlo", "m.jaxckpt", "predict", "--size", "n=1", "-o", "o").err


def test_convert_and_average_keep_a_program_valid(cli):
    assert cli("convert", "m.jaxckpt", "m.json").code == 0
    assert cli("convert", "m.json", "again.jaxckpt", "--compress").code == 0
    assert cli("diff", "m.jaxckpt", "again.jaxckpt").code == 0
    ckpt.save("zero.jaxckpt", jax.tree.map(jnp.zeros_like, PARAMS))
    assert re.search("program +predict", cli("diff", "zero.jaxckpt", "m.jaxckpt").out)
    ckpt.average(["zero.jaxckpt", "again.jaxckpt"], "mean.jaxckpt")
    assert cli("convert", "mean.jaxckpt", "half.jaxckpt", "--dtype", "bfloat16").code == 0
    assert ckpt.load_program("half.jaxckpt", "scale")(2.0) == 3
    with pytest.warns(ckpt.CheckpointWarning, match="programs that the last source lacks: predict"):
        ckpt.average(["m.jaxckpt", "zero.jaxckpt"], "mean.jaxckpt")


def test_convert_reports_each_program_that_it_drops(cli):
    done = cli("convert", "m.jaxckpt", "part.jaxckpt", "--select", "layers")
    assert "programs whose weights are left out: scale" in done.out + done.err
    program = ckpt.load_program("part.jaxckpt")
    assert sorted(program.weights) == ["0.b", "0.w", "1.w"]
    np.testing.assert_allclose(program(X), mlp(PARAMS, X), 1e-6)
    assert "programs: predict, scale" in cli("convert", "m.jaxckpt", "m.npz", "--strict").err
