"""Checks that need a process of their own, such as one with 8 devices, run many to a process.

A worker script runs its scenarios in order and records how each ended. Tests read the record.
"""

import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

TESTS = Path(__file__).parents[1]


def start(script, *arguments, devices=1, environment=None):
    paths = [str(TESTS), str(TESTS.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "XLA_FLAGS": "",
        "PYTHONPATH": os.pathsep.join(paths),
        "no_proxy": "127.0.0.1",
    }
    return subprocess.Popen(
        [sys.executable, str(script), *map(str, arguments)],
        env=os.environ | variables | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


class Outcome:
    def __init__(self, output, status):
        self.output, self.status = output, status
        lines = [line for line in output.splitlines() if line.startswith("scenario: ")]
        self.failures = dict(json.loads(line.removeprefix("scenario: ")) for line in lines)

    def check(self, name):
        assert name in self.failures, f"{name} did not finish:\n{self.output}"
        assert self.failures[name] is None, self.failures[name]


def finish(processes, timeout=300):
    try:
        return [Outcome(p.communicate(timeout=timeout)[0], p.returncode) for p in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run(scenarios, *arguments):
    """The worker's side."""
    for scenario in scenarios:
        failure = None
        try:
            scenario(*arguments)
        except BaseException:
            failure = traceback.format_exc()
        print("\nscenario:", json.dumps([scenario.__name__, failure]), flush=True)
