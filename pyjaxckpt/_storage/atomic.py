"""Replace a local file atomically and durably."""

import ctypes
import errno
import functools
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .base import Buffer, Write

BINARY = getattr(os, "O_BINARY", 0)
MAX_BUFFERS = 1024  # IOV_MAX on Linux and macOS
_WRITE_BACK_BYTES = 8 << 20
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EBADF)


@contextmanager
def replace(path: str) -> Iterator[Write]:
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        _make_folders(folder)
        nameless = _open_nameless(folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        fd = os.open(temporary, flags, 0o666) if nameless is None else nameless
        try:
            yield _Appender(fd).write
            _sync(fd)
            if nameless is not None:
                _give_name(fd, temporary)
        finally:
            os.close(fd)
        os.replace(temporary, path)
        sync_folder(folder)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        ours = (None, temporary, folder)
        if isinstance(error, OSError) and error.errno and error.filename in ours:
            raise type(error)(error.errno, error.strerror, path) from error
        raise


def _open_nameless(folder: str) -> int | None:
    """A file with no name, which even a killed writer cannot leave behind."""
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir("/proc/self/fd"):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
            return None
        raise


def _give_name(fd: int, path: str) -> None:
    try:
        # Passing a directory, which an absolute source ignores, makes Python call linkat.
        os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error
    _sync(fd)  # the link count is part of the file


def _make_folders(folder: str) -> None:
    parent = os.path.dirname(folder)
    if os.path.exists(folder) or parent == folder:
        return
    _make_folders(parent)
    with suppress(FileExistsError):
        os.mkdir(folder)
    sync_folder(parent)


def _sync(fd: int) -> None:
    if sys.platform == "darwin":  # there, fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def sync_folder(folder: str) -> None:
    if not hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder
        return
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:  # a folder that can be written to but not listed
        return
    try:
        _sync(fd)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    finally:
        os.close(fd)


def advance(buffers: list[Buffer], count: int) -> list[Buffer]:
    """What is left of `buffers` after a read or write that moved `count` bytes."""
    for index, buffer in enumerate(buffers):
        if count < len(buffer):
            return [memoryview(buffer)[count:], *buffers[index + 1 :]]
        count -= len(buffer)
    return []


class _Appender:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._written = self._handed_over = 0

    def write(self, buffers: Sequence[Buffer]) -> None:
        for start in range(0, len(buffers), MAX_BUFFERS):
            rest = advance(list(buffers[start : start + MAX_BUFFERS]), 0)
            while rest:
                gather = hasattr(os, "writev")
                count = os.writev(self._fd, rest) if gather else os.write(self._fd, rest[0])
                if not count:
                    raise OSError(errno.EIO, "the file takes no more bytes")
                self._written += count
                rest = advance(rest, count)
        waiting = self._written - self._handed_over
        if waiting >= _WRITE_BACK_BYTES and (start_write_back := _sync_file_range()):
            # Only a hint, so that the disk works while we do: fsync reports any failure.
            start_write_back(self._fd, self._handed_over, waiting, 2)
            self._handed_over = self._written


@functools.cache
def _sync_file_range() -> Callable[[int, int, int, int], int] | None:
    if sys.platform != "linux":
        return None
    function = getattr(ctypes.CDLL(None), "sync_file_range", None)
    if function is not None:
        function.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
    return function
