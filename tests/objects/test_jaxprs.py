"""Jaxprs, linearised functions and `Exported` inside a tree."""

import base64
import contextlib
import io
import json
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun
from support import crafted
from support.jaxprs import FUNCTIONS, X, clipped, steep
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

pytestmark = pytest.mark.core


def close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), found, expected)


def as_function(jaxpr):
    return lambda *args: jaxpr_as_fun(jaxpr)(*args)[0]


def loaded(function, *args):
    return as_function(trip(jax.make_jaxpr(function)(*args)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_jaxpr_evaluates_batches_and_differentiates(name):
    both = loaded(FUNCTIONS[name], X), FUNCTIONS[name]
    uses = jax.jit(lambda xs: [jax.vmap(jax.value_and_grad(function))(xs) for function in both])
    close(*uses(jnp.stack([X, X + 1])))


def test_a_linear_jaxpr_transposes():
    linear = jax.linearize(FUNCTIONS["control"], X)[1]
    both = loaded(linear, X), linear
    close(*jax.jit(lambda y: [jax.linear_transpose(function, X)(y) for function in both])(1.0))


def test_a_custom_derivative_is_kept_twice_and_then_raises():
    function = loaded(loaded(steep, 1.0), 1.0)
    assert jax.grad(function)(2.0) == 20 and jax.grad(jax.grad(function))(2.0) == 200
    with pytest.raises(ckpt.UnsupportedError, match="first two orders"):
        jax.grad(jax.grad(jax.grad(function)))(2.0)


def test_a_rule_that_cannot_be_stored_raises_only_when_it_is_needed():
    noisy = jax.custom_vjp(lambda x: 2 * x)
    noisy.defvjp(lambda x: (2 * x, None), lambda _, g: (jax.pure_callback(np.sin, g, g),))
    function = loaded(noisy, 1.0)
    assert function(2.0) == 4
    with pytest.raises(ckpt.UnsupportedError, match="custom derivative"):
        jax.grad(function)(2.0)


def test_a_rule_that_skips_zero_tangents_still_does():
    @jax.custom_jvp
    def power(x, y):
        return x**y

    def rule(primals, tangents):
        (x, y), zero = primals, jax.custom_derivatives.SymbolicZero
        slopes = y * x ** (y - 1), jnp.log(x) * x**y
        return x**y, sum(s * t for s, t in zip(slopes, tangents) if type(t) is not zero)

    power.defjvp(rule, symbolic_zeros=True)
    function = loaded(power, 1.0, 1.0)
    assert jax.jvp(lambda x: function(x, 2.0), (-3.0,), (1.0,))[1] == -6
    close(jax.grad(function, (0, 1))(3.0, 2.0), jax.grad(power, (0, 1))(3.0, 2.0))


def test_the_results_of_vjp_and_linearize():
    def function(tree, count):
        return {"y": clipped(jnp.sin(tree["x"])) * count, "n": count + 1}

    pullback = jax.vjp(function, {"x": X}, 3)[1]
    cotangent = {"y": X, "n": np.zeros((), jax.dtypes.float0)}
    again = trip(trip(pullback))
    close(jax.jit(lambda f: f(cotangent)[0])(again), pullback(cotangent)[0])
    close(jax.tree.leaves(again), jax.tree.leaves(pullback))
    with pytest.raises(ValueError, match=r"expected float32\[3\]"):
        again(cotangent | {"y": X[:1]})
    pushforward = jax.linearize(lambda x, y: jax.nn.relu(x) * y, X, X)[1]
    close(trip(pushforward)(X, X + 1), pushforward(X, X + 1))


def test_a_loaded_jaxpr_saves_as_the_same_bytes():
    data = ckpt.dumps(jax.make_jaxpr(lambda x: steep(x) * X)(X))
    assert ckpt.dumps(ckpt.loads(data)) == data


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"arrays": "numpy"}], ids=str)
def test_a_pullback_works_after_a_load_that_changes_its_residuals(options):
    @jax.checkpoint  # so that the key is a residual
    def function(x, key):
        return x * x * jax.random.bernoulli(key, 0.9, (3,))

    pullback = jax.vjp(lambda x: function(x, jax.random.key(0)), X)[1]
    assert pullback(X)[0].any()
    close(trip(pullback, **options)(X), pullback(X))


def test_a_cast_leaves_a_jaxpr_working():
    jaxpr = jax.make_jaxpr(lambda x: x * X)(X)
    close(as_function(ckpt.loads(ckpt.dumps(jaxpr, dtype="bfloat16")))(X), X * X)
    close(as_function(trip(jaxpr, dtype="float16", arrays="numpy"))(X), X * X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jax.pure_callback(np.sin, x, x), "pure_callback, which is a callback"),
        (lambda x: lax.cond(True, jax.ffi.ffi_call("f", x), abs, x), "ffi_call, which is not a"),
    ],
)
def test_an_unlisted_primitive_is_refused_with_its_path(function, message):
    with pytest.raises(ckpt.UnsupportedError, match=rf"(?s)save f, a jaxpr.*{message}.*skip="):
        ckpt.dumps({"f": jax.make_jaxpr(function)(X)})


def retyped(tmp_path, tree, old, new):
    """The bytes of a file whose text form has been edited."""
    first, text, second = (str(tmp_path / name) for name in ("a.jaxckpt", "a.json", "b.jaxckpt"))
    ckpt.save(first, tree)
    assert main(["convert", first, text]) == 0
    edited = (tmp_path / "a.json").read_text().replace(json.dumps(old), json.dumps(new))
    (tmp_path / "a.json").write_text(edited)
    assert main(["convert", text, second]) == 0
    return (tmp_path / "b.jaxckpt").read_bytes()


@pytest.mark.parametrize(
    ("old", "new"), [("sin", "sine"), ("sin", "pure_callback"), ("axes", "axis")]
)
def test_a_jaxpr_that_cannot_be_rebuilt_spares_the_rest(tmp_path, old, new):
    tree = {"f": jax.make_jaxpr(lambda x: jnp.sin(x).sum())(X), "x": X}
    data = retyped(tmp_path, tree, old, new)
    with pytest.warns(ckpt.CheckpointWarning, match="The rest of the tree is loaded"):
        partial = ckpt.loads(data)
    close(partial["x"], X)
    with pytest.raises(ckpt.MismatchError, match=f"cannot be rebuilt with jax {jax.__version__}"):
        as_function(partial["f"])(X)
    assert ckpt.dumps(partial) == data


def test_a_parameter_is_never_an_object_of_the_files_choosing():
    items = crafted.tuple_of
    kind = items("float32", items(), False)
    equation = items("sin", items(0), items(items("accuracy", crafted.name("jax.numpy:sin"))), 1)
    body = items(items(kind), items(equation), items(1), items(kind))
    with pytest.warns(ckpt.CheckpointWarning, match="expected tuple"):
        ckpt.loads(crafted.craft(crafted.codec("jaxpr", body, 0, None, jax.__version__)))


def test_a_small_file_cannot_ask_for_countless_results():
    items = crafted.tuple_of

    def load(count):
        equation = items("unstack", items(0), items(items("axis", 0)), count)
        inputs = items(items("float32", items(2**40), False))
        body = items(inputs, items(equation), items(), items())
        ckpt.loads(crafted.craft(crafted.codec("jaxpr", body, 0, None, jax.__version__)))

    with pytest.raises(ckpt.FormatError, match="more memory"):
        load(2**40)
    with pytest.warns(ckpt.CheckpointWarning, match="unstacks more than"):
        load(1)


def test_a_constant_that_is_used_many_times_counts_each_time():
    table = np.arange(2**16, dtype="float32")
    join = jax.jit(lambda x: jax.lax.concatenate([x] + [table] * 2500, 0))
    tracemalloc.start()
    try:
        with contextlib.suppress(ckpt.UnsupportedError):
            ckpt.loads(ckpt.dumps(jax.make_jaxpr(join)(table)))
        assert tracemalloc.get_traced_memory()[1] < 300 << 20
    finally:
        tracemalloc.stop()


def test_an_exported_needs_trust_and_keeps_its_trees_and_gradient():
    def function(tree):
        return jax.tree_util.Partial(jnp.add, jnp.sin(tree["x"]).sum())

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    data = ckpt.dumps(jax.export.export(jax.jit(function))({"x": shape}))
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data)
    assert isinstance(ckpt.loads(data, stand_ins=True), ckpt.StandIn)
    again = trip(ckpt.loads(data, trust=caught.value.names), trust=[jax.export.Exported])
    close(jax.grad(lambda x: again.call({"x": x})(1.0))(X), jnp.cos(X))
    assert b".py" not in ckpt.load(io.BytesIO(data), select="data")


def test_an_exported_cannot_be_made_under_another_class():
    module = crafted.nodes.Bytes(base64.b64encode(b"module").decode())
    for cls in (None, crafted.name("builtins:dict")):
        with pytest.raises((ckpt.MismatchError, ckpt.UntrustedError), match="Exported|dict"):
            ckpt.loads(crafted.craft(crafted.codec("exported", cls, module, None, None)))
