"""Flax linen and NNX cases."""

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from flax.training import train_state
from zoo_core import key, ramp


class Encoder(nn.Module):
    width: int = 2
    dtype: type = jnp.float32

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(self.width, dtype=self.dtype)(x)
        return nn.BatchNorm(use_running_average=True)(x)


@flax.struct.dataclass
class RunningMean:
    total: jax.Array
    count: int = flax.struct.field(pytree_node=False)


class Visits(nnx.Variable):
    pass


class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(3, 2, rngs=rngs)
        self.norm = nnx.BatchNorm(2, rngs=rngs)
        self.drop = nnx.Dropout(0.3, rngs=rngs)
        self.visits = Visits(jnp.int32(0))

    def __call__(self, x):
        self.visits[...] += 1
        return self.drop(self.norm(self.linear(x)))


class Siamese(nnx.Module):
    def __init__(self, rngs):
        self.left = self.right = nnx.Linear(3, 2, rngs=rngs)


class Link(nnx.Module):
    def __init__(self, value):
        self.value = nnx.Param(value)
        self.peer = nnx.data(None)


def build_linen_variables():
    return Encoder().init(key(), ramp(4, 3))


def use_linen_variables(variables):
    return Encoder().apply(variables, ramp(4, 3))


def build_linen_frozen_dict():
    return flax.core.freeze(build_linen_variables())


def use_linen_frozen_dict(variables):
    return use_linen_variables(variables.unfreeze())


def build_linen_module():
    model = nn.Sequential([nn.Dense(3), nn.relu, Encoder(dtype=jnp.bfloat16)])
    return model, model.init(key(), ramp(4, 3))


def use_linen_module(pair):
    return pair[0].apply(pair[1], ramp(4, 3))


def build_linen_boxed():
    init = nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model"))
    return nn.Dense(2, kernel_init=init).init(key(), ramp(4, 3))


def use_linen_boxed(variables):
    kernel = variables["params"]["kernel"]
    return ramp(3) @ kernel.value, kernel.names.index("model")


def build_flax_struct():
    return RunningMean(ramp(3), 4)


def use_flax_struct(mean):
    return jax.jit(lambda m: m.total / m.count)(mean.replace(count=mean.count + 1))


def _train(state):
    def loss(params):
        return jnp.sum(state.apply_fn({"params": params}, ramp(4, 3)) ** 2)

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def build_linen_train_state():
    import optax

    model = nn.Dense(2)
    params = model.init(key(), ramp(4, 3))["params"]
    create = train_state.TrainState.create
    return _train(create(apply_fn=model.apply, params=params, tx=optax.adamw(0.1)))


def use_linen_train_state(state):
    return jax.tree.leaves(jax.lax.cond(True, _train, lambda s: s, state))


def build_nnx_module():
    model = Classifier(nnx.Rngs(0))
    model(ramp(4, 3))
    return model


def use_nnx_module(model):
    model = nnx.clone(model)
    return model(ramp(4, 3)), model.visits[...], model.norm.mean[...]


def build_nnx_split():
    return nnx.split(build_nnx_module())


def use_nnx_split(parts):
    return use_nnx_module(nnx.merge(*parts))


def build_nnx_rngs():
    rngs = nnx.Rngs(params=0, dropout=1)
    rngs.dropout()
    return rngs


def use_nnx_rngs(rngs):
    return jax.random.bits(nnx.clone(rngs).dropout(), (2,))


def build_nnx_tied():
    return Siamese(nnx.Rngs(0))


def use_nnx_tied(model):
    model = nnx.clone(model)
    model.left.bias[...] += 1
    return model.right(ramp(3))


def build_nnx_cycle():
    first, second = Link(ramp(2)), Link(ramp(2) + 3)
    first.peer, second.peer = second, first
    return first


def use_nnx_cycle(link):
    return link.value[...] + link.peer.value[...], link.peer.peer is link


def build_nnx_attention():
    rngs = nnx.Rngs(0)
    attend = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs)
    return nnx.Sequential(attend, nnx.gelu, nnx.LayerNorm(4, rngs=rngs))


def use_nnx_attention(model):
    return model(ramp(3, 4))


def _nnx_step(model, optimizer):
    optimizer.update(model, nnx.grad(lambda m: jnp.sum(m(ramp(4, 3)) ** 2))(model))
    return model, optimizer


def build_nnx_optimizer():
    import optax

    model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    return _nnx_step(model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param))


def use_nnx_optimizer(pair):
    return jax.tree.leaves(_nnx_step(*nnx.clone(pair)))
