"""Resident memory, with each figure from a process of its own. Linux only."""

import ctypes
import gc
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from pyjaxckpt._runtime import allocator

from . import timing, workloads
from .contenders import MAKERS, OURS, Contender
from .workloads import MIB


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def _trim_heap() -> None:
    """As in a new process, there is then no freed memory to reuse."""
    ctypes.CDLL(None).malloc_trim(0)


def resident() -> int:
    _trim_heap()
    return _status("VmRSS")


def peak_growth(action: Callable[..., Any], *arguments: Any) -> int:
    before = resident()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    action(*arguments)
    return _status("VmHWM") - before


def from_fresh_process(module: str, *arguments: str | Path) -> dict[str, float]:
    """The figures that `module` prints as its last line."""
    command = [sys.executable, "-m", module, *arguments]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def warm_up(contender: Contender, path: Path) -> None:
    """So that imports are not counted."""
    tiny = workloads.random_arrays(2, 256)
    contender.save(path, tiny)
    contender.load(path, workloads.abstract(tiny))
    timing.remove(path)


def measure(name: str, folder: Path) -> dict[str, float]:
    return from_fresh_process(__name__, name, folder)


def _fresh_load_seconds(contender: Contender, path: Path, like: Any) -> float:
    seconds = []
    for _ in range(5):
        gc.collect()
        _trim_heap()
        seconds.append(timing.timed(contender.load, path, like)[0])
    return statistics.median(seconds)


def _in_this_process(name: str, folder: Path) -> dict[str, float]:
    contender, path = MAKERS[name](), folder / "memory.bin"
    warm_up(contender, path)
    tree = workloads.WORKLOADS[workloads.LARGE]()
    size, like = workloads.payload(tree), workloads.abstract(tree)
    result = {
        "save": peak_growth(contender.save, path, tree) / size,
        "load": peak_growth(contender.load, path, like) / size,
    }
    result["seconds to load into fresh memory"] = _fresh_load_seconds(contender, path, like)
    if name == OURS:
        with mock.patch.object(allocator, "PAGED_FROM_BYTES", math.inf):
            result["the same, with no huge pages"] = _fresh_load_seconds(contender, path, like)
        tree = workloads.random_arrays(16, 4 * MIB) | {"small": workloads.random_arrays(500, 256)}
        sizes = []
        for _ in range(55):
            contender.save(path, tree)
            contender.load(path, None)
            sizes.append(_status("VmRSS"))
        result["growth over 50 rounds, MiB"] = (sizes[-1] - sizes[4]) / MIB
    timing.remove(path)
    return result


if __name__ == "__main__":
    print(json.dumps(_in_this_process(sys.argv[1], Path(sys.argv[2]))))
