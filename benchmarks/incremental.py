"""What `Manager(incremental=True)` saves in space and time, as ratios to a manager without it.

python -m benchmarks.incremental [FOLDER]
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import pyjaxckpt as ckpt

from . import timing

STEPS, LAYERS, WIDTH, RANK = 20, 64, 1024, 5  # 256 MiB of frozen weights, and 1% that train
FULL_EVERY = 4  # the plain manager is timed at every fourth step


def weights(convert: Callable[[np.ndarray], Any]) -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    shapes = {"kernel": (WIDTH, WIDTH), "down": (WIDTH, RANK), "up": (RANK, WIDTH)}
    return [
        {name: convert(rng.standard_normal(shape, np.float32)) for name, shape in shapes.items()}
        for _ in range(LAYERS)
    ]


def train_adapters(layers: Any) -> Any:
    return [layer | {"down": layer["down"] + 1, "up": layer["up"] + 1} for layer in layers]


def _train_in_place(layers: Any) -> Any:
    for layer in layers:
        layer["down"] += 1
        layer["up"] += 1
    return layers


class Case(NamedTuple):
    convert: Callable[[np.ndarray], Any]
    train: Callable[[Any], Any]
    compress: bool = False
    restarts: bool = False


CASES = {
    "the same JAX arrays": Case(jax.device_put, train_adapters),
    "through a jitted step": Case(jax.device_put, jax.jit(train_adapters, donate_argnums=0)),
    "NumPy, changed in place": Case(np.asarray, _train_in_place),
    "compressed": Case(jax.device_put, jax.jit(train_adapters, donate_argnums=0), compress=True),
    "a restart at every step": Case(jax.device_put, train_adapters, restarts=True),
    "nothing frozen": Case(
        jax.device_put, jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
    ),
}


def bytes_on_disk(folder: Path) -> int:
    return sum({file.stat().st_ino: file.stat().st_size for file in timing.files(folder)}.values())


def _run(case: Case, folder: Path) -> dict[str, float]:
    """The times run from the call to the commit."""
    is_frozen = case is not CASES["nothing frozen"]
    linked, whole, tree = folder / "incremental", folder / "whole", weights(case.convert)
    manager, times, full_times, full_bytes = ckpt.Manager(linked, incremental=True), [], [], 0

    def save(manager: ckpt.Manager, step: int) -> None:
        manager.save(step, tree, compress=case.compress).result()

    for step in range(STEPS):
        tree = jax.block_until_ready(case.train(tree))
        if case.restarts:
            manager = ckpt.Manager(linked, incremental=True)
        times.append(timing.timed(save, manager, step)[0])
        if not is_frozen and step:
            manager.delete(step - 1)
        if step % FULL_EVERY == 0 or not is_frozen:
            full_times.append(timing.timed(save, ckpt.Manager(whole), step)[0])
            full_bytes = bytes_on_disk(whole)
            timing.remove(whole)
    for got, saved in zip(*map(jax.tree.leaves, (manager.load(), tree)), strict=True):
        np.testing.assert_array_equal(got, saved)
    space = bytes_on_disk(linked) / full_bytes
    timing.remove(linked)
    # The mean, so that the steps which read a part back count too.
    average = statistics.mean if is_frozen else statistics.median
    return {"space": space, "time": average(times[1:]) / statistics.median(full_times)}


def measure(folder: Path, rounds: int) -> dict[str, float]:
    """For each case, the space of all its steps and the time of a later one, to one full save.

    With nothing frozen, the space is that of one step.
    """
    ratios = {}
    for name, case in CASES.items():
        runs = [_run(case, Path(folder)) for _ in range(rounds)]
        ratios |= {f"{name}: {k}": statistics.median(run[k] for run in runs) for k in runs[0]}
    return ratios


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=next(iter(sys.argv[1:]), None)) as scratch:
        for label, ratio in measure(Path(scratch), rounds=1).items():
            print(f"{label:<35}{ratio:.2f}", flush=True)
