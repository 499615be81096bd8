"""Objects that must behave after a load as they did before it, and not merely look the same."""

import argparse
import collections
import copyreg
import dataclasses
import enum
import functools
import io
import itertools
import re
import subprocess
import sys
import threading
import types
import typing

import astropy.units
import equinox as eqx
import flax.linen as nn
import frozendict
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
import sympy
from flax import nnx
from flax.training.train_state import TrainState
from jaxtyping import Array, Float
from support.crafted import MarkedModules, codec, craft, name, tuple_of
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes


def trusted_trip(tree):
    return trip(tree, trust=ckpt.check(tree).trust)


def in_a_new_process(data, check, trust=()):
    """Only the libraries are there, and strings have other hashes."""
    code = f"import sys, pyjaxckpt\nx = pyjaxckpt.loads(sys.stdin.buffer.read(), trust={trust!r})\n"
    done = subprocess.run([sys.executable, "-c", code + check], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


class Axis:
    known: typing.ClassVar = {}

    def __new__(cls, label):
        return cls.known.setdefault(label, super().__new__(cls))

    def __init__(self, label):
        self.label = label

    def __getnewargs__(self):
        return (self.label,)


class Term:
    def __init__(self, label):
        self.label, self._key = label, hash(label)

    def __hash__(self):
        return self._key


class ReducedTerm(Term):
    def __reduce__(self):
        return type(self), (self.label,)


def open_shard(path):
    return Shard(path)


class Shard:
    def __init__(self, path):
        self.path, self.lock = path, threading.Lock()

    def __reduce__(self):
        return open_shard, (self.path,)


class Pool(Shard):
    @classmethod
    def at(cls, path):
        return cls(path)


copyreg.pickle(Pool, lambda pool: (Pool.at, (pool.path,)))


class Layer:
    def __init__(self, w):
        self.w, self.size = w, len(w)

    def __reduce__(self):
        return Layer, (self.w,)


def test_an_interned_key_is_found_again():
    assert trusted_trip({Axis("batch"): 8})[Axis("batch")] == 8


def test_a_hash_from_the_constructor_is_never_stored():
    term = ReducedTerm("batch")
    data = ckpt.dumps(term)
    assert b"_key" not in data
    assert hash(ckpt.loads(data, trust=ReducedTerm)) == hash(term)
    with pytest.raises(ckpt.UnsupportedError, match="cached hash") as caught:
        ckpt.dumps({"a": Term("batch")})
    assert "skip=['a']" in str(caught.value)


@pytest.mark.parametrize("cls", [Shard, Pool])
def test_a_recipe_is_followed_only_under_trust(cls):
    with pytest.raises(ckpt.UntrustedError, match=cls.__name__):
        trip(cls("part-0"))
    loaded = trip(cls("part-0"), trust=cls)
    assert type(loaded) is cls and loaded.path == "part-0" and not loaded.lock.locked()


@pytest.mark.parametrize("maker", ["own getattr", "own trusted_trip", "own __init__", "open_shard"])
def test_a_file_cannot_choose_the_function_of_a_recipe(maker):
    rest = nodes.Dict([]), None, nodes.List([]), nodes.Dict([])
    data = craft(codec("reduction", name(f"{__name__}:Shard"), maker, tuple_of("a"), *rest))
    with pytest.raises(ckpt.MismatchError, match="has no maker"):
        ckpt.loads(data, trust=__name__)


def test_an_object_that_its_attributes_bring_back_keeps_its_paths():
    tree = {"layer": Layer(np.ones(2)), "frozen": frozendict.frozendict(w=jnp.ones(2))}
    assert list(ckpt.load_arrays(io.BytesIO(ckpt.dumps(tree)))) == ["layer.w", "frozen.w"]


def test_real_libraries_with_recipes_load_in_a_new_process():
    x = sympy.Symbol("x", positive=True)
    tree = {
        "expression": {sympy.sin(x) ** 2 + sympy.Rational(1, 3): 1},
        "frozen": {frozendict.frozendict(a="b"): 1},
        "speed": np.arange(3.0) * astropy.units.km / astropy.units.s,
        "generated": sympy.lambdify(x, x**2 + sympy.sin(x), "jax"),
        "erf": scipy.special.erf,
    }
    check = """
import sympy, frozendict, astropy.units as u, scipy.special
s = sympy.Symbol("x", positive=True)
assert x["expression"][sympy.sin(s) ** 2 + sympy.Rational(1, 3)] == 1
assert x["frozen"][frozendict.frozendict(a="b")] == 1
assert x["speed"].to(u.m / u.s).value.tolist() == [0, 1000, 2000]
assert x["generated"](0.0) == 0 and x["erf"] is scipy.special.erf
"""
    in_a_new_process(ckpt.dumps(tree), check, ["sympy", "frozendict", "astropy", "scipy"])


@pytest.mark.parametrize("unset", [-1, 0, None])
def test_a_cached_hash_is_worked_out_again(unset):
    class Frozen:
        def __init__(self, *items):
            self.items, self._hash = items, unset

        def __hash__(self):
            if self._hash == unset:
                self._hash = hash(self.items)
            return self._hash

    config = Frozen("relu", 2)
    hash(config)
    with pytest.warns(ckpt.CheckpointWarning, match="rename"):
        loaded = trip(config, trust=Frozen)
    assert loaded._hash == unset and hash(loaded) == hash(config)


class Guarded:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self):
        with self.lock:
            return 1


def test_no_skip_is_offered_that_would_break_a_call():
    with pytest.raises(ckpt.UnsupportedError, match=re.escape("skip=['guarded']")):
        ckpt.dumps({"guarded": Guarded()})


ITERATORS = {
    "count": lambda: itertools.count(3),
    "count in steps": lambda: itertools.count(0.5, -0.25),
    "list": lambda: iter([4, 5, 6]),
    "range": lambda: iter(range(2, 20, 3)),
    "text": lambda: iter("abcd"),
    "reversed": lambda: reversed([4, 5, 6]),
    "rows": lambda: iter(np.arange(4)),
    "enumerate": lambda: enumerate(zip((1, 2, 3), itertools.count()), 7),
}


@pytest.mark.parametrize("taken", [0, 2, 10])
@pytest.mark.parametrize("kind", ITERATORS)
def test_an_iterator_goes_on_from_where_it_was(kind, taken):
    iterator = ITERATORS[kind]()
    list(itertools.islice(iterator, taken))
    data = ckpt.dumps([iterator])
    (filled,) = ckpt.load_into(io.BytesIO(data), [ITERATORS[kind]()])
    expected = list(itertools.islice(iterator, 5))
    for loaded in (*ckpt.loads(data), filled):
        assert list(itertools.islice(loaded, 5)) == expected


def test_a_method_of_a_plain_value_is_still_that_value_s():
    vocabulary = {"a": 1}
    methods = [re.compile(r"\w+").findall, str.lower, "step-{:03}".format, np.add.reduce]
    vocabulary, get, item, (words, lower, label, total) = trip(
        [vocabulary, vocabulary.get, vocabulary.__getitem__, methods]
    )
    vocabulary["b"] = 2
    assert (get("b"), item("a"), words("a b"), lower("A")) == (2, 1, ["a", "b"], "a")
    assert (label(3), total([1, 2])) == ("step-003", 3)


@pytest.mark.parametrize(
    ("holder", "method"),
    [
        ("{0.__globals__}", "format"),
        ("a", "encode"),
        ("a", "__getattribute__"),
        (name("builtins:str"), "format"),
        (name("builtins:dict"), "update"),
        (name("jax.numpy:tanh"), "lower"),
    ],
)
def test_no_other_method_can_be_named(holder, method):
    with pytest.raises(ckpt.MismatchError, match="cannot rebuild"):
        ckpt.loads(craft(codec("member", holder, method)))


class Backend(eqx.Module):
    xp: object = eqx.field(static=True)


def test_a_listed_module_is_free_until_stored_code_can_reach_it():
    assert trip(Backend(jnp)).xp is jnp
    with pytest.raises(ckpt.UntrustedError, match="types:ModuleType"):
        trip(functools.partial(len, np))
    with pytest.raises(ckpt.UnsupportedError, match="the module sys"):
        ckpt.dumps(Backend(sys))
    with pytest.raises(ckpt.MismatchError, match="not a listed module"):
        ckpt.loads(craft(codec("module", "os")))


class Labelled(functools.partial):
    _hash = None

    def __hash__(self):
        if self._hash is None:
            self._hash = hash(self.label)
        return self._hash


def test_a_subclass_of_partial_keeps_its_class_and_its_attributes():
    function = Labelled(jnp.add, 1)
    function.label = "increment"
    hash(function)
    loaded = trusted_trip(function)
    assert (type(loaded), loaded(2), vars(loaded)) == (Labelled, 3, {"label": "increment"})


def test_an_annotation_checks_as_before_and_runs_no_text():
    annotation = trip(Float[Array, "n n+1 ..."])
    assert isinstance(jnp.ones((1, 2)), annotation) and not isinstance(jnp.ones((2, 2)), annotation)
    assert isinstance(np.ones(2), trip(Float[np.ndarray, "2"]))
    with pytest.raises(ckpt.MismatchError, match="more than names"):
        ckpt.loads(craft(codec("array_annotation", "Float", None, "exit()+1")))


HOLDERS = """
import collections, dataclasses, functools, jax.numpy as jnp, equinox as eqx

def average_of(label):
    @dataclasses.dataclass
    class Average:
        total: float
        def describe(self): return label
    return Average

def fold(op):
    def folded(*args):
        result = functools.reduce(op, args)
        return result
    return folded

@dataclasses.dataclass
class Metrics:
    loss: average_of("loss")
    Extra = average_of("extra")

KINDS = {"mean": {"of rewards": None, "rewards": average_of("rewards")}}
OPERATIONS = {"max": fold(max), "min": fold(min), 0: fold(min), "cube": lambda x: x**3}

@dataclasses.dataclass
class Progress:
    step: int
    losses: list

class Counter:
    def __init__(self): self.count = 0

class Mode:
    def __init__(self, label): self.label = label

class Net(eqx.Module):
    mode: Mode = eqx.field(static=True)

progress, counter, COUNTER = Progress(5, [0.5]), Counter(), Counter()
TRAIN, fast = Mode("train"), Mode("fast")

def advance():
    COUNTER.count += 1
"""


@pytest.fixture
def holders(tmp_path):
    with MarkedModules(tmp_path) as modules:
        yield modules.load("holders", HOLDERS)


def test_a_class_that_a_class_or_a_table_holds_comes_back_as_itself(holders):
    metrics = holders.Metrics
    for cls in (metrics.__annotations__["loss"], metrics.Extra, holders.KINDS["mean"]["rewards"]):
        assert type(trip(cls(1.0))) is cls


def test_a_function_in_a_table_comes_back_as_itself(holders):
    for key in ("max", "min", 0, "cube"):
        assert trip(holders.OPERATIONS[key]) is holders.OPERATIONS[key]


def test_a_loaded_state_is_never_the_program_s_own(holders):
    for state in (holders.progress, holders.counter, holders.COUNTER):
        loaded = trip(state)
        assert loaded is not state and vars(loaded) == vars(state)
    assert trip(holders.TRAIN) is holders.TRAIN
    assert trip(holders.Net(holders.fast)).mode is holders.fast


def made_at_run_time():
    class Step(typing.NamedTuple):
        reward: float
        done: bool = False

    @dataclasses.dataclass(frozen=True, order=True)
    class Sizes:
        width: int
        tags: list = dataclasses.field(default_factory=list, compare=False)

    class Mode(enum.IntFlag):
        READ = 1
        WRITE = 2

    Row = collections.namedtuple("Row", "a b")
    Colour = enum.Enum("Colour", {"RED": "red"}, type=str)
    Point = dataclasses.make_dataclass("Point", ["x"], slots=True)
    return [Step(1.0), Sizes(2), Mode.READ | Mode.WRITE, Row(1, 2), Colour.RED, Point(3)]


def test_plain_classes_that_are_made_at_run_time_need_no_rename():
    tree = made_at_run_time()
    assert ckpt.check(tree).ok and trip(tree) == tree
    check = """
import dataclasses
step, sizes, mode, row, colour, point = x
assert step._replace(reward=2.0) == type(step)(2.0) and row._asdict() == {"a": 1, "b": 2}
assert sizes < type(sizes)(3) and hash(sizes) == hash(dataclasses.replace(sizes, tags=[1]))
assert mode == 3 and type(mode).READ in mode and colour == "red" and point.__slots__ == ("x",)
assert pyjaxckpt.loads(pyjaxckpt.dumps(x)) == x
"""
    in_a_new_process(ckpt.dumps(tree), check)


def test_a_class_with_code_of_its_own_is_not_taken_for_a_plain_one():
    @dataclasses.dataclass
    class Shown:
        def __repr__(self):
            return "shown"

    class Pair(typing.NamedTuple):
        first: int

        @property
        def second(self):
            return 2

    assert len(ckpt.check([Shown(), Pair(1)]).renames) == 2


class Siren(eqx.Module):
    w: jax.Array
    activation: object = eqx.field(static=True)


def seeds():
    scale = 30.0
    yield Siren(jnp.ones(2), lambda x: jnp.sin(scale * x))
    yield Siren(jnp.ones(2), functools.partial(jax.nn.gelu, approximate=False))
    yield Siren(jnp.ones(2), jax.jit(lambda x: x + 1))
    args = argparse.Namespace(rate=0.5, token="secret", sizes={"width": 2, "depth": 3})

    def schedule(step):
        rate = args.rate / args.sizes["width"]
        return rate * step

    yield from (Siren(jnp.ones(2), one) for one in (lambda x: args.rate * x, schedule))
    model = nn.Dense(2, kernel_init=nn.initializers.orthogonal(2.0))
    optimiser = optax.chain(optax.clip(1.0), optax.adamw(optax.cosine_decay_schedule(1e-3, 10)))
    params = model.init(jax.random.key(0), jnp.ones(2))
    yield TrainState.create(apply_fn=model.apply, params=params, tx=optimiser)
    cell = nnx.LSTMCell(2, 2, rngs=nnx.Rngs(0), gate_fn=lambda x: x * scale)
    yield from (cell, nnx.split(cell))


def test_two_loads_have_equal_tree_definitions():
    for seed in seeds():
        assert jax.tree.structure(trip(seed)) == jax.tree.structure(trip(seed)), seed


def test_two_loads_share_no_function_that_has_state():
    def counting(calls):
        def activation(x):
            calls.append(x)
            return len(calls)

        return Siren(jnp.ones(2), activation)

    first, second = (trip(counting([]), trust=__name__) for _ in range(2))
    assert (first.activation(0), second.activation(0)) == (1, 1)
    scaled = [trip(Siren(0, lambda x, k=k: k * x)) for k in (0.0, -0.0, 0, 2)]
    assert [repr(one.activation(1)) for one in scaled] == ["0.0", "-0.0", "0", "2"]


def test_two_loads_share_no_function_whose_settings_differ_or_can_change():
    def reading(args):
        return Siren(0, lambda x: args.rate * x)

    models = [trip(reading(types.SimpleNamespace(rate=rate))) for rate in (2, 3)]
    assert [model.activation(1) for model in models] == [2, 3]
    args = types.SimpleNamespace(rate=2)
    first, second = (trip((args, reading(args))) for _ in range(2))
    second[0].rate = 5
    assert (first[1].activation(1), second[1].activation(1)) == (2, 5)

    def counting(args):
        def activation():
            args.calls += 1
            return args.calls

        return Siren(0, activation)

    first, second = (trip(counting(types.SimpleNamespace(calls=0)), trust=__name__) for _ in "ab")
    assert (first.activation(), second.activation()) == (1, 1)


def with_views(order="C"):
    flat = np.asarray(np.arange(12.0).reshape(3, 4), order=order)
    return {
        "row": flat[1],
        "flat": flat,
        "turned": flat.T[::-1, 1:],
        "wide": np.broadcast_to(flat[0], (2, 4)),
    }


@pytest.mark.parametrize("order", "CF")
def test_a_view_is_still_a_view(order):
    data = ckpt.dumps(with_views(order))
    expected = with_views(order)
    expected["flat"] += 100
    filled = ckpt.load_into(io.BytesIO(data), with_views())
    for loaded in (ckpt.loads(data), filled, ckpt.loads(data, dtype="float16")):
        loaded["flat"] += 100
        assert all(np.array_equal(loaded[key], expected[key]) for key in expected)
        assert loaded["row"].flags.writeable and not loaded["wide"].flags.writeable


def test_a_view_keeps_its_own_values_where_its_base_is_another():
    data = ckpt.dumps(with_views())
    assert ckpt.loads(data, select="row").tolist() == [4, 5, 6, 7]
    assert ckpt.loads(data, replace={"flat": np.zeros((3, 4))})["row"].tolist() == [4, 5, 6, 7]


def test_hijax_variables_have_the_paths_of_ordinary_ones():
    with nnx.var_defaults(hijax=True):
        model, template = (nnx.Linear(2, 2, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    data = ckpt.dumps(model)
    x = jnp.ones(2)
    plain = nnx.Linear(2, 2, rngs=nnx.Rngs(2))
    for like in (template, plain):
        filled = ckpt.load_into(io.BytesIO(data), like, report=str)
        assert type(filled.kernel) is type(like.kernel) and jnp.array_equal(filled(x), model(x))
    loaded = ckpt.loads(data)
    assert type(loaded.kernel) is type(model.kernel) and jnp.array_equal(loaded(x), model(x))
    assert loaded.kernel.get_metadata() == model.kernel.get_metadata()


class Critic(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(x)


def test_a_linen_transform_on_top_of_jit():
    axes = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
    model = nn.vmap(nn.jit(Critic), in_axes=None, axis_size=2, **axes)()
    params = model.init(jax.random.key(0), jnp.ones(3))
    assert jnp.array_equal(trip(model).apply(params, jnp.ones(3)), model.apply(params, jnp.ones(3)))


def test_a_subclass_that_a_package_makes_loads_under_trust(tmp_path):
    text = """
        def doubled(cls):
            def call(self, x):
                y = cls.__call__(self, x)
                return 2 * y
            return type(cls.__name__, (cls,), {"__call__": call})
    """
    with MarkedModules(tmp_path) as modules:
        model = modules.load("wrapping", text, installed=True).doubled(Critic)()
        params = model.init(jax.random.key(0), jnp.ones(3))
        with pytest.raises(ckpt.UntrustedError, match="Critic"):
            trip(model, trust="wrapping")
        loaded = trusted_trip(model)
        assert loaded.apply(params, jnp.ones(3)) == model.apply(params, jnp.ones(3))
