"""Killed writers, rival writers, and readers during an overwrite. Also its own worker script."""

import gc
import itertools
import os
import random
import resource
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import scenarios
from support.forks import fork
from support.gate import Gate
from support.parts import write_parts
from support.system_calls import System, files_under

import pyjaxckpt as ckpt
from pyjaxckpt._io import checkpoint

pytestmark = pytest.mark.core


def tree(number, size=10_000):
    return {"number": number, "a": np.full(size, number), "b": np.full(size + number % 7, number)}


def number_in(loaded):
    assert (loaded["a"] == loaded["number"]).all() and (loaded["b"] == loaded["number"]).all()
    return loaded["number"]


def whole(path):
    ckpt.verify(path)
    return number_in(ckpt.load(path))


def write(way, folder, number):
    if way == "manager":
        with ckpt.Manager(folder, keep_last=1, collective=False) as run:
            run.save(number, tree(number))
    elif way == "save_async":
        ckpt.save_async(folder / "a", tree(number)).result()
    else:
        ckpt.save(folder / "a", tree(number))


def latest(way, folder):
    return whole(ckpt.Manager(folder).path() if way == "manager" else folder / "a")


def begin(way, folder):
    if way == "directory":
        write_parts(folder / "a", np.ones(3))
    write(way, folder, 0)


def forked(action, *arguments):
    if pid := fork():
        return pid
    try:
        action(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


WAYS = ["save", "save_async", "manager", "directory"]


def killed_at_random_moments(root):
    def write_for_ever(way, folder, first, pipe):
        for number in itertools.count(first):
            write(way, folder, number)
            os.write(pipe, b".")

    rng = random.Random(0)
    for way in WAYS:
        begin(way, folder := root / f"random-{way}")
        for stop in [signal.SIGKILL] * 10 + [signal.SIGTERM] * 2:
            before, (reading, writing) = latest(way, folder), os.pipe()
            pid = forked(write_for_ever, way, folder, before + 1, writing)
            os.close(writing)
            with open(reading, "rb") as pipe:
                reported = pipe.read(1)
                time.sleep(rng.random() * 0.03)
                os.kill(pid, stop)
                assert status_of(pid) == -stop
                reported += pipe.read()
            assert latest(way, folder) - before in (len(reported), len(reported) + 1)


def killed_before_each_call(root):
    def write_until(count, way, folder, number):
        def hook(name, function, arguments):
            if len(system.calls) > count:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments)

        system = System(hook).install(pytest.MonkeyPatch())
        write(way, folder, number)

    for way in WAYS:
        for count in range(100):
            begin(way, folder := root / f"calls-{way}-{count}")
            status = status_of(forked(write_until, count, way, folder, 1))
            assert latest(way, folder) in ((0, 1) if status else (1,))
            if not status:
                break
            assert status == -signal.SIGKILL
            write(way, folder, 2)
            assert latest(way, folder) == 2
        assert count > 8 and not status


def killed_halfway_leaves_no_file(root):
    def die(done, total):
        os.kill(os.getpid(), signal.SIGKILL)

    write("save", folder := root / "halfway", 1)
    assert status_of(forked(lambda: ckpt.save(folder / "a", tree(2), progress=die))) < 0
    assert whole(folder / "a") == 1
    assert files_under(folder) == ["a"] or not takes_nameless_files(folder)


def takes_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True


def a_real_limit_on_file_size(root):
    def write_too_much(way, folder):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match=f"File too large.*{folder.name}"):
            write(way, folder, 1)

    for way in WAYS:
        begin(way, folder := root / f"quota-{way}")
        files = files_under(folder)
        assert status_of(forked(write_too_much, way, folder)) == 0
        assert latest(way, folder) == 0 and files_under(folder) == files


def a_folder_that_is_read_only(root):
    def write_as_a_user(way, folder):
        os.chdir(folder)
        if os.getuid() == 0:  # root may write anywhere
            os.chroot(folder)
            os.setuid(65534)
        with pytest.raises(PermissionError, match=r"/(a|step-0+1\.jaxckpt)'"):
            write(way, Path.cwd(), 1)
        assert latest(way, Path.cwd()) == 0

    for way in WAYS[:3]:
        begin(way, folder := root / f"closed-{way}")
        folder.chmod(0o555)
        status = status_of(forked(write_as_a_user, way, folder))
        folder.chmod(0o755)
        assert status == 0


def rival_writers_and_a_reader(root):
    def write_many(way, folder, first):
        for number in range(first, first + 15):
            write(way, folder, number)

    for way in ("save", "directory"):
        begin(way, folder := root / f"rivals-{way}")
        running = {forked(write_many, way, folder, first) for first in (100, 200)}
        while running:
            number_in(ckpt.load(folder / "a"))
            for pid in list(running):
                ended, status = os.waitpid(pid, os.WNOHANG)
                assert status == 0
                running.discard(ended)
        assert whole(folder / "a") in (114, 214)
        assert way == "directory" or files_under(folder) == ["a"]


SCENARIOS = [
    killed_at_random_moments,
    killed_before_each_call,
    killed_halfway_leaves_no_file,
    a_real_limit_on_file_size,
    a_folder_that_is_read_only,
    rival_writers_and_a_reader,
]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return scenarios.finish([scenarios.start(__file__, tmp_path_factory.mktemp("kills"))])[0]


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
@pytest.mark.slow
def test_between_processes(outcome, name):
    outcome.check(name)


def test_the_writer_that_ends_last_wins(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        with Gate() as gate:
            slow = pool.submit(ckpt.save, tmp_path / "a", tree(1), progress=gate)
            assert gate.reached.wait(120)
            ckpt.save(tmp_path / "a", tree(2))
            assert whole(tmp_path / "a") == 2
        slow.result()
    assert whole(tmp_path / "a") == 1 and files_under(tmp_path) == ["a"]


def test_a_reader_keeps_the_file_that_it_opened(tmp_path):
    ckpt.save(path := tmp_path / "a", tree(1, size=6_000_000))
    mapped, overwrites = ckpt.load(path, mmap=True), []

    def overwrite(done, total):
        if not overwrites:
            overwrites.append(ckpt.save(path, tree(2)))

    assert number_in(ckpt.load(path, progress=overwrite)) == 1
    assert number_in(mapped) == 1 and whole(path) == 2


def test_a_reader_starts_again_if_its_parts_are_deleted(tmp_path, monkeypatch):
    write_parts(tmp_path, np.zeros(3))
    open_part = checkpoint.Checkpoint.part

    def overwrite_after_the_first(self, number):
        if number == 1:
            monkeypatch.undo()
            write_parts(tmp_path, np.ones(3))
        return open_part(self, number)

    monkeypatch.setattr(checkpoint.Checkpoint, "part", overwrite_after_the_first)
    assert ckpt.load(tmp_path)["w"].tolist() == [1, 1, 1]


def test_threads_leave_the_garbage_collector_on(monkeypatch):
    """One thread's pause ends just after another thread has seen it."""
    first, is_enabled = checkpoint.deferred_collection(), gc.isenabled
    first.__enter__()

    def look_and_lose_the_race():
        seen = is_enabled()
        ending = threading.Thread(target=first.__exit__, args=(None, None, None))
        ending.start()
        ending.join()
        return seen

    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", look_and_lose_the_race)
        with checkpoint.deferred_collection():
            pass
    assert gc.isenabled()


if __name__ == "__main__":
    scenarios.run(SCENARIOS, Path(sys.argv[1]))
