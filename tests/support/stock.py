"""Objects made of nothing but library parts, all of which must load with no trust."""

import inspect

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import lineax as lx
import optax
import optimistix as optx
from flax import nnx
from flax.training.train_state import TrainState

_LEFT_OUT = ("chain", "named_chain", "optimistic_adam")  # two need parts, and one is deprecated
_ARGUMENTS = {
    **{"learning_rate": 0.1, "key": 0, "seed": 0, "init_value": 1.0, "end_value": 0.1},
    **{"value": 0.5, "peak_value": 1.0, "power": 2, "decay_rate": 0.5, "scale": 1.0},
    **{"transition_steps": 10, "decay_steps": 10, "warmup_steps": 2, "rtol": 0.1, "atol": 0.1},
    **{"mode": "fan_in", "distribution": "normal", "interpolate_type": "linear"},
}


def _each(module, accepts):
    """Every public factory or class that needs only arguments known here."""
    for name, make in sorted(vars(module).items()):
        if (
            name[0] != "_"
            and callable(make)
            and not inspect.isabstract(make)
            and accepts(name, make)
        ):
            parameters = inspect.signature(make).parameters.values()
            needed = [
                p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL
            ]
            if set(needed) <= set(_ARGUMENTS):
                given = [*needed, *(p.name for p in parameters if p.name == "key")]
                yield f"{module.__name__}.{name}", make(**{key: _ARGUMENTS[key] for key in given})


def _is_subclass(*bases):
    return lambda name, obj: inspect.isclass(obj) and issubclass(obj, bases) and "Abs" not in name


def _is_optimiser(name, obj):
    returns = str(getattr(obj, "__annotations__", {}).get("return"))
    return inspect.isfunction(obj) and "GradientTransformation" in returns and name not in _LEFT_OUT


def stock_objects():
    key, rngs, params = jax.random.key(0), nnx.Rngs(0), {"w": jnp.ones(2)}
    schedule, mlp = optax.cosine_decay_schedule(0.1, 10), eqx.nn.MLP(2, 2, 2, 1, key=key)
    injected, linear = optax.inject_hyperparams(optax.adam)(schedule), nnx.Linear(2, 2, rngs=rngs)
    solvers = _is_subclass(
        *(diffrax.AbstractSolver, diffrax.AbstractStepSizeController, diffrax.AbstractAdjoint),
        *(diffrax.AbstractProgressMeter, lx.AbstractLinearSolver, optx.AbstractIterativeSolver),
    )
    found = dict(
        pair
        for module, accepts in (
            (optax, _is_optimiser),
            (optax.contrib, _is_optimiser),
            (optax.schedules, lambda name, obj: name.endswith(("_schedule", "_decay"))),
            (jax.nn.initializers, lambda name, obj: inspect.isfunction(obj)),
            (diffrax, lambda name, obj: solvers(name, obj) and "Tqdm" not in name),
            (lx, solvers),
            (optx, solvers),
        )
        for pair in _each(module, accepts)
    )
    return found | {
        "injected": (injected, injected.init(params)),
        "multi_steps": optax.MultiSteps(optax.sgd(0.1), 2).gradient_transformation(),
        "masked": optax.masked(optax.adamw(schedule), {"w": True}),
        "activations": [jax.nn.relu, jax.nn.gelu, jnp.tanh, nn.silu, nnx.softmax],
        "equinox": [
            *(mlp, eqx.filter_jit(mlp), eqx.filter_vmap(mlp), jax.jit(mlp.layers[0].__call__)),
            *(eqx.nn.Conv2d(1, 1, 1, key=key), eqx.nn.MaxPool2d(2), eqx.nn.Dropout()),
            *(eqx.nn.MultiheadAttention(1, 2, key=key), eqx.nn.WeightNorm(mlp.layers[0])),
            eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", mode="ema"),
            eqx.nn.Sequential([eqx.nn.LayerNorm(2), eqx.nn.Lambda(jax.nn.relu)]),
        ],
        "linen": [
            *(nn.Conv(2, (1,)), nn.BatchNorm(), nn.Embed(2, 2), nn.RNN(nn.LSTMCell(2))),
            *(nn.MultiHeadAttention(1), nn.Sequential([nn.Dense(2), nn.relu])),
            nn.Dense(2, kernel_init=nn.with_partitioning(nn.initializers.zeros_init(), ("x",))),
            TrainState.create(apply_fn=nn.Dense(2).apply, params=params, tx=optax.adam(0.1)),
        ],
        "nnx": [
            *(nnx.split(linear), nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)),
            *(nnx.LSTMCell(2, 2, rngs=rngs), nnx.MultiHeadAttention(1, 2, rngs=rngs)),
            nnx.Sequential(nnx.Embed(2, 2, rngs=rngs), nnx.relu),
            nnx.Optimizer(linear, optax.adam(0.1), wrt=nnx.Param),
            nnx.MultiMetric(loss=nnx.metrics.Average()),
        ],
        "optax_minimiser": optx.OptaxMinimiser(optax.adam(0.1), 0.1, 0.1),
        "partial": jax.tree_util.Partial(jnp.add, 1),
    }
