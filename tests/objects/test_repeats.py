"""What the last save worked out must never give a stale answer."""

import collections
import dataclasses
import enum
import functools
import sys
import threading

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
import pytest
from flax import nnx

import pyjaxckpt as ckpt
from pyjaxckpt._objects.encoding.encode import encode
from pyjaxckpt._objects.encoding.repeats import RepeatEncoder

Mode = enum.Enum("Mode", "A B", module=__name__)
Point = collections.namedtuple("Point", "x y")
TX = optax.adamw(1e-3)
ONE, TWO = jnp.ones(2), jnp.zeros(2)


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Other(Plain):
    pass


class Static(eqx.Module):
    weight: jax.Array
    setting: object = eqx.field(static=True)


class Graphed(nnx.Module):
    def __init__(self, setting):
        self.weight, self.setting = nnx.Param(jnp.ones(1), note=setting), nnx.static(setting)


@jax.tree_util.register_pytree_node_class
class Switch:
    """Whether its weight is a child depends on a flag."""

    def __init__(self, is_child):
        self.weight, self.is_child = ONE, is_child

    def tree_flatten(self):
        return (self.weight,) * self.is_child, self.is_child

    @classmethod
    def tree_unflatten(cls, is_child, children):
        return cls(is_child)


@dataclasses.dataclass
class Defaulted:
    rate: float = dataclasses.field(default=0.1, init=False)


def scaled(factor):
    def apply(x):
        return factor * x

    return apply


def outcome(encoded):
    values = [np.asarray(value).tobytes() for value in encoded.table.values]
    graph, records = msgspec.json.encode(encoded.graph), encoded.table.records()
    return graph, encoded.names, encoded.libraries, encoded.unfindable, records, values


def after(first, second):
    encoder = RepeatEncoder()
    encoder.encode(first)
    return encoder.encode(second)


SETTINGS = [
    *(None, 0, 1, True, False, 1.0, 0.0, -0.0, float("nan"), 2**70, 2**71, 1j, "a", "\ud800", b"a"),
    *((), (1,), (True,), (1, 2), (0.0,), (-0.0,), Point(1, 2), Point(1, True), frozenset({1})),
    *(
        frozenset({True}),
        Mode.A,
        Mode.B,
        jnp.sin,
        jnp.cos,
        np.dtype("f"),
        np.dtype("d"),
        Plain,
        Other,
    ),
    *(
        scaled(1),
        scaled(True),
        lambda x: x + 1,
        lambda x: x + 2,
        functools.partial(abs, 1),
        range(2),
    ),
]
PLACES = {
    "outer": lambda value: {"step": value, "w": ONE},
    "key": lambda value: {value: ONE},
    "attribute": lambda value: [Plain(a=1), Plain(a=value)],
    "equinox": lambda value: [Static(ONE, 5), Static(TWO, value)],
    "nnx": lambda value: [Graphed(5), Graphed(value)],
}


@pytest.mark.parametrize("place", PLACES)
def test_any_setting_may_become_any_other(place):
    trees = list(map(PLACES[place], SETTINGS))
    expected = [outcome(encode(tree)) for tree in trees]
    encoder = RepeatEncoder()
    for index, tree in enumerate(trees):
        for other in (index, index - 1, index - 2, index - 7):
            assert outcome(encoder.encode(tree)) == expected[index]
            assert outcome(encoder.encode(trees[other])) == expected[other]


def tied(make):
    shared = make()
    return [Plain(), Plain(a=shared), Plain(a=shared)], [Plain(), Plain(a=make()), Plain(a=make())]


@pytest.mark.parametrize(
    "pair",
    [
        *(
            tied(make)
            for make in (
                list,
                dict,
                Plain,
                lambda: jnp.ones(1),
                lambda: (1, []),
                lambda: Graphed(1),
            )
        ),
        ([Plain(), Plain(a=1)], [Plain(), Plain(b=1)]),
        ([Plain(), Plain(a=1, b=2)], [Plain(), Plain(b=2, a=1)]),
        ([Plain(), Plain(a=1)], [Plain(), Plain(a=1, b=2)]),
        ([Plain(), Plain()], [Plain(), Other()]),
        ({"a": ONE, "b": TWO}, {"b": ONE, "a": TWO}),
        ([[1], []], [[], [1]]),
        ([ONE], [np.ones(2, "f")]),
        ([ONE], [jnp.ones(3, int)]),
        ([ONE], [jax.random.key_data(jax.random.key(0))]),
        ([np.ones(1)], [np.array(["text"])]),
        ([ONE], [None]),
        ([ONE], [1.0]),
        ([Switch(1), Switch(1)], [Switch(1), Switch(0)]),
    ],
)
def test_attributes_ties_and_arrays_may_change(pair):
    for first, second in (pair, pair[::-1]):
        assert outcome(after(first, second)) == outcome(encode(second))


def test_changes_in_place_and_around_the_tree(monkeypatch):
    function, module = scaled(1), sys.modules[__name__]
    tree = [Plain(), Plain(items=[1]), function, Defaulted(), Defaulted(), Other(), Other()]
    changes = [
        lambda: tree[1].items.append(2),
        lambda: setattr(function.__closure__[0], "cell_contents", 2),
        lambda: monkeypatch.setattr(Defaulted, "rate", 0.2),
        lambda: monkeypatch.setattr(module, "CONSTANT", tree[1], raising=False),
        lambda: monkeypatch.delattr(module, "CONSTANT"),
        lambda: monkeypatch.delattr(module, "Other"),
        lambda: ckpt.register(Plain, to_state=vars, from_state=lambda state, _: Plain(**state)),
    ]
    encoder = RepeatEncoder()
    before = outcome(encoder.encode(tree))
    for change in changes:
        change()
        now = outcome(encoder.encode(tree))
        assert now == outcome(encode(tree)) != before
        before = now


def test_what_cannot_be_saved_is_still_refused():
    deleted = jnp.ones(2)
    deleted.delete()
    for value in (deleted, threading.Lock()):
        with pytest.raises(ckpt.UnsupportedError, match="cannot save w"):
            after({"w": ONE}, {"w": value})


def test_a_training_state_is_recognised():
    def state(step):
        model = nnx.Linear(2, 2, rngs=nnx.Rngs(step))
        layer = eqx.nn.Linear(2, 2, key=jax.random.key(step))
        optimizer = nnx.Optimizer(model, TX, wrt=nnx.Param)
        return {
            "nnx": (model, optimizer),
            "eqx": [layer, TX.init(layer)],
            "step": step,
            "loss": 1 / step,
        }

    repeated = after(state(1), state(2))
    assert repeated.repeats is not None
    assert outcome(repeated) == outcome(encode(state(2)))


@jax.tree_util.register_pytree_node_class
class Locked:
    flattened = 0

    def __init__(self, inner):
        self.inner, self.lock = inner, threading.Lock()

    def tree_flatten(self):
        Locked.flattened += 1
        return (self.inner,), None

    @classmethod
    def tree_unflatten(cls, aux, children):
        return cls(*children)


def test_nested_nodes_that_need_their_hooks_are_not_tried_again_at_every_level():
    tree = functools.reduce(lambda inner, _: Locked(inner), range(16), ONE)
    Locked.flattened = 0
    data = ckpt.dumps(tree)
    assert Locked.flattened < 2 * 16**2
    assert jax.tree.structure(ckpt.loads(data)) == jax.tree.structure(tree)
