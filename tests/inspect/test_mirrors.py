"""An optimiser's mirrors of a model take one line each."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

OPTIMISER = optax.chain(optax.clip(1), optax.adamw(0.1, mu_dtype=jnp.bfloat16))


def equinox_state():
    model = eqx.nn.MLP(2, 3, 4, 1, key=jax.random.key(0))
    return {"adam": OPTIMISER.init(eqx.filter(model, eqx.is_array)), "model": model}


def nnx_state():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(2, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs))
    return {"model": model, "optimiser": nnx.Optimizer(model, OPTIMISER, wrt=nnx.Param)}


def linen_state():
    module = nn.Sequential([nn.Dense(4), nn.Dense(3)])
    params = module.init(jax.random.key(0), jnp.ones(2))["params"]
    return TrainState.create(apply_fn=None, params=params, tx=optax.MultiSteps(OPTIMISER, 2))


def shown(tree, tmp_path, capsys, *options):
    ckpt.save(tmp_path / "file", tree)
    assert main(["show", str(tmp_path / "file"), *options]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("make", "note", "count"),
    [(equinox_state, "model", 2), (nnx_state, "model", 2), (linen_state, "params", 3)],
)
def test_moments_are_folded_unless_all_is_asked_for(make, note, count, tmp_path, capsys):
    brief = shown(make(), tmp_path, capsys)
    assert brief.count(f"mirrors {note}\n") == count
    assert "bfloat16[" not in brief and "count  int32[]" in brief
    whole = shown(make(), tmp_path, capsys, "--all")
    assert "mirrors " not in whole.partition("\n")[2] and "bfloat16[" in whole


def test_what_is_no_mirror_is_shown(tmp_path, capsys):
    weights = {"w": jnp.ones(2), "b": jnp.ones(3)}
    tree = {
        "model": weights,
        "average": jax.tree.map(jnp.copy, weights),
        "other": optax.adam(0.1).init({"w": jnp.ones(2), "b": jnp.ones(4)}),
    }
    assert "mirrors " not in shown(tree, tmp_path, capsys).partition("\n")[2]
