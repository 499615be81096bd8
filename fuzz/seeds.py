"""Small valid checkpoints for the fuzzer to start from."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import functools
import inspect
import itertools
import logging
import operator
import pathlib
import random
import re
import threading
import types
import typing
import uuid
import weakref
import zoneinfo

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

import pyjaxckpt as ckpt
from pyjaxckpt._arrays.jax_internals import typed_literal

TRUST = [__name__, msgspec.Raw]
RATE = 3


class Point(typing.NamedTuple):
    x: typing.Any
    y: typing.Any = 0


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    weight: typing.Any
    name: str = dataclasses.field(default="layer", metadata={"static": True})

    def apply(self, x):
        return self.weight * x


@jax.tree_util.register_pytree_node_class
class Opaque:
    def __init__(self, values, label):
        self._values, self._label = values, label
        self._lock = threading.Lock()  # has no data form, so the unflatten hook is used

    def tree_flatten(self):
        return self._values, self._label

    @classmethod
    def tree_unflatten(cls, label, values):
        return cls(values, label)


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Net:
    DEFAULT = Plain(depth=4)

    def act(self, x):
        return x


class Table(dict):
    pass


class Counter:
    def __init__(self, count):
        self.count = count


ckpt.register(Counter, to_state=lambda c: {"n": c.count}, from_state=lambda s, _: Counter(s["n"]))


class Buffer:
    def __init__(self, rows):
        self.rows, self.index = rows, {len(rows): rows}

    def __getstate__(self):
        return 1, {"data": self.rows}

    def __setstate__(self, state):
        self.__init__(state[1]["data"])


class Shard:
    def __init__(self, path):
        self.path, self.lock = path, threading.Lock()

    def __reduce__(self):
        return Shard, (self.path,)


class Bound(functools.partial):
    pass


class Tagged(np.ndarray):
    pass


class Sized:
    @classmethod
    @functools.cache
    def __class_getitem__(cls, size):
        return type("SizedSubclass", (cls,), {"size": size})


def scaler(factor):
    def scale(x, offset=1):
        for _ in range(2):
            x = x * factor
        return x + offset

    return scale


def counter():
    count = 0

    def advance():
        nonlocal count
        count += RATE

    return advance, lambda: count


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))


def branching(x):
    count = jax.lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0)
    return jax.lax.cond(count > 1, clipped, jax.checkpoint(jnp.cos), x)


def core_trees():
    """Trees that need nothing but JAX and NumPy."""
    w = jnp.arange(6.0).reshape(2, 3)
    n, loop = np.ones(2, "int32"), [w]
    loop.append({"back": loop, "pair": (loop, 1)})
    owner = Plain(w=w)
    owner.me, owner.call = owner, functools.partial(jnp.add, owner)
    holder = Plain(layer=Layer(w))
    overriding = Net()
    overriding.act = abs
    mesh = Mesh(np.array(jax.devices()[:1]), ("x",))
    spread = NamedSharding(mesh, PartitionSpec("x", None))
    record = np.dtype([("a", "<i2"), ("b", "<f4", (2,))])
    return [
        {"w": w, "n": np.arange(4, dtype=">i2"), "s": np.float32(1), "z": jnp.zeros((0, 2))},
        [jax.random.key(0), jax.random.split(jax.random.key(1, impl="rbg")), jnp.asarray(1.0)],
        [jnp.ones(3, name) for name in ("bfloat16", "int4", "float8_e4m3fn", "complex64", "bool")],
        [np.arange(300, dtype="float32"), np.zeros(500, "uint8"), jnp.ones((20, 20), "bfloat16")],
        [jax.device_put(w, spread), jax.device_put(w, jax.devices()[0]), spread, mesh],
        [2**70, -0.0, float("nan"), 1j, b"\0a", "\ud800", object(), None, True, ...],
        {(1, "x"): {1, 2}, 0.5: frozenset({(1,), "a"}), b"k": w, Colour.RED: w, None: ()},
        [collections.OrderedDict(a=w), collections.defaultdict(list, a=[1]), Table(a=w)],
        loop,
        owner,
        [Point(w, Point(1)), Colour.BLUE, Access.READ | Access.WRITE, Layer(w), Layer(w).apply],
        [Opaque((w, 1), "label"), Counter(3), types.SimpleNamespace(a=w)],
        [slice(1, None), range(5), bytearray(b"a"), collections.deque([w], 3)],
        [types.MappingProxyType({"a": 1}), pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a")],
        [dt.date(2020, 1, 2), dt.time(1, 2, tzinfo=dt.timezone(dt.timedelta(hours=1), "x"))],
        [dt.datetime(2020, 1, 2, tzinfo=zoneinfo.ZoneInfo("UTC")), uuid.UUID(int=5)],
        {decimal.Decimal("1.5"): 1, fractions.Fraction(1, 3): 2, range(3): 3},
        random.Random(0),
        [functools.partial(jnp.sum, w, axis=0), inspect.signature(scaler(1))],
        [jax.jit(scaler(2), static_argnames="offset"), jax.tree_util.Partial(jnp.add, w)],
        [list[int], typing.Optional[int], int | str, typing.Literal["a"], typing.Dict[str, int]],  # noqa: UP006, UP045
        [record, np.zeros(2, record), np.array(["a", "bc"]), np.array([1, None], object)],
        [np.datetime64("2020-01-02"), np.array(["a"], np.dtypes.StringDType()), np.dtype("m8[s]")],
        [np.random.default_rng(0), np.random.SeedSequence(1), np.random.Philox(2)],
        np.random.RandomState(0),
        jax.tree.structure({"a": [1, (2, None)], "p": Point(1, 2), "l": Layer(1)}),
        jax.tree.structure([collections.OrderedDict(a=1), collections.defaultdict(list, a=1)]),
        [jax.ShapeDtypeStruct((2, 3), "float32", sharding=spread), jax.random.key(0).dtype],
        [jax.new_ref(w), AbstractMesh((2,), ("x",)), PartitionSpec(("a", "b"), None), w.sharding],
        [lambda x, *rest, k=2, **more: jax.nn.relu(x)[1:, 0].sum(axis=0) ** k + w],
        [lambda p: [q.weight for q in p if q.name != "a"] or {"a": -p[0]} if p else (*p, 1.5)],
        [typed_literal(1.5, np.dtype("float32"), True), typed_literal(n, n.dtype, False)],
        [operator.itemgetter(0, "a"), jax.tree_util.tree_flatten_with_path([{"a": Point(1)}])[0]],
        [scaler(w), jax.nn.initializers.lecun_normal(), jnp.float32],
        [re.compile("a+", re.I), logging.getLogger("seed"), operator.attrgetter("a.b", "c")],
        [functools.lru_cache(4)(scaler(3)), lambda x: holder.layer.apply(x), holder],
        [owner, weakref.ref(owner), weakref.WeakValueDictionary({"a": owner})],
        [np.zeros(2, jax.dtypes.float0), np.ma.array([1, 2], mask=[0, 1]), n.view(Tagged)],
        [Buffer([w, 1]), Sized[2], Sized[3]()],
        [itertools.count(2), iter([1, 2]), {"a": w}.get, jnp, Bound(max, 2), Shard("part-0")],
        type("Bound", (Bound,), {"__module__": "wrapping", "size": 3}),
        [Net.DEFAULT, overriding, counter(), msgspec.Raw(b"[1]")],
        jax.make_jaxpr(lambda x: jax.lax.scan(lambda c, y: (c + y, c), x, w.T[:, 0])[0])(1.0),
        [jax.make_jaxpr(lambda x: jax.nn.relu(x[n]))(w), jax.vjp(jnp.sin, w)[1]],
        jax.make_jaxpr(branching)(1.0),
        jax.make_jaxpr(lambda key: jax.random.bits(key, (2,)) @ n)(jax.random.key(0)),
    ]


def library_trees():
    import equinox as eqx
    import flax.linen as nn
    import jaxtyping
    import lineax
    import optax
    import pandas as pd
    from flax import nnx
    from flax.training.train_state import TrainState

    key, params = jax.random.key(0), {"w": jnp.ones(2)}
    pair = eqx.nn.Linear(2, 2, key=key), eqx.nn.Linear(2, 2, key=key)
    dense = nn.Dense(2)
    variables = dense.init(key, jnp.ones(2))
    return [
        eqx.nn.MLP(2, 2, 2, 1, key=key),
        eqx.nn.Shared(pair, lambda p: p[1].weight, lambda p: jnp.transpose(p[0].weight)),
        eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", mode="batch"),
        [eqx.filter_jit(pair[0]), eqx.Partial(jnp.add, 1), pair[0].__call__],
        [lineax.RESULTS.singular, lineax.CG(1e-3, 1e-3), lineax.symmetric_tag],
        optax.adamw(1e-3).init(params),
        optax.chain(optax.clip(1.0), optax.sgd(optax.linear_schedule(1.0, 0.0, 5))),
        TrainState.create(apply_fn=dense.apply, params=variables, tx=optax.sgd(0.1)),
        nn.FrozenDict(variables),
        nnx.Linear(2, 2, rngs=nnx.Rngs(0)),
        nnx.split(nnx.Dropout(0.5, rngs=nnx.Rngs(0))),
        [nn.remat(nn.Dense)(2), nnx.jit(scaler(2))],
        jaxtyping.jaxtyped(scaler(2), typechecker=None),
        pd.DataFrame({"a": [1, 2], "b": ["x", None]}, pd.date_range("2020-01-01", periods=2)),
    ]


def program_files():
    """Their modules are code, so the fuzzer lets JAX parse one only while it is unchanged."""
    tree = {"w": jnp.ones(2), "key": jax.random.key(0)}
    spec = ckpt.program(lambda tree, x: Point(tree["w"] * x, tree["key"]), 1.0, platforms=["cpu"])
    batched = ckpt.program(
        lambda layer, x: {"y": [layer.apply(x["a"]), "text"]},
        {"a": jnp.ones((1, 2))},
        shapes=["batch, _"],
        platforms=["cpu"],
        gradient=True,
    )
    exported = jax.export.export(jax.jit(jnp.sin))(1.0)
    return [
        ckpt.dumps(tree, programs={"run": spec}),
        ckpt.dumps(Layer(tree["w"]), programs={"run": batched}),
        ckpt.dumps(exported),
    ]


def files(trees):
    return [ckpt.dumps(tree, compress=True, metadata={"a": [1, 0.5]}) for tree in trees]
