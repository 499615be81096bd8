"""pyjaxckpt alone: whether its cost grows faster than the job, and what a background save costs."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pyjaxckpt as ckpt

from . import memory, timing, workloads
from .contenders import FLOOR, OURS, ours
from .workloads import MIB


def _repeated(count: int, each_bytes: int) -> dict[str, jax.Array]:
    """Drawing gigabytes of random numbers would take longer than the benchmark."""
    pattern = np.random.default_rng(0).standard_normal(MIB // 4, np.float32)
    return {f"w{i}": jax.device_put(np.tile(pattern, each_bytes // MIB)) for i in range(count)}


CASES: dict[str, Callable[[], Any]] = {
    "512 MiB in 64 arrays": lambda: _repeated(64, 8 * MIB),
    "512 MiB in 1 array": lambda: _repeated(1, 512 * MIB),
    "5 GiB in 640 arrays": lambda: _repeated(640, 8 * MIB),
    "4.25 GiB in 1 array": lambda: _repeated(1, 4352 * MIB),
    "10,000 leaves": lambda: workloads.random_arrays(10_000, 256),
    "100,000 leaves": lambda: workloads.random_arrays(100_000, 256),
    "1,000 Equinox modules": lambda: workloads.small_modules(1000),
    "10,000 Equinox modules": lambda: workloads.small_modules(10_000),
}


def measure(name: str, folder: Path, rounds: int) -> dict[str, float]:
    tree, path = jax.block_until_ready(CASES[name]()), folder / "scale.bin"
    is_large = workloads.payload(tree) > 100 * MIB
    times = timing.race(tree, [OURS, FLOOR] if is_large else [OURS], folder, rounds)
    result = {what: times[OURS][what] for what in ("save", "load")}
    result |= {f"raw {what}": times[FLOOR][what] for what in ("save", "load") if is_large}
    result["extra MiB to save"] = memory.peak_growth(ours().save, path, tree) / MIB
    for got, saved in zip(*map(jax.tree.leaves, (ckpt.load(path, mmap=True), tree)), strict=True):
        if not np.array_equal(np.asarray(got)[-1000:], np.asarray(saved)[-1000:]):
            raise AssertionError(f"{name} did not come back")
    timing.remove(path)
    return result


def background(folder: Path, rounds: int) -> dict[str, float]:
    step = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
    tree, path = step(workloads.WORKLOADS[workloads.LARGE]()), folder / "background.bin"
    samples = []
    for _ in range(rounds):
        blocking = timing.timed(ours().save, path, jax.block_until_ready(tree))[0]
        timing.remove(path)
        tree = jax.block_until_ready(step(tree))
        usual, tree = timing.timed(lambda t: jax.block_until_ready(step(t)), tree)
        held, future = timing.timed(ckpt.save_async, path, tree)
        during, tree = timing.timed(lambda t: jax.block_until_ready(step(t)), tree, collect=False)
        future.result()
        timing.remove(path)
        samples.append((blocking, held, usual, during))
    names = ("blocking save", "save_async call", "donating step", "the same, just after the call")
    return dict(zip(names, map(statistics.median, zip(*samples))))
