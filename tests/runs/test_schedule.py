import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support.gate import Gate
from support.system_calls import System

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


@pytest.fixture
def earlier_handler():
    calls = []
    handler = lambda *_: calls.append(1)
    original = signal.signal(signal.SIGTERM, handler)
    yield calls
    assert signal.signal(signal.SIGTERM, original) is handler


def due(manager, steps=range(1, 8)):
    return [step for step in steps if manager.should_save(step)]


def test_by_steps(tmp_path):
    assert due(ckpt.Manager(tmp_path, save_every=3), np.arange(8)) == [0, 3, 6]
    assert due(ckpt.Manager(tmp_path)) == [1, 2, 3, 4, 5, 6, 7]
    assert due(ckpt.Manager(tmp_path, read_only=True)) == []


def test_by_seconds_since_the_last_save(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 4.0 * step)
    monkeypatch.setattr("pyjaxckpt._runs.timer.time", clock)
    step = 0
    with ckpt.Manager(tmp_path, save_every_seconds=10, save_every=7) as manager:
        for step in range(1, 15):
            if manager.should_save(step):
                manager.save(step, step)
    assert manager.steps() == [3, 6, 7, 10, 13, 14]


def test_asking_neither_waits_nor_touches_the_disk(tmp_path, monkeypatch, earlier_handler):
    options = {"save_every": 100, "save_every_seconds": 1e6, "on_preemption": True}
    with ckpt.Manager(tmp_path, **options) as manager:
        with Gate() as gate, monkeypatch.context() as patch:
            manager.save(0, np.ones(3), progress=gate)
            assert gate.reached.wait(120)
            system = System().install(patch)
            assert (due(manager), manager.is_saving(), system.calls) == ([], True, [])
        manager.wait()
        assert not manager.is_saving()


@pytest.mark.parametrize("moment", ["before asking", "after asking"])
def test_a_preempted_loop_stops_on_a_saved_step(tmp_path, earlier_handler, moment):
    with ckpt.Manager(tmp_path, save_every=4, on_preemption=True) as manager:
        for step in range(1, 20):
            if (step, moment) == (6, "before asking"):
                signal.raise_signal(signal.SIGTERM)
            if manager.should_save(step):
                manager.save(step, step)
            if (step, moment) == (5, "after asking"):
                signal.raise_signal(signal.SIGTERM)
            if manager.preempted:
                break
    assert (step, manager.steps(), earlier_handler) == (6, [4, 6], [])


@pytest.mark.parametrize("passes_on", [False, True])
def test_a_handler_that_is_installed_later_shares_the_signal(tmp_path, earlier_handler, passes_on):
    heard, earlier = [], signal.getsignal(signal.SIGTERM)

    def later(*arguments):
        heard.append("later")
        if passes_on:
            replaced(*arguments)

    with ckpt.Manager(tmp_path, on_preemption=True) as manager:
        replaced = signal.signal(signal.SIGTERM, later)
        assert not manager.should_save(1)
        signal.raise_signal(signal.SIGTERM)
        assert manager.should_save(2) and manager.preempted
    assert heard == ["later"] and signal.getsignal(signal.SIGTERM) is later
    signal.signal(signal.SIGTERM, earlier)


def test_every_manager_hears_the_signal(tmp_path, earlier_handler):
    first, second = (ckpt.Manager(tmp_path / name, on_preemption=True) for name in "ab")
    with second:
        with first:
            assert due(first) == []
        signal.raise_signal(signal.SIGTERM)
        assert (first.preempted, second.preempted) == (False, True)
        with first:
            signal.raise_signal(signal.SIGTERM)
        assert first.should_save(8) and first.preempted
    signal.raise_signal(signal.SIGTERM)
    assert earlier_handler == [1]


def test_only_the_main_thread_can_listen(tmp_path):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="main thread"):
        pool.submit(ckpt.Manager, tmp_path, on_preemption=True).result()


def test_the_real_clock(tmp_path):
    manager = ckpt.Manager(tmp_path, save_every_seconds=0.01)
    time.sleep(0.02)
    assert due(manager, [1, 2]) == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"save_every": 0},
        {"save_every_seconds": float("nan")},
        {"save_every_seconds": "5m"},
        {"keep_every_seconds": -1},
        {"keep_unscored": True},
    ],
)
def test_bad_options(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ckpt.Manager(tmp_path, **options)
