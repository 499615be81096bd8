"""A call of a loaded program, against the jitted function that it was exported from.

python -m benchmarks.programs
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import pyjaxckpt as ckpt

# The width and the batch of an MLP of four layers. In the small one, only the dispatch counts.
SIZES = {"small": (16, 1), "large": (1024, 64)}
TURN_SECONDS = 0.02
TURNS_PER_ROUND = 10


def mlp(layers: list[dict[str, jax.Array]], x: jax.Array) -> jax.Array:
    for layer in layers:
        x = jax.nn.gelu(x @ layer["weight"] + layer["bias"])
    return x


def seconds_per_call(call: Callable[[], Any]) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < TURN_SECONDS:
        jax.block_until_ready(call())
        count += 1
    return (time.perf_counter() - start) / count


def ratio(loaded: Callable[[], Any], original: Callable[[], Any], rounds: int) -> float:
    """The median over short turns, in which each goes first as often as the other."""
    jax.block_until_ready((loaded(), original()))
    ratios = []
    for turn in range(rounds * TURNS_PER_ROUND):
        order = (loaded, original) if turn % 2 else (original, loaded)
        times = {call: seconds_per_call(call) for call in order}
        ratios.append(times[loaded] / times[original])
    return statistics.median(ratios)


def ratio_for(path: Path, width: int, batch: int, rounds: int) -> float:
    weights = jax.random.normal(jax.random.key(0), (4, width, width)) / width**0.5
    layers = [{"weight": weight, "bias": jnp.zeros(width)} for weight in weights]
    x = jnp.ones((batch, width))
    ckpt.save(path, layers, programs={"mlp": ckpt.program(mlp, x, shapes=("batch, _",))})
    loaded, original = ckpt.load_program(path), jax.jit(mlp)
    path.unlink()
    return ratio(lambda: loaded(x), lambda: original(layers, x), rounds)


def measure(folder: Path, rounds: int) -> dict[str, float]:
    """For each size, the time of a loaded program's call over that of the original's."""
    path = folder / "program.jaxckpt"
    return {name: ratio_for(path, *size, rounds) for name, size in SIZES.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    with tempfile.TemporaryDirectory() as scratch:
        for size_name, value in measure(Path(scratch), parser.parse_args().rounds).items():
            print(f"{size_name} MLP: {value:.2f}x the time of the jitted original")
