"""Work that must grow in proportion to its size, each piece at two sizes, and the bytes it reads.

Run it by itself, since it needs 64 devices: python -m benchmarks.growth
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax
from flax import nnx

import pyjaxckpt as ckpt
from pyjaxckpt._arrays import transfers
from pyjaxckpt._cli.main import main

from . import timing

Job = Callable[[], Any]


def _layers(count: int) -> dict[str, Any]:
    return {f"layer{i}": {"w": np.ones(2), "b": np.ones(1)} for i in range(count)}


def each_subtree(times: int) -> Job:
    tree = _layers(100 * times)
    ckpt.save("f", tree)

    def job() -> None:
        with ckpt.Reader("f") as reader:
            for name in tree:
                reader.load(select=name)

    return job


class Block(nnx.Module):
    def __init__(self) -> None:
        self.w = nnx.Param(jax.numpy.ones(2))


def rename_with_an_optimiser(times: int) -> Job:
    model = nnx.List([Block() for _ in range(50 * times)])
    ckpt.save("f", [model, nnx.Optimizer(model, optax.adam(1.0), wrt=nnx.Param)])
    return lambda: ckpt.load("f", rename={(Block, "w"): "kernel"}, trust=[Block])


def a_table_of_patterns(times: int) -> Job:
    tree = _layers(50 * times)
    ckpt.save("f", {f"old{name}": layer for name, layer in tree.items()})
    table = {f"{name}.{{leaf}}": f"old{name}.{{leaf}}" for name in tree}
    return lambda: ckpt.load_into("f", tree, paths=table)


def a_table_on_nested_sharing(times: int) -> Job:
    """Its layers are each at 64 paths. A tree with vastly more paths than objects is refused."""
    tree: Any = _layers(3 * times)
    for _ in range(6):
        tree = [tree, tree]
    ckpt.save("f", {"shared": tree, "old": np.ones(1)})
    return lambda: ckpt.load_into("f", {"shared": tree, "new": np.ones(1)}, paths={"new": "old"})


def a_deep_tree(times: int) -> Job:
    tree: Any = None
    for _ in range(100 * times):
        tree = {"w": np.ones(1), "next": tree}
    return lambda: ckpt.loads(ckpt.dumps(tree))


CASES = (
    each_subtree,
    rename_with_an_optimiser,
    a_table_of_patterns,
    a_table_on_nested_sharing,
    a_deep_tree,
)


def _cost(job: Job) -> tuple[float, int]:
    seconds = min(timing.timed(job)[0] for _ in range(3))
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def growth() -> dict[str, dict[str, float]]:
    """Ten times the size, as a multiple of the time and of the memory."""
    results = {}
    for case in CASES:
        small, large = (_cost(case(times)) for times in (1, 10))
        results[case.__name__] = {"time": large[0] / small[0], "memory": large[1] / small[1]}
    return results


def _bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def _command(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(list(arguments))


def _through_slabs() -> None:
    """As an accelerator loads a large array, with the CPU standing in."""
    with (
        mock.patch.object(transfers, "has_accelerator", lambda: True),
        mock.patch.object(transfers, "is_in_accelerator_memory", lambda sharding: True),
        mock.patch.object(transfers, "WHOLE_BYTES", 0),
    ):
        ckpt.load("in", sharding=jax.sharding.SingleDeviceSharding(jax.devices()[0]))


# Each with the number of times that it needs the file.
JOBS: dict[str, tuple[Job, int]] = {
    "export": (lambda: _command("convert", "in", "out.safetensors", "--force"), 1),
    "cast": (lambda: ckpt.save("out", ckpt.load("in", arrays="lazy"), dtype="float16"), 1),
    "average": (lambda: ckpt.average(["in", "in"], "out.jaxckpt"), 2),
    "diff": (lambda: _command("diff", "in", "in"), 2),
    "slabs": (_through_slabs, 1),
}


def bytes_read() -> dict[str, dict[str, float]]:
    """For 128 MiB in 64 shards, as a multiple of the file."""
    values = np.ones((4096, 8192), "float32")
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (8, 8)), ("a", "b"))
    layouts = {"rows": [("a", "b")], "columns": [None, ("a", "b")], "tiles": ["a", "b"]}
    results: dict[str, dict[str, float]] = {name: {} for name in JOBS}
    for layout, spec in layouts.items():
        ckpt.save("in", {"w": jax.device_put(values, jax.NamedSharding(mesh, jax.P(*spec)))})
        for name, (job, needed) in JOBS.items():
            before = _bytes_read()
            job()
            results[name][layout] = (_bytes_read() - before) / needed / values.nbytes
    return results


def measure(folder: Path, rounds: int) -> dict[str, dict[str, float]]:
    printed = subprocess.check_output([sys.executable, "-m", __name__, folder])
    return dict(json.loads(printed))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 64)
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        os.chdir(scratch)
        print(json.dumps(bytes_read() | growth(), indent=1))
