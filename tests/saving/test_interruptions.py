"""Signals, forks and exits during background saves. The file is also its own worker script."""

import faulthandler
import itertools
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from jax._src import xla_bridge
from support import scenarios
from support.gate import Gate
from support.interrupts import ctrl_c, signal_at

import pyjaxckpt as ckpt
from pyjaxckpt._storage import atomic, background
from pyjaxckpt._storage.local import LocalPlace

pytestmark = pytest.mark.core


def ctrl_c_anywhere_leaves_the_queue_working(folder):
    manager = ckpt.Manager(folder / "interrupted", keep_last=1)
    for point in itertools.count():
        with signal_at(point, ctrl_c, "_saving", "_storage/background") as fired:
            ckpt.save_async(folder / "a", point).result()
            manager.save(2 * point, point)
            manager.wait()
        manager.save(2 * point + 1, point)
        assert manager.steps() == [2 * point + 1]
        if not fired:
            break
    assert point > 50


def a_signal_handler_can_save_anywhere(folder):
    for point in itertools.count():
        manager = ckpt.Manager(folder / f"handled-{point}")
        slow = lambda *_: time.sleep(0.002)
        handler = lambda: manager.save(1, np.ones(2), overwrite=True, progress=slow)  # noqa: B023
        expected = {0}
        with manager, signal_at(point, handler, "background") as fired:
            try:
                manager.save(0, 0)
            except ckpt.CheckpointError as error:  # the handler's later step came first
                assert error.code == "step-behind"
                expected = set()
            manager.wait()
        assert set(ckpt.Manager(folder / f"handled-{point}").steps()) == expected | {
            *[1] * len(fired)
        }
        if not fired:
            break
    assert point > 10


def a_real_signal_during_a_wait(folder):
    manager, slow = ckpt.Manager(folder / "signalled"), lambda *_: time.sleep(0.1)
    earlier = signal.signal(signal.SIGUSR1, lambda *_: manager.save(3, np.ones(3), progress=slow))
    with manager:
        manager.save(
            2, np.ones(3), progress=lambda *_: (os.kill(os.getpid(), signal.SIGUSR1), slow())
        )
    signal.signal(signal.SIGUSR1, earlier)
    assert ckpt.Manager(folder / "signalled").steps() == [2, 3]


def a_forked_child_does_not_wait_for_its_parent(folder):
    with ckpt.Manager(folder / "forked", on_preemption=True) as manager, Gate() as gate:
        manager.save(1, 1)
        future = manager.save(2, np.ones(3), progress=gate)
        assert gate.reached.wait(120)
        threading.Thread(target=manager.save, args=(4, 4)).start()  # which holds the lock
        time.sleep(0.02)
        if not (pid := os.fork()):
            signal.alarm(60)
            manager.save(3, 3)
            seen = manager.steps(), manager.is_saving(), future.exception().code
            if seen == ([1, 3], False, "forked"):
                signal.raise_signal(signal.SIGTERM)  # which must not be handled here
            os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGTERM
    background.wait_for(LocalPlace(str(folder)), and_within=True)


def no_backend_is_started(folder):
    tree = {"lr": 0.1, "a": np.ones(3)}
    ckpt.loads(ckpt.dumps(tree))
    ckpt.save(folder / "together", tree, collective=True)
    options = {"incremental": True, "on_preemption": True, "save_every_seconds": 1, "keep_last": 1}
    with ckpt.Manager(folder / "plain", **options) as manager:
        for step in (1, 2):
            manager.should_save(step)
            manager.save(step, tree, local=tree, metrics={"loss": 1})
        manager.rewind(2)
        assert manager.load()["lr"] == manager.load_local()["lr"]
    assert not xla_bridge.backends_are_initialized()


SCENARIOS = [
    ctrl_c_anywhere_leaves_the_queue_working,
    a_signal_handler_can_save_anywhere,
    a_real_signal_during_a_wait,
    a_forked_child_does_not_wait_for_its_parent,
    no_backend_is_started,
]


def end_while_saving(path, interrupts):
    def interrupt(done, total):
        while not background._queue.is_exiting:
            time.sleep(0.01)
        for _ in range(interrupts):
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1 if interrupts == 1 else 60)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    ckpt.save_async(path, np.ones(3), progress=interrupt)


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    return folder, scenarios.finish([scenarios.start(__file__, folder)])[0]


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_in_a_process_of_its_own(worker, name):
    worker[1].check(name)


def test_one_ctrl_c_at_exit_loses_nothing(worker):
    folder, outcome = worker
    assert f"still saving {folder / 'once'}" in outcome.output
    assert ckpt.load(folder / "once").sum() == 3


def test_a_second_gives_up_and_says_so(worker):
    folder, outcome = worker
    assert f"gave up the save to {folder / 'twice'}" in outcome.output
    assert outcome.status == 130 and not (folder / "twice").exists()


if __name__ == "__main__":
    root = Path(sys.argv[1])
    atomic._sync = lambda fd: None
    faulthandler.dump_traceback_later(200, exit=True)
    scenarios.run(SCENARIOS, root)
    faulthandler.cancel_dump_traceback_later()
    if child := os.fork():
        os.waitpid(child, 0)
    end_while_saving(*((root / "twice", 2) if child else (root / "once", 1)))
