"""When JAX or CPython changes a private part, there is a way round or a clear error."""

import collections
import dataclasses
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.bits import assert_same
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._arrays import jax_internals
from pyjaxckpt._runtime.cpython import bytecode, objects
from pyjaxckpt._runtime.probes import Probed

pytestmark = pytest.mark.core

PROBED = {
    name: value
    for module in (jax_internals, bytecode, objects)
    for name, value in vars(module).items()
    if isinstance(value, Probed)
}


@pytest.fixture
def change(monkeypatch):
    """Patches a private name, and has the probes look again."""

    def forget():
        jax_internals._put_function.cache_clear()
        for probed in PROBED.values():
            vars(probed).pop("works", None)

    yield lambda *arguments: (monkeypatch.setattr(*arguments), forget())
    monkeypatch.undo()
    forget()


@pytest.mark.parametrize("name", PROBED)
def test_each_works_on_the_versions_that_are_tested(name):
    is_needless = name == "dataclass_arity" and jax_internals.checks_arity_itself()
    assert PROBED[name].works or is_needless


@pytest.mark.parametrize("how", ["gone", "another signature", "another meaning"])
def test_arrays_take_the_public_route(change, how):
    from jax._src.lib import xla_client

    real = xla_client.batched_device_put

    class Changed:
        if how == "another signature":
            batched_device_put = staticmethod(lambda abstract, sharding: None)
        if how == "another meaning":
            batched_device_put = staticmethod(lambda *given: real(*given[:-1], not given[-1]))

    tree = [jnp.full(3, 0.5), jax.device_put(jnp.arange(3), jax.devices()[0])]
    change("jax._src.lib.xla_client", Changed)
    assert not jax_internals.quick_put.works
    for got, expected in zip(trip(tree), tree, strict=True):
        assert_same(got, expected)
        assert got.committed == expected.committed


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Pair:
    first: int
    second: int


def test_pytree_nodes_are_told_from_leaves():
    point = collections.namedtuple("Point", "x")
    nodes = [Pair(1, 2), point(1), None, collections.OrderedDict(), jax.tree_util.Partial(abs)]
    leaves = [1, set(), type("Table", (dict,), {})(), type("Row", (tuple,), {})()]
    assert all(jax_internals.is_pytree_node(type(node)) for node in nodes)
    assert not any(jax_internals.is_pytree_node(type(leaf)) for leaf in leaves)


@pytest.mark.parametrize("weak", [False, True])
def test_a_constant_that_tracing_left_behind_comes_back(weak):
    literal = jax_internals.typed_literal(np.arange(3, dtype="float32"), np.dtype("float32"), weak)
    got = trip(literal)
    assert type(got) is type(literal) and got.weak_type == weak
    assert np.asarray(got).tolist() == [0, 1, 2]


def test_which_dtypes_are_packed():
    packed = ["int2", "uint4", "float4_e2m1fn"]
    whole = ["bool", "int8", "float8_e4m3fn", "bfloat16", "uint64", "complex64"]
    assert [name for name in packed + whole if jax_internals.is_packed(np.dtype(name))] == packed


def test_the_active_mesh_can_be_suspended():
    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        with jax_internals.no_mesh():
            assert jax_internals.active_mesh().empty
            assert jax_internals.is_on_one_device(jax.jit(lambda: jnp.ones(2))().sharding)
        assert jax_internals.active_mesh() == mesh


def test_a_tree_definition_of_the_wrong_size_is_never_made():
    leaf = jax.tree.structure(0)
    for aux, children in (((), [leaf]), ((1,), [leaf, leaf]), (None, [leaf, leaf])):
        with pytest.raises(ValueError, match="fields"):
            jax_internals.treedef_of(Pair, aux, children)


def test_the_guard_against_a_crash_fails_closed(change):
    data = ckpt.dumps(jax.tree.structure(Pair(1, 2)))
    change(jax_internals, "checks_arity_itself", lambda: False)
    classes = getattr(jax._src.tree_util, "_registry", ())
    change(jax._src.tree_util, "_registry", dict.fromkeys(classes), False)
    with pytest.raises(ckpt.MismatchError, match=f"jax {jax.__version__} has changed a private"):
        ckpt.loads(data)
    assert trip(Pair(1, 2)) == Pair(1, 2)  # which needs no tree definition


def test_an_unknown_option_of_jit_is_not_lost():
    jitted = jax.jit(jnp.sin, compiler_options={"xla_embed_ir_in_executable": True})
    with pytest.raises(ckpt.UnsupportedError, match="jitted with"):
        ckpt.dumps(jitted)


def test_a_renamed_instruction_is_an_error(change):
    def counter():
        count = 0

        def step():
            nonlocal count
            count += 1

        return step

    real = bytecode.dis.get_instructions

    def renamed(code):
        return [step._replace(opname=step.opname.replace("DEREF", "CELL")) for step in real(code)]

    bytecode.rebound_variables._function.cache_clear()
    change(bytecode.dis, "get_instructions", renamed)
    try:
        with pytest.raises(ckpt.CheckpointError, match="Python 3.* has changed a private part"):
            ckpt.dumps(counter())
    finally:
        bytecode.rebound_variables._function.cache_clear()


def test_finished_copies_are_released_without_the_collector(monkeypatch):
    calls = []
    monkeypatch.setattr("jax._src.lib._jax.collect_garbage", lambda: calls.append("release"))
    monkeypatch.setattr(gc, "collect", lambda *_: calls.append("collect"))
    jax_internals.release_finished_copies()
    assert set(calls) == {"release"}
