"""A transformer with its optimiser. This module leaves pyjaxckpt for a new process to import."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import optax
from flax import nnx

BLOCKS, WIDTH = 48, 8


class NnxBlock(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.attention = nnx.MultiHeadAttention(2, WIDTH, decode=False, rngs=rngs)
        self.norm1, self.norm2 = (nnx.LayerNorm(WIDTH, rngs=rngs) for _ in range(2))
        self.up = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.down = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)


class NnxModel(nnx.Module):
    def __init__(self, blocks: int, rngs: nnx.Rngs) -> None:
        self.blocks = nnx.List([NnxBlock(rngs) for _ in range(blocks)])


class EquinoxBlock(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    norm1: eqx.nn.LayerNorm
    norm2: eqx.nn.LayerNorm
    mlp: eqx.nn.MLP

    def __init__(self, key: jax.Array) -> None:
        self.attention = eqx.nn.MultiheadAttention(
            2, WIDTH, use_query_bias=True, use_output_bias=True, key=key
        )
        self.norm1, self.norm2 = eqx.nn.LayerNorm(WIDTH), eqx.nn.LayerNorm(WIDTH)
        self.mlp = eqx.nn.MLP(WIDTH, WIDTH, 4 * WIDTH, 1, key=key)


def nnx_state(blocks: int = BLOCKS) -> Any:
    model = NnxModel(blocks, nnx.Rngs(0))
    return {"model": model, "optimizer": nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)}


def equinox_state(blocks: int = BLOCKS) -> Any:
    model = [EquinoxBlock(jax.random.key(seed)) for seed in range(blocks)]
    return {"model": model, "opt_state": optax.adamw(1e-3).init(eqx.filter(model, eqx.is_array))}


STATES: dict[str, Callable[..., Any]] = {"NNX": nnx_state, "Equinox": equinox_state}
