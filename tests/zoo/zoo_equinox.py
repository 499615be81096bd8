"""Equinox cases."""

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from zoo_core import axpy, key, ramp

T = TypeVar("T")


class Gain(eqx.Module):
    scale: jax.Array
    power: int = eqx.field(static=True)

    def __call__(self, x):
        return self.scale * x**self.power

    def energy(self, x):
        return jnp.sum(self(x) ** 2)


class Tower(eqx.Module):
    class Head(eqx.Module):
        offset: jax.Array

    blocks: list[Gain]
    heads: dict[str, Head]

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return x + self.heads["out"].offset


class Warp(eqx.Module):
    fn: Callable

    def __init__(self):
        self.fn = lambda x: 2 * x + 1

    def __call__(self, x):
        return self.fn(x)


class Normalised(eqx.Module):
    norm: eqx.nn.BatchNorm
    project: eqx.nn.SpectralNorm[eqx.nn.Linear]

    def __init__(self):
        self.norm = eqx.nn.BatchNorm(3, axis_name="rows", mode="batch")
        linear = eqx.nn.Linear(3, 2, key=key(1))
        self.project = eqx.nn.SpectralNorm(linear, "weight", key=key(2))

    def __call__(self, x, state):
        return self.project(*self.norm(x, state))


class TiedVocab(eqx.Module):
    tied: eqx.nn.Shared

    def __init__(self):
        pair = (eqx.nn.Embedding(5, 3, key=key(1)), eqx.nn.Linear(3, 5, key=key(2)))
        self.tied = eqx.nn.Shared(pair, lambda p: p[1].weight, lambda p: p[0].weight)

    def __call__(self, token):
        embed, unembed = self.tied()
        return unembed(embed(token))


class Temperature(eqx.Module, Generic[T]):
    """Running the converter a second time would change the value."""

    log_value: jax.Array = eqx.field(converter=jnp.log)
    size: int = eqx.field(static=True)

    def __check_init__(self):
        if self.log_value.shape != (self.size,):
            raise ValueError("size does not match the array")


class Noisy(eqx.Module):
    linear: eqx.nn.Linear
    noise_key: jax.Array
    legacy_key: jax.Array

    def __call__(self, x):
        noise = jax.random.normal(self.noise_key, x.shape)
        return self.linear(x + noise) * jax.random.uniform(self.legacy_key)


class Outcome(eqx.Enumeration):
    fine = "all good"
    diverged = "the loss blew up"


def _forward(model):
    return model(ramp(3))


def _stateful_step(pair):
    model, state = jax.tree.map(lambda x: x, pair)  # a State can be used only once
    batched = jax.vmap(model, (0, None), (0, None), axis_name="rows")
    return batched(ramp(4, 3), state)


def build_eqx_nested():
    return Tower([Gain(ramp(3) + i, i) for i in (1, 2)], {"out": Tower.Head(ramp(3))})


def build_eqx_lambda():
    return Warp()


def build_eqx_closure():
    centre, width = ramp(3) / 2, 0.7

    def bump(x, height=2.0):
        return height * jnp.exp(-(((x - centre) / width) ** 2))

    return eqx.nn.Lambda(bump)


def build_eqx_mlp_default():
    return eqx.nn.MLP(3, 2, 4, 2, key=key())


def build_eqx_mlp_activations():
    leaky = functools.partial(jax.nn.leaky_relu, negative_slope=0.3)
    return eqx.nn.MLP(3, 2, 4, 1, jax.nn.gelu, leaky, key=key())


def build_eqx_sequential():
    return eqx.nn.Sequential(
        [
            eqx.nn.Linear(3, 4, key=key()),
            eqx.nn.Lambda(jax.nn.relu),
            eqx.nn.LayerNorm(4),
            eqx.nn.Dropout(0.2, inference=True),
            eqx.nn.Lambda(jnp.tanh),
        ]
    )


def build_eqx_partial():
    return eqx.Partial(axpy, ramp(3), y=1.5)


def build_eqx_bound_method():
    return Gain(ramp(3), 2).energy


def build_eqx_filter_jit():
    return eqx.filter_jit(eqx.nn.Linear(3, 2, key=key()))


def build_eqx_shared_transposed():
    layers = [eqx.nn.Linear(3, 2, key=key(1)), eqx.nn.Linear(2, 3, key=key(2))]
    return eqx.nn.Shared(layers, lambda p: p[1].weight, lambda p: p[0].weight.T)


def use_eqx_shared_transposed(shared):
    encode, decode = shared()
    return decode(encode(ramp(3)))


use_eqx_nested = use_eqx_lambda = use_eqx_closure = use_eqx_mlp_default = _forward
use_eqx_mlp_activations = use_eqx_sequential = use_eqx_partial = _forward
use_eqx_bound_method = use_eqx_filter_jit = _forward


def build_eqx_attention():
    attend = eqx.nn.MultiheadAttention(2, 4, dropout_p=0.1, key=key())
    return attend, eqx.nn.RotaryPositionalEmbedding(4)


def use_eqx_attention(pair):
    attend, rope = pair
    x = rope(ramp(3, 4))
    return attend(x, x, x, key=key(3))


def build_eqx_conv():
    conv = eqx.nn.Conv2d(1, 2, 3, padding="SAME", key=key())
    return eqx.nn.Sequential([conv, eqx.nn.MaxPool2d(2, 2), eqx.nn.AvgPool2d(2, 1)])


def use_eqx_conv(model):
    return model(ramp(1, 4, 4))


def build_eqx_rnn():
    return eqx.nn.GRUCell(3, 2, dtype=jnp.bfloat16, key=key())


def use_eqx_rnn(cell):
    xs, h = ramp(4, 3).astype(jnp.bfloat16), jnp.zeros(2, jnp.bfloat16)
    return jax.lax.scan(lambda h, x: (cell(x, h), None), h, xs)[0]


def build_eqx_ensemble():
    make = eqx.filter_vmap(lambda k: eqx.nn.MLP(3, 2, 4, 1, key=k))
    return make(jax.random.split(key(), 3))


def use_eqx_ensemble(models):
    return eqx.filter_vmap(_forward)(models)


def build_eqx_stateful():
    model, state = eqx.nn.make_with_state(Normalised)()
    return model, _stateful_step((model, state))[1]


def build_eqx_stateful_raw():
    """Without make_with_state, model and State are linked by bare object() markers."""
    model = Normalised()
    return model, _stateful_step((model, eqx.nn.State(model)))[1]


def use_eqx_stateful(pair):
    out, state = _stateful_step(pair)
    return out, jax.tree.leaves(state)


use_eqx_stateful_raw = use_eqx_stateful


def build_eqx_shared():
    return TiedVocab()


def use_eqx_shared(model):
    return jax.vmap(model)(jnp.array([0, 3]))


def build_eqx_generic_checked():
    return Temperature[float](ramp(3) + 2, 3)


def use_eqx_generic_checked(t):
    return jax.nn.softmax(ramp(t.size) / jnp.exp(t.log_value))


def build_eqx_enumeration():
    batch = jax.vmap(lambda ok: Outcome.where(ok, Outcome.fine, Outcome.diverged))
    return Outcome.diverged, batch(jnp.array([True, False]))


def use_eqx_enumeration(pair):
    return pair[0] == Outcome.diverged, pair[1] == Outcome.fine


def build_eqx_partitioned():
    return eqx.partition(build_eqx_mlp_default(), eqx.is_array)


def use_eqx_partitioned(halves):
    return _forward(eqx.combine(*halves))


def _adamw_step(model, state):
    import optax

    tx = optax.chain(optax.clip(1.0), optax.adamw(optax.linear_schedule(0.1, 0.01, 9)))
    params = eqx.filter(model, eqx.is_inexact_array)
    grads = eqx.filter_grad(lambda m: jnp.sum(_forward(m) ** 2))(model)
    updates, state = tx.update(grads, state or tx.init(params), params)
    return eqx.apply_updates(model, updates), state


def build_eqx_adamw_with_key():
    model = Noisy(eqx.nn.Linear(3, 2, key=key()), key(1), jax.random.PRNGKey(2))
    return _adamw_step(model, None)


def use_eqx_adamw_with_key(pair):
    model, state = _adamw_step(*pair)
    return _forward(model), jax.tree.leaves(state)
