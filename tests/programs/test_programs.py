"""Saving a function with its tree, and calling it from the file."""

import base64
import io
import os
import threading
from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.programs import PARAMS, X, edited, loaded, mlp, mlp_file

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._format.graph.nodes import Dict, List, Ref, Result

pytestmark = pytest.mark.core


def close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), found, expected)


@pytest.fixture(scope="module")
def predict():
    return ckpt.load_program(io.BytesIO(mlp_file()), "predict")


def test_a_program_takes_any_batch_and_only_the_weights_that_it_uses(predict):
    close(predict(X), mlp(PARAMS, X))
    close(predict(x=np.asarray(X[:1])), mlp(PARAMS, X[:1]))
    assert sorted(predict.weights) == ["layers.0.b", "layers.0.w", "layers.1.w"]
    assert repr(predict).startswith("<Program predict(x: float32[batch,3]) -> float32[batch,2] ")


def test_the_tree_loads_as_usual_and_the_file_has_no_local_path():
    close(ckpt.loads(mlp_file()), PARAMS)
    ckpt.verify(io.BytesIO(mlp_file()))
    modules = []
    edited(mlp_file(), lambda program: modules.extend([program.module, program.gradient]) or {})
    for data in (mlp_file(), *map(base64.b64decode, modules)):
        assert b".py" not in data and os.getcwd().encode() not in data


def test_it_works_under_jit_vmap_and_grad(predict):
    stacked = jnp.stack([X, 2 * X])

    def gradients(function, weights):
        def loss(weights, x):
            return (jax.vmap(function, (None, 0))(weights, x) ** 2).sum()

        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(weights, stacked))

    close(gradients(predict.apply, predict.weights), gradients(mlp, {"layers": PARAMS["layers"]}))


def test_a_derivative_that_the_file_lacks_raises(predict):
    with pytest.raises(ckpt.UnsupportedError, match="gradient=True"):
        jax.grad(ckpt.load_program(io.BytesIO(mlp_file()), "scale"))(1.0)
    slope = jax.grad(lambda x: predict(x * X).sum())
    with pytest.raises(ckpt.UnsupportedError, match="only its first derivative"):
        jax.make_jaxpr(jax.grad(slope))(1.0)


@pytest.mark.parametrize("as_tree", [False, True])
def test_new_weights_are_saved_with_the_loaded_program(predict, as_tree):
    weights = jax.tree.map(lambda w: w + 1, predict.weights)
    tree = ckpt.loads(mlp_file(), replace=weights) if as_tree else weights
    again = ckpt.load_program(io.BytesIO(ckpt.dumps(tree, programs={"tuned": predict})))
    assert (again.name, again.has_gradient) == ("tuned", True)
    close(again(X), mlp(jax.tree.map(lambda w: w + 1, PARAMS), X))


def test_a_tree_that_does_not_fit_a_loaded_program_is_refused(predict):
    with pytest.raises(ckpt.MismatchError, match=r"(?s)lacks.*layers\.0\.b"):
        ckpt.dumps({"other": X}, programs={"p": predict})
    with pytest.raises(ckpt.MismatchError, match=r"layers\.1\.w is float32\[2,3\], not"):
        ckpt.dumps(predict.weights | {"layers.1.w": X}, programs={"p": predict})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((jnp.ones((2, 4)),), r"x is float32\[2,4\], not float32\[batch,3\]"),
        ((np.ones((2, 3), "int32"),), r"x is int32\[2,3\], not"),
        ((np.ones((0, 3), "float32"),), "batch = 0"),
        (({"x": X},), r"x\.x is not one of its arguments"),
        (("text",), "x has the type str"),
        ((X, X), r"takes the arguments \(x\)"),
    ],
)
def test_a_wrong_argument_is_named(predict, args, message):
    with pytest.raises(ckpt.MismatchError, match=message):
        predict(*args)


def test_a_wrong_weight_is_named(predict):
    with pytest.raises(ckpt.MismatchError, match=r"layers\.0\.b is float32\[\]"):
        predict.apply(predict.weights | {"layers.0.b": 1.0}, X)


class Stats(NamedTuple):
    mean: jax.Array
    label: str


def test_keys_nests_and_symbols_that_must_agree():
    def sample(tree, key, batch, count):
        key, inner = jax.random.split(key)
        noise = jax.random.normal(inner, (3,)) + jax.random.normal(tree["key"], (3,))
        mean = batch["x"].mean(0) * noise * tree["host"] + batch["y"][0].sum() * count
        return {"key": key, "stats": Stats(mean, "noisy"), "none": None}

    tree = {"key": jax.random.key(1), "host": np.arange(3.0)}
    args = jax.random.key(0), {"x": X, "y": [X[:, 0]]}, 2
    shapes = None, {"x": "n, _", "y": "n"}, None
    program = loaded(tree, sample, *args, shapes=shapes)
    found, expected = program(*args), jax.jit(lambda: sample(tree, *args)["stats"].mean)()
    assert type(found["stats"]) is Stats and found["stats"].label == "noisy"
    assert found["none"] is None and found["key"] == jax.random.split(args[0])[0]
    close(found["stats"].mean, expected)
    with pytest.raises(ckpt.MismatchError, match=r"batch\.y\.0 has n = 1, and batch\.x has n = 2"):
        program(args[0], {"x": X, "y": [X[:1, 0]]}, 2)


def test_arguments_are_matched_by_key_and_not_by_order():
    program = loaded(None, lambda tree, pair: pair["a"] - pair["b"], OrderedDict(a=1.0, b=1.0))
    assert program(OrderedDict(b=1.0, a=3.0)) == 2


def test_numpy_integers_are_narrowed_only_if_they_fit():
    program = loaded([np.array([2**31 - 1])], lambda tree: tree[0] - 1)
    assert program().tolist() == [2**31 - 2]
    data = ckpt.dumps([np.array([2**31])], programs={"p": program})
    with pytest.raises(ckpt.MismatchError, match="int32 cannot hold"):
        ckpt.load_program(io.BytesIO(data))


class Plain:
    def __init__(self, weight):
        self.me, self.scale, self.lock = self, lambda x: x * weight, threading.Lock()


def test_arrays_outside_pytrees_are_weights_too():
    def run(tree, x):
        with tree.lock:
            return tree.scale(x)

    data = ckpt.dumps(Plain(X), skip=["lock"], programs={"run": ckpt.program(run, X)})
    program = ckpt.load_program(io.BytesIO(data))
    close(program.apply({"scale.weight": X + 1}, X), X * (X + 1))


def test_a_program_that_bypasses_its_tree_still_uses_it_and_a_skipped_weight_stays_out():
    data = ckpt.dumps(PARAMS, programs={"p": ckpt.program(lambda _, x: mlp(PARAMS, x), X)})
    assert "layers.0.w" in ckpt.load_program(io.BytesIO(data)).weights
    with pytest.raises(ckpt.UnsupportedError, match=r"skip leaves out: layers\.1"):
        ckpt.dumps(PARAMS, skip=["layers.1"], programs={"p": ckpt.program(mlp, X)})


def test_weights_that_are_stored_narrower_still_fit():
    data = ckpt.dumps(PARAMS, dtype="bfloat16", programs={"p": ckpt.program(mlp, X)})
    close(ckpt.load_program(io.BytesIO(data))(X), mlp(ckpt.loads(data, dtype="float32"), X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda tree, x: jax.pure_callback(np.sin, x, x), "calls back into sin"),
        (lambda tree, x: jax.debug.print("{}", x), "cannot hold a callback"),
        (lambda tree, x: jax.scipy.linalg.schur(x.T @ x), r"cuda, tpu. Pass platforms=\('cpu',\)"),
        (lambda tree, x: float(x[0, 0]), "must work under jax.jit"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_nothing_written(tmp_path, function, message):
    with pytest.raises(ckpt.UnsupportedError, match=f"(?s)the program 'p'.*{message}"):
        ckpt.save(tmp_path / "file", PARAMS, programs={"p": ckpt.program(function, X)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ckpt.program(lambda x: x, X), r"fn\(tree, \*args\)"),
        (lambda: ckpt.program(mlp, "train"), "the example argument x has the type str"),
        (lambda: ckpt.program(mlp, X, shapes=("b, _", None)), "one spec or None for each"),
        (lambda: ckpt.program(mlp, X, shapes=("b, 7",)), "does not fit x"),
        (lambda: ckpt.program(mlp, X, platforms=["gpu"]), "platforms takes some of"),
        (lambda: ckpt.dumps(PARAMS, programs={"p": mlp}), r"Pass pyjaxckpt\.program"),
    ],
)
def test_mistakes_in_the_description(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_name_or_a_platform_that_the_file_lacks():
    for name in (None, "other"):
        with pytest.raises(ckpt.MismatchError, match="holds: predict, scale"):
            ckpt.load_program(io.BytesIO(mlp_file()), name)
    with pytest.raises(ckpt.MismatchError, match="holds no program"):
        ckpt.load_program(io.BytesIO(ckpt.dumps(1)))
    with pytest.raises(ckpt.MismatchError, match="exported for tpu, and JAX runs on"):
        loaded(PARAMS, mlp, X, platforms=["tpu"])


def test_a_module_that_this_jax_cannot_read_names_both_versions():
    def from_the_future(program):
        module = base64.b64decode(program.module).replace(b"StableHLO_v1.", b"StableHLO_v9.")
        module = module.replace(b"ML\xefR", b"ML\xefS")
        return {"jax": "9.0.0", "module": base64.b64encode(module).decode()}

    data = edited(mlp_file(), from_the_future)
    with pytest.raises(ckpt.MismatchError, match=f"jax 9.0.0, and jax {jax.__version__} cannot"):
        ckpt.load_program(io.BytesIO(data), "predict")
    close(ckpt.loads(data), PARAMS)


def test_a_record_that_misdescribes_its_module_is_refused():
    data = edited(mlp_file(), lambda program: {"inputs": []})
    with pytest.raises(ckpt.FormatError, match="does not match its module"):
        ckpt.load_program(io.BytesIO(data), "predict")


def foreign(x):
    return jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


@pytest.mark.parametrize("only_in_the_gradient", [False, True])
def test_an_unlisted_custom_call_needs_trust(only_in_the_gradient):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (foreign(cotangent),))
    function = identity if only_in_the_gradient else foreign
    spec = ckpt.program(lambda tree, x: function(x), X, gradient=only_in_the_gradient)
    with pytest.warns(ckpt.CheckpointWarning, match=r"trust=\['my_kernel'\]"):
        data = ckpt.dumps(None, programs={"p": spec})
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.load_program(io.BytesIO(data))
    assert caught.value.names == ("my_kernel",)
    assert ckpt.load_program(io.BytesIO(data), trust=caught.value.names).name == "p"
    assert ckpt.loads(data) is None


def test_linear_algebra_needs_no_trust():
    def factorise(tree, a):
        parts = jnp.linalg.solve(a, a), jnp.linalg.eigh(a), jnp.linalg.qr(a), jnp.linalg.svd(a)
        return parts, jax.lax.top_k(a, 1), jax.scipy.special.erf(a), jax.scipy.special.gammaln(a)

    assert loaded(None, factorise, jnp.eye(2)).platforms == ("cpu", "cuda", "tpu")


@pytest.mark.parametrize("shape", ["cycle", "unsortable keys"])
def test_a_result_that_jax_cannot_flatten_is_still_built(shape):
    output = Ref(array=0)
    stored = {
        "cycle": [List([output, Ref(0)])],
        "unsortable keys": [Dict([(0, output), ("a", None)])],
    }[shape]
    data = edited(mlp_file(), lambda program: {"result": Result(Ref(0), tuple(stored))})
    close(ckpt.load_program(io.BytesIO(data), "predict")(X)[0], mlp(PARAMS, X))


def test_a_result_cannot_name_untrusted_code():
    def naming_a_function(program):
        result = type(program.result)(Ref(name="os:getcwd"), (), ["os:getcwd"])
        return {"result": result}

    data = ckpt.dumps(None, programs={"p": ckpt.program(lambda tree: None)})
    assert isinstance(
        ckpt.load_program(io.BytesIO(edited(data, naming_a_function)))(), ckpt.StandIn
    )


def test_a_jax_that_is_too_old_is_named(monkeypatch):
    data = ckpt.dumps(1.0, programs={"f": ckpt.program(lambda tree, x: x, 1.0)})
    jaxpr = jax.make_jaxpr(jnp.sin)(1.0)
    monkeypatch.setattr(jax, "__version_info__", (0, 9, 2))
    for use in (
        lambda: ckpt.program(abs),
        lambda: ckpt.load_program(io.BytesIO(data)),
        lambda: ckpt.dumps(jaxpr),
    ):
        with pytest.raises(ckpt.UnsupportedError, match="needs jax 0.10 or later"):
            use()


def test_a_program_inside_a_tree_is_pointed_to_its_keyword(predict):
    for program in (predict, ckpt.program(lambda tree, x: x, X)):
        with pytest.raises(ckpt.UnsupportedError, match=r"(?s)run, a program.*programs=\{"):
            ckpt.dumps({"run": program})


def test_a_weight_has_the_path_that_the_function_read_it_from():
    tree = {"ema": {"w": X}, "params": {"w": X}}
    data = ckpt.dumps(tree, programs={"p": ckpt.program(lambda t, x: t["params"]["w"] * x, X)})
    assert list(ckpt.load_program(io.BytesIO(data)).weights) == ["params.w"]


def test_weights_that_start_as_one_array_are_tuned_apart_as_in_jax():
    def run(tree, x):
        return (x * tree["scale"] + tree["shift"]).sum()

    tree = {"scale": X, "shift": X}
    data = ckpt.dumps(tree, programs={"p": ckpt.program(run, X, gradient=True)})
    program = ckpt.load_program(io.BytesIO(data))
    assert program.weights["scale"] is program.weights["shift"]
    tuned = jax.grad(program.apply)(program.weights, X)
    close(tuned, jax.grad(run)(tree, X))
    edited_tree = ckpt.loads(data, replace=tuned)
    again = ckpt.load_program(io.BytesIO(ckpt.dumps(edited_tree, programs={"p": program})))
    close(again(X), run(edited_tree, X))


def test_a_selection_keeps_each_weight_of_a_shared_array(tmp_path):
    def run(tree, x):
        return x * tree["model"]["scale"] + tree["model"]["shift"]

    source, part = tmp_path / "all.jaxckpt", tmp_path / "part.jaxckpt"
    tree = {"ema": X, "model": {"a": X, "scale": X, "shift": X}}
    ckpt.save(source, tree, programs={"p": ckpt.program(run, X)})
    assert main(["convert", str(source), str(part), "--select", "model"]) == 0
    program = ckpt.load_program(part)
    close(program.apply({"scale": X + 1, "shift": X + 2}, X), X * (X + 1) + X + 2)


class Caching:
    def __init__(self, weight):
        self.weight, self.cache, self.calls, self.shapes = weight, {}, [], set()

    def __call__(self, x):
        self.calls.append("call")
        self.shapes.add(x.shape)
        return x * self.cache.setdefault("scale", jnp.exp(self.weight))


def test_an_export_leaves_nothing_in_the_containers_of_a_plain_object():
    model = Caching(X)
    program = loaded(model, Caching.__call__, X)
    assert (model.cache, model.calls, model.shapes) == ({}, [], set())
    close(program(X), model(X))
