"""What the default policy admits from real libraries: all that is ordinary, and nothing new."""

import dataclasses
import json
import subprocess
import sys

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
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


def test_nothing_is_admitted_that_is_not_on_the_list():
    now = json.loads(run(admitted.__file__))
    assert {"jax.numpy:tanh", "optax._src.transform:scale_by_adam.<locals>.update_fn"} <= set(now)
    new = dict(now.items() - recorded().items())
    assert not new, f"read these, then refuse them or update the list:\n{as_text(new)}"


def test_stock_objects_load_in_a_process_that_has_imported_nothing(tmp_path):
    stock = stock_objects()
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
    optax._src.utils:x64_precision optimistix._misc:_default_verbose""".split(),  # noqa: SIM905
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


def test_a_library_s_hook_meets_no_stored_function():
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
