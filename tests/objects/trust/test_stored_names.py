"""Stock code that takes an attribute by a stored name reaches only what it is meant for."""

import functools
import inspect
import operator
import types

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support.crafted import EVENTS, codec, craft, expression, name, partial, tuple_of, var

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.graph.nodes import Expression

NORMS = [eqx.nn.WeightNorm, eqx.nn.SpectralNorm]


class Layer(eqx.Module):
    matrix: np.ndarray

    def __call__(self, x):
        return self.matrix @ x

    @property
    def alias(self):
        return self.matrix

    def mark(self):
        EVENTS.append("call")


class Coder(nn.Module):
    head: nn.Module | None = None

    def __call__(self, x):
        return x + 1

    def encode(self, x):
        return x + 2

    def __marker__(self, *args):
        EVENTS.append("call")


def again(obj, **options):
    return ckpt.loads(ckpt.dumps(obj), **options)


def norm_with(cls, weight_name, layer):
    norm = object.__new__(cls)
    vars(norm).update(dict.fromkeys(cls.__dataclass_fields__), layer=layer, weight_name=weight_name)
    return norm


@pytest.mark.parametrize("cls", NORMS)
@pytest.mark.parametrize("weight_name", ["__globals__", "__class__", "mark", "tofile"])
def test_a_norm_names_only_a_field_of_its_layer(cls, weight_name):
    for layer in (Layer(np.ones(1)), types.SimpleNamespace(tofile=1, mark=1), jnp.tanh):
        with pytest.raises(ckpt.MismatchError, match="is not a field"):
            again(norm_with(cls, weight_name, layer))


@pytest.mark.parametrize("cls", NORMS)
def test_a_tree_definition_cannot_bring_another_name(cls):
    honest = jax.tree.structure(norm_with(cls, "matrix", Layer(np.ones(1))))
    assert again(honest) == honest
    aux = ["__globals__" if item == "matrix" else None for item in honest.node_data()[1]]
    children = [codec("treedef", None, None, tuple_of(), None)] * len(honest.children())
    fields = tuple_of(*cls.__dataclass_fields__)
    root = codec(
        "treedef", name(f"equinox.nn:{cls.__name__}"), tuple_of(*aux), tuple_of(*children), fields
    )
    with pytest.raises(ckpt.MismatchError, match="is not a field"):
        ckpt.loads(craft(root))


@pytest.mark.parametrize("weight_name", ["matrix", "alias"])
def test_an_honest_norm_loads(weight_name):
    norm, x = eqx.nn.WeightNorm(Layer(jnp.ones((2, 2))), weight_name), jnp.ones(2)
    loaded, jitted, halves = again([norm, eqx.filter_jit(norm), eqx.partition(norm, eqx.is_array)])
    for one in (loaded, jitted, eqx.combine(*halves)):
        np.testing.assert_allclose(one(x), norm(x))


@pytest.mark.parametrize(
    "text",
    """equinox.nn:WeightNorm equinox.nn:SpectralNorm equinox.nn:WeightNorm.__call__
    equinox.nn._weight_norm:WeightNorm.__call__.__wrapped__
    flax.nnx.transforms.iteration:VmapFn
    flax.nnx.transforms.iteration:ScanFn.__call__""".split(),  # noqa: SIM905
)
def test_such_code_needs_trust_where_it_would_go_unchecked(text):
    data = craft(partial(name(text)))
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data)
    assert caught.value.names == (text,)
    assert callable(ckpt.loads(data, trust=[text]))


def test_a_norm_is_not_unflattened_or_bound_to_something_else():
    for root in (
        nodes.Pytree([], None, "equinox.nn:WeightNorm"),
        codec("method", name("equinox.nn:WeightNorm.__call__"), 1),
    ):
        with pytest.raises(ckpt.UntrustedError, match="WeightNorm"):
            ckpt.loads(craft(root))


@pytest.mark.parametrize("method", ["__marker__", "__setattr__", "tabulate", "apply"])
def test_apply_and_init_call_no_special_or_inherited_method(method):
    EVENTS.clear()
    model = Coder()
    stored = [
        functools.partial(model.apply, {}, method=method),
        functools.partial(model.init, {}, method=method),
        lambda x: model.apply({}, x, method=method + ""),
    ]
    for function in again(stored):
        with pytest.raises(ckpt.UntrustedError, match="may not take method="):
            function(1)
    assert EVENTS == []


def test_an_honest_apply_behaves_as_before():
    model = Coder(head=Coder())
    stored = [model, model.apply, functools.partial(model.apply, method="encode")]
    loaded, apply, encode, direct = again(again([*stored, lambda x: model.apply({}, x)]))
    assert (apply({}, 1), encode({}, 1), direct(1), jax.jit(apply)({}, 1)) == (2, 3, 2, 2)
    for method, expected in (("__call__", 2), ("head", 2), (Coder.encode, 3)):
        assert apply({}, 1, method=method) == expected
    assert apply == loaded.apply and loaded.apply == apply and hash(apply) == hash(loaded.apply)
    assert (apply.__name__, apply.__self__) == ("apply", loaded)
    assert inspect.signature(apply) == inspect.signature(model.apply)


def test_nnx_takes_no_special_attribute_by_a_stored_name():
    metrics = nnx.MultiMetric(loss=nnx.metrics.Average())
    metrics._metric_names = ("__dict__",)
    mapped = nnx.vmap(jnp.tanh, transform_metadata={nnx.PARTITION_NAME: "a", "__closure__": 1})
    for obj in (metrics, mapped):
        with pytest.raises(ckpt.MismatchError, match="cannot rebuild"):
            again(obj)


def test_an_item_is_no_way_to_a_special_attribute():
    get = ckpt.loads(craft(expression(Expression("item", [var(), var("key")]), key="__class__")))
    for holder in (nnx.Dict(a=1), nnx.Variable(nnx.Dict(a=1))):
        with pytest.raises(ckpt.UntrustedError, match="may not use"):
            get(holder)
    assert get({"__class__": 1}) == again(operator.itemgetter("__key__"))({"__key__": 1}) == 1
    with pytest.raises(ckpt.MismatchError, match="special attribute"):
        ckpt.loads(craft(codec("itemgetter", tuple_of("__getattribute__"))))


def test_an_unbound_apply_loads_with_no_trust_and_is_checked_too():
    dense = nn.Dense(1)
    variables = dense.init(jax.random.key(0), jnp.ones(1))
    data = ckpt.dumps(functools.partial(nn.Module.apply, dense))
    loaded = ckpt.loads(data)
    assert loaded(variables, jnp.ones(1)) == dense.apply(variables, jnp.ones(1))
    assert ckpt.dumps(loaded) == data
    with pytest.raises(ckpt.UntrustedError, match="method='__getattribute__'"):
        loaded(variables, "__class__", method="__getattribute__")
