"""Random calls on a manager, some killed or interrupted, beside a model of what is on disk.

The file is also its own worker script. The trees are NumPy's, so a fork is safe there.
"""

import copy
import os
import random
import signal
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import scenarios
from support.interrupts import ctrl_c, signal_at
from support.system_calls import System

import pyjaxckpt as ckpt
from pyjaxckpt._saving import step_locks
from pyjaxckpt._storage import atomic

pytestmark = pytest.mark.core

SEEDS, CALLS = 4, 45


def tree(version):
    return {"frozen": np.arange(2000) + version // 7, "trained": np.full(5, version)}


class Machine:
    """`self.model` maps each step to its version, its local state and its metrics."""

    def __init__(self, folder, seed):
        self.folder, self.rng, self.model, self.version = folder, random.Random(seed), {}, 0
        self.rules = {
            "keep_last": self.rng.choice([1, 3, 4]),
            "keep_best": self.rng.choice([None, 2]),
            "keep_every": self.rng.choice([None, 4]),
        }
        self.is_incremental = seed % 2 == 1
        self.restart()

    def restart(self):
        options = {"metric": "loss", "incremental": self.is_incremental, **self.rules}
        self.manager = ckpt.Manager(self.folder, **options)

    def on_disk(self):
        reader, found = ckpt.Manager(self.folder, read_only=True), {}
        for step in reader.steps():
            loaded = reader.load(step)
            version = int(loaded["trained"][0])
            np.testing.assert_equal(loaded, tree(version))
            found[step] = [version, reader.load_local(step), reader.metrics(step)]
        return found

    def pruned(self, model, saved):
        scores = sorted((m["loss"], step) for step, (_, _, m) in model.items() if "loss" in m)
        kept = {saved, *sorted(model)[-self.rules["keep_last"] :]}
        kept |= {step for _, step in scores[: self.rules["keep_best"] or 0]}
        kept |= {step for step in model if self.rules["keep_every"] and step % 4 == 0}
        return {step: model[step] for step in kept}

    def choose(self):
        """A call, and the states that it passes through, of which the last is its result."""
        rng, model, manager = self.rng, copy.deepcopy(self.model), self.manager
        kinds = ["save"] * 6 + ["overwrite", "evaluate", "evaluate", "delete", "rewind", "clean"]
        kind = rng.choice(kinds) if model else "save"
        step = max(model, default=0) + rng.randint(1, 2) if kind == "save" else rng.choice([*model])
        metrics = {"loss": rng.random()}
        if kind == "clean":
            return manager.clean, [model]
        if kind == "evaluate":
            model[step][2] |= metrics
            return lambda: ckpt.Manager(self.folder).add_metrics(step, metrics), [model]
        if kind == "delete":
            del model[step]
            return lambda: manager.delete(step), [model]
        if kind == "rewind":
            cuts = sorted(later for later in model if later >= step)
            states = [{s: v for s, v in model.items() if not step < s <= cut} for cut in cuts]
            return lambda: manager.rewind(step), states
        self.version += 1
        is_a_file = kind == "overwrite" and os.path.isfile(manager.path(step))
        local = None if is_a_file else rng.choice([None, f"at {self.version}"])
        model[step] = [self.version, local, metrics]
        expired = sorted(model.keys() - self.pruned(model, step).keys())
        states = [
            {s: v for s, v in model.items() if s not in expired[:count]}
            for count in range(len(expired) + 1)
        ]
        options = {"metrics": metrics, "local": local, "overwrite": kind == "overwrite"}
        return lambda: (manager.save(step, tree(self.version), **options), manager.wait()), states

    def killed(self, call):
        """Whether a forked child died in the call."""
        count = self.rng.randrange(self.rng.choice([20, 150]))
        if pid := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert status in (0, -signal.SIGKILL)
            self.restart()
            return status != 0

        def hook(name, function, arguments):
            if len(system.calls) > count:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments)

        try:
            system = System(hook).install(pytest.MonkeyPatch())
            call()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def interrupted(self, call):
        with signal_at(
            self.rng.randrange(self.rng.choice([100, 700])), ctrl_c, "pyjaxckpt"
        ) as fired:
            call()
        self.manager.wait()
        return bool(fired)

    def undisturbed(self, call):
        call()
        return False

    def take_a_step(self):
        call, states = self.choose()
        way = self.rng.choice([self.killed, self.interrupted, self.undisturbed])
        was_cut_short = way(call)
        found = self.on_disk()
        assert found in ([self.model, *states] if was_cut_short else states[-1:]), (found, states)
        self.model = found
        return was_cut_short

    def check_that_clean_leaves_only_steps(self):
        self.manager.clean()
        assert self.on_disk() == self.model
        for step in self.model:
            self.manager.delete(step)
        assert [file for file in self.folder.rglob("*") if file.is_file()] == []


def the_disk_matches_the_model(root):
    cut_short = 0
    for seed in range(SEEDS):
        machine = Machine(root / str(seed), seed)
        cut_short += sum(machine.take_a_step() for _ in range(CALLS))
        machine.check_that_clean_leaves_only_steps()
    assert cut_short > SEEDS * CALLS / 5


def test_the_disk_matches_the_model(tmp_path):
    (outcome,) = scenarios.finish([scenarios.start(__file__, tmp_path)])
    outcome.check("the_disk_matches_the_model")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(already has step|fork)")
    atomic._sync = lambda fd: None  # a killed process loses nothing that it has written
    step_locks._file_system_of = lambda _: "ext4"
    SEEDS = int(sys.argv[2]) if sys.argv[2:] else SEEDS
    scenarios.run([the_disk_matches_the_model], Path(sys.argv[1]))
