"""What tests/frozen/format-1/core holds. Those files name this module: keep it in place."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import functools
import inspect
import pathlib
import random
import threading
import types
import typing
import uuid

import jax
import jax.numpy as jnp
import numpy as np

from pyjaxckpt._format.dtypes import ITEM_BYTES, numpy_dtype


class Pair(typing.NamedTuple):
    left: object
    right: object


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})

    def scaled(self, x):
        return self.weight * x


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass
class Locked:
    value: int

    def __post_init__(self):
        self.lock = threading.Lock()

    def tree_flatten(self):
        return (self.value,), None

    @classmethod
    def tree_unflatten(cls, aux, children):
        return cls(*children)


@dataclasses.dataclass
class Coded:
    count: int


CODEC = {"to_state": lambda coded: [coded.count], "from_state": lambda s, version: Coded(*s)}


def make_adder(amount):
    def add(x, twice=False):
        return x + amount * (1 + twice)

    return add


def make_formatters(unit):
    return [lambda x: f"{x} {unit}", lambda x: f"{unit} {x}"]


def plain():
    """Compared with `==`."""
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:1]), ("x",))
    return [
        *(None, True, -5, 2**100, 0.1, float("inf"), 1 - 2j, "λ", "\ud800", b"\0\xff"),
        *([1], (2,), {3}, frozenset({4}), {"a": 1, (1, 2): 2, None: 3}),
        *(collections.OrderedDict(z=1, a=2), collections.defaultdict(list, a=[1])),
        *(Pair(1, 2), Access.READ | Access.WRITE, Layer(3, "l"), Locked(4), Coded(5)),
        *(slice(1, 2), range(3), bytearray(b"x"), collections.deque([1], 2)),
        *(types.MappingProxyType({"a": 1}), pathlib.PurePosixPath("a/b"), dt.date(2020, 1, 2)),
        *(dt.time(3, 4), dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2, 3)),
        *(decimal.Decimal("1.5"), fractions.Fraction(1, 3), uuid.UUID(int=1)),
        *(inspect.signature(make_adder(0)), list[int], int | None, np.dtype("bfloat16")),
        *(np.datetime64("2020-01-02"), jax.tree.structure({"a": Pair(1, None)})),
        *(jax.ShapeDtypeStruct((2,), "int8"), jax.random.key(0).dtype, jnp.float32),
        jax.tree_util.DictKey("a"),
        jax.NamedSharding(mesh, jax.P("x")),
    ]


def functions():
    """Each is called with 2."""
    return [
        (jnp.negative, -2),
        (lambda x: [x**2 + i for i in range(2) if i], [5]),
        (make_adder(10), 12),
        (make_formatters("m")[1], "m 2"),
        (functools.partial(pow, 3), 9),
        (Layer(4, "l").scaled, 8),
        (jax.jit(make_adder(1), static_argnames="twice"), 3),
    ]


def generators():
    return [random.Random(1), np.random.default_rng(2), np.random.RandomState(3)]


def arrays():
    """Compared bit for bit."""
    tied = jnp.arange(6.0).reshape(2, 3)
    return {
        "dtypes": [
            (np.arange(3 * size, dtype=np.uint8) % 2).view(numpy_dtype(name))
            for name, size in ITEM_BYTES.items()
        ],
        "tied": [tied, tied],
        "weak": jnp.asarray(0.5),
        "key": jax.random.key(7, impl="rbg"),
        "empty": jnp.zeros((0, 2)),
        "scalar": np.float64(0.25),
        "swapped": np.arange(2, dtype=">i2"),
        "planes": (np.arange(2000) * 2654435761 % 4093).astype(np.float32),
        "zstd": np.zeros(2000, np.uint8),
    }
