"""The tree in tests/frozen/format-1-behaviour, and the classes that it names."""

import collections
import functools
import itertools
import threading

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import pyjaxckpt as ckpt


class Shard:
    def __init__(self, path):
        self.path, self.lock = path, threading.Lock()

    def __reduce__(self):
        return Shard, (self.path,)


class Bound(functools.partial):
    pass


def checked(tree, x):
    return eqx.error_if(x, x < 0, "negative") * tree["scale"]


def write(path):
    """It was run once, and its file is never written again."""

    flat = np.arange(4.0)
    with jax.threefry_partitionable(False):
        drawing = jax.make_jaxpr(lambda key: jax.random.bits(key, (2,)))(jax.random.key(0))
    tree = {
        "shard": Shard("part-0"),
        "steps": itertools.count(3),
        "get": {"a": 1}.get,
        "xp": jnp,
        "bound": Bound(max, 2),
        "annotation": Float[Array, "2"],
        "made": type("Bound", (Bound,), {"__module__": "wrapping", "size": 3}),
        "drawing": drawing,
        "flat": flat,
        "view": flat[1:3],
        "row": collections.namedtuple("Row", "a b")(1, 2),
        "scale": jnp.asarray(2.0),
    }
    ckpt.save(path, tree, programs={"checked": ckpt.program(checked, 1.0, platforms="cpu")})
