"""Replace a local file atomically and durably."""

import ctypes
import errno
import functools
import os
import secrets
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from . import direct
from .base import Buffer, Write

BINARY = getattr(os, "O_BINARY", 0)
MAX_BUFFERS = 1024  # IOV_MAX on Linux and macOS
_WRITE_BACK_BYTES = 8 << 20
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EBADF)
_CANNOT_RENAME = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_CANNOT_LINK = (errno.EPERM, errno.EACCES, errno.ENOENT, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS)


@contextmanager
def replace(
    path: str, expected_bytes: int = 0, like: str = "", is_exclusive: bool = False
) -> Iterator[Write]:
    """The file gets the permissions of the one that it replaces, or else those of `like`."""
    publish = _rename_unless_taken if is_exclusive else _rename
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(8)}.tmp")
    with errors_naming(path, temporary, folder):
        try:
            make_folders(folder)
            earlier = _regular_file(path) or _regular_file(like)
            nameless = _open_nameless(folder)
            if nameless is None:
                with (
                    _appending(_open_new(temporary, earlier)) as file,
                    file.writing(expected_bytes) as write,
                ):
                    yield write
                publish(temporary, path)
            else:
                with _appending(nameless) as file:  # its closing sync is for the link count
                    _copy_permissions(nameless, earlier)
                    with file.writing(expected_bytes) as write:
                        yield write
                    _sync(nameless)  # nothing slow comes between the two names
                    _give_name(nameless, temporary, earlier)
                    publish(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        sync_folder(folder)


@contextmanager
def errors_naming(path: str, *instead_of: str) -> Iterator[None]:
    """Make the system's errors name the file that the caller knows."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, *instead_of):
            raise OSError(error.errno, error.strerror, path) from error
        raise


@contextmanager
def _appending(fd: int) -> Iterator["_Appender"]:
    try:
        yield _Appender(fd)
        _sync(fd)
    finally:
        os.close(fd)


def _regular_file(path: str) -> os.stat_result | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found if stat.S_ISREG(found.st_mode) else None
    return None


def _open_new(path: str, earlier: os.stat_result | None) -> int:
    # Private at first, since whoever opens it before it has its permissions could read it all.
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o600 if earlier else 0o666)
    _copy_permissions(fd, earlier)
    return fd


def _copy_permissions(fd: int, earlier: os.stat_result | None) -> None:
    if earlier is None or sys.platform == "win32":  # which takes them from the folder
        return
    mode = stat.S_IMODE(earlier.st_mode) & 0o777
    with suppress(OSError):  # only root may give a file away
        os.fchown(fd, earlier.st_uid, -1)
    try:
        os.fchown(fd, -1, earlier.st_gid)
    except OSError:  # the new file's group must not gain what was meant for another
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # some mounted file systems have no permissions
        os.fchmod(fd, mode)


def _open_nameless(folder: str) -> int | None:
    """A file with no name, which even a killed writer cannot leave behind."""
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir("/proc/self/fd"):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError as error:
        if error.errno in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
            return None
        raise


def _give_name(fd: int, path: str, earlier: os.stat_result | None) -> None:
    try:
        # Passing a directory, which an absolute source ignores, makes Python call linkat.
        os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise OSError(error.errno, error.strerror) from error
        os.lseek(fd, 0, os.SEEK_SET)
        with _appending(_open_new(path, earlier)) as copy:
            while chunk := os.read(fd, _WRITE_BACK_BYTES):
                copy.write([chunk])


def _rename_unless_taken(temporary: str, path: str) -> None:
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        # With no hard links, a writer that comes between these two calls goes unnoticed.
        if os.path.lexists(path):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), path) from None
        return _rename(temporary, path)
    with suppress(OSError):  # it is committed, and `clean` can remove the other name
        os.unlink(temporary)


def _rename(temporary: str, path: str) -> None:
    # Windows refuses while any program has the file open, as virus scanners briefly do.
    for pause in (0.01, 0.1, 0.5, 1, 2) if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(temporary, path)
        time.sleep(pause)
    try:
        return os.replace(temporary, path)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME:
            raise
        problem = (
            "this file system cannot rename a file, which an atomic save needs. If it is a mounted"
            " bucket, save to the bucket's URL, such as s3://bucket/name"
        )
        raise OSError(error.errno, problem, path) from error


def make_folders(folder: str) -> None:
    parent = os.path.dirname(folder)
    if os.path.exists(folder) or parent == folder:
        return
    make_folders(parent)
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

    @contextmanager
    def writing(self, expected_bytes: int) -> Iterator[Write]:
        """The quickest way to write about so many bytes."""
        appender = direct.start(self._fd, expected_bytes)
        if appender is None:
            yield self.write
            return
        with closing(appender):
            yield appender.write
            appender.finish()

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
        start_write_back = _sync_file_range()
        if waiting >= _WRITE_BACK_BYTES and start_write_back:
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
