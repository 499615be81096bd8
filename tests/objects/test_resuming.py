"""A run goes on after its model has been refactored, whatever its optimiser."""

import ast
import re
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import pyjaxckpt as ckpt

X = jnp.linspace(-1, 1, 12).reshape(4, 3)
Y = jnp.sin(X[:, :2])

HEAD = """
import equinox as eqx, jax, jax.numpy as jnp, pyjaxckpt as ckpt
from flax import nnx
W = jnp.arange(6.0).reshape(3, 2) / 10
"""
EQUINOX = """
box = lambda array: array
class Head(eqx.Module):
    log_scale: jax.Array
    bias: jax.Array
"""
NNX = """
box = nnx.Param
class Head(nnx.Module):
    def __init__(self, log_scale, bias):
        self.log_scale, self.bias = log_scale, bias
"""
# Each version: its new entry, its attributes, and its function.
VERSIONS = [
    ("", {"w": "box(W)", "scale": "box(jnp.full(2, 2.0))"}, "x @ self.w[...] * self.scale[...]"),
    (
        "@ckpt.formerly(fields={'w': 'kernel'})",
        {"kernel": "box(W)", "scale": "box(jnp.full(2, 2.0))"},
        "x @ self.kernel[...] * self.scale[...]",
    ),
    (
        "@ckpt.formerly(upgrade=lambda old: old | {'bias': box(jnp.full(2, -3.0))})",
        {"kernel": "box(W)", "scale": "box(jnp.full(2, 2.0))", "bias": "box(jnp.full(2, -3.0))"},
        "x @ self.kernel[...] * self.scale[...] + self.bias[...] + 3",
    ),
    (
        "@ckpt.formerly(fields={'scale': 'log_scale'},"
        " upgrade=lambda old: old | {'log_scale': jnp.log(old['log_scale'][...])})",
        {"kernel": "box(W)", "log_scale": "box(jnp.zeros(2))", "bias": "box(jnp.full(2, -3.0))"},
        "x @ self.kernel[...] * jnp.exp(self.log_scale[...]) + self.bias[...] + 3",
    ),
    (
        "@ckpt.formerly(upgrade=lambda old:"
        " {'head': Head(old.pop('log_scale'), old.pop('bias')), **old})",
        {"kernel": "box(W)", "head": "Head(box(jnp.zeros(2)), box(jnp.full(2, -3.0)))"},
        "x @ self.kernel[...] * jnp.exp(self.head.log_scale[...]) + self.head.bias[...] + 3",
    ),
]
KEEPS_THE_TRAINING = {(0, 1), (3, 4)}


def source(library, version):
    _, attributes, function = VERSIONS[version]
    lines = [entry for entry, _, _ in VERSIONS[version::-1] if entry]
    lines.append(f"class Net({library}.Module):")
    lines += [f"    {name}: object" for name in attributes if library == "eqx"]
    lines.append("    def __init__(self):")
    lines += [f"        self.{name} = {value}" for name, value in attributes.items()]
    lines.append(f"    def __call__(self, x): return {function}")
    return "\n".join([HEAD, EQUINOX if library == "eqx" else NNX, *lines])


def loss(model):
    return jnp.mean((model(X) - Y) ** 2)


def start(model, optimiser):
    if isinstance(model, nnx.Module):
        return {"model": model, "opt": nnx.Optimizer(model, optimiser, wrt=nnx.Param)}
    return {"model": model, "opt": optimiser.init(eqx.filter(model, eqx.is_array))}


def train(state, optimiser, steps=2):
    """The loss before each step and after the last. It changes `state`."""
    losses = []
    for _ in range(steps):
        model = state["model"]
        losses.append(float(loss(model)))
        if isinstance(model, nnx.Module):
            state["opt"].update(model, nnx.grad(loss)(model))
        else:
            weights = eqx.filter(model, eqx.is_array)
            updates, state["opt"] = optimiser.update(
                eqx.filter_grad(loss)(model), state["opt"], weights
            )
            state["model"] = eqx.apply_updates(model, updates)
    return [*losses, float(loss(state["model"]))]


def quietly(load, *arguments, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "an upgrade has changed these weights")
        return load(*arguments, **options)


@pytest.fixture
def define(modules):
    return lambda library, version: modules.write("nets", source(library, version)).Net


both_libraries = pytest.mark.parametrize("library", ["eqx", "nnx"])


@both_libraries
@pytest.mark.parametrize("call", ["load", "load_into"])
@pytest.mark.slow
def test_the_step_of_each_version_resumes_in_every_later_one(define, tmp_path, library, call):
    adam = optax.adam(0.05)
    unbroken = []
    for version in range(len(VERSIONS)):
        net = define(library, version)
        state = start(net(), adam)
        train(state, adam)
        with ckpt.Manager(tmp_path, keep_last=None) as manager:
            manager.save(version, state)
            manager.wait()
            unbroken.append(train(state, adam))
            for saved, expected in enumerate(unbroken):
                like = [start(net(), adam)] if call == "load_into" else []
                losses = train(quietly(getattr(manager, call), *like, saved), adam)
                assert np.isfinite(losses).all()
                assert losses[0] == pytest.approx(expected[0], rel=1e-5)
                if saved == version or (saved, version) in KEEPS_THE_TRAINING:
                    assert losses == expected


OPTIMISERS = {
    "adafactor": optax.adafactor(0.05, min_dim_size_to_factor=2),
    "multi_steps": optax.MultiSteps(optax.adam(0.05), 3),
    "ema": optax.chain(optax.adam(0.05), optax.ema(0.9)),
    "inject": optax.inject_hyperparams(optax.adamw)(learning_rate=0.05),
    "low_precision": optax.adam(0.05, mu_dtype="bfloat16"),
}


def structure(tree):
    leaves, treedef = jax.tree.flatten(tree)
    return treedef, [(leaf.shape, leaf.dtype) for leaf in leaves]


def optax_state(state):
    return getattr(state["opt"], "opt_state", state["opt"])


@both_libraries
@pytest.mark.parametrize("name", OPTIMISERS)
@pytest.mark.slow
def test_other_optimisers_follow_all_four_refactors(define, library, name):
    optimiser = OPTIMISERS[name]
    state = start(define(library, 0)(), optimiser)
    train(state, optimiser, 1)
    data = ckpt.dumps(state)
    fresh = start(define(library, 4)(), optimiser)
    with pytest.warns(ckpt.CheckpointWarning, match="(?s)again at zero.*model.head.log_scale"):
        loaded = ckpt.loads(data)
    assert structure(optax_state(loaded)) == structure(optax_state(fresh))
    assert np.isfinite(train(loaded, optimiser)).all()


def only_vectors(weights):
    return jax.tree.map(lambda weight: weight.ndim == 1, weights)


def by_rank(weights):
    return jax.tree.map(lambda weight: str(weight.ndim), weights)


PARTIAL = {
    "masked": optax.masked(optax.adam(0.05), only_vectors),
    "partition": optax.partition({"1": optax.adam(0.05), "2": optax.sgd(0.05, 0.9)}, by_rank),
}


def remedy(error):
    return ast.literal_eval(re.search(r"replace=(\{.*?\})", str(error))[1])


@both_libraries
@pytest.mark.parametrize("name", PARTIAL)
def test_a_masked_state_follows_old_weights_and_cannot_place_a_new_one(define, library, name):
    optimiser = PARTIAL[name]
    if library == "eqx":  # Optax would call a mask that is a module
        optimiser = optax.GradientTransformation(
            lambda model, inner=optimiser: inner.init([model]), None
        )
    files = [ckpt.dumps(start(define(library, version)(), optimiser)) for version in range(4)]
    first = files[0]
    for version in (1, 3, 4):
        fresh = start(define(library, version)(), optimiser)
        loaded = quietly(ckpt.loads, files[version - 1], trust=[__name__])
        assert structure(optax_state(loaded)) == structure(optax_state(fresh))
    with pytest.raises(ckpt.MismatchError, match="opt: it covers only some") as caught:
        ckpt.loads(first, trust=[__name__])
    assert remedy(caught.value) == {"opt": None}
    assert ckpt.loads(first, replace=remedy(caught.value))["model"](X).shape == (4, 2)


def test_an_optimiser_in_a_file_of_its_own_follows_too(define):
    adam = optax.adam(0.05)
    state = start(define("eqx", 0)(), adam)
    train(state, adam)
    whole, alone = ckpt.dumps(state), ckpt.dumps(state["opt"])
    define("eqx", 4)
    expected = quietly(ckpt.loads, whole)["opt"]
    assert not expected[0].nu.head.bias.any()
    assert eqx.tree_equal(quietly(ckpt.loads, alone), expected)
    assert eqx.tree_equal(quietly(ckpt.loads, whole, select="opt"), expected)


@pytest.mark.parametrize("arrays", ["numpy", "abstract", "lazy"])
def test_moments_follow_in_any_form_of_array(define, tmp_path, arrays):
    ckpt.save(tmp_path / "a", start(define("eqx", 1)(), optax.adam(0.05)))
    define("eqx", 2)
    moments = ckpt.load(tmp_path / "a", arrays=arrays)["opt"][0].nu
    assert (moments.kernel.shape, moments.bias.shape) == ((3, 2), (2,))


def test_a_moving_average_is_upgraded_as_the_model_is(define):
    model = define("eqx", 2)()
    data = ckpt.dumps({"model": model, "ema": jax.tree.map(lambda weight: 2 * weight, model)})
    define("eqx", 3)
    assert ckpt.loads(data)["ema"].log_scale.tolist() == pytest.approx([np.log(4)] * 2)


@pytest.mark.parametrize("kind", ["optax.ema", "in a tuple", "grads"])
def test_a_tree_that_may_be_weights_or_not_is_refused_with_a_way_out(define, kind):
    model = define("eqx", 1)()
    average = optax.ema(0.9).update(model, optax.ema(0.9).init(model))[1]
    key, value = {
        "optax.ema": ("average", average),
        "in a tuple": ("states", (optax.adam(0.1).init(model), average)),
        "grads": ("grad_sum", jax.tree.map(jnp.zeros_like, model)),
    }[kind]
    data = ckpt.dumps({"model": model, key: value})
    define("eqx", 2)
    with pytest.raises(ckpt.MismatchError, match="does not show") as caught:
        ckpt.loads(data)
    assert ckpt.loads(data, replace=remedy(caught.value))[key] is None
    if kind == "grads":
        assert ckpt.loads(data, select=key).bias.tolist() == [-3, -3]


BLOCKS = """
import equinox as eqx, jax, pyjaxckpt as ckpt
{}
class Block(eqx.Module):
    w: jax.Array
    rate: float
    {}
"""


def test_a_new_setting_is_none_in_every_tree_of_arrays(modules):
    model = modules.write("blocks", BLOCKS.format("", "")).Block(jnp.ones(2), 0.5)
    arrays = eqx.filter(model, eqx.is_array)
    data = ckpt.dumps({"model": model, "ema": arrays, "opt": optax.adam(0.1).init(arrays)})
    modules.write("blocks", BLOCKS.format("", "dropout: float = 0.1"))
    with pytest.warns(ckpt.CheckpointWarning, match="dropout"):
        loaded = ckpt.loads(data)
    found = [tree.dropout for tree in (loaded["model"], loaded["ema"], loaded["opt"][0].mu)]
    assert found == [0.1, None, None]


def test_two_models_of_one_class_each_keep_their_own_shapes(modules):
    block = modules.write("blocks", BLOCKS.format("", "")).Block
    models = {"small": block(jnp.ones(2), None), "large": block(jnp.ones(5), None)}
    data = ckpt.dumps([models, optax.adam(0.1).init(models["large"])])
    entry = "@ckpt.formerly(upgrade=lambda old: old | {'gate': old['w'] * 2})"
    modules.write("blocks", BLOCKS.format(entry, "gate: jax.Array"))
    assert ckpt.loads(data)[1][0].mu.gate.tolist() == [0] * 5


def test_one_error_covers_every_block_and_its_line_works(modules):
    block = modules.write("blocks", BLOCKS.format("", "").replace("w:", "old:")).Block
    model = [block(jnp.ones(2), None) for _ in range(6)]
    data = ckpt.dumps({"model": model, "opt": optax.adam(0.1).init(model)})
    modules.write("blocks", BLOCKS.format("", "bias: jax.Array"))
    with pytest.raises(ckpt.MismatchError, match=r"'bias' is new.*model.0, and 5 more") as caught:
        ckpt.loads(data)
    rename = {("blocks:Block", "old"): "w"}
    replaced = ckpt.loads(data, rename=rename, replace={"**.bias": jnp.ones(2)})
    line = re.search("@ckpt.*", str(caught.value))[0]
    modules.write("blocks", BLOCKS.format(line, "bias: jax.Array"))
    with pytest.raises(ckpt.MismatchError, match="still has `...`"):
        ckpt.loads(data)
    modules.write("blocks", BLOCKS.format(line.replace("...", "jax.numpy.ones(2)"), "bias: object"))
    for loaded in (replaced, ckpt.loads(data)):
        assert [layer.bias.tolist() for layer in loaded["model"]] == [[1, 1]] * 6
        assert [layer.bias.tolist() for layer in loaded["opt"][0].nu] == [[0, 0]] * 6


STATE = """
import jax.numpy as jnp, pyjaxckpt as ckpt
from flax.training import train_state

def to_head(old):
    params = old["params"]
    params["head"] = {{"scale": jnp.log(params.pop("scale")), "bias": jnp.full(2, -3.0)}}
    params["kernel"] = params.pop("w")
    return old
{}
class State(train_state.TrainState):
    pass
"""


@pytest.mark.parametrize("name", ["adam", *OPTIMISERS])
def test_the_state_of_a_train_state_follows_its_parameters(modules, name):
    optimiser = OPTIMISERS.get(name, optax.adam(0.1))
    params = {"w": jnp.ones((3, 2)), "scale": jnp.full(2, 2.0)}
    cls = modules.write("states", STATE.format("")).State
    old = cls.create(apply_fn=None, params=params, tx=optimiser).apply_gradients(grads=params)
    data = ckpt.dumps(old)
    modules.write("states", STATE.format("@ckpt.formerly(upgrade=to_head)"))
    with pytest.warns(ckpt.CheckpointWarning, match="params.head.scale"):
        state = ckpt.loads(data)
    assert structure(state.opt_state) == structure(optimiser.init(state.params))
    stepped = state.apply_gradients(grads=state.params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(stepped))
    if name == "adam":
        assert (state.opt_state[0].nu["kernel"] == old.opt_state[0].nu["w"]).all()
        assert not state.opt_state[0].nu["head"]["bias"].any()


def test_a_selected_part_goes_through_the_upgrade_of_its_holder(modules, tmp_path):
    params = {"w": jnp.ones((3, 2)), "scale": jnp.ones(2)}
    cls = modules.write("states", STATE.format("")).State
    path = tmp_path / "state"
    ckpt.save(path, [cls.create(apply_fn=None, params=params, tx=optax.sgd(0.1))])
    modules.write("states", STATE.format("@ckpt.formerly(upgrade=to_head)"))
    expected = ckpt.load(path)[0].params
    like = jax.tree.map(jnp.ones_like, expected)
    assert expected["head"]["scale"].tolist() == [0, 0]
    assert eqx.tree_equal(ckpt.load(path, select="0.params"), expected)
    assert eqx.tree_equal(ckpt.load_into(path, like, select="0.params"), expected)
    with pytest.raises(ckpt.MismatchError, match="leaves nothing at 0.params.scale"):
        ckpt.load(path, select="0.params.scale")


VARIABLES = """
import jax.numpy as jnp, pyjaxckpt as ckpt
from flax import nnx
{}
class Net(nnx.Module):
    def __init__(self): {}
"""


@pytest.mark.parametrize(
    ("before", "entry", "after"),
    [
        (
            "self.embed = self.head = nnx.Param(jnp.ones(2))",
            "fields={'embed': 'tokens'}",
            "self.tokens = self.head = nnx.Param(jnp.ones(2))",
        ),
        (
            "self.w, self.pos = nnx.Param(jnp.ones(2)), nnx.Variable(jnp.ones(2))",
            "upgrade=lambda old: old | {'pos': nnx.Param(old['pos'][...])}",
            "self.w, self.pos = nnx.Param(jnp.ones(2)), nnx.Param(jnp.ones(2))",
        ),
    ],
    ids=["tied and renamed", "unfrozen"],
)
def test_an_nnx_optimiser_has_the_weights_that_nnx_now_lists(
    modules, tmp_path, before, entry, after
):
    adam = optax.adam(0.1)
    path = tmp_path / "state"
    ckpt.save(path, start(modules.write("nets", VARIABLES.format("", before)).Net(), adam))
    net = modules.write("nets", VARIABLES.format(f"@ckpt.formerly({entry})", after)).Net
    fresh = start(net(), adam)
    for loaded in (ckpt.load(path), ckpt.load_into(path, fresh)):
        assert structure(optax_state(loaded)) == structure(optax_state(fresh))


def test_a_state_that_fits_a_changed_and_an_unchanged_model_is_refused(modules):
    body = "self.w = nnx.Param(jnp.ones(2))"
    other = modules.write("others", VARIABLES.format("", body)).Net()
    net = modules.write("nets", VARIABLES.format("", body)).Net()
    data = ckpt.dumps({"other": other, **start(net, optax.adam(0.1))})
    entry = "@ckpt.formerly(upgrade=lambda old: {'w': jnp.log(old['w'][...])})"
    modules.write("nets", VARIABLES.format(entry, body))
    with pytest.raises(ckpt.MismatchError, match="opt: it fits several models"):
        ckpt.loads(data)


def test_both_ways_out_work_for_a_train_state_that_cannot_follow(modules, tmp_path):
    optimiser = PARTIAL["masked"]
    params = {"w": jnp.ones((3, 2)), "scale": jnp.ones(2)}
    cls = modules.write("states", STATE.format("")).State
    path = tmp_path / "state"
    ckpt.save(path, cls.create(apply_fn=None, params=params, tx=optimiser))
    cls = modules.write("states", STATE.format("@ckpt.formerly(upgrade=to_head)")).State
    with pytest.raises(ckpt.MismatchError, match="opt_state: it covers only some") as caught:
        ckpt.load(path, trust=[__name__])
    expected = ckpt.load(path, trust=[__name__], replace=remedy(caught.value)).params
    like = cls.create(apply_fn=None, params=jax.tree.map(jnp.ones_like, expected), tx=optimiser)
    assert eqx.tree_equal(ckpt.load_into(path, like, skip=["opt_state"]).params, expected)
