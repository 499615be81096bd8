"""What the default policy admits from real libraries: all that is ordinary, and nothing new."""

import dataclasses
import json
import subprocess
import sys

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optax
import optimistix
import pytest
from flax import nnx
from jax.example_libraries import optimizers, stax
from jax.flatten_util import ravel_pytree
from jax.scipy.interpolate import RegularGridInterpolator
from support import admitted
from support.crafted import (
    EVENTS,
    attr,
    codec,
    craft,
    expression,
    instance,
    name,
    partial,
    tuple_of,
    var,
)
from support.stock import stock_objects

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.graph.nodes import Expression
from pyjaxckpt._objects.trust.admitted import as_text, recorded

LOADER = """
import sys, pyjaxckpt as ckpt
assert "jax" not in sys.modules
print(len(ckpt.load(sys.argv[1])))
"""


def run(*args):
    result = subprocess.run([sys.executable, *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_nothing_is_admitted_that_is_not_on_the_list():
    now = json.loads(run(admitted.__file__))
    assert {"jax.numpy:tanh", "optax._src.transform:scale_by_adam.<locals>.update_fn"} <= set(now)
    new = dict(now.items() - recorded().items())
    assert not new, f"read these, then refuse them or update the list:\n{as_text(new)}"


def dense_interpolations():
    """What a dense solution holds of each solver."""
    held = {name: getattr(cls, "interpolation_cls", None) for name, cls in vars(diffrax).items()}
    return {f"dense {name}": value for name, value in held.items() if callable(value)}


def transformed():
    f, policies, rngs = jnp.tanh, jax.checkpoint_policies, nnx.Rngs(0)
    jvp, vjp = jax.custom_jvp(f), jax.custom_vjp(f)
    jvp.defjvps(jnp.add)
    vjp.defvjp(f, f)
    filtered_jvp, filtered_vjp = eqx.filter_custom_jvp(f), eqx.filter_custom_vjp(f)
    filtered_jvp.def_jvp(f)
    filtered_vjp.def_fwd(f)
    filtered_vjp.def_bwd(f)
    transforms = nnx.vmap, nnx.scan, nnx.grad, nnx.remat, nnx.custom_vjp
    cell = nnx.RNN(nnx.LSTMCell(2, 2, rngs=rngs))
    return {
        "custom": [jvp, vjp, filtered_jvp, filtered_vjp, jax.custom_gradient(f)],
        "policies": [
            *vars(policies).values(),
            policies.save_from_both_policies(
                policies.save_only_these_names("a"), policies.save_any_names_but_these("b")
            ),
        ],
        "trees": [jax.tree_util.keystr, ravel_pytree({"a": jnp.ones(2)})[1], jnp.vectorize(f)],
        "scipy": [
            *(jax.scipy.stats.norm.logpdf, jax.scipy.signal.convolve, jax.ops.segment_sum),
            RegularGridInterpolator((jnp.arange(2.0),), jnp.ones(2)),
        ],
        "examples": [stax.serial(stax.Dense(2), stax.Relu), optimizers.adam(0.1)],
        "nnx transforms": [t(f, graph=graph) for t in transforms for graph in (True, False)],
        "nnx layers": [nnx.Bidirectional(cell, cell), nnx.split_rngs(splits=2)(f)],
        "functions": [
            *(eqx.filter_vmap, diffrax.diffeqsolve, lineax.linear_solve, optimistix.minimise),
            *(optax.projections.projection_box, optax.tree_utils.tree_add),
        ],
    }


def test_a_loaded_transform_runs():
    jvp = jax.custom_jvp(jnp.tanh)
    jvp.defjvps(lambda tangent, out, x: 3 * tangent)
    jvp, mapped = ckpt.loads(ckpt.dumps([jvp, nnx.vmap(lambda x: -x)]))
    assert jax.grad(jvp)(0.0) == 3
    assert mapped(jnp.ones(2)).tolist() == [-1, -1]


@pytest.mark.slow
def test_stock_objects_load_in_a_process_that_has_imported_nothing(tmp_path):
    stock = stock_objects() | transformed() | dense_interpolations()
    expected = "optax.lbfgs optax.contrib.muon diffrax.Kvaerno5 optimistix.BFGS lineax.GMRES"
    assert set(expected.split()) <= set(stock)
    ckpt.save(tmp_path / "stock.jaxckpt", stock)
    assert int(run("-c", LOADER, tmp_path / "stock.jaxckpt")) == len(stock)


@pytest.mark.parametrize(
    "text",
    """equinox:tree_serialise_leaves equinox:tree_deserialise_leaves equinox:filter_pure_callback
    equinox:tree_pprint equinox:tree_at equinox.debug:announce_transform
    equinox.internal._noinline:_NoInlineWrapper flax.serialization:from_bytes flax.io:GFile
    flax.nnx:update flax.nnx:display flax.nnx:Module.set_attributes flax.linen:Module.tabulate
    flax.nnx.proxy_caller:DelayedAccessor optax._src.linesearch:_cond_print optax.tree:get
    optax._src.utils:x64_precision optimistix._misc:_default_verbose diffrax:citation jax:jit
    jax:pure_callback jax.ad_checkpoint:print_saved_residuals jax.tree_util:register_static
    equinox:filter_jit flax.nnx:vmap flax.nnx:merge flax.nnx.bridge:ToLinen
    optax.tree_utils:tree_get""".split(),  # noqa: SIM905
)
def test_io_callbacks_printing_and_reflection_stay_out(text):
    __import__(text.partition(":")[0])
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(craft(name(text)))
    assert caught.value.names == (text,)


def test_a_library_s_own_tests_stay_out(monkeypatch):
    import optax.contrib

    module = type(sys)("optax.contrib._common_test")
    module.helper = lambda: None
    module.helper.__module__, module.helper.__qualname__ = module.__name__, "helper"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ckpt.UntrustedError):
        ckpt.loads(craft(name(f"{optax.contrib.__name__}._common_test:helper")))


@dataclasses.dataclass
class Recorder:
    def record(*args):
        EVENTS.append("call")
        return ()


RECORD = partial(name(f"{__name__}:Recorder.record"))
DUCK = instance("types:SimpleNamespace", items=RECORD, keys=RECORD, unflatten=RECORD)
LEAF = codec("treedef", None, None, tuple_of(), None)


def jit_wrapper(wrapped, treedef=LEAF, options=None):
    stored = {
        **dict.fromkeys(("_signature", "_dynamic_fun"), tuple_of(None)),
        **dict.fromkeys(("filter_warning", "donate_first", "donate_rest"), False),
        "fn": wrapped,
        "_static_fun": tuple_of(tuple_of(wrapped), treedef),
        "_cached": options or nodes.Dict([]),
    }
    cls = type(eqx.filter_jit(len))
    fields = [(field.name, stored[field.name]) for field in dataclasses.fields(cls)]
    return nodes.Object(cls=f"{cls.__module__}:{cls.__name__}", fields=fields)


def test_an_adapter_calls_no_stored_function():
    ckpt.trust(Recorder.record)
    EVENTS.clear()
    assert ckpt.loads(craft(jit_wrapper(name("jax.numpy:negative"))))(jnp.ones(())) == -1
    for root in (
        jit_wrapper(RECORD, treedef=DUCK),
        jit_wrapper(RECORD, options=DUCK),
        instance("flax.nnx:Module", _pytree__nodes=DUCK),
    ):
        with pytest.raises(ckpt.MismatchError, match="cannot rebuild"):
            ckpt.loads(craft(root))
    assert EVENTS == []


def test_an_nnx_module_with_malformed_bookkeeping_is_refused():
    mixed = nodes.Dict([("kernel", True), (0, True)])
    for bookkeeping in ({"_pytree__nodes": mixed}, {"_pytree__state": 1}):
        with pytest.raises(ckpt.MismatchError, match="cannot rebuild.*found int"):
            ckpt.loads(craft(instance("flax.nnx:Module", **bookkeeping)))


def test_a_library_s_hook_meets_no_stored_function():
    ckpt.trust(Recorder.record)
    EVENTS.clear()
    mapping = instance("flax.typing:HashableMapping", _mapping=DUCK)
    variable = instance("flax.nnx:Param", _raw_value=1, _var_metadata=DUCK)
    for root, needed in (
        (nodes.Set([mapping]), mapping.cls),
        (jit_wrapper(variable), variable.cls),
    ):
        with pytest.raises(ckpt.UntrustedError) as caught:
            ckpt.loads(craft(root))
        assert (caught.value.names, EVENTS) == ((needed,), [])


def test_a_lambda_reaches_only_data_through_an_nnx_variable():
    def evaluate(body, argument):
        return ckpt.loads(craft(expression(body)))(argument)

    assert evaluate(Expression("method", [var()], name="sum"), nnx.Param(jnp.ones(3))) == 3
    assert evaluate(attr(var(), "tag"), nnx.Param(jnp.ones(3), tag="a")) == "a"
    layer = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    assert evaluate(attr(attr(var(), "bias"), "shape"), nnx.state(layer)) == (3,)
    for held, attribute in ((np.float32, "tofile"), (nnx.Module, "eval"), (np.ones(1), "ctypes")):
        with pytest.raises(ckpt.UntrustedError, match="may not use"):
            evaluate(attr(var(), attribute), nnx.Param(held))


def test_a_private_module_is_imported_through_its_public_one(tmp_path):
    ckpt.save(tmp_path / "unravel.jaxckpt", [ravel_pytree({"a": jnp.ones(2)})[1]])
    assert int(run("-c", LOADER, tmp_path / "unravel.jaxckpt")) == 1
