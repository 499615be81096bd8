import dataclasses
import pstats
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import written_graphs as written

import pyjaxckpt as ckpt


@dataclasses.dataclass
class Config:
    width: int


class Plain:
    def __init__(self):
        self.count = 1


def schedule(step):
    return step


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    model = eqx.nn.MLP(2, 3, 8, 5, key=jax.random.key(0))
    optimiser = optax.adamw(1e-3)
    tree = {
        "model": model,
        "optimiser": optimiser,
        "opt_state": optimiser.init(eqx.filter(model, eqx.is_array)),
        "nnx": nnx.Linear(2, 2, rngs=nnx.Rngs(0)),
        "own": [Config(8), Plain(), schedule],
        "library": [jnp.tanh, jnp.float32, np.float32, np.exp, jnp.save, np.load, eqx.tree_pprint],
    }
    path = tmp_path_factory.mktemp("show") / "state.jaxckpt"
    ckpt.save(path, tree, metadata={"epoch": 3})
    return path


def test_the_tree(cli, state):
    result = cli("show", state)
    assert result.code == 0
    for expected in [
        'metadata: {"epoch": 3}',
        "├─ model  MLP",
        "{1..4}  x4  Linear  288 B each",
        "weight  float32[8, 8]  256 B",
        "activation=jax.nn:relu",
        "Config(width=8)",
        " more",
    ]:
        assert expected in result.out


def test_all_leaves_nothing_out(cli, state):
    out = cli("show", state, "--all").out
    assert "{1..4}" not in out and " more" not in out
    assert out.count("float32[8, 8]") == 3 * 4 and "  equinox.nn:MLP" in out


def test_select_and_depth(cli, state):
    out = cli("show", state, "--select", "model.layers", "--depth", 1).out
    assert out.split("\n\n")[1].splitlines() == [
        "model.layers  tuple  1.3 KiB  6 items",
        "├─ 0  Linear  96 B",
        "├─ {1..4}  x4  Linear  288 B each",
        "└─ 5  Linear  108 B",
    ]
    arrays = cli("show", state, "--select", "model.layers.5", "--json").json["arrays"]
    assert {path: array["shape"] for path, array in arrays.items()} == {
        "model.layers.5.weight": [3, 8],
        "model.layers.5.bias": [3],
    }


def test_the_names_to_trust_are_those_that_load_asks_for(cli, state):
    with pytest.raises(ckpt.UntrustedError) as refusal:
        ckpt.load(state)
    names = cli("show", state, "--json").json["names"]
    assert set(names) == set(ckpt.info(state).names)
    assert {name for name in names if names[name] == "trust"} == set(refusal.value.names)
    assert [name for name in names if names[name] == "import"] == [
        f"{__name__}:{own}" for own in ("Config", "Plain", "schedule")
    ]
    listed = cli("show", state).out.split("Names that need trust=:\n")[1].split("\n\n")[0]
    assert set(listed.split()) == set(refusal.value.names)


def test_a_dataclass_of_the_standard_library_is_forecast_to_need_trust(cli):
    ckpt.save("a", pstats.FunctionProfile("1", 0.0, 0.0, 0.0, 0.0, "file", 1))
    with pytest.raises(ckpt.UntrustedError) as refusal:
        ckpt.load("a")  # although its module is imported
    assert refusal.value.names == ("pstats:FunctionProfile",)
    assert cli("show", "a", "--json").json["names"] == {"pstats:FunctionProfile": "trust"}


def test_names_are_not_imported(state):
    script = (
        "import sys; from pyjaxckpt._cli.main import main;"
        "assert main(['show', sys.argv[1]]) == main(['show', '--html', sys.argv[1]]) == 0;"
        "assert not {'jax', 'equinox', 'optax', 'flax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, state], check=True, stdout=subprocess.DEVNULL)


def test_lambdas_show_their_bodies(cli):
    functions = {
        "a": lambda x: -((x + 1) ** 2) if x > 0.5 else x[1:].sum(axis=0),
        "b": lambda p, *rest: [(q.weight, {"k": q}) for q in p if q is not None],
    }
    ckpt.save("a", functions)
    out = cli("show", "a").out
    assert "lambda x: (-((x + 1) ** 2)) if (x > 0.5) else x[1:].sum(axis=0)" in out
    assert "lambda p, *rest: [(q.weight, {'k': q}) for q in p if (q is not None)]" in out


def test_a_file_that_is_too_new(cli, tmp_path):
    ckpt.save("a", {"w": np.ones(3)})
    written.edit_manifest(tmp_path / "a", written.add_unknown_graph_feature)
    assert "w  float64[3]" in cli("show", "a").out
    assert list(cli("show", "a", "--json").json["arrays"]) == ["w"]
    assert cli("show", "a", "--html").code == 0


def test_a_run_of_steps(cli, tmp_path):
    with ckpt.Manager("run") as manager:
        for step, loss in [(10, 0.5), (20, float("nan")), (30, 0.25)]:
            manager.save(step, {"w": np.ones(3)}, metrics={"loss": loss})
    steps = cli("show", "run", "--json").json["steps"]
    assert [(s["step"], s["metrics"]["loss"]) for s in steps] == [
        (10, 0.5),
        (20, "nan"),
        (30, 0.25),
    ]
    assert cli("verify", "run").out.count("ok  ") == 3
    for command in [["manifest"], ["show", "--html"], ["diff", "run"]]:
        result = cli(*command, "run")
        assert result.code == 2 and "step-00000030.jaxckpt" in result.err
    (tmp_path / "run/step-00000020.jaxckpt").write_bytes(b"")
    result = cli("show", "run")
    assert result.code == 1 and cli("verify", "run").code == 1
    _, _, first, second, third = result.out.splitlines()
    assert first.endswith("loss=0.5") and "damaged" in second and third.startswith("30 ")


def test_a_run_shows_the_metrics_that_were_added_later(cli):
    with ckpt.Manager("run") as manager:
        for step in (1, 2):
            manager.save(step, step, metrics={"loss": 0.5})
            manager.add_metrics(step, {"loss": 0.25, "accuracy": 0.75})
        manager.save(2, "another", metrics={"loss": 1.0}, overwrite=True)
    shown = [step["metrics"] for step in cli("show", "run", "--json").json["steps"]]
    assert shown == [{"loss": 0.25, "accuracy": 0.75}, {"loss": 1.0}]
    assert "loss=0.25, accuracy=0.75" in cli("show", "run").out


def test_arrays_come_first_and_boxes_and_settings_fold_away(cli):
    from flax import nnx

    ckpt.save("f", {"step": 1, "layer": nnx.Linear(2, 3, rngs=nnx.Rngs(0))})
    tree = cli("show", "f").out.split("\n\n")[1].splitlines()
    assert [line.lstrip("│├└─ ").split(", ...")[0] for line in tree[1:]] == [
        "layer  Linear  36 B",
        "kernel  float32[2, 3]  24 B  Param",
        "bias  float32[3]  12 B  Param",
        "in_features=2, out_features=3, use_bias=True",
        "step  1",
    ]
    assert "_pytree__nodes" in cli("show", "f", "--all").out
    assert list(cli("show", "f", "--json", "--select", "**.bias").json["arrays"]) == [
        "layer.bias.value"
    ]
