"""What fingerprints add to a repeated save, and to the first load in a new process.

python -m benchmarks.fingerprints

The difference of two whole runs would be lost in their noise, so this times the step itself.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import diffrax
import equinox as eqx
import jax
from flax import nnx

import pyjaxckpt as ckpt
from examples import fine_tune, flax_nnx, gpt2, neural_ode, smollm
from pyjaxckpt._objects.decoding import decode
from pyjaxckpt._saving import manifest_builder

from . import structure

SAVES_PER_ROUND = 5


def small_gpt2() -> Any:
    key = jax.random.key(0)
    norm = eqx.nn.LayerNorm(4)
    linear = eqx.nn.Linear(4, 4, key=key)
    blocks = [gpt2.Block(norm, linear, linear, norm, linear, linear, 2) for _ in range(6)]
    return gpt2.GPT2(None, eqx.nn.Embedding(4, 4, key=key), blocks, norm)


EXAMPLES: dict[str, Callable[[], Any]] = {
    "gpt2": small_gpt2,
    "smollm": lambda: smollm.Model(smollm.Config(32, 16, 24, 2, 4, 2, 1e-5, 1e5), nnx.Rngs(0)),
    "fine_tune": lambda: fine_tune.Classifier(2, jax.random.key(0)),
    "flax_nnx": lambda: flax_nnx.Regressor(nnx.Rngs(0)),
    "neural_ode": lambda: neural_ode.NeuralODE(neural_ode.Field(None), diffrax.Tsit5()),
}


@contextmanager
def times_of(module: Any, name: str) -> Iterator[list[float]]:
    """The seconds that each call of a module's function takes within the block."""
    function = getattr(module, name)
    seconds: list[float] = []

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = function(*args)
        seconds.append(time.perf_counter() - start)
        return result

    with mock.patch.object(module, name, timed):
        yield seconds


def share_of_a_save(state: Any, folder: Path, rounds: int) -> float:
    """In percent of the time for which `Manager.save` holds the loop."""
    steps = itertools.count()
    held = []
    with ckpt.Manager(folder, keep_last=1) as manager:
        manager.save(next(steps), state).result()
        with times_of(manifest_builder, "with_fingerprints") as seconds:
            for _ in range(rounds * SAVES_PER_ROUND):
                start = time.perf_counter()
                future = manager.save(next(steps), state)
                held.append(time.perf_counter() - start)
                future.result()
    return 100 * statistics.median(seconds) / statistics.median(held)


def first_load(path: str) -> float:
    with times_of(decode, "_warn_of_changed_code") as seconds:
        ckpt.load(path)
    return 1000 * seconds[0]


def in_a_new_process(model: Any, path: Path) -> float:
    ckpt.save(path, model)
    script = f"from benchmarks import fingerprints; print(fingerprints.first_load({str(path)!r}))"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def measure(folder: Path, rounds: int) -> dict[str, float]:
    results = {
        f"percent of a repeated save, {name}": share_of_a_save(
            make(), folder / f"fingerprints-{name}", rounds
        )
        for name, make in structure.STATES.items()
    }
    for name, make in EXAMPLES.items():
        results[f"ms of a first load, {name}"] = in_a_new_process(
            make(), folder / f"{name}.jaxckpt"
        )
    return results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row, value in measure(Path(scratch), 7).items():
            print(f"{row}: {value:.1f}")
