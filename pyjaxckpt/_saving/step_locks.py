"""Whether a step is being written, for `Manager.clean`.

A writer locks one byte of the run's directory, at the offset of its step. That needs no file,
blocks nobody, and ends with the process however that dies. It is believed only on Linux, and on a
disk that no other machine can write to.
"""

import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._io import steps
from .._storage import atomic
from .._storage.base import Place
from .._storage.local import LocalPlace

try:
    import fcntl

    _HAS_LOCKS = sys.platform == "linux" and hasattr(fcntl, "F_OFD_SETLK")
except ImportError:
    _HAS_LOCKS = False

_UNSHARED = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


@contextmanager
def claiming(place: Place) -> Iterator[None]:
    """If the place is a step of a run, mark that as being written."""
    run, name = os.path.split(place.name)
    number = steps.number_of(name)
    descriptor = None
    if number is not None and _HAS_LOCKS and isinstance(place, LocalPlace):
        with atomic.errors_naming(place.name, run):
            atomic.make_folders(run)
            with suppress(PermissionError):  # a folder that can be written to but not listed
                descriptor = os.open(run, os.O_RDONLY)
    if number is None or descriptor is None:
        yield
        return
    try:
        with suppress(OSError):  # where locks fail, so does the question about them
            _ask(descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, number)
        yield
    finally:
        with suppress(OSError):  # closing is not enough, if a forked child has the descriptor
            _ask(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, number)
        with suppress(OSError):
            os.close(descriptor)


def is_claimed(run: Place, number: int) -> bool | None:
    """Whether a live process is writing the step. None if there is no telling."""
    if not _HAS_LOCKS or not isinstance(run, LocalPlace):
        return None
    try:
        descriptor = os.open(run.name, os.O_RDONLY)
        try:
            if _ask(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, number) != fcntl.F_UNLCK:
                return True
            return False if _file_system_of(descriptor) in _UNSHARED else None
        finally:
            os.close(descriptor)
    except OSError:
        return None


def _ask(descriptor: int, command: int, kind: int, offset: int) -> int:
    answer = fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0))
    return int(_FLOCK.unpack(answer)[0])


def _file_system_of(descriptor: int) -> str | None:
    with open(f"/proc/self/fdinfo/{descriptor}") as file:
        mount = re.search(r"mnt_id:\s*(\d+)", file.read())
    with open("/proc/self/mountinfo", errors="replace") as file:
        found = mount and re.search(rf"(?m)^{mount[1]} .* - (\S+) ", file.read())
    return found[1] if found else None
