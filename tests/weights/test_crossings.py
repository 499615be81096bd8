"""Values whose arrays mean something only with their neighbours, in each call that moves them."""

import functools
import io

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from flax import linen, nnx
from flax.training.train_state import TrainState
from jax.experimental import sparse

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

TRUST = ["scipy", "numpy:matrix"]


def into(saved, like, **options):
    return ckpt.load_into(io.BytesIO(ckpt.dumps(saved)), like, **options)


def mean(*trees):
    names = [f"{number}.jaxckpt" for number in range(len(trees))]
    for name, tree in zip(names, trees):
        ckpt.save(name, tree)
    ckpt.average(names, "mean.jaxckpt")
    return ckpt.load("mean.jaxckpt", trust=TRUST)


def times(w):
    return lambda x: x * w[...]


def plus(w):
    return lambda x: x + w


class Scaled(nnx.Module):
    def __init__(self, value):
        self.bias = nnx.Param(jnp.array(value))
        self.in_a_list = nnx.Sequential(times(jnp.array(value)))
        self.boxed = times(nnx.Param(jnp.array(value)))

    def results(self):
        return float(self.in_a_list(1.0)), float(self.boxed(1.0))


def test_the_arrays_of_an_nnx_modules_functions_are_weights():
    like = Scaled(1.0)
    assert (into(Scaled(4.0), like).results(), like.results()) == ((4, 4), (1, 1))
    assert mean(Scaled(1.0), Scaled(3.0)).results() == (2, 2)
    ckpt.save_arrays("scaled.safetensors", Scaled(4.0))
    assert ckpt.load_into("scaled.safetensors", like).results() == (4, 4)


def test_a_function_that_is_declared_static_keeps_its_arrays_and_says_so():
    def state(frozen, rate):
        apply = functools.partial(jnp.multiply, jnp.array(frozen))
        return TrainState.create(apply_fn=apply, params=jnp.ones(2), tx=optax.sgd(jnp.array(rate)))

    assert into(state(4.0, 0.1), state(4.0, 0.2)).apply_fn(1.0) == 4
    with pytest.warns(ckpt.CheckpointWarning, match="apply_fn.args.0"):
        assert into(state(4.0, 0.1), state(1.0, 0.1)).apply_fn(1.0) == 1


def test_arrays_that_go_into_other_code_are_named():
    with pytest.warns(ckpt.CheckpointWarning, match="f is another function in the file"):
        assert into({"f": times(jnp.array(3.0))}, {"f": plus(jnp.array(0.0))})["f"](2.0) == 5


def test_a_function_around_a_pullback_is_filled():
    def build(value):
        w = jnp.array(value)
        back = jax.vjp(lambda x: x * w, 1.0)[1]
        return {"f": lambda g: back(g)[0], "w": w}

    assert into(build(3.0), build(1.0))["f"](1.0) == 3


def test_masked_arrays_with_one_mask_and_subclasses_are_averaged():
    def build(value):
        return np.ma.array([value, value], mask=[0, 1]), np.full((1, 1), value).view(np.matrix)

    masked, matrix = mean(build(0.0), build(2.0))
    assert (masked.tolist(), matrix.tolist()) == ([1, None], [[1]])


@pytest.mark.parametrize(
    "make", [sparse.BCOO.fromdense, scipy.sparse.csr_array, scipy.sparse.coo_array]
)
def test_sparse_matrices_are_averaged_only_over_the_same_indices(make):
    left, right = np.array([[2, 0]], "f"), np.array([[0, 4]], "f")
    assert mean(make(left), make(3 * left)).todense().tolist() == [[4, 0]]
    with pytest.raises(ckpt.MismatchError, match="data has other indices"):
        mean(make(left), make(right))


def test_a_sparse_matrix_does_not_fill_one_of_another_layout():
    matrix = np.eye(2, k=1)
    saved = scipy.sparse.csr_array(matrix)
    assert into(saved, scipy.sparse.csr_matrix(2 * matrix)).toarray().tolist() == matrix.tolist()
    with pytest.raises(ckpt.MismatchError, match="as CSR in the file, CSC in the template"):
        into(saved, scipy.sparse.csc_array(matrix))


def test_a_flat_state_is_matched_by_its_keys():
    def flat(**values):
        return nnx.to_flat_state(nnx.State({k: nnx.Param(jnp.array(v)) for k, v in values.items()}))

    ckpt.save("flat.jaxckpt", flat(a=1.0, b=5.0))
    ckpt.save_arrays("flat.safetensors", flat(a=1.0, b=5.0))
    for name in ("flat.jaxckpt", "flat.safetensors"):
        lenient = {"missing": "keep", "extra": "ignore", "report": repr}
        got = ckpt.load_into(name, flat(b=0.0, c=0.0), **lenient)
        assert {key: float(value[...]) for key, value in got} == {("b",): 5, ("c",): 0}
    with pytest.raises(ckpt.MismatchError, match="is missing"):
        mean(flat(a=1.0, b=5.0), flat(b=5.0, c=1.0))


def norm_and_state(value):
    norm = eqx.nn.BatchNorm(3, "batch", mode="batch")
    return norm, jax.tree.map(lambda x: x + value, eqx.nn.State(norm))


def numbers(state):
    return [leaf.tolist() for leaf in jax.tree.leaves(state)]


def test_a_rule_moves_a_state_that_is_keyed_by_markers():
    saved = norm_and_state(1)
    got = into({"old": saved}, {"new": norm_and_state(0)}, paths={"new": "old"})
    assert numbers(got["new"][1]) == numbers(saved[1])


def test_a_state_that_is_keyed_by_markers_can_be_nested():
    saved = norm_and_state(1)[1]
    ckpt.save_arrays("state.safetensors", saved)
    assert main(["convert", "state.safetensors", "nested.jaxckpt", "--nest"]) == 0
    assert numbers(ckpt.load_into("nested.jaxckpt", norm_and_state(0)[1])) == numbers(saved)


@pytest.mark.parametrize("key", [("a", "w"), 0.5])
def test_a_rule_moves_a_dictionary_whose_keys_are_no_names(key):
    got = into({"old": {key: np.ones(1)}}, {"new": {key: np.zeros(1)}}, paths={"new": "old"})
    assert got["new"][key].tolist() == [1]


def test_a_mapping_may_hold_the_boxes_of_flax():
    def dropout(seed):
        return nnx.Dropout(0.5, rngs=nnx.Rngs(seed))

    got = ckpt.load_into(nnx.state(dropout(1)), dropout(0))
    assert got.rngs.key[...] == dropout(1).rngs.key[...]
    boxed = {"w": linen.Partitioned(jnp.ones(2), ("m",))}
    assert ckpt.load_into(boxed, {"w": jnp.zeros(2)})["w"].tolist() == [1, 1]


@pytest.mark.parametrize("options", [{"skip": ["config"]}, {"extra": "ignore"}])
def test_an_entry_that_a_mapping_refuses_matters_only_if_it_is_wanted(options):
    np.savez("mixed.npz", w=np.ones(1), config=np.array([{}]))
    with np.load("mixed.npz") as opened:
        assert ckpt.load_into(opened, {"w": np.zeros(1)}, **options)["w"].tolist() == [1]
        with pytest.raises(ckpt.MismatchError, match="would not give"):
            ckpt.load_into(opened, {"w": np.zeros(1), "config": np.zeros(1)})


def test_the_advice_does_not_name_an_option_that_was_given():
    with pytest.raises(ckpt.MismatchError, match="retyped") as caught:
        ckpt.load_into({"w": [1.0]}, {"w": jnp.zeros(1)}, dtype="template")
    assert "dtype='template'" not in str(caught.value)
