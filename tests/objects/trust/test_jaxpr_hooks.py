"""Rebuilding a jaxpr calls no function that the file holds."""

import io

import jax
import numpy as np
import pytest
from flax import nnx

import pyjaxckpt as ckpt
from pyjaxckpt._objects.kinds.codecs.traced.jaxprs import UnusableJaxpr

CALLS = []
SCALAR = ("float32", (), False)
IDENTITY = ((SCALAR,), (), (0,), (SCALAR,))


def mark(variable, value):
    CALLS.append("call")
    return value


def one_equation(name, **parameters):
    return ((SCALAR,), ((name, (0,), tuple(parameters.items()), 1),), (1,), (SCALAR,)), 0, None


PLACES = {
    "constant": lambda bait: (IDENTITY, 1, (bait,)),
    "primitive": one_equation,
    "rule": lambda bait: one_equation("custom_vjp_call", body=IDENTITY, rule=bait),
    "rules": lambda bait: one_equation("custom_jvp_call", body=IDENTITY, rules=(bait,)),
    "tag": lambda bait: one_equation("sin", accuracy=(bait, None)),
}


@pytest.mark.filterwarnings("ignore:Variable hooks are deprecated")
@pytest.mark.parametrize("place", PLACES)
def test_an_object_in_a_jaxpr_is_refused_untouched(place):
    bait = nnx.Variable(np.ones(2), on_get_value=mark)  # nearly any use of it calls `mark`
    data = ckpt.dumps(UnusableJaxpr((*PLACES[place](bait), jax.__version__), ""))
    CALLS.clear()
    with pytest.warns(ckpt.CheckpointWarning, match="cannot be rebuilt.*found Variable"):
        ckpt.loads(data, trust=[mark])
    assert not CALLS


@pytest.mark.parametrize("arrays", ["jax", "numpy", "abstract", "lazy"])
def test_a_constant_may_be_any_array_that_a_load_gives(arrays):
    table = np.arange(3, dtype="float32")
    data = ckpt.dumps(jax.make_jaxpr(lambda x: x * table * jax.numpy.asarray([1, 2, 3]))(table))
    consts = ckpt.load(io.BytesIO(data), arrays=arrays).consts
    assert [constant.shape for constant in consts] == [(3,), (3,)]
