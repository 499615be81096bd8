import argparse
import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import functools
import logging
import pathlib
import random
import threading
import types
import typing
import uuid

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scenarios
from support.trips import trip

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

T = typing.TypeVar("T")


class Point(typing.NamedTuple):
    x: object
    y: object = 0


class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Region(typing.Generic[T]):
    item: object

    def get(self):
        return self.item


@dataclasses.dataclass(eq=False)
class Link:
    peer: object = None


class AttrDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Label(str):
    pass


class Tag:
    def __init__(self, text):
        self.text = text


FAST, UNSET = Tag("fast"), object()
MESH = jax.make_mesh((1,), ("data",))
VALUES = [
    [(), [], {}, set(), frozenset()],
    {1.5: 0, None: 1, True: 2, (1, ("a",)): 3, b"k": 4, Mode.READ | Mode.WRITE: 5, 2**70: 6},
    {frozenset({1, "a"}), (2, 3), Point(1), Region(4), -0.0},
    collections.OrderedDict(z=1, a=2),
    collections.Counter("abca"),
    collections.deque([1, 2], 5),
    types.MappingProxyType({"a": 1}),
    types.SimpleNamespace(a=1),
    argparse.Namespace(lr=0.1),
    Point(1, Point([2])),
    Region(Region(1)),
    *(Mode(0), Mode.WRITE, Mode(9), slice(1, None, -2), range(2, 9, 3), bytearray(b"ab")),
    *(pathlib.Path("a/b"), pathlib.PureWindowsPath("C:/x"), uuid.UUID(int=5)),
    *(dt.date(2020, 2, 29), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3)),
    dt.datetime(2020, 1, 2, 3, tzinfo=dt.timezone(dt.timedelta(hours=2), "X")),
    *(decimal.Decimal("1.10"), fractions.Fraction(2, 3)),
    *(Region[int], Region[T], list[int], int | None, typing.Literal["a"], typing.Optional[int]),  # noqa: UP045
    *(np.dtype("bfloat16"), np.dtype(">i2"), jax.random.key(0).dtype),
    jax.tree.structure({"a": Point(1, [2, None]), "b": collections.OrderedDict(c=3)}),
    jax.ShapeDtypeStruct((2, 0), jnp.int8, weak_type=True),
    jax.eval_shape(lambda: jax.random.key(0)),
    jax.ShapeDtypeStruct((2,), "float32", sharding=jax.NamedSharding(MESH, jax.P("data"))),
    jax.tree.leaves_with_path({"a": [Point(1)]}),
    *(MESH, jax.P(None, ("a", "b"), jax.P.UNCONSTRAINED), jax.devices()[0]),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_values_come_back_equal(value):
    got = trip(value)
    assert type(got) is type(value)
    assert got == value
    if isinstance(value, dict):
        assert list(map(repr, got)) == list(map(repr, value))


@pytest.mark.parametrize(
    "value", [jnp.float32, np.float32, float, jax.Array, type(None), UNSET, FAST]
)
def test_named_things_are_themselves(value):
    assert trip(value, trust=[Tag]) is value


def test_a_global_that_was_changed_is_not_mistaken_for_itself(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FAST, "text", "slow")
        data = ckpt.dumps(FAST)
    assert ckpt.loads(data, trust=[Tag]).text == "slow"
    assert FAST.text == "fast"


def test_subclasses_of_builtins():
    label = Label("x")
    label.note = 1
    got, config, table = trip(
        [label, AttrDict(lr=1), collections.defaultdict(list, a=[1])], trust=[__name__]
    )
    assert (type(got), got, got.note) == (Label, "x", 1)
    config.steps = 2
    assert config == {"lr": 1, "steps": 2}
    assert (table["a"], table["new"]) == ([1], [])


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        *(lambda s, b=b: np.random.Generator(b(s)) for b in (np.random.Philox, np.random.MT19937)),
    ],
)
def test_random_generators_continue(make):
    generator = make(3)
    generator.random()
    assert trip(generator, arrays="abstract").random() == generator.random()


def test_shared_objects_stay_shared_and_are_stored_once():
    weight, items, marker = jnp.arange(10_000.0), [1], object()
    data = ckpt.dumps([weight, {"w": weight}, items, items, marker, marker, object()])
    got = ckpt.loads(data)
    assert len(data) < 1.1 * weight.nbytes
    assert (got[0] is got[1]["w"], got[2] is got[3], got[4] is got[5]) == (True, True, True)
    assert got[5] is not got[6]


def test_cycles():
    through_tuple = ([],)
    through_tuple[0].append(through_tuple)
    link = Link()
    link.peer = {link: Region(link).get, "call": functools.partial(dict, owner=link)}
    got, loop = trip([through_tuple, link])
    assert got[0][0] is got
    assert loop.peer[loop]() is loop
    assert loop.peer["call"]()["owner"] is loop


def test_depth_needs_no_recursion():
    chain = None
    for _ in range(990):
        chain = Link(chain)
    got, depth = trip(chain), 0
    while got:
        got, depth = got.peer, depth + 1
    assert depth == 990


def test_the_same_tree_gives_the_same_bytes_under_any_hash_seed(tmp_path):
    script = tmp_path / "write.py"
    script.write_text(
        "import hashlib, pyjaxckpt, jax.numpy as jnp\n"
        "tree = [set('abcdefgh'), {frozenset('xyz'), ('p', 'q'), ('q', 1), int}, jnp.ones(99)]\n"
        "print('digest', hashlib.sha256(pyjaxckpt.dumps(tree, compress=True)).hexdigest())"
    )
    runs = [scenarios.start(script, environment={"PYTHONHASHSEED": seed}) for seed in "12"]
    first, second = (outcome.output.split("digest")[1] for outcome in scenarios.finish(runs))
    assert first == second


def deleted():
    array = jnp.ones(2)
    array.delete()
    return array


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (threading.Lock, "no data form"),
        (lambda: (x for x in ()), "no data form"),
        (lambda: logging, "the module logging"),
        (lambda: "a".encode, "no name"),
        (lambda: iter({1}), "no data form"),
        (lambda: ValueError("x"), "no data form"),
        (lambda: logging.Logger("x"), "a logger that has no name"),
        (deleted, "a deleted array"),
    ],
)
def test_refusals_give_the_path_and_skip_works(make, words):
    tree = {"state": Point(1, {"a/b": [make()]})}
    with pytest.raises(ckpt.UnsupportedError, match=words) as caught:
        ckpt.dumps(tree)
    assert 'cannot save state.y["a/b"].0' in str(caught.value)
    data = ckpt.dumps(tree, skip=['state.y["a/b"].0'])
    assert ckpt.loads(data) == {"state": Point(1, {"a/b": [None]})}


def test_one_error_gives_all_that_must_be_skipped():
    lock = threading.Lock()
    tree = {"a": [lock], "same": Link(lock), "b": functools.partial(len, threading.Lock()), "c": 1}
    with pytest.raises(ckpt.UnsupportedError, match=r"(?s)a\.0,.*b\.args\.0,.*skip=\['a.0', 'b'\]"):
        ckpt.dumps(tree)
    got = ckpt.loads(ckpt.dumps(tree, skip=["a.0", "b"]))
    assert (got["a"], got["same"].peer, got["b"], got["c"]) == ([None], None, None, 1)


def test_a_tracer_is_refused():
    with pytest.raises(ckpt.UnsupportedError, match="cannot save w, a tracer"):
        jax.jit(lambda w: ckpt.dumps({"w": w}))(1.0)


def test_an_attribute_that_hides_a_method_is_refused():
    link = Link()
    link.__eq__ = 1
    with pytest.raises(ckpt.UnsupportedError, match="__eq__, an attribute that is a special"):
        ckpt.dumps(link)


class lazy:
    def __get__(self, obj, cls):
        vars(obj)["total"] = 5
        return 5


@dataclasses.dataclass
class Remembering:
    total = lazy()


def test_a_cached_value_may_hide_what_computed_it():
    obj = Remembering()
    assert obj.total == 5
    assert vars(trip(obj)) == {"total": 5}


def test_skip_checks_its_paths():
    with pytest.raises(TypeError, match="list of tree paths"):
        ckpt.dumps({"a": 1}, skip="a")
    with pytest.raises(ckpt.MismatchError, match="layer matches nothing.*layers"):
        ckpt.dumps({"layers": 1}, skip=["layer"])
    with pytest.raises(ckpt.UnsupportedError, match="Skip all of r"):
        ckpt.dumps({"r": range(3)}, skip=["r.stop"])


def test_skip_leaves_equal_constants_alone():
    shape = (3, 3)
    data = ckpt.dumps({"a": shape, "b": shape}, skip=["a.0"])
    assert ckpt.loads(data) == {"a": (None, 3), "b": (3, 3)}
