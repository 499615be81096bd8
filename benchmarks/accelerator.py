"""Arrays on a GPU or TPU: time beside the peers, and the host memory that a transfer takes."""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from . import memory, timing, workloads
from .contenders import COMPRESSED, FLOOR, MAKERS
from .workloads import MIB

CASES = {
    "2 GiB in 64 arrays": (64, 32 * MIB),
    "2 GiB in 1 array": (1, 2048 * MIB),
    workloads.SMALL: (10_000, 256),
}
NAMES = [name for name in MAKERS if name not in (COMPRESSED, FLOOR)]


def _tree(count: int, each_bytes: int) -> dict[str, jax.Array]:
    keys = (jax.random.key(i) for i in range(count))
    tree = {f"w{i}": jax.random.normal(key, (each_bytes // 4,)) for i, key in enumerate(keys)}
    return jax.block_until_ready(tree)


def measure(case: str, folder: Path, rounds: int) -> dict[str, dict[str, float]]:
    def host_memory(name: str) -> dict[str, float]:
        return memory.from_fresh_process(__name__, case, name, folder)

    results = timing.race(_tree(*CASES[case]), NAMES, folder, rounds)
    if case != workloads.SMALL:
        with ThreadPoolExecutor(len(NAMES)) as pool:
            for name, peaks in zip(NAMES, pool.map(host_memory, NAMES)):
                results[name] |= peaks
    return results


def _in_this_process(case: str, name: str, path: Path) -> dict[str, int]:
    contender = MAKERS[name]()
    memory.warm_up(contender, path)
    tree = _tree(*CASES[case])
    like = workloads.abstract(tree)
    saving = memory.peak_growth(contender.save, path, tree)
    loading = memory.peak_growth(contender.load, path, like)
    return {"host MiB to save": saving // MIB, "host MiB to load": loading // MIB}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[3]) as scratch:
        print(json.dumps(_in_this_process(sys.argv[1], sys.argv[2], Path(scratch, "memory.bin"))))
