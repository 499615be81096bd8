"""A refactor that is recorded on its classes needs no argument at load."""

import dataclasses
import typing

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from support.crafted import craft, name, tuple_of

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes

X = jnp.ones(2)


def name_of(cls):
    return f"{__name__}:{cls.__qualname__}"


class OldNet(eqx.Module):
    fc: eqx.nn.Linear
    scale: jax.Array
    debug: bool = eqx.field(static=True)


class Head(eqx.Module):
    scale: jax.Array


class Net(eqx.Module):
    dense: eqx.nn.Linear
    head: Head


def move_scale(attributes):
    return {"dense": attributes["dense"], "head": Head(attributes["scale"])}


def test_an_equinox_model_and_its_optimiser_follow_a_refactor():
    old = OldNet(eqx.nn.Linear(2, 2, key=jax.random.key(0)), jnp.array([3.0]), True)
    optimiser = optax.adam(0.1)
    data = ckpt.dumps((old, optimiser.init(old)))
    ckpt.formerly(name_of(OldNet), fields={"fc": "dense", "debug": None}, upgrade=move_scale)(Net)
    model, state = ckpt.loads(data)
    assert eqx.tree_equal(model, Net(old.fc, Head(old.scale)))
    updates, _ = optimiser.update(model, state)
    assert updates.head.scale.tolist() == pytest.approx([-0.1], rel=1e-3)
    # Today's files must not be upgraded again.
    assert eqx.tree_equal(ckpt.loads(ckpt.dumps(model)), model)


@dataclasses.dataclass
class First:
    lr: float


@dataclasses.dataclass
class Second:
    percent: float


@dataclasses.dataclass
class Third:
    share: float


class Record(typing.NamedTuple):
    percent: float


def to_percent(attributes):
    return {"percent": attributes["lr"] * 100}


def test_refactors_apply_from_the_one_that_a_file_is_older_than():
    files = ckpt.dumps(First(0.5)), ckpt.dumps(Second(7.0))
    ckpt.formerly(name_of(First), upgrade=to_percent)(Third)
    ckpt.formerly(name_of(Second), fields={"percent": "share"})(Third)
    assert [ckpt.loads(data) for data in files] == [Third(50.0), Third(7.0)]


def test_a_dataclass_can_become_a_named_tuple():
    data = ckpt.dumps(First(0.5))
    ckpt.formerly(name_of(First), upgrade=to_percent)(Record)
    assert ckpt.loads(data) == Record(50.0)


def test_an_explicit_rename_wins():
    data = ckpt.dumps(First(0.5))
    ckpt.formerly(name_of(First), upgrade=to_percent)(Second)
    assert ckpt.loads(data, rename={name_of(First): First}) == First(0.5)


def test_a_class_that_keeps_its_name_is_upgraded_only_if_its_fields_differ(modules):
    source = "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    {}: float"
    data = ckpt.dumps(modules.write("settings", source.format("lr")).Config(0.5))
    config = ckpt.formerly(upgrade=to_percent)(
        modules.write("settings", source.format("percent")).Config
    )
    assert ckpt.loads(data) == config(50.0)
    assert ckpt.loads(ckpt.dumps(config(3.0))) == config(3.0)


@pytest.mark.parametrize(
    ("upgrade", "words"),
    [
        (lambda attributes: None, "not a dict"),
        (lambda attributes: {}, "no value for the field 'percent'"),
        (lambda attributes: attributes | {"percent": 1}, "left 'lr'"),
    ],
)
def test_a_wrong_upgrade_is_an_error_with_its_path(upgrade, words):
    data = ckpt.dumps({"config": First(0.5)})
    ckpt.formerly(name_of(First), upgrade=upgrade)(Second)
    with pytest.raises(ckpt.MismatchError, match=f"config.*{words}"):
        ckpt.loads(data)


def old_activation(x):
    return x


def activation(x):
    return x


def test_a_function_is_found_and_trusted():
    data = ckpt.dumps(old_activation)
    ckpt.formerly(name_of(old_activation))(activation)
    assert ckpt.loads(data) is activation


def test_saving_under_a_name_that_is_given_away_is_refused():
    ckpt.formerly(name_of(First), upgrade=to_percent)(Second)
    with pytest.raises(ckpt.UnsupportedError, match="First would load as .*Second"):
        ckpt.dumps(First(0.5))
    assert not ckpt.check(First(0.5)).ok


def test_misuse():
    with pytest.raises(TypeError, match="old names"):
        ckpt.formerly(First)
    ckpt.formerly("a:B")(First)
    with pytest.raises(ValueError, match="already"):
        ckpt.formerly("a:B")(Second)


class OldBlock(nnx.Module):
    def __init__(self):
        self.fc = nnx.Linear(2, 2, rngs=nnx.Rngs(0))


class Block(nnx.Module):
    def __call__(self, x):
        return self.dense(x)


class Unchanged(nnx.Module):
    def __init__(self):
        self.fc = nnx.Linear(2, 2, rngs=nnx.Rngs(1))


class Stack(nnx.Module):
    def __init__(self):
        self.blocks, self.last = nnx.List([OldBlock(), OldBlock()]), Unchanged()

    def __call__(self, x):
        return self.last.fc(self.blocks[1](self.blocks[0](x)))


def saved_with_optimiser():
    model = Stack()
    return ckpt.dumps({"model": model, "opt": nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)})


def test_a_renamed_nnx_attribute_is_carried_into_the_optimiser():
    data = saved_with_optimiser()
    ckpt.formerly(name_of(OldBlock), fields={"fc": "dense"})(Block)
    model, optimiser = ckpt.loads(data).values()
    before = model(X).sum()
    optimiser.update(model, nnx.grad(lambda m: m(X).sum())(model))
    assert model(X).sum() < before


def test_the_optimiser_follows_an_attribute_that_an_upgrade_moves():
    data = saved_with_optimiser()
    ckpt.formerly(name_of(OldBlock), upgrade=lambda old: {"dense": old.pop("fc"), **old})(Block)
    model, optimiser = ckpt.loads(data).values()
    before = model(X).sum()
    optimiser.update(model, nnx.grad(lambda m: m(X).sum())(model))
    assert model(X).sum() < before


def test_a_file_cannot_supply_an_upgrade_of_its_own():
    ckpt.formerly("old:Name", upgrade=to_percent)(Second)
    plan = tuple_of(tuple_of(name(name_of(activation))), nodes.Dict([]))
    forged = nodes.Object(name_of(Second), [("percent", 1)], [("[upgrade]", plan)])
    loaded = ckpt.loads(craft(forged), trust=[activation])
    assert vars(loaded) == {"percent": 1, "[upgrade]": ((activation,), {})}
