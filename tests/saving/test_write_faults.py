"""Whatever goes wrong in a save, the old or the new checkpoint is whole."""

import errno
import itertools
import os
import shutil
import stat

import numpy as np
import pytest
from support.parts import write_parts
from support.system_calls import System, failing, files_under

import pyjaxckpt as ckpt
from pyjaxckpt._storage import atomic

pytestmark = pytest.mark.core

OLD, NEW = ({"w": np.full((6, 100), value, "int32")} for value in (1, 2))
STEP = "step-00000001.jaxckpt"


def save(path, tree):
    ckpt.save(path, tree)


def save_async(path, tree):
    ckpt.save_async(path, tree).result()


def manager(path, tree):
    with ckpt.Manager(path.parent) as run:
        run.save(1, tree, overwrite=True)


def version(path):
    if not path.exists():
        return None
    ckpt.verify(path)
    (value,) = np.unique(ckpt.load(path)["w"])
    return value


class Fault:
    """Raises in place of one call, or just after it, as a signal would."""

    def __init__(self, number, kind):
        self._countdown, self._kind, self.call = number, kind, None

    def __call__(self, name, function, arguments):
        self._countdown -= 1
        if self._countdown != -1:
            return function(*arguments)
        self.call = name
        if self._kind == "ctrl-c" or name == "close":  # a failed close still closes
            result = function(*arguments)
            if name == "open":
                os.close(result)
        if self._kind == "ctrl-c":
            raise KeyboardInterrupt
        named = [argument for argument in arguments[:1] if isinstance(argument, str)]
        raise OSError(self._kind, os.strerror(self._kind), *named)


def each_fault(monkeypatch, kind, prepare, action, without=()):
    """Runs `action` once for each of its calls, and yields the error that came out, or None."""
    for number in itertools.count():
        prepare()
        fault, error = Fault(number, kind), None
        with monkeypatch.context() as patch:
            System(fault, without).install(patch)
            try:
                action()
            except (OSError, KeyboardInterrupt) as caught:
                error = caught
        if fault.call is None:
            assert error is None and number > 6
            return
        if kind == "ctrl-c":
            assert isinstance(error, KeyboardInterrupt) or fault.call in ("stat", "scandir")
        elif error is None:  # it had a way round, which is never so for the data
            assert fault.call not in ("write", "writev", "fsync", "replace")
        else:  # a directory that cannot be looked at is taken for a file
            assert error.errno == kind or (fault.call, error.errno) == ("stat", errno.EISDIR)
            assert error.filename
        yield error


KINDS = pytest.mark.parametrize(
    "kind",
    [errno.ENOSPC, errno.EIO, errno.EACCES, "ctrl-c"],
    ids=["full", "io", "denied", "ctrl-c"],
)


@KINDS
@pytest.mark.parametrize("write", [save, save_async, manager])
@pytest.mark.parametrize("without", [(), ("O_TMPFILE", "writev")], ids=["linux", "portable"])
@pytest.mark.parametrize("before", [None, 1], ids=["first", "overwrite"])
@pytest.mark.slow
def test_each_call_fails_in_turn(tmp_path, monkeypatch, kind, write, without, before):
    path = tmp_path / "run" / STEP

    def prepare():
        shutil.rmtree(path.parent, ignore_errors=True)
        if before:
            write(path, OLD)

    seen = set()
    for error in each_fault(monkeypatch, kind, prepare, lambda: write(path, NEW), without):
        seen.add(now := version(path))
        assert now in ((before, 2) if error else (2,))
        assert files_under(path.parent) == ([STEP] if now else [])
        assert ".tmp" not in str(error)
        write(path, NEW)
        assert version(path) == 2
    assert before in seen


@KINDS
@pytest.mark.filterwarnings("ignore:.*parts of its old version remain")
def test_each_call_fails_in_turn_over_a_directory(tmp_path, monkeypatch, kind):
    path = tmp_path / "parts"

    def prepare():
        shutil.rmtree(path, ignore_errors=True)
        write_parts(path, OLD["w"], count=1)

    for error in each_fault(monkeypatch, kind, prepare, lambda: save(path, NEW)):
        assert (now := version(path)) in ((1, 2) if error else (2,))
        assert now == 2 or len(files_under(path)) == 2
        save(path, NEW)
        assert version(path) == 2


@KINDS
@pytest.mark.filterwarnings("ignore:.*older steps could not be deleted")
def test_a_manager_deletes_nothing_for_a_failed_save(tmp_path, monkeypatch, kind):
    def prepare():
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        manager(tmp_path / "run" / STEP, OLD)

    def next_step():
        with ckpt.Manager(tmp_path / "run", keep_last=1) as run:
            run.save(2, NEW)

    for error in each_fault(monkeypatch, kind, prepare, next_step):
        with ckpt.Manager(tmp_path / "run", keep_last=1) as run:
            assert run.latest_step() in ((1, 2) if error else (2,))
            assert run.load()["w"][0, 0] == run.latest_step()
            run.save(3, NEW)
            assert run.steps() == [3]


@pytest.mark.parametrize("without", [(), ("writev",)])
def test_short_writes_and_reads(tmp_path, monkeypatch, without):
    def a_little(name, function, arguments):
        if name == "write":
            return function(arguments[0], arguments[1][:37])
        if name in ("writev", "preadv"):
            return function(arguments[0], [memoryview(arguments[1][0])[:37]], *arguments[2:])
        return function(*arguments)

    tree = [np.arange(n) for n in range(30)]
    System(a_little, without).install(monkeypatch)
    save(tmp_path / "a", tree)
    assert (tmp_path / "a").read_bytes() == ckpt.dumps(tree)
    assert ckpt.dumps(ckpt.load(tmp_path / "a")) == ckpt.dumps(tree)


def test_a_write_that_makes_no_progress(tmp_path, monkeypatch):
    System(lambda name, call, given: 0 if "write" in name else call(*given)).install(monkeypatch)
    with pytest.raises(OSError, match="takes no more bytes"):
        save(tmp_path / "a", NEW)
    assert files_under(tmp_path) == []


def test_a_read_error_names_the_file(tmp_path, monkeypatch):
    save(path := tmp_path / "a", NEW)
    System(failing(errno.EIO, "preadv")).install(monkeypatch)
    monkeypatch.setattr(os, "preadv", None, raising=False)
    with pytest.raises(OSError) as caught:
        ckpt.load(path)
    assert (caught.value.errno, caught.value.filename) == (errno.EIO, str(path))


@pytest.mark.parametrize("without", [(), ("O_TMPFILE",)])
def test_the_data_is_synced_before_the_rename_and_the_folders_after(tmp_path, monkeypatch, without):
    events = []

    def record(name, function, arguments):
        if "write" in name or name == "replace":
            events.append(name.removesuffix("v"))
        return function(*arguments)

    System(record, without).install(monkeypatch)
    monkeypatch.setattr(atomic, "_sync", lambda fd: events.append(os.fstat(fd).st_ino))
    save(path := tmp_path / "new" / "a", NEW)
    root, folder, file = (place.stat().st_ino for place in (tmp_path, path.parent, path))
    order = [event for event, _ in itertools.groupby(events)]
    assert order[:4] == [root, "write", file, "replace"] and order[-1] == folder


@pytest.mark.parametrize("without", [(), ("O_TMPFILE",)])
@pytest.mark.parametrize("mask", [0o022, 0o002, 0o077])
def test_a_file_gets_the_permissions_of_any_new_file(tmp_path, monkeypatch, mask, without):
    System(without=without).install(monkeypatch)
    before = os.umask(mask)
    try:
        save(path := tmp_path / "new" / "a", NEW)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o666 & ~mask
    assert stat.S_IMODE(path.parent.stat().st_mode) & 0o777 == 0o777 & ~mask


@pytest.mark.parametrize("write", [save, save_async, manager])
def test_a_refused_tree_touches_nothing(tmp_path, write):
    write(path := tmp_path / STEP, OLD)
    with pytest.raises(ckpt.UnsupportedError, match="later"):
        write(path, {**NEW, "later": (x for x in [])})
    assert version(path) == 1 and files_under(tmp_path) == [STEP]
