"""`__getstate__` and `__setstate__`, lazy attributes and weak references."""

import functools
import gc
import threading
import weakref

import numpy as np
import pytest
from support import trips
from support.crafted import MarkedModules

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

SECRET = "dummy-token"
trip = functools.partial(trips.trip, trust=[__name__])


class Client:
    def __init__(self, scale=1.0):
        self.w, self.b, self.step = scale * np.arange(3.0), scale * np.ones(2), int(1000 * scale)
        self.token, self.lock = SECRET, threading.Lock()

    def resume(self, w, b, step):
        self.w, self.b, self.step = w, b, step
        self.token, self.lock = "renewed", threading.Lock()


class DictState(Client):
    def __getstate__(self):
        return {"w": self.w, "b": self.b, "step": self.step}

    def __setstate__(self, state):
        self.resume(**state)


class TupleState(Client):
    def __getstate__(self):
        return self.w, self.b, self.step

    def __setstate__(self, state):
        self.resume(*state)


class NestedState(Client):
    def __getstate__(self):
        return 2, {"weights": [self.w, self.b], "counts": {"done": self.step}}

    def __setstate__(self, state):
        version, parts = state
        assert version == 2
        self.resume(*parts["weights"], parts["counts"]["done"])


class Careless(DictState):
    def __getstate__(self):
        state = self.__dict__
        del state["token"], state["lock"]
        return state


each_shape = pytest.mark.parametrize("cls", [DictState, TupleState, NestedState, Careless])


@each_shape
def test_the_state_goes_through_both_hooks(cls):
    loaded = trip(cls())
    assert type(loaded) is cls
    assert (loaded.w.tolist(), loaded.b.tolist(), loaded.step) == ([0, 1, 2], [1, 1], 1000)
    assert loaded.token == "renewed" and not loaded.lock.locked()


@each_shape
def test_what_is_left_out_is_not_written(cls):
    assert SECRET.encode() in ckpt.dumps({"token": SECRET})
    assert SECRET.encode() not in ckpt.dumps(cls())


@each_shape
def test_arrays_keep_their_attribute_paths(cls, tmp_path):
    ckpt.save(tmp_path / "f", {"client": cls()})
    arrays = {path: a.tolist() for path, a in ckpt.load_arrays(tmp_path / "f").items()}
    assert arrays == {"client.w": [0, 1, 2], "client.b": [1, 1]}


@each_shape
def test_saving_leaves_the_live_object_alone(cls):
    live = cls()
    before = dict(vars(live))
    ckpt.dumps(live)
    assert list(vars(live)) == list(before)
    assert all(vars(live)[name] is value for name, value in before.items())


@each_shape
def test_load_into_fills_a_template_with_hooks(cls, tmp_path):
    ckpt.save(tmp_path / "f", cls(2.0))
    template = cls(0.0)
    loaded = ckpt.load_into(tmp_path / "f", template)
    assert (loaded.w.tolist(), loaded.b.tolist()) == ([0, 2, 4], [2, 2])
    assert not loaded.lock.locked()
    assert (template.w.tolist(), template.token) == ([0, 0, 0], SECRET)


class OnlyGetstate(Client):
    def __getstate__(self):
        return {"w": self.w, "step": self.step}


class OnlySetstate:
    def __setstate__(self, state):
        vars(self).update(state, total=state["w"].sum())


class NoWayBack(Client):
    def __getstate__(self):
        return [self.w]


class Failing:
    def __getstate__(self):
        raise TypeError("still connected")


def test_getstate_alone_chooses_the_attributes():
    loaded = trip(OnlyGetstate())
    assert list(vars(loaded)) == ["w", "step"]
    assert (loaded.w.tolist(), loaded.step) == ([0, 1, 2], 1000)


def test_setstate_alone_is_given_the_attributes():
    live = OnlySetstate()
    live.w = np.arange(3.0)
    loaded = trip(live)
    assert (loaded.w.tolist(), loaded.total) == ([0, 1, 2], 3)


@pytest.mark.parametrize(
    ("cls", "words"), [(NoWayBack, "no __setstate__"), (Failing, "still connected")]
)
def test_a_state_that_cannot_come_back_is_refused(cls, words):
    with pytest.raises(ckpt.UnsupportedError, match=f"cannot save client, .*{words}"):
        ckpt.dumps({"client": cls()})


class Momentum:
    def __init__(self, params):
        self.params, self.by_id = params, {id(p): 0.9 for p in params}

    def __getstate__(self):
        return self.params, [self.by_id[id(p)] for p in self.params]

    def __setstate__(self, state):
        self.params = state[0]
        self.by_id = {id(p): value for p, value in zip(*state)}


def test_state_that_is_keyed_by_id_follows_the_loaded_arrays():
    w = np.ones(2)
    loaded_w, optimizer = trip((w, Momentum([w])))
    assert optimizer.by_id == {id(loaded_w): 0.9}


INSTALLED = """
    import jax

    @jax.tree_util.register_pytree_node_class
    class Table:
        def __init__(self, w):
            self.w, self.total = w, [w.sum()]
        def tree_flatten(self):
            return (self.w,), None
        @classmethod
        def tree_unflatten(cls, aux, children):
            table = object.__new__(cls)
            table.w, = children
            return table
        def __getstate__(self):
            return {"w": self.w}
        def __setstate__(self, state):
            CALLS.append("setstate")
            self.__init__(state["w"])

    CALLS = []
"""


def test_a_required_setstate_of_an_installed_class_needs_trust(tmp_path):
    with MarkedModules(tmp_path) as modules:
        package = modules.load("tables", INSTALLED, installed=True)
        data = ckpt.dumps(package.Table(np.arange(3.0)))
        with pytest.raises(ckpt.UntrustedError, match="tables:Table"):
            ckpt.loads(data)
        assert package.CALLS == []
        assert ckpt.loads(data, trust=["tables"]).total == [3]
        assert package.CALLS == ["setstate"]


class lazy:
    def __init__(self, function):
        self.function = function

    def __get__(self, obj, cls=None):
        if obj is None:
            return self
        value = vars(obj)[self.function.__name__] = self.function(obj)
        return value


class callable_lazy(lazy):
    """Looks like a method, as NumPyro's does."""

    def __call__(self, *args):
        return self.function(*args)


class Sums:
    def __init__(self):
        self.w = np.arange(3.0)

    @functools.cached_property
    def standard(self):
        return self.w.sum()

    @lazy
    def homemade(self):
        return self.w.sum()

    @callable_lazy
    def like_a_method(self):
        return self.w.sum()


@pytest.mark.parametrize("name", ["standard", "homemade", "like_a_method"])
def test_a_lazy_attribute_is_kept_as_it_stands(name):
    live = Sums()
    unread = trip(live)
    assert list(vars(live)) == list(vars(unread)) == ["w"]
    assert getattr(unread, name) == getattr(live, name) == 3
    live.w = np.zeros(3)
    assert getattr(trip(live), name) == 3


class Target:
    def owner(self):
        return self


@pytest.mark.parametrize(
    ("make", "follow"),
    [
        (weakref.ref, lambda weak: weak()),
        (weakref.proxy, lambda weak: weak.owner()),
        (lambda target: weakref.WeakMethod(target.owner), lambda weak: weak()()),
        (lambda target: weakref.WeakSet([target]), lambda weak: next(iter(weak))),
        (lambda target: weakref.WeakKeyDictionary({target: 1}), lambda weak: next(iter(weak))),
        (lambda target: weakref.WeakValueDictionary(a=target), lambda weak: weak["a"]),
    ],
    ids=["ref", "proxy", "method", "set", "keys", "values"],
)
def test_a_weak_reference_needs_its_target_in_the_tree(make, follow):
    target = Target()
    weak, loaded = trip([make(target), target])
    assert type(weak) is type(make(target))
    assert follow(weak) is loaded and loaded is not target
    with pytest.raises(ckpt.UnsupportedError, match=r"cannot save link.*weak"):
        ckpt.dumps({"link": make(target)})


def test_a_link_to_a_parent_is_still_weak():
    parent = Target()
    parent.child = Target()
    parent.child.parent = weakref.ref(parent)
    loaded = trip(parent)
    child = loaded.child
    assert child.parent() is loaded
    del loaded
    gc.collect()
    assert child.parent() is None


def test_a_dead_reference_comes_back_dead():
    dead = weakref.ref(Target())
    assert trip(dead)() is None
