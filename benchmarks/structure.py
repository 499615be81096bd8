"""A real model with its optimiser, whose arrays are so small that only the structure costs."""

import itertools
import pickle
import random
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import equinox as eqx
import jax
import numpy as np
from flax import nnx

import pyjaxckpt as ckpt

from . import timing, training_states
from .training_states import STATES, nnx_state

_LOOP_STEPS = 4000
_PROCESS_ROUNDS = 5


def after_a_step(state: Any) -> Any:
    """New arrays in new objects, as a jitted step returns them."""
    return jax.tree.map(lambda x: jax.device_put(np.array(x)) if eqx.is_array(x) else x, state)


def measure(folder: Path, rounds: int) -> dict[str, dict[str, float]]:
    """For each library, median milliseconds."""
    return {
        name: _race(make(), folder / name, rounds) | _first_load(folder / name)
        for name, make in STATES.items()
    }


def _race(state: Any, folder: Path, rounds: int) -> dict[str, float]:
    manager, steps = ckpt.Manager(folder / "run", keep_last=1), itertools.count()
    ours, leaves, pickled = folder / "state.jaxckpt", folder / "state.eqx", folder / "state.pickle"
    manager.save(next(steps), state).result()
    ckpt.save(ours, state)
    eqx.tree_serialise_leaves(leaves, state)
    data = cloudpickle.dumps(state)
    pickled.write_bytes(data)
    turns: dict[str, Callable[[Any], Any]] = {
        "Manager.save holds": lambda tree: manager.save(next(steps), tree),
        "save": lambda tree: ckpt.save(ours, tree),
        "cloudpickle.dumps": cloudpickle.dumps,
        "load": lambda tree: ckpt.load(ours),
        "pickle.loads": lambda tree: pickle.loads(data),
        "load_into": lambda tree: ckpt.load_into(ours, tree),
        "tree_deserialise_leaves": lambda tree: eqx.tree_deserialise_leaves(leaves, tree),
    }
    samples: dict[str, list[float]] = {name: [] for name in turns}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(turns), len(turns)):
            samples[name].append(timing.timed(turns[name], after_a_step(state))[0])
            manager.wait()
    return {name: 1000 * statistics.median(seconds) for name, seconds in samples.items()}


def _first_load(folder: Path) -> dict[str, float]:
    """In a new process that has imported the model's libraries, as it must for either."""
    scripts = {
        "new process, load": "import pyjaxckpt; pyjaxckpt.load('state.jaxckpt')",
        "new process, pickle": "import pickle; pickle.load(open('state.pickle', 'rb'))",
    }
    start = f"import os, time, {training_states.__name__}; os.chdir({str(folder)!r})"
    samples: dict[str, list[float]] = {name: [] for name in scripts}
    for _ in range(_PROCESS_ROUNDS):  # in turns, so that a slow spell does not fall on one of them
        for name, script in scripts.items():
            timed = f"began = time.perf_counter(); {script}; print(time.perf_counter() - began)"
            printed = subprocess.check_output([sys.executable, "-c", f"{start}; {timed}"])
            samples[name].append(float(printed))
    return {name: 1000 * min(seconds) for name, seconds in samples.items()}


def loop_slowdown(folder: Path, rounds: int) -> dict[str, float]:
    """Milliseconds that one background save of the NNX state adds to a loop of jitted steps."""
    import orbax.checkpoint as ocp

    state, matrix = nnx_state(), np.eye(256, dtype=np.float32)
    step, steps = jax.jit(lambda x: x @ x), itertools.count()
    ours = ckpt.Manager(folder / "ours", keep_last=1)
    orbax = ocp.CheckpointManager(
        folder / "orbax", options=ocp.CheckpointManagerOptions(max_to_keep=1)
    )
    savers: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        "no save": (lambda: None, lambda: None),
        "pyjaxckpt": (lambda: ours.save(next(steps), state), ours.wait),
        "Orbax": (
            lambda: orbax.save(next(steps), args=ocp.args.StandardSave(nnx.state(state))),
            orbax.wait_until_finished,
        ),
    }

    def loop(start: Callable[[], Any], finish: Callable[[], Any]) -> None:
        start()
        for _ in range(_LOOP_STEPS):
            step(matrix).block_until_ready()
        finish()

    samples = [
        [timing.timed(loop, *saver)[0] for saver in savers.values()] for _ in range(rounds + 1)
    ]
    alone, *with_saves = (1000 * statistics.median(column) for column in zip(*samples[1:]))
    orbax.close()
    added = {f"added by {name}": total - alone for name, total in zip(list(savers)[1:], with_saves)}
    return {"the loop alone": alone, **added}
