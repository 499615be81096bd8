"""With `stand_ins=True`, anyone's file can be read, edited and saved again."""

import copy
import sys

import jax
import jax.numpy as jnp
import pytest
from support.crafted import EVENTS, MarkedModules, craft, instance, name

import pyjaxckpt as ckpt

PROJECT = """
    import enum, functools, threading, typing
    import equinox as eqx, jax.numpy as jnp
    from flax.core import FrozenDict

    class Mode(enum.IntEnum):
        TRAIN = 1
        TEST = 2

    def squash(x):
        return x / 2

    class Net(eqx.Module):
        weight: typing.Any
        act: typing.Any
        width: int = eqx.field(static=True)

        def __call__(self, x):
            return self.act(self.weight * x)

    class Config:
        def __init__(self):
            self.rate, self.lock, self.me = 0.1, threading.Lock(), self

    def counter():
        count = 0
        def step():
            nonlocal count
            count += 1
        return step, lambda: count

    def state():
        return {
            "net": Net(jnp.arange(3.0), squash, 3),
            "config": Config(),
            "by_mode": {Mode.TRAIN: jnp.ones(1), Mode.TEST: jnp.zeros(1)},
            "functions": [functools.partial(squash, 4), lambda x: squash(x), *counter()],
            "jitted": eqx.filter_jit(Net(jnp.ones(3), squash, 3)),
        }
"""


@pytest.fixture
def data(modules):
    saved = ckpt.dumps(modules.write("project", PROJECT).state(), skip=["config.lock"])
    del sys.modules["project"]
    return saved


def test_what_is_missing_is_plain_data(data):
    state = ckpt.loads(data, stand_ins=True)
    net, config = state["net"], state["config"]
    assert "project" not in sys.modules
    assert isinstance(net, ckpt.StandIn)
    assert (net.weight.tolist(), net.width, config.rate) == ([0, 1, 2], 3, 0.1)
    assert config.me is config
    assert repr(net) == "<StandIn for project:Net: act, weight, width>"
    assert jax.tree.leaves(net) == [net.weight, net.act]
    assert copy.copy(net).width == 3
    with pytest.raises(AttributeError, match="project:Net has no stored attribute 'bias'"):
        net.bias = 1
    with pytest.raises(ckpt.UnsupportedError, match="cannot call project:squash"):
        net.act(1)


def test_it_saves_again_as_the_original(data):
    assert ckpt.dumps(ckpt.loads(data, stand_ins=True)) == data


def test_an_edit_reaches_the_original_program(data):
    state, other = (ckpt.loads(data, stand_ins=True) for _ in range(2))
    state["config"].rate = 0.5
    state["net"] = jax.tree.map(
        lambda a, b: a + b if isinstance(a, jax.Array) else a, state["net"], other["net"]
    )
    loaded = ckpt.loads(ckpt.dumps(state), trust=["project"])
    assert loaded["net"](jnp.ones(3)).tolist() == [0, 1, 2]
    assert loaded["jitted"](jnp.ones(3)).tolist() == [0.5] * 3
    assert loaded["config"].rate == 0.5
    half_of_four, half, step, count = loaded["functions"]
    step()
    assert (half_of_four(), half(8), count()) == (2, 4, 1)


def test_what_is_trusted_is_real(data):
    assert ckpt.loads(data, stand_ins=True, trust=["project"])["net"].act(4) == 2


def test_the_structure_of_a_stand_in_is_not_saved(data):
    with pytest.raises(ckpt.UnsupportedError, match="structure of a stand-in"):
        ckpt.dumps(jax.tree.structure(ckpt.loads(data, stand_ins=True)["net"]))


@pytest.mark.parametrize("is_imported", [False, True])
def test_untrusted_code_is_neither_imported_nor_reached(tmp_path, is_imported):
    special = dict.fromkeys(("__stored__", "__jax_array__", "__class__"), name("builtins:len"))
    with MarkedModules(tmp_path) as marked:
        marked.write("stranger", installed=True)
        if is_imported:
            marked.load("stranger")
        file = craft(instance("stranger:Plain", f=name("stranger:mark"), **special))
        loaded = ckpt.loads(file, stand_ins=True)
        assert (type(loaded), type(loaded.f)) == (ckpt.StandIn, ckpt.StandIn)
        assert not hasattr(loaded, "__jax_array__")
        assert ("stranger" in sys.modules, EVENTS) == (is_imported, [])
