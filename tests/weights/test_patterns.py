import collections
import io

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import pyjaxckpt as ckpt


def selected(tree, select):
    return list(ckpt.load_arrays(io.BytesIO(ckpt.dumps(tree)), select=select))


def nest():
    tree = {"w": 0, "enc": [{"w": 0, "b": 0}, {"deep": {"w": 0}}], "*": 0, "lora_a": 0}
    return jax.tree.map(lambda _: np.ones(1), tree)


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("**.w", ["w", "enc.0.w", "enc.1.deep.w"]),
        ("enc.*.w", ["enc.0.w"]),
        ("*.*.*.w", ["enc.1.deep.w"]),
        ("enc.**", ["enc.0.b", "enc.0.w", "enc.1.deep.w"]),
        ("lora_*", ["lora_a"]),
        ('["*"]', ['["*"]']),
        (("*",), ['["*"]']),
        (["w", "**.b", ("w",)], ["w", "enc.0.b"]),
    ],
)
def test_what_a_pattern_covers(select, expected):
    assert selected(nest(), select) == expected


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(ckpt.MismatchError, match=r"enc\.\*\.x matches nothing; enc has: 0, 1"):
        selected(nest(), ["w", "enc.*.x"])
    with pytest.raises(ckpt.MismatchError, match="matches nothing"):
        ckpt.dumps(nest(), skip=["**.x"])
    with pytest.raises(ckpt.MismatchError, match="is a pattern, and this takes one path"):
        ckpt.loads(ckpt.dumps(nest()), select="**.w")


def test_sharing_and_cycles_are_not_unfolded():
    tree = {"w": np.ones(1)}
    tree["self"] = tree
    for _ in range(18):
        tree = [tree, tree]
    assert len(selected(tree, "**.w")) == 1


class Attention(nnx.Module):
    def __init__(self):
        self.query, self.value = (nnx.Linear(2, 2, rngs=nnx.Rngs(seed)) for seed in (0, 1))


def test_one_pattern_reaches_a_parameter_and_its_moments():
    model = Attention()
    state = {"model": model, "optimizer": nnx.Optimizer(model, optax.adam(1.0), wrt=nnx.Param)}
    holders = ["model", "optimizer.opt_state.0.mu", "optimizer.opt_state.0.nu"]
    assert selected(state, "**.query.bias") == [f"{h}.query.bias.value" for h in holders]
    assert all(".query." not in path for path in selected(state, "**.value"))
    loaded = ckpt.loads(ckpt.dumps(state, skip=["**.bias"]))
    assert loaded["model"].query.bias is loaded["optimizer"].opt_state[0].nu.value.bias is None
    assert loaded["model"].query._pytree__nodes["bias"] is True

    mlp = eqx.nn.MLP(2, 2, 2, 1, key=jax.random.key(0))
    state = [mlp, optax.adam(1.0).init(eqx.filter(mlp, eqx.is_array))]
    assert len(selected(state, "**.layers.0.weight")) == 3
    assert ckpt.loads(ckpt.dumps(mlp, skip=["layers.0.*"])).layers[0].in_features == 2


def test_a_box_needs_no_step():
    boxed = nn.Dense(2, kernel_init=nn.with_partitioning(nn.initializers.ones, ("x", None)))
    params = boxed.init(jax.random.key(0), jnp.ones(3))["params"]
    layer = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    bare = {"kernel": jnp.zeros((3, 2)), "bias": jnp.ones(2)}
    for source in (params, layer, bare):
        ckpt.save("f", source)
        ckpt.save_arrays("f.npz", source, select=["kernel.value", "bias"])
        assert set(np.load("f.npz")) == {"kernel", "bias"}
        with ckpt.Reader("f") as reader:
            kernel = np.asarray(reader["kernel"])
            np.testing.assert_array_equal(reader["kernel.value"], kernel)
        for name in ("f", "f.npz"):
            np.testing.assert_array_equal(ckpt.load_into(name, params)["kernel"].value, kernel)
            np.testing.assert_array_equal(ckpt.load_into(name, layer).kernel[...], kernel)
            np.testing.assert_array_equal(ckpt.load_into(name, bare)["kernel"], kernel)


class Settings:
    """Keeps its items as ml_collections.ConfigDict does."""

    def __init__(self, **items):
        self._fields, self._locked = items, False


@pytest.mark.parametrize("holder", [Settings, collections.UserDict])
def test_a_path_goes_through_a_class_that_keeps_its_items_in_a_dictionary(holder):
    tree = {"params": holder(w=np.ones(2), b=np.zeros(1))}
    assert ckpt.loads(ckpt.dumps(tree), select="params.w").tolist() == [1, 1]
    assert len(selected(tree, "params.w")) == len(selected(tree, "**.w")) == 1
