"""Programs over the models of real libraries."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support.programs import X, loaded

import pyjaxckpt as ckpt

KEY = jax.random.key(0)


def test_equinox_with_shared_weights_and_state():
    def make():
        pair = eqx.nn.Linear(3, 3, key=KEY), eqx.nn.Linear(3, 3, key=KEY)
        tied = eqx.nn.Shared(pair, lambda p: p[1].weight, lambda p: p[0].weight)
        return tied, eqx.nn.BatchNorm(3, "batch", mode="batch")

    def step(model, state, x):
        (first, second), norm = model[0](), model[1]
        one = lambda row: norm(second(first(row)), state)
        return jax.vmap(one, out_axes=(0, None), axis_name="batch")(x)

    model, state = eqx.nn.make_with_state(make)()
    program = loaded(model, step, state, X)
    found = program(program(state, X)[1], X)
    assert type(found[1]) is eqx.nn.State
    live = eqx.filter_jit(step)
    assert eqx.tree_equal(found, live(model, live(model, state, X)[1], X), rtol=1e-5, atol=1e-6)


def test_nnx_is_not_changed_by_a_program_that_updates_it():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(3, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    )
    model.calls = nnx.Variable(0)

    def run(model, x):
        model.calls.set_value(1)
        return model(x), model.layers[1].mean[...]

    program = loaded(model, run, X)
    assert not model.layers[1].mean[...].any() and model.calls.get_value() == 0
    found, expected = program(X), nnx.jit(lambda model: model(X))(model)
    np.testing.assert_allclose(found[0], expected, 1e-5)
    np.testing.assert_allclose(found[1], model.layers[1].mean[...], 1e-5)


def test_linen():
    module = nn.Dense(2)
    variables = module.init(KEY, X)
    program = loaded(variables, module.apply, X, shapes="b, _")
    np.testing.assert_allclose(program(X[:1]), module.apply(variables, X[:1]), 1e-5)


@eqx.filter_jit
def solve(rate, t1):
    term = diffrax.ODETerm(lambda t, y, args: -rate * y)
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, t1, 0.25, 1.0, max_steps=8)


def test_a_stock_solve_raises_as_the_live_one_does():
    rate, short, too_long = jnp.array(0.5), jnp.array(1.0), jnp.array(9.0)
    expected = solve(rate, short)  # so that its traces are cached
    program = loaded(rate, solve, short, platforms=["cpu"])
    assert type(program(short)) is diffrax.Solution
    assert program(short).result == diffrax.RESULTS.successful
    np.testing.assert_allclose(program(short).ys, expected.ys, 1e-6)
    with pytest.raises(ckpt.CheckpointError, match="maximum number of solver steps"):
        program(too_long)
    with pytest.raises(eqx.EquinoxRuntimeError, match="maximum number of solver steps"):
        solve(rate, too_long)


def test_another_thread_raises_during_an_export():
    checked = eqx.filter_jit(lambda x: eqx.error_if(x, x < 0, "negative"))

    def function(tree, x):
        with ThreadPoolExecutor(1) as pool:
            assert "negative" in str(pool.submit(checked, np.array(-1.0, "float32")).exception())
        return checked(x)

    with pytest.raises(ckpt.CheckpointError, match="negative"):
        loaded(None, function, jnp.float32(1))(-1.0)


MODEL = """
import equinox as eqx, jax

class Output(eqx.Module):
    value: jax.Array

class Model(eqx.Module):
    weight: jax.Array
    def __call__(self, x):
        return Output(self.weight * x)
"""


def test_without_its_source_a_model_runs_and_is_edited(modules, tmp_path):
    model = modules.write("vanishing", MODEL).Model(X)
    data = ckpt.dumps(model, programs={"run": ckpt.program(lambda model, x: model(x), X)})
    del sys.modules["vanishing"]
    program = ckpt.load_program(io.BytesIO(data))
    assert isinstance(program(X), ckpt.StandIn) and "vanishing" not in sys.modules
    np.testing.assert_allclose(jax.jit(program)(X).value, X * X)

    edited = jax.tree.map(lambda weight: weight + 1, ckpt.loads(data, stand_ins=True))
    with pytest.warns(ckpt.CheckpointWarning, match="programs, which are dropped: run"):
        ckpt.dumps(edited)
    assert not ckpt.info(io.BytesIO(ckpt.dumps(edited, programs={}))).programs
    doubled = ckpt.program(lambda model, x: 2 * program.apply({"weight": model.weight}, x).value, X)
    again = ckpt.dumps(edited, programs={"run": program, "doubled": doubled})
    np.testing.assert_allclose(ckpt.load_program(io.BytesIO(again), "run")(X).value, (X + 1) * X)
    np.testing.assert_allclose(ckpt.load_program(io.BytesIO(again), "doubled")(X), 2 * (X + 1) * X)
    assert "vanishing" not in sys.modules
    with pytest.warns(ckpt.CheckpointWarning, match="programs, which are dropped: run"):
        ckpt.Manager(tmp_path / "run", trust=["vanishing"]).save(1, edited).result()


class WithSetup(nn.Module):
    def setup(self):
        self.dense = nn.Dense(2)

    def __call__(self, x):
        return self.dense(x)


@pytest.mark.parametrize("was_called", [False, True])
@pytest.mark.parametrize("module", [nn.Dense(2), WithSetup()], ids=["compact", "setup"])
def test_a_bound_linen_module_still_works_after_an_export(module, was_called):
    variables = module.init(KEY, X)
    bound = module.bind(variables)
    if was_called:
        bound(X)
    program = loaded(bound, lambda bound, x: bound(x), X)
    for result in (program(X), bound(X)):
        np.testing.assert_allclose(result, module.apply(variables, X), 1e-5)
