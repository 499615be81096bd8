"""The ways round calls that Windows, macOS and some file systems lack, by imitating each."""

import errno
import mmap
import os
import sys
import types

import numpy as np
import pytest
from support import scenarios
from support.system_calls import System, failing, files_under

import pyjaxckpt as ckpt
from pyjaxckpt._storage import atomic

pytestmark = pytest.mark.core

TREE = {"big": np.arange(3 << 20, dtype="int32"), "many": [np.ones(n % 5) for n in range(1500)]}
NOT_ON_WINDOWS = {
    os: "O_TMPFILE O_DIRECTORY writev preadv pread pwrite sched_getaffinity register_at_fork"
    " fork getuid fchmod fdatasync posix_fadvise posix_fallocate sysconf",
    mmap: "MADV_HUGEPAGE MADV_DONTNEED MAP_PRIVATE MAP_ANONYMOUS MAP_SHARED PROT_READ",
}


def round_trip(folder):
    ckpt.save(folder / "a", 0)
    ckpt.save(folder / "a", TREE)
    assert files_under(folder) == ["a"]
    assert ckpt.dumps(ckpt.load(folder / "a")) == (folder / "a").read_bytes() == ckpt.dumps(TREE)


def pretend_platform(monkeypatch, name):
    monkeypatch.setattr(atomic, "sys", types.SimpleNamespace(platform=name))
    monkeypatch.setattr(atomic, "_sync_file_range", atomic._sync_file_range.__wrapped__)


def with_no_unix_call(folder):
    """In a new process, since the package is imported on first use."""
    for compress in (False, True):
        with ckpt.Manager(folder, keep_last=1) as run:
            run.save(int(compress), TREE, compress=compress)
        ckpt.verify(run.path())
        for options in ({}, {"mmap": True}):
            assert ckpt.dumps(run.load(**options)) == ckpt.dumps(TREE)
    assert run.steps() == [1] and "big" in repr(ckpt.info(run.path()))


@pytest.mark.slow
def test_with_no_unix_call(tmp_path):
    scenarios.finish([scenarios.start(__file__, tmp_path)])[0].check("with_no_unix_call")


@pytest.mark.parametrize("number", [errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL])
def test_a_file_system_with_no_nameless_files(tmp_path, monkeypatch, number):
    def hook(name, function, arguments):
        if name == "open" and arguments[1] & os.O_RDWR:
            raise OSError(number, os.strerror(number))
        return function(*arguments)

    system = System(hook).install(monkeypatch)
    round_trip(tmp_path)
    assert "link" not in system.calls


@pytest.mark.parametrize("number", [errno.EPERM, errno.EXDEV])
def test_a_file_system_with_no_links(tmp_path, monkeypatch, number):
    system = System(failing(number, "link")).install(monkeypatch)
    round_trip(tmp_path)
    assert "link" in system.calls


@pytest.mark.parametrize("refused", ["open", "fsync"])
def test_a_folder_that_cannot_be_synced(tmp_path, monkeypatch, refused):
    def hook(name, function, arguments):
        if name == refused == "open" and arguments[1] == os.O_RDONLY | os.O_DIRECTORY:
            faults.append(name)
            raise OSError(errno.EACCES, "it cannot be listed")
        if name == refused == "fsync" and os.path.isdir(arguments[0]):
            faults.append(name)
            raise OSError(errno.EINVAL, "it cannot be synced")
        return function(*arguments)

    faults = []
    System(hook).install(monkeypatch)
    round_trip(tmp_path)
    assert set(faults) == {refused}


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_flushes_the_drive(tmp_path, monkeypatch, is_supported):
    commands = []

    def control(fd, command):
        commands.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "not on this volume")

    pretend_platform(monkeypatch, "darwin")
    monkeypatch.setitem(sys.modules, "fcntl", types.SimpleNamespace(fcntl=control, F_FULLFSYNC=51))
    system = System(without=["O_TMPFILE"]).install(monkeypatch)
    round_trip(tmp_path)
    assert commands == [51] * 4  # the file and its folder, twice
    assert system.calls.count("fsync") == (0 if is_supported else 4)


@pytest.mark.parametrize("refusals", [2, 99])
def test_windows_waits_for_a_file_that_is_in_use(tmp_path, monkeypatch, refusals):
    def hook(name, function, arguments):
        if name == "replace":
            assert system.calls.count("open") == system.calls.count("close")  # as Windows requires
            if system.calls.count("replace") <= refusals:
                raise PermissionError(errno.EACCES, "Access is denied", arguments[0])
        return function(*arguments)

    ckpt.save(path := tmp_path / "a", "old")
    pretend_platform(monkeypatch, "win32")
    monkeypatch.setattr(atomic, "time", types.SimpleNamespace(sleep=lambda seconds: None))
    system = System(hook, NOT_ON_WINDOWS[os].split()).install(monkeypatch)
    if refusals == 2:
        ckpt.save(path, "new")
    else:
        with pytest.raises(PermissionError, match="Access is denied.*a'"):
            ckpt.save(path, "new")
    assert ckpt.load(path) == ("new" if refusals == 2 else "old")
    assert files_under(tmp_path) == ["a"]


def test_a_file_system_that_cannot_map(tmp_path, monkeypatch):
    ckpt.save(path := tmp_path / "a", {"w": np.arange(5)})

    def refuse(*arguments, **options):
        raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))

    monkeypatch.setattr(mmap, "mmap", refuse)
    assert ckpt.load(path, mmap=True)["w"].tolist() == [0, 1, 2, 3, 4]


if __name__ == "__main__":
    import jax

    jax.devices()  # JAX itself is still the build for this system
    for module, names in NOT_ON_WINDOWS.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None)
    scenarios.run([with_no_unix_call], sys.argv[1])
