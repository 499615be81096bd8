"""A program that is saved beside another tree computes what that tree does, or is refused."""

import dataclasses
import datetime
import io

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import pyjaxckpt as ckpt

TREE = {"w": jnp.arange(3.0)}


def stored(function, *arguments, tree=TREE):
    spec = ckpt.program(function, *arguments, platforms=("cpu",))
    return ckpt.load_program(io.BytesIO(ckpt.dumps(tree, programs={"f": spec})))


def saved_again(program, tree):
    return ckpt.load_program(io.BytesIO(ckpt.dumps(tree, programs={"f": program})))


def test_a_weight_that_the_function_closes_over_follows_the_tree():
    program = stored(lambda tree, x: TREE["w"] * x, 1.0)
    assert saved_again(program, TREE | {"w": jnp.full(3, 7.0)})(1.0).tolist() == [7] * 3


def test_a_weight_that_cannot_follow_the_tree_is_refused():
    on_host = {"w": np.ones(3)}
    inner = jax.jit(lambda x: TREE["w"] * x)
    for tree, function in (
        (TREE, lambda t, x: inner(x)),
        (on_host, lambda t, x: 2 * on_host["w"] * x),
    ):
        with pytest.raises(ckpt.UnsupportedError, match="copies of these arrays.*: w"):
            stored(function, 1.0, tree=tree)


def test_a_program_is_not_saved_beside_other_settings():
    model = eqx.nn.MLP(2, 1, 4, 1, key=jax.random.key(0))
    tree = {"model": model, "step": 1, "scale": 2.0}
    program = stored(lambda tree, x: tree["model"](x), jnp.ones(2), tree=tree)
    saved_again(program, tree | {"step": 2, "note": "tuned"})
    saved_again(program, program.weights)
    edited = eqx.tree_at(lambda m: m.activation, model, jnp.cos)
    with pytest.raises(ckpt.MismatchError, match="model.activation"):
        saved_again(program, tree | {"model": edited})
    scaled = stored(lambda tree, x: tree["scale"] * tree["model"](x), jnp.ones(2), tree=tree)
    with pytest.raises(ckpt.MismatchError, match="- scale"):
        saved_again(saved_again(scaled, tree), tree | {"scale": 3.0})


@dataclasses.dataclass
class Record:
    w: object
    extra: object


class Layer(eqx.Module):
    w: object
    extra: object


class Module(nnx.Module):
    def __init__(self, w, extra):
        self.w, self.extra = nnx.data(w), nnx.data(extra)


@pytest.mark.parametrize("holder", [Record, Layer, Module])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, 2),
        ("warm", "cold"),
        ([{1}, datetime.date(2000, 1, 1)], [{2, 3}, datetime.date(2001, 1, 1)]),
        (np.array(["a"]), np.array(["b"])),
    ],
    ids=["number", "text", "whole values", "text array"],
)
def test_plain_data_that_is_not_read_may_change(holder, old, new):
    def total(tree):
        assert not eqx.is_inexact_array(tree.extra)
        return tree.w.sum()

    program = stored(total, tree=holder(jnp.ones(2), old))
    program = saved_again(program, holder(jnp.full(2, 2.0), new))
    assert saved_again(program, holder(jnp.full(2, 3.0), old))() == 6


@pytest.mark.parametrize(
    ("use", "old", "new"),
    [
        (lambda x: x, 1.0, 2.0),
        (lambda x: 2 if isinstance(x, float) and x > 0 else 1, 0.0, 0.5),
        (lambda x: 2 if x is True else 1, False, True),
        (lambda x: 2 if x is None else 1, 1, None),
        (lambda x: 2 if isinstance(x, str) else 1, 1, "one"),
        (lambda x: 2 if "wide" in f"{x}" else 1, "thin", "wide"),
        (len, {1}, {1, 2}),
    ],
)
def test_plain_data_that_is_read_may_not(use, old, new):
    def make(value):
        return {"model": Record(jnp.ones(2), value), "log": Record(0, 0)}

    program = stored(lambda tree: tree["model"].w * use(tree["model"].extra), tree=make(old))
    with pytest.raises(ckpt.MismatchError, match="model.extra"):
        saved_again(program, make(new))


def test_nor_may_data_that_a_closure_shares():
    def make(rate):
        config = Record(rate, 0)
        return {"w": jnp.ones(2), "config": config, "scale": lambda x: x * vars(config)["w"]}

    program = stored(lambda tree: tree["scale"](tree["w"]), tree=make(1.0))
    with pytest.raises(ckpt.MismatchError, match="scale"):
        saved_again(program, make(2.0))


@pytest.mark.parametrize(
    "keys",
    [np.arange(2), [(np.int8(0), 1), (np.int8(1), 1)], [datetime.date(2000, 1, n) for n in (1, 2)]],
    ids=["numpy", "tuples", "dates"],
)
def test_weights_follow_their_keys_in_any_order(keys):
    def make(*order):
        return {"table": {keys[i]: jnp.float32(len(order) * 5 + i) for i in order}}

    program = stored(lambda tree: tree["table"][keys[1]], tree=make(0, 1))
    for order in [(1, 0), (1, 0), (0, 1)]:
        program = saved_again(program, make(*order))
        assert program() == 11


class OnHost:
    def __init__(self, w):
        self.w = w

    def __getstate__(self):
        return {"w": self.w}

    def __setstate__(self, state):
        self.w = np.asarray(state["w"])


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda x: pd.DataFrame({"a": x, "b": -x}), lambda table: table["a"].to_numpy()),
        (np.ma.array, lambda array: array),
        (OnHost, lambda holder: holder.w),
    ],
    ids=["table", "masked", "hook"],
)
def test_arrays_that_cannot_be_traced_are_not_frozen_into_a_program(make, read):
    tree = TREE | {"data": make(np.arange(3.0))}
    with pytest.raises(ckpt.UnsupportedError, match="copies of arrays inside.*: data"):
        stored(lambda t: t["w"] * read(t["data"]).std(), tree=tree)
    other = {"w": jnp.ones(3), "data": make(np.ones(3))}
    for function in (lambda t: t["w"].sum() * 3, lambda t: t["w"].sum() * read(t["data"]).size):
        assert saved_again(stored(function, tree=tree), other)() == 9


def test_a_table_may_have_its_columns_in_another_order_but_no_other_columns():
    table = pd.DataFrame({"a": [1.0], "b": [2.0]})
    program = stored(lambda t: t["w"] * t["data"].shape[1], tree=TREE | {"data": table})
    assert saved_again(program, TREE | {"data": table[["b", "a"]]})().tolist() == [0, 2, 4]
    with pytest.raises(ckpt.MismatchError, match="data"):
        saved_again(program, TREE | {"data": table[["a"]]})
