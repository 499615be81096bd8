"""A stored lambda behaves as the original does, and saving it changes nothing."""

import dataclasses
import inspect

import jax
import numpy as np
import pytest
from support.crafted import craft
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes

pytestmark = pytest.mark.core


class Counter:
    def __init__(self):
        self.count = 0
        self.draw = lambda: 10 * self.next_count

    @property
    def next_count(self):
        self.count += 1
        return self.count


class NotReady:
    def __init__(self):
        self.scales = []
        self.apply = lambda x: self.scale * x

    @property
    def scale(self):
        return self.scales[0]


def test_saving_runs_no_property():
    live = Counter()
    loaded = trip(live, trust=[Counter])
    assert (live.count, loaded.count) == (0, 0)
    assert [loaded.draw(), loaded.draw(), live.draw()] == [10, 20, 10]


def test_a_property_that_would_fail_does_not_stop_the_save():
    loaded = trip(NotReady(), trust=[NotReady])
    loaded.scales.append(3)
    assert loaded.apply(2) == 6


@dataclasses.dataclass(frozen=True)
class Net:
    w: float

    def forward(self, x):
        return self.w * x


class Trainer:
    def __init__(self):
        self.model = Net(1.0)
        self.predict = lambda x: self.model.forward(x)


def test_a_method_is_looked_up_at_each_call():
    live = Trainer()
    loaded = trip(live, trust=[Trainer])
    assert loaded.predict(2.0) == 2
    loaded.model = Net(5.0)
    assert (loaded.predict(2.0), live.predict(2.0)) == (10, 2)
    again = trip(loaded, trust=[Trainer])
    again.model = Net(7.0)
    assert again.predict(2.0) == 14


def knob():
    scale = 1.0

    def set_scale(value):
        nonlocal scale
        scale = value

    return set_scale, lambda x: x * scale


@pytest.mark.parametrize("order", [1, -1], ids=["setter first", "lambda first"])
def test_a_shared_cell_is_followed(order):
    live = knob()
    live[0](2.0)
    set_scale, scaled = trip(live[::order], trust=[__name__])[::order]
    assert scaled(1.0) == 2
    set_scale(5.0)
    assert (scaled(1.0), live[1](1.0)) == (5, 2)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Dense:
    kernel: float
    bias: float


@pytest.mark.parametrize(
    ("decays", "params"),
    [
        (lambda path, _: path[-1].key != "bias", {"dense": {"bias": 0.0, "kernel": 1.0}}),
        (lambda path, _: path[-1].name == "bias", Dense(1.0, 0.0)),
        (lambda path, _: path[0].idx > 0, [0.0, 1.0]),
        (lambda path, _: "bias" not in jax.tree_util.keystr(path), {"bias": 0.0, "kernel": 1.0}),
        (lambda path, _: not any(k.key == "bias" for k in path), {"bias": 0.0, "kernel": 1.0}),
    ],
    ids=["key", "name", "idx", "keystr", "any"],
)
def test_a_weight_decay_mask_reads_path_keys(decays, params):
    live = lambda tree: jax.tree_util.tree_map_with_path(decays, tree)
    mask = trip(live, trust=[jax.tree_util.tree_map_with_path, jax.tree_util.keystr])
    assert jax.tree.leaves(mask(params)) == [False, True]


def test_arguments_are_taken_as_the_original_takes_them():
    live = lambda x, /, y, z=3, *rest, scale=1, **more: (x, y, z, rest, scale, more)
    loaded = trip(live)
    assert inspect.signature(loaded) == inspect.signature(live)
    assert loaded(1, y=2) == (1, 2, 3, (), 1, {})
    assert loaded(1, 2, 4, 5, scale=6, x=7) == (1, 2, 4, (5,), 6, {"x": 7})
    for args, keywords in [((1,), {}), ((), {"x": 1, "y": 2}), ((1, 2), {"y": 2})]:
        with pytest.raises(TypeError):
            loaded(*args, **keywords)


def test_a_parameter_may_have_any_name():
    loaded = trip(lambda self, args, kwargs=0: self - args + kwargs)
    assert loaded(args=1, self=5, kwargs=10) == 14


RATE, TABLE = 0.1, np.ones(2)


def make_schedule():
    def schedule(count):
        left = TABLE[count]
        return RATE * left

    return schedule


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("RATE", 0.5, "RATE, now at"), ("TABLE", np.full(2, 5.0), "TABLE, now at")],
)
def test_a_nested_def_warns_when_its_global_has_changed(name, value, words, monkeypatch):
    data = ckpt.dumps(make_schedule())
    assert ckpt.loads(data, trust=[__name__])(0) == 0.1  # a warning would be an error here
    monkeypatch.setitem(globals(), name, value)
    with pytest.warns(ckpt.CheckpointWarning, match=words):
        assert ckpt.loads(data, trust=[__name__])(0) == 0.5


def test_the_summaries_of_release_1_1_still_warn(monkeypatch):
    data = craft(
        nodes.Closure(
            f"{__name__}:{make_schedule().__qualname__}", alone=True, globals=[("RATE", "0.1")]
        )
    )
    assert ckpt.loads(data, trust=[__name__])(0) == 0.1
    monkeypatch.setitem(globals(), "RATE", 0.5)
    with pytest.warns(ckpt.CheckpointWarning, match="RATE was 0.1, and is 0.5"):
        ckpt.loads(data, trust=[__name__])


def test_a_lambda_keeps_the_global_that_it_was_saved_with(monkeypatch):
    data = ckpt.dumps(lambda count: RATE * count)
    monkeypatch.setitem(globals(), "RATE", 0.5)
    assert ckpt.loads(data)(1) == 0.1
