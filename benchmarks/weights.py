"""Filling a model from safetensors, and the memory of averaging, editing and slicing."""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import pyjaxckpt as ckpt
from pyjaxckpt._storage.local import _FileSource

from . import memory, timing, workloads
from .contenders import MAKERS
from .workloads import MIB


def measure(folder: Path, rounds: int) -> dict[str, float]:
    results = {}
    for work in (workloads.LARGE, workloads.SMOL):
        tree, path = workloads.WORKLOADS[work](), folder / "model.safetensors"
        ckpt.save_arrays(path, tree)
        results[f"Fill {work} from safetensors, to its `load_file`"] = _race(
            path, workloads.abstract(tree), rounds
        )
    for case in _MEMORY_CASES:
        results |= memory.from_fresh_process(__name__, case, folder)
    return results


def _race(path: Path, like: Any, rounds: int) -> float:
    peer = MAKERS["safetensors"]()
    turns = (
        lambda: jax.block_until_ready(ckpt.load_into(path, like)),
        lambda: peer.load(path, like),
    )
    ours, theirs = zip(*([timing.timed(turn)[0] for turn in turns] for _ in range(rounds)))
    return statistics.median(ours) / statistics.median(theirs)


def _fill(folder: Path) -> dict[str, float]:
    path = folder / "model.safetensors"
    arrays = ckpt.info(path).arrays
    like = {name: jax.ShapeDtypeStruct(array.shape, array.dtype) for name, array in arrays.items()}
    peak = memory.peak_growth(ckpt.load_into, path, like)
    return {"Peak memory of filling SmolLM2, to payload": peak / ckpt.info(path).nbytes}


def _large_files(folder: Path) -> dict[str, float]:
    paths = [folder / f"{number}.jaxckpt" for number in range(3)]
    for number, path in enumerate(paths):
        row = np.arange(1024, dtype=np.float32) + number
        tree = {f"w{i}": np.broadcast_to(row, (8192, 1024)) for i in range(32)}
        ckpt.save(path, tree | {"table": np.broadcast_to(row, (MIB // 4, 1024))})

    def edit() -> None:
        with ckpt.Reader(paths[0]) as reader:
            tree = reader.load(arrays="lazy", stand_ins=True)
            tree["w0"] = 2 * np.asarray(tree["w0"])
            ckpt.save(folder / "out.jaxckpt", tree)

    results = {
        "MiB to average three 2 GiB checkpoints": memory.peak_growth(
            ckpt.average, paths, folder / "out.jaxckpt"
        )
        / MIB,
        "MiB to edit one of them lazily": memory.peak_growth(edit) / MIB,
        "Blocks read for one row of a 1 GiB array": _bytes_for_a_row(paths[0]) / (2 * MIB),
    }
    for path in (*paths, folder / "out.jaxckpt"):
        timing.remove(path)
    return results


def _bytes_for_a_row(path: Path) -> int:
    counting = mock.patch.object(
        _FileSource, "read_into", autospec=True, side_effect=_FileSource.read_into
    )
    with ckpt.Reader(path) as reader, counting as reads:
        reader["table"][123_456]
    return sum(len(buffer) for call in reads.call_args_list for buffer in call.args[2])


_MEMORY_CASES: dict[str, Callable[[Path], dict[str, float]]] = {
    "fill": _fill,
    "large": _large_files,
}

if __name__ == "__main__":
    ckpt.loads(ckpt.dumps(jax.numpy.ones(1)))  # so that imports are not counted
    print(json.dumps(_MEMORY_CASES[sys.argv[1]](Path(sys.argv[2]))))
