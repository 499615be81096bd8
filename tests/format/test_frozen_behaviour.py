"""A file with the feature `extended_behaviour` opens in every later release."""

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import jaxpr_as_fun
from support import frozen_behaviour_values as values, frozen_files

import pyjaxckpt as ckpt

FILE = frozen_files.ROOT / "format-1-behaviour" / "all.jaxckpt"


def test_its_tree():
    tree = ckpt.load(FILE, trust=values)
    assert (tree["shard"].path, next(tree["steps"]), tree["get"]("a")) == ("part-0", 3, 1)
    assert tree["xp"] is jnp and type(tree["bound"]) is values.Bound and tree["bound"](1) == 2
    assert isinstance(jnp.ones(2), tree["annotation"]) and tree["made"].size == 3
    assert tree["row"]._asdict() == {"a": 1, "b": 2}
    tree["flat"] += 1
    assert tree["view"].tolist() == [2, 3]
    with jax.threefry_partitionable(False):
        expected = jax.random.bits(jax.random.key(0), (2,))
    assert jaxpr_as_fun(tree["drawing"])(jax.random.key(0))[0].tolist() == expected.tolist()


def test_its_program():
    program = ckpt.load_program(FILE)
    assert program(1.5) == 3 and program(1.5).weak_type
    with pytest.raises(ckpt.CheckpointError, match="negative"):
        program(-1.0)
