"""Contenders in shuffled turns, within one run."""

import gc
import os
import random
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from . import workloads
from .contenders import MAKERS

SLOW_SECONDS = 10  # a contender that takes this long is measured once


def timed(action: Callable[..., Any], *arguments: Any, collect: bool = True) -> tuple[float, Any]:
    if collect:
        gc.collect()
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


def files(path: Path) -> list[Path]:
    return [entry for entry in (path, *path.rglob("*")) if entry.is_file()]


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()  # or the next contender's fsync would pay for this


def evict(path: Path) -> None:
    gc.collect()  # JAX lets go of a mapped file only now, and mapped pages cannot be evicted
    for file in files(path):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(path: Path) -> None:
    buffer = bytearray(1 << 20)
    for file in files(path):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def race(
    tree: Any, names: Iterable[str], folder: Path, rounds: int, *, cold: bool = False
) -> dict[str, dict[str, float]]:
    """For each contender, median seconds and the stored size as a share of the payload."""
    contenders = {name: MAKERS[name]() for name in names}
    like, path, shuffler = workloads.abstract(tree), folder / "saved.bin", random.Random(0)
    samples: Any = {name: defaultdict(list) for name in contenders}
    for _ in range(rounds):
        for name in shuffler.sample(list(contenders), len(contenders)):
            contender, record = contenders[name], samples[name]
            if sum(record["save"][:1] + record["load"][:1]) > SLOW_SECONDS:
                continue
            fresh = workloads.unfetched(tree)
            gc.collect()
            busy = time.process_time()
            record["save"].append(timed(contender.save, path, fresh, collect=False)[0])
            record["processor time to save"].append(time.process_time() - busy)
            record["size"].append(
                sum(f.stat().st_size for f in files(path)) / workloads.payload(tree)
            )
            warm(path)
            record["load"].append(timed(contender.load, path, like)[0])
            if cold:
                evict(path)
                record["cold load"].append(timed(contender.load, path, like)[0])
            remove(path)
    return {
        name: {what: statistics.median(values) for what, values in record.items()}
        for name, record in samples.items()
    }
