"""Scalar functions of three numbers, which together use most kinds of primitive and parameter."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

X = jnp.array([0.5, -1.0, 2.0])
TABLE = np.array([1.0, 2.0, 4.0], "float32")


@jax.custom_jvp
def steep(x):
    return x


steep.defjvp(lambda primals, tangents: (steep(*primals), 10 * steep(*primals) * tangents[0]))


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.1, 0.1),))


def control(x):
    def step(carry, item):
        return (jnp.sin(carry[0] * item * x[0]) + TABLE.sum(), carry[1]), (carry[0], item)

    (last, same), (seen, items) = lax.scan(step, (x[1], x[2]), x * TABLE, reverse=True)
    chosen = lax.cond(x[0] > 1, lambda y: y * TABLE, jnp.tanh, x)
    count = lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0)
    return last + same + (seen * items * jax.checkpoint(jnp.cos)(chosen)).sum() * count


def indexing(x):
    places = jnp.array([0, 2, 2])
    y = x[places] + x.at[places].add(x) + x.at[places].max(0.7) + x.at[1].set(3.0) + jnp.sort(x)
    y += jnp.pad(x, 1)[1:4] + jnp.cumsum(x) + jnp.stack([x, y]).max(0) + jnp.tile(x[:1], 3)
    pooled = lax.reduce_window(y, -jnp.inf, lax.max, (2,), (1,), "SAME")
    return (pooled * jnp.convolve(x, x, "same")).min() + jnp.argmax(x) + lax.top_k(x, 1)[0].prod()


def algebra(x):
    matrix = jnp.outer(x, x) + jnp.diag(TABLE)
    y = jnp.linalg.solve(matrix, x) + jnp.linalg.eigh(matrix)[0] + jnp.fft.fft(x).real
    return jnp.dot(y, jnp.linalg.cholesky(matrix)[2], precision="highest")


def custom(x):
    noise = jax.random.normal(jax.random.fold_in(jax.random.key(0), 1), (3,))
    y = jax.nn.relu(x) + steep(x) + clipped(x) + jax.nn.softplus(x) + lax.stop_gradient(x) ** 2
    y += jnp.interp(x, TABLE, TABLE**2)
    return (jax.device_put(y) * noise).astype(jnp.bfloat16).astype(jnp.float32).sum()


FUNCTIONS = {function.__name__: function for function in (control, indexing, algebra, custom)}
