"""Models saved by one process and used by another, with `load(path)` and no other argument.

Each case is a generator. It yields what to save, is sent that back in the first process and the
loaded copy in the second, and yields a result that must be the same in both, bit for bit.
"""

import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
import optax
from flax import nnx
from support import scenarios

import pyjaxckpt as ckpt

KEY, X = jax.random.key(0), jnp.linspace(-1, 1, 4)


class Tied(eqx.Module):
    shared: eqx.nn.Shared
    key: jax.Array
    squash: object

    def __init__(self):
        layers = eqx.nn.Linear(4, 3, key=KEY), eqx.nn.Linear(3, 4, key=KEY)
        self.shared = eqx.nn.Shared(
            layers, lambda p: p[1].weight, lambda p: jnp.transpose(p[0].weight)
        )
        self.key, self.squash = jax.random.key(5), lambda x: x / (1 + x**2)

    def __call__(self, x):
        encode, decode = self.shared()
        return decode(self.squash(encode(x + jax.random.normal(self.key, x.shape))))

    def annotated(self, x: "jax.Array") -> jax.Array:
        return self(x)


TX = optax.chain(optax.clip(1.0), optax.adamw(0.1))


@eqx.filter_jit
def train(model, state):
    grads = eqx.filter_grad(lambda m: jnp.sum((m(X) - X) ** 2))(model)
    updates, state = TX.update(grads, state, eqx.filter(model, eqx.is_inexact_array))
    model = eqx.tree_at(lambda m: m.key, model, jax.random.split(model.key)[0])
    return eqx.apply_updates(model, updates), state


def resumed_training_equals_unbroken_training_and_stays_tied():
    model = Tied()
    two_steps = train(*train(model, TX.init(eqx.filter(model, eqx.is_inexact_array))))
    model, state = train(*train(*(yield two_steps)))
    encode, decode = model.shared()
    assert (decode.weight == encode.weight.T).all()
    assert (
        sum(x.shape in ((3, 4), (4, 3)) for x in jax.tree.leaves(eqx.filter(model, eqx.is_array)))
        == 1
    )
    yield model, state


def every_stock_equinox_layer():
    nn, k = eqx.nn, {"key": KEY}
    layers = [
        *(
            make(2, 2, 1, **k)
            for name, make in vars(nn).items()
            if name.startswith("Conv") and name[-1] == "d"
        ),
        *(make(2) for name, make in vars(nn).items() if "Pool" in name and name[-1] == "d"),
        *(make(4, 4, **k) for make in (nn.Linear, nn.GRUCell, nn.LSTMCell, nn.Embedding)),
        *(nn.Dropout(), nn.Identity(), nn.PReLU(), nn.LayerNorm(4), nn.RMSNorm(4)),
        *(nn.GroupNorm(2, 4), nn.RotaryPositionalEmbedding(4), nn.MultiheadAttention(2, 4, **k)),
        nn.Sequential(
            [nn.WeightNorm(nn.Linear(4, 4, **k)), nn.Lambda(jax.nn.gelu), nn.MLP(4, 4, 4, 1, **k)]
        ),
    ]
    loaded = yield layers
    assert eqx.tree_equal(loaded[:-1], layers[:-1])
    # WeightNorm holds a function made for each instance, so two fresh ones differ too.
    assert eqx.tree_equal(*(eqx.filter(x[-1], eqx.is_array) for x in (loaded, layers)))
    yield loaded[-1](X)


def make_normalised():
    spectral = eqx.nn.SpectralNorm(eqx.nn.Linear(4, 2, key=KEY), "weight", key=KEY)
    return eqx.nn.Sequential([eqx.nn.BatchNorm(4, "rows", mode="batch"), spectral])


def stateful_models_alone():
    raw, (stripped, state) = make_normalised(), eqx.nn.make_with_state(make_normalised)()
    raw, stripped = yield raw, stripped
    rows = jnp.stack([X, X**2])
    yield [
        jax.vmap(model, (0, None), (0, None), axis_name="rows")(rows, state)[0]
        for model, state in ((raw, eqx.nn.State(raw)), (stripped, state))
    ]


def wrappers():
    linear = eqx.nn.Linear(4, 2, key=KEY)
    made = [eqx.filter_jit(linear), eqx.filter_vmap(linear), eqx.filter_jit(Tied().annotated)]
    loaded = yield made, eqx.partition(made[0], eqx.is_array)
    assert jax.tree.structure(loaded[0][:2]) == jax.tree.structure(made[:2])
    jitted, mapped, method = loaded[0]
    yield jitted(X), mapped(X[None]), method(X), eqx.combine(*loaded[1])(X)


def adafactor_does_not_recompile():
    tx, params, traces = optax.adafactor(0.1, min_dim_size_to_factor=2), {"w": jnp.ones((4, 3))}, []

    @jax.jit
    def step(state):
        traces.append(1)
        return tx.update(params, state, params)[1]

    fresh = step(tx.init(params))
    loaded = yield fresh
    step(fresh)
    counts = len(traces), step._cache_size()
    step(loaded)
    assert (len(traces), step._cache_size()) == counts
    yield jax.lax.cond(True, lambda: loaded, lambda: fresh)


class Stats(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, x):
        seen = self.variable("stats", "seen", jnp.zeros, (0, 4))
        return flax.linen.Dense(2)(jnp.concatenate([seen.value, x]))


def flax_variables_with_an_empty_array():
    module, variables = yield Stats(), flax.core.freeze(Stats().init(KEY, X[None]))
    assert variables["stats"]["seen"].shape == (0, 4)
    yield module.apply(variables, X[None])


class Line(NamedTuple):
    slope: jax.Array
    shift: jax.Array


class Fit(NamedTuple):
    line: Line
    noise: jax.Array


def a_failing_solver_state_replays():
    solver = jaxopt.GradientDescent(
        lambda f: jnp.sum(jnp.sqrt(f.line.slope * X + f.noise)), maxiter=1
    )
    step = yield solver.run(Fit(Line(jnp.ones(()), jnp.zeros(())), jnp.zeros(4)))
    assert (type(step), type(step.params.line)) == (jaxopt.OptStep, Line)
    assert jnp.isnan(step.state.error)
    yield solver.update(*step)


def every_optax_optimiser():
    from optax._src import alias

    makers = [f for n, f in vars(alias).items() if callable(f) and f.__module__ == alias.__name__]
    makers = [make for make in makers if getattr(optax, make.__name__, None) is make]
    assert len(makers) > 25
    seeded = {"noisy_sgd": {"key": 0}}
    loaded = yield [make(0.1, **seeded.get(make.__name__, {})) for make in makers]

    def shapes(tx):
        extra = {"value": 1.0, "grad": X, "value_fn": jnp.sum}
        update = optax.with_extra_args_support(tx).update
        return str(jax.make_jaxpr(lambda p: update(p, tx.init(p), p, **extra))(X).out_avals)

    yield [np.frombuffer(shapes(tx).encode(), np.uint8) for tx in loaded]


def an_nnx_model_trains_under_jit():
    model = nnx.Sequential(nnx.Linear(4, 4, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(1)))
    model, optimizer = yield model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda m: m(X).sum())(model))

    step(model, optimizer)
    yield nnx.state(model)


CASES = [
    resumed_training_equals_unbroken_training_and_stays_tied,
    every_stock_equinox_layer,
    stateful_models_alone,
    wrappers,
    adafactor_does_not_recompile,
    flax_variables_with_an_empty_array,
    a_failing_solver_state_replays,
    every_optax_optimiser,
    an_nnx_model_trains_under_jit,
]


def digest(tree):
    arrays = [x for x in jax.tree.leaves(tree) if eqx.is_array(x)]
    data = [jax.random.key_data(x) if "key" in str(x.dtype) else x for x in arrays]
    assert data
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in data)).hexdigest()


def as_scenario(case):
    def scenario(stage, folder):
        path, steps = Path(folder, case.__name__), case()
        tree, expected = next(steps), path.with_suffix(".digest")
        if stage == "save":
            ckpt.save(path, tree)
            expected.write_text(digest(steps.send(tree)))
        else:
            assert digest(steps.send(ckpt.load(path))) == expected.read_text()

    scenario.__name__ = case.__name__
    return scenario


if __name__ == "__main__":
    scenarios.run(map(as_scenario, CASES), *sys.argv[1:])
