"""Classes that keep their data, or come into being, in unusual ways."""

import dataclasses
import functools
import io
import threading

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from support.crafted import codec, craft, name, tuple_of

import pyjaxckpt as ckpt

X = np.random.default_rng(0).normal(size=(40, 3))
Y = (X[:, 0] > X[:, 1]).astype(int)


def round_trip(tree, **options):
    return ckpt.loads(ckpt.dumps(tree, **options), trust=[__name__])


@pytest.mark.parametrize(
    "estimator",
    [RandomForestRegressor(3), KNeighborsRegressor(algorithm="kd_tree"), SGDClassifier()],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_extension_type_comes_back_by_its_recipe(estimator):
    loaded = ckpt.loads(ckpt.dumps(estimator.fit(X, Y)), trust=["sklearn"])
    assert loaded.predict(X + 0.1).tolist() == estimator.predict(X + 0.1).tolist()


def test_a_recipe_needs_trust():
    data = ckpt.dumps(DecisionTreeRegressor().fit(X, Y).tree_)
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data)
    assert ckpt.loads(data, trust=caught.value.names).node_count > 1


@dataclasses.dataclass
class Settings:
    rate: float = 0.1


@pytest.mark.parametrize("cls", [f"{__name__}:Settings", "builtins:list"])
def test_a_recipe_cannot_call_an_ordinary_class(cls):
    data = craft(codec("recipe", name(cls), "call", tuple_of(), None))
    with pytest.raises((ckpt.MismatchError, ckpt.UntrustedError), match="extension type|list"):
        ckpt.loads(data)


class Base:
    __slots__ = ("close",)


class Declared(Base):
    __slots__ = ("close", "values")


def test_a_slot_may_be_declared_twice():
    obj = Declared()
    obj.close, obj.values = 1, [2]
    loaded = round_trip(obj)
    assert (loaded.close, loaded.values) == (1, [2])


class Versioned:
    def __init__(self):
        self.__version__ = "1.0"


def test_a_special_name_that_the_class_made_up_is_data():
    assert round_trip(Versioned()).__version__ == "1.0"


def test_any_other_special_attribute_is_refused_and_can_be_skipped():
    obj = Versioned()
    obj.__array_interface__ = {}
    with pytest.raises(ckpt.UnsupportedError, match="special attribute"):
        ckpt.dumps(obj)
    assert vars(round_trip(obj, skip=["__array_interface__"])) == {"__version__": "1.0"}


def class_that_registers_itself():
    class Lazy:
        def __new__(cls, *args):
            if "is_registered" not in vars(cls):
                jax.tree_util.register_pytree_node_class(cls).is_registered = True
            return object.__new__(cls)

        def __init__(self, mean):
            self.mean = mean

        def tree_flatten(self):
            return (self.mean,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    return Lazy


def test_a_class_that_registers_at_its_first_instance_loads_as_a_node():
    with pytest.warns(UserWarning, match="no global holds"):
        data = ckpt.dumps(class_that_registers_itself()(jnp.ones(2)))
    stored = f"{__name__}:class_that_registers_itself.<locals>.Lazy"
    loaded = ckpt.loads(data, rename={stored: class_that_registers_itself()})
    assert [leaf.tolist() for leaf in jax.tree.leaves(loaded)] == [[1, 1]]


def test_a_default_initialiser_comes_back_as_itself():
    assert round_trip(nn.Dense(4)) == nn.Dense(4)
    other = round_trip(nn.Dense(4, kernel_init=nn.initializers.he_normal()))
    assert other.kernel_init is not nn.Dense(4).kernel_init


class Log(io.TextIOWrapper):
    pass


def test_a_refused_file_stays_open():
    log = Log(io.BytesIO())
    with pytest.raises(ckpt.UnsupportedError, match="an open file"):
        ckpt.dumps({"log": log})
    assert not log.closed


class Ready:
    def __getstate__(self):
        return (self.w,)

    def __setstate__(self, state):
        (self.w,), self.is_ready = state, True


def test_setstate_runs_where_the_state_is_only_the_attributes():
    obj = Ready()
    obj.w = [1]
    assert vars(round_trip(obj)) == {"w": [1], "is_ready": True}


def test_the_advice_never_drops_the_array_of_a_partial():
    with pytest.raises(ckpt.UnsupportedError) as caught:
        ckpt.dumps({"data": functools.partial(max, np.ones(2), threading.Lock())})
    assert "skip=['data']" not in str(caught.value)
