"""`load_into` from a real PyTorch `state_dict`."""

import importlib

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import pyjaxckpt as ckpt

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    """Imported here, since collecting the other tests must not need it."""
    module = importlib.import_module("torch")
    module.manual_seed(0)
    return module


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_model_gives_the_same_answer(torch, dtype):
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    theirs = theirs.to(getattr(torch, dtype))
    like = eqx.nn.MLP(4, 2, 8, 1, key=jax.random.key(0))
    table = {"layers.0": "0", "layers.1": "2"}
    exact = ckpt.load_into(theirs.state_dict(), like, paths=table, dtype=dtype)
    weight = exact.layers[0].weight
    assert (weight.dtype, weight.tolist()) == (dtype, theirs[0].weight.tolist())
    ours = ckpt.load_into(theirs.state_dict(), like, paths=table, dtype="template")
    expected = theirs.float()(torch.ones(4)).tolist()
    np.testing.assert_allclose(ours(jnp.ones(4)), expected, atol=1e-6)


def test_parameters_that_have_gradients_or_odd_strides(torch):
    weight = torch.nn.Parameter(torch.randn(3, 4, dtype=torch.bfloat16))
    source = {"whole": weight, "turned": weight.T, "part": weight[1:, ::2]}
    source["spread"] = weight[0].expand(2, 4)
    like = {name: jnp.zeros(tensor.shape, jnp.bfloat16) for name, tensor in source.items()}
    for got in (ckpt.load_into(source, like), jax.jit(lambda t: ckpt.load_into(source, t))(like)):
        assert {n: x.tolist() for n, x in got.items()} == {n: x.tolist() for n, x in source.items()}


def test_64_bit_integers_are_never_narrowed_in_silence(torch):
    source = {"count": torch.tensor(2**40)}
    assert ckpt.load_into(source, {"count": np.int64(0)})["count"] == 2**40
    with pytest.raises(ckpt.MismatchError, match="count is int64, with values that int32 cannot"):
        ckpt.load_into(source, {"count": jnp.int32(0)}, dtype="template")


def test_a_layer_with_running_statistics(torch):
    theirs = torch.nn.BatchNorm1d(3)
    theirs(torch.randn(5, 3))
    table = {"scale": "weight", "mean": "running_mean", "var": "running_var"}
    like = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
    ours = ckpt.load_into(theirs.state_dict(), like, paths=table, skip=["num_batches_tracked"])
    expected = theirs.eval()(torch.ones(1, 3)).tolist()
    np.testing.assert_allclose(ours(jnp.ones((1, 3)), use_running_average=True), expected, 1e-5)
