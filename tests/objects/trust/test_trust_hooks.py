"""The loader calls no stored function, and lets no stranger's hook do so by default."""

import collections
import contextlib
import datetime as dt
import decimal
import fractions
import functools
import inspect
import logging
import operator
import pathlib
import random
import re
import types
import typing
import uuid
import weakref

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from support.crafted import EVENTS, MarkedModules, codec, craft, instance, name, partial, tuple_of

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import leaf_codecs, nodes
from pyjaxckpt._objects.kinds import codecs

NODES = """
import flax.linen as nn
import jax

@jax.tree_util.register_pytree_node_class
class Table:
    def __hash__(self):
        return hash(tuple(self.mapping.items()))
    def tree_flatten(self):
        return (), self.mapping
    @classmethod
    def tree_unflatten(cls, aux, children):
        table = cls()
        table.mapping = dict(aux.items())
        return table
"""
MINE = """
import dataclasses

@dataclasses.dataclass
class Recorder:
    def record(*args):
        EVENTS.append("call")
        return ()
"""
TABLE = "theirs:Table"
DUCK = instance("types:SimpleNamespace", items=partial(name("mine:Recorder.record")))
KEY = instance(TABLE, mapping=DUCK)
EXPOSED = {
    "key": nodes.Dict([(KEY, 1)]),
    "member": nodes.FrozenSet([tuple_of(1, KEY)]),
    "alias": codec("generic_alias", name("typing:List"), tuple_of(KEY), True),
    "unflatten": nodes.Pytree([], DUCK, TABLE),
}


@pytest.fixture
def modules(tmp_path):
    with MarkedModules(tmp_path) as made:
        made.load("theirs", NODES, installed=True)
        ckpt.trust(made.load("mine", MINE).Recorder.record)
        yield made


@pytest.mark.parametrize("route", EXPOSED)
def test_an_installed_class_s_hook_meets_a_stored_function_only_with_trust(modules, route):
    data = craft(EXPOSED[route])
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data)
    assert (caught.value.names, EVENTS) == ((TABLE,), [])
    ckpt.loads(data, trust=caught.value.names)
    assert "call" in EVENTS


def test_no_trust_is_needed_where_no_hook_runs_or_no_function_is_held(modules):
    mapping = nodes.Dict([("a", 1)])
    root = tuple_of(
        KEY, nodes.Set([instance(TABLE, mapping=mapping)]), nodes.Pytree([], mapping, TABLE)
    )
    assert ckpt.loads(craft(root))[2].mapping == {"a": 1}
    assert EVENTS == []


def test_an_exposed_hook_is_listed_along_with_other_names(modules):
    modules.write("other", "def items(): return ()")
    duck = instance("types:SimpleNamespace", items=name("other:items"))
    data = craft(nodes.Set([instance(TABLE, mapping=duck)]))
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data)
    assert len(ckpt.loads(data, trust=caught.value.names)) == 1


class Duck:
    """Stands for an object on which a file has set any ordinary attribute to a function."""

    def __getattr__(self, attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return record

    def __call__(self, *args, **kwargs):
        record()


class Bound(functools.partial):
    pass


def record(*args, **kwargs):
    EVENTS.append("call")
    return ()


def samples():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))
    spec = jax.sharding.PartitionSpec("x")
    return [
        *(slice(1), range(1), bytearray(b"a"), collections.deque([1]), pathlib.Path("a")),
        *(types.MappingProxyType({"a": 1}), dt.date.min, dt.time(1), dt.datetime.min, dt.UTC),
        *(dt.timedelta(1), decimal.Decimal(1), fractions.Fraction(1), uuid.UUID(int=1)),
        *(random.Random(0), functools.partial(len, 1, a=1), types.MethodType(len, 1)),
        *(inspect.signature(lambda a=1: a), list[int], typing.List[int], int | str),  # noqa: UP006
        *(np.dtype([("a", "f4")]), np.random.SeedSequence(0), np.random.PCG64(0)),
        *(np.random.default_rng(0), np.random.RandomState(0), np.random.Philox(0)),
        *(jax.tree.structure({"a": 1}), jax.ShapeDtypeStruct((1,), "f4"), jax.jit(len)),
        *(jax.random.key(0).dtype, jax.new_ref(np.ones(1, "f4")), jax.devices()[0]),
        *(mesh, spec, jax.sharding.NamedSharding(mesh, spec)),
        *(jax.tree_util.GetAttrKey("a"), operator.itemgetter(0), operator.attrgetter("a")),
        *(
            re.compile("a"),
            logging.getLogger("a"),
            functools.cache(len),
            np.ma.array([1], mask=[1]),
        ),
        *(weakref.ref(record), weakref.WeakKeyDictionary({record: 1}), nnx.jit(record)),
        *(pd.DataFrame({"a": [1]}), pd.Series([1]), pd.Index([1]), pd.Categorical(["a"])),
    ]


def with_one_replaced(value, trap):
    yield trap
    if type(value) in (tuple, list):
        for i, item in enumerate(value[:5]):
            for other in with_one_replaced(item, trap):
                yield type(value)([*value[:i], other, *value[i + 1 :]])
    elif type(value) is dict:
        for key, item in value.items():
            yield from (value | {key: other} for other in with_one_replaced(item, trap))


def test_no_codec_calls_what_it_is_given():
    cases = [(found := codecs.for_type(type(s)), found.split(s)) for s in samples()]
    cases += [
        (codecs.BY_NAME["ndarray"], (np.dtype(object), (1,), [1], False)),
        (codecs.BY_NAME["zoneinfo"], ("UTC",)),
        (codecs.BY_NAME["typed_literal"], (1.0, np.dtype("f4"), True)),
        (codecs.BY_NAME["enumeration"], (int, ("a",), 0)),
        (codecs.BY_NAME["method_getter"], ("a", len)),
        (codecs.BY_NAME["jaxtyped"], (record, "beartype")),
        (codecs.BY_NAME["iterator"], ("zip", (iter([1]),), False)),
        (codecs.BY_NAME["iterator"], ("items", [1], 0)),
        (codecs.BY_NAME["member"], ({"a": 1}, "get")),
        (codecs.BY_NAME["module"], ("math",)),
        (codecs.BY_NAME["partial_subclass"], (Bound, len, (1,), {"a": 1}, (("b", 1),))),
        (codecs.BY_NAME["array_annotation"], ("Float", jax.Array, "n")),
        (codecs.BY_NAME["float0"], ((1,),)),
        (codecs.BY_NAME["lifted_class"], (nn.Dense, "checkpoint", {"__call__": ((), {"a": 1})})),
    ]
    weights = np.ones(1, "f4")
    traced = jax.make_jaxpr(lambda x: x * weights)(1.0), jax.vjp(jax.lax.sin, 1.0)[1]
    cases += [(found := codecs.for_value(value), found.split(value)) for value in traced]
    cases += [(codecs.BY_NAME["jaxpr_with_contexts"], cases[-2][1])]
    # These hand their values to a class's own code, and so need that class to be in `trust`.
    need_trust = {n for n, r in leaf_codecs.RECORDS.items() if r.traits.hooks == "runs_class"}
    assert {found.name for found, _ in cases} == set(leaf_codecs.FIELDS) - need_trust
    callers = set()
    for found, values in cases:
        for trap in (Duck(), collections.defaultdict(record)):
            for fields in list(with_one_replaced(tuple(values), trap))[1:]:
                EVENTS.clear()
                with contextlib.suppress(Exception):  # `load` reports any as a MismatchError
                    found.make(*fields)
                callers.update(found.name for _ in EVENTS)
    assert callers == set()
