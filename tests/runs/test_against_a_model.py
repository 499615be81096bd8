"""Random calls on a manager, some of them cut short, beside a model of what the run should hold.

The file is also its own worker script. The trees are NumPy's, so a fork is safe there. To search
further, give it an empty folder, a kind of store, a first seed and a number of seeds:

    PYTHONPATH=tests python tests/runs/test_against_a_model.py FOLDER disk 100 200
"""

import collections
import contextlib
import dataclasses
import itertools
import os
import random
import shutil
import signal
import sys
import time
import traceback
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import scenarios
from support.forks import fork
from support.gate import Gate, disk_full
from support.interrupts import ctrl_c, signal_at
from support.run_model import Held, Rules, states_of_rewinding, without
from support.system_calls import System

import pyjaxckpt as ckpt
from pyjaxckpt._runs import saver
from pyjaxckpt._saving import step_locks
from pyjaxckpt._storage import atomic

CALLS = 50
MOST_STEPS = 14  # past this, a manager lists the run less often, and may keep more than it must
SEEDS = {"disk": 4, "bucket": 1}


def tree(version):
    return {"frozen": np.arange(2000) + version // 7, "trained": np.full(5, version)}


class Machine:
    """Each operation returns a call, and the states that it passes through."""

    OPERATIONS = (
        *["save"] * 6,
        *("overwrite", "retry", "race", "save_behind", "evaluate", "evaluate"),
        *("delete", "rewind", "clean", "reopen", "copy"),
    )

    def __init__(self, root, seed, options):
        self.root, self.options, self.rng = root, options, random.Random(seed)
        self.rules, self.is_incremental = Rules.drawn(self.rng), seed % 2 == 1
        self.steps, self.times, self.version, self.copies = {}, {}, 0, 0
        clock = {"time": lambda: float(self.version), "monotonic": time.monotonic}
        saver.time = types.SimpleNamespace(**clock)
        self.reader = self.opened(read_only=True)
        self.restart()

    def opened(self, **options):
        return ckpt.Manager(f"{self.root}/{self.copies}", storage_options=self.options, **options)

    def trainer(self):
        rules = dataclasses.asdict(self.rules) | {"metric": "loss"}
        for name in self.rng.choice([[], ["mode"], ["metric", "mode"]]) if self.steps else ():
            del rules[name]  # the run remembers it
        return self.opened(incremental=self.is_incremental, **rules)

    def restart(self):
        self.manager = self.trainer()

    def stored(self):
        """As a second reader sees it, which has been looking on since the run began."""
        found = {}
        for step in self.reader.steps():
            loaded = self.reader.load(step)
            version = int(loaded["trained"][0])
            np.testing.assert_equal(loaded, tree(version))
            found[step] = Held(version, self.reader.load_local(step), self.reader.metrics(step))
        assert self.reader.best_step() == next(iter(self.rules.ranked(found)), None)
        return found

    def some_step(self):
        return self.rng.choice([*self.steps])

    def next_save(self, step=None, may_be_directory=True):
        """Returns `save` with its arguments, and the states."""
        self.version += 1
        if step is None:
            step = max(self.steps, default=0) + self.rng.randint(1, 2)
            self.times[step] = self.version
        local = self.rng.choice([None, f"at {self.version}"]) if may_be_directory else None
        held = Held(self.version, local, {"loss": self.rng.random()})

        def save(manager, version=held.version, **options):
            return manager.save(step, tree(version), metrics=held.metrics, local=local, **options)

        return save, self.rules.states_after_saving(self.steps | {step: held}, step, self.times)

    def save(self):
        save, states = self.next_save()
        return lambda: (save(self.manager), self.manager.wait()), states

    def overwrite(self):
        step = self.some_step()
        save, states = self.next_save(step, not self.is_a_file(step))
        return lambda: save(self.manager, overwrite=True).result(), states

    def retry(self):
        save, states = self.next_save()

        def call():
            with pytest.raises(OSError):
                save(self.manager, progress=disk_full).result()
            save(self.manager).result()

        return call, states

    def race(self):
        save, states = self.next_save()
        rival = self.trainer()
        with Gate() as gate:
            first, second = save(self.manager, progress=gate), save(rival, version=-1)
        assert isinstance(second.exception(), ckpt.StepExistsError)
        first.result()
        return None, states

    def save_behind(self):
        for free in sorted({*range(max(self.steps))} - self.steps.keys())[-1:]:
            with pytest.raises(ckpt.CheckpointError, match="rewind"):
                self.manager.save(free, tree(-1))
        return None, [self.steps]

    def evaluate(self):
        step, metrics = self.some_step(), {"loss": self.rng.random()}
        after = self.steps | {step: self.steps[step]._replace(metrics=metrics)}
        return lambda: self.opened().add_metrics(step, metrics), [after]

    def delete(self):
        step = self.some_step()
        return lambda: self.manager.delete(step), [without(self.steps, [step])]

    def rewind(self):
        step = self.some_step()
        return lambda: self.manager.rewind(step), states_of_rewinding(self.steps, step)

    def clean(self):
        return lambda: self.manager.clean(older_than=0), [self.steps]

    def reopen(self):
        self.restart()
        return None, [self.steps]

    def copy(self):
        """The run goes on in a plain copy, whose files all have one time and share nothing."""
        self.copy_files(self.copies, self.copies + 1)
        self.copies += 1
        self.reader = self.opened(read_only=True)
        return self.reopen()

    def undisturbed(self, call):
        call()
        return False

    def take_a_step(self):
        name = self.rng.choice(self.OPERATIONS) if self.steps else "save"
        name = "rewind" if len(self.steps) > MOST_STEPS else name
        call, states = getattr(self, name)()
        way = self.rng.choice([*self.mishaps(), self.undisturbed])
        was_cut_short = call is not None and way(call)
        found = self.stored()
        allowed = [self.steps, *states] if was_cut_short else states[-1:]
        assert found in allowed, (name, way.__name__, found, allowed)
        self.steps = found
        if way == self.killed or not found:
            self.restart()
        return [name, *[way.__name__] * was_cut_short]

    def check_that_clean_leaves_only_steps(self):
        self.manager.clean(older_than=0)
        assert self.stored() == self.steps
        for step in self.steps:
            self.manager.delete(step)
        assert self.all_files() == []


class OnDisk(Machine):
    def mishaps(self):
        return self.killed, self.interrupted

    def is_a_file(self, step):
        return os.path.isfile(self.reader.path(step))

    def all_files(self):
        return [file for file in Path(self.root, str(self.copies)).rglob("*") if file.is_file()]

    def copy_files(self, old, new):
        shutil.copytree(f"{self.root}/{old}", f"{self.root}/{new}", copy_function=shutil.copy)

    def killed(self, call):
        """Whether a forked child died in the call."""
        count = self.rng.randrange(self.rng.choice([20, 150]))
        if pid := fork():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert status in (0, -signal.SIGKILL)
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
        point = self.rng.randrange(self.rng.choice([100, 700]))
        with signal_at(point, ctrl_c, "pyjaxckpt") as fired:
            call()
        try:
            self.manager.wait()
        except OSError as error:  # the failure that a retry had yet to catch
            assert fired and "No space" in str(error)
        return bool(fired)


class InBucket(Machine):
    def __init__(self, store, seed):
        self.server = store.server
        super().__init__(store.url(str(seed)), seed, store.options)

    def mishaps(self):
        return self.killed, self.reply_lost

    def prefix(self, copies):
        return f"{self.root.removeprefix('gs://bucket/')}/{copies}/"

    def is_a_file(self, step):
        return self.reader.path(step).removeprefix("gs://bucket/") in self.server.objects

    def all_files(self):
        return [key for key in self.server.objects if key.startswith(self.prefix(self.copies))]

    def copy_files(self, old, new):
        for key in self.all_files():
            copy = self.prefix(new) + key.removeprefix(self.prefix(old))
            self.server.put(copy, self.server.objects[key].data)

    def with_faults(self, call, hook, is_faulty):
        counter, fired = itertools.count(), []

        def fault(request):
            if is_faulty(next(counter)):
                fired.append(request)
                return 403 if hook == "before" else 503

        setattr(self.server, hook, fault)
        try:
            call()
        except (OSError, ckpt.CheckpointError):
            assert fired
            return True
        finally:
            with contextlib.suppress(OSError):
                self.manager.wait()
            self.server.heal()
        return bool(fired) and hook == "before"

    def killed(self, call):
        """To a store, a dead writer is one from which no further request arrives."""
        last = self.rng.randrange(self.rng.choice([10, 60]))
        return self.with_faults(call, "before", lambda number: number >= last)

    def reply_lost(self, call):
        lost = self.rng.randrange(30)
        return self.with_faults(call, "after", lambda number: number == lost)


def machines(folder, kind, seeds):
    if kind == "disk":
        yield from (OnDisk(folder / str(seed), seed, None) for seed in seeds)
        return
    from support import stores

    with pytest.MonkeyPatch.context() as patch:
        stores.keep_to_this_machine(patch)
        stores.make_small_and_quick(patch)
        store = stores.open_gcs(patch, folder)
        store.server.page_size = 20
        for seed in seeds:
            yield InBucket(store, seed)
            store.server.objects.clear()
            store.server.requests.clear()


def the_run_matches_the_model(folder, kind, seeds):
    counts = collections.Counter()
    for seed, machine in zip(seeds, machines(folder, kind, seeds)):
        print("seed", seed)
        for _ in range(CALLS):
            counts.update(machine.take_a_step())
        machine.check_that_clean_leaves_only_steps()
    print(dict(counts))
    assert counts["killed"] > len(seeds) * CALLS / 20


@pytest.mark.parametrize("kind", [pytest.param("disk", marks=pytest.mark.core), "bucket"])
@pytest.mark.slow
def test_the_run_matches_the_model(tmp_path, kind):
    (outcome,) = scenarios.finish([scenarios.start(__file__, tmp_path, kind, 0, SEEDS[kind])])
    outcome.check("the_run_matches_the_model")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(could not be deleted|old version remain|fork)")
    atomic._sync = lambda fd: None  # a killed process loses nothing that it has written
    step_locks._file_system_of = lambda _: "ext4"
    folder, kind, first, count = sys.argv[1:]
    seeds = range(int(first), int(first) + int(count))
    scenarios.run([the_run_matches_the_model], Path(folder), kind, seeds)
