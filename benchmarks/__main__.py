import argparse
import json
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax

from . import (
    accelerator,
    fingerprints,
    growth,
    incremental,
    memory,
    programs,
    report,
    scaling,
    structure,
    timing,
    weights,
    workloads,
)
from .contenders import COMPRESSED, MAKERS, MAPPED

ON_CPU = (
    "speed",
    "memory",
    "scaling",
    "growth",
    "background",
    "structure",
    "loop",
    "weights",
    "incremental",
    "programs",
    "fingerprints",
)
ON_ACCELERATOR = ("accelerator", "background")
_WHOLE_PARTS = {
    "background": scaling.background,
    "growth": growth.measure,
    "structure": structure.measure,
    "loop": structure.loop_slowdown,
    "weights": weights.measure,
    "incremental": lambda folder, rounds: incremental.measure(folder, min(rounds, 3)),
    "programs": programs.measure,
    "fingerprints": fingerprints.measure,
}


def run(part: str, folder: Path, rounds: int) -> Any:
    print(f"measuring {part}", file=sys.stderr)
    if part in _WHOLE_PARTS:
        return _WHOLE_PARTS[part](folder, rounds)
    if part == "memory":
        return {name: memory.measure(name, folder) for name in MAKERS if name != MAPPED}
    if part == "scaling":
        return {name: scaling.measure(name, folder, min(rounds, 3)) for name in scaling.CASES}
    if part == "accelerator":
        return {case: accelerator.measure(case, folder, rounds) for case in accelerator.CASES}
    results = {}
    for work, make in workloads.WORKLOADS.items():
        names = [COMPRESSED, "Orbax"] if work == workloads.GPT2 else list(MAKERS)
        results[work] = timing.race(make(), names, folder, rounds, cold=work == workloads.LARGE)
    return results


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # child processes share a GPU
    parts = ON_CPU if jax.default_backend() == "cpu" else ON_ACCELERATOR
    parser = argparse.ArgumentParser(description="Measure pyjaxckpt beside its peers.")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, default=Path("build"), help="on the disk to measure")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.folder.absolute()) as scratch:
        results = {part: run(part, Path(scratch), arguments.rounds) for part in arguments.only}
    device = jax.devices()[0].device_kind
    print(
        f"Python {platform.python_version()}, jax {jax.__version__} on {device},"
        f" {os.cpu_count()} cores, {platform.system()}. Median seconds of {arguments.rounds}.\n"
    )
    print(report.markdown(results))
    (arguments.folder / "benchmark.json").write_text(json.dumps(results, indent=1))
    if "speed" in results:
        report.chart(results["speed"], arguments.folder / "performance.png")


main()
