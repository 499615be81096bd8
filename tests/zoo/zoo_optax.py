"""Optax cases: (params, state) after one step, resumed under ``lax.cond``."""

import jax
import jax.numpy as jnp
import optax
from zoo_core import ramp


def loss(params):
    return jnp.sum(jnp.tanh(params["w"] @ params["b"] + 1) ** 2)


def _step(tx, params, state):
    value, grads = jax.value_and_grad(loss)(params)
    updates, state = optax.with_extra_args_support(tx).update(
        grads, state, params, value=value, grad=grads, value_fn=loss
    )
    return optax.apply_updates(params, updates), state


def _start(tx):
    params = {"w": ramp(4, 3), "b": ramp(3)}
    return jax.jit(lambda p: _step(tx, p, tx.init(p)))(params)


def _resume(tx, pair):
    """Both branches must agree on every node type, so look-alike classes fail."""
    return jax.tree.leaves(jax.lax.cond(True, lambda: _step(tx, *pair), lambda: pair))


def _case(make_tx):
    return (lambda: _start(make_tx())), (lambda pair: _resume(make_tx(), pair))


build_optax_adafactor, use_optax_adafactor = _case(
    lambda: optax.adafactor(0.1, min_dim_size_to_factor=2)
)
build_optax_inject, use_optax_inject = _case(
    lambda: optax.inject_hyperparams(optax.adam)(optax.cosine_decay_schedule(0.1, 9))
)
build_optax_multisteps, use_optax_multisteps = _case(
    lambda: optax.MultiSteps(optax.adam(0.1), 2).gradient_transformation()
)
build_optax_multi_transform, use_optax_multi_transform = _case(
    lambda: optax.multi_transform(
        {"fast": optax.adam(0.1), "frozen": optax.set_to_zero()},
        {"w": "fast", "b": "frozen"},
    )
)
build_optax_masked, use_optax_masked = _case(
    lambda: optax.masked(optax.sgd(0.1, momentum=0.9), {"w": True, "b": False})
)
build_optax_schedule_free, use_optax_schedule_free = _case(
    lambda: optax.contrib.schedule_free_adamw(0.1)
)
build_optax_lbfgs, use_optax_lbfgs = _case(lambda: optax.lbfgs(memory_size=2))


def build_optax_transformation():
    """The optimiser itself, which is a nest of closures, stored beside its state."""
    schedule = optax.warmup_cosine_decay_schedule(0.01, 0.1, 2, 9)
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))
    return tx, _start(tx)


def use_optax_transformation(saved):
    return _resume(*saved)
