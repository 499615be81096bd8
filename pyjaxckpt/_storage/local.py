"""Files and directories on this machine."""

import copy
import errno
import mmap
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal

from . import atomic, links
from .base import Buffer, Place, Source, Version, Write, refuse_trailing_slash
from .streams import BytesSource, StreamPlace


class _FileSource(Source):
    """Holds the file open, so that an overwrite does not change what is read."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._map: memoryview | None = None
        self._is_stale = False  # NFS and gcsfuse let go of an open file when it is replaced
        try:
            with atomic.errors_naming(path):
                self._opened_as = os.fstat(self._file.fileno())
        except OSError:
            self.close()
            raise
        self.name = path
        self.size = self._opened_as.st_size

    def has_changed(self) -> bool:
        with suppress(OSError), self._watching_for_staleness():
            now = os.fstat(self._file.fileno())  # other libraries write over a file in place
            if (now.st_size, now.st_mtime_ns) != (self.size, self._opened_as.st_mtime_ns):
                return True
        return self._is_stale

    @contextmanager
    def _watching_for_staleness(self) -> Iterator[None]:
        try:
            with atomic.errors_naming(self.name):
                yield
        except OSError as error:
            if error.errno == errno.ESTALE:
                self._is_stale = True
            raise

    def read(self, offset: int, size: int) -> Buffer:
        data = bytearray(size)
        self.read_into(offset, [data])
        return data

    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> None:
        for start in range(0, len(buffers), atomic.MAX_BUFFERS):
            rest = atomic.advance(list(buffers[start : start + atomic.MAX_BUFFERS]), 0)
            while rest:
                with self._watching_for_staleness():
                    count = self._read_some(offset, rest)
                if not count:
                    raise self.shrank()
                offset += count
                rest = atomic.advance(rest, count)

    def _read_some(self, offset: int, buffers: list[Buffer]) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), buffers, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffers[0])

    def mapped(self) -> memoryview | None:
        if self._map is None:
            with suppress(OSError):  # some network and user-space file systems cannot map
                self._map = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return self._map

    def close(self) -> None:
        self._map = None  # arrays that were handed out keep the mapping alive
        with suppress(OSError):  # a stale file says so again, and nothing was written to it
            self._file.close()


class LocalPlace(Place):
    def __init__(self, path: str, root: str | None = None) -> None:
        """`root` is the folder that the caller named, for an entry that the caller did not."""
        if not path:
            raise FileNotFoundError(errno.ENOENT, "the path is empty", path)
        path = os.path.expanduser(path)
        # Absolute now, since a background save outlives a chdir. Not normalised: `..` after
        # a symbolic link is not the same as dropping the link's name.
        self.name = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._root = root
        self._private_as = ""
        self._is_exclusive = False
        self._piped: bytes | None = None  # a pipe can be read only once

    def identity(self) -> str:
        return os.path.realpath(self.name)

    def exclusive(self) -> Place:
        place = copy.copy(self)
        place._is_exclusive = True
        return place

    def _mode(self) -> int:
        try:
            return os.stat(self.name).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def kind(self) -> Literal["file", "directory"] | None:
        mode = self._mode()
        return "directory" if stat.S_ISDIR(mode) else "file" if mode else None

    def _is_pipe(self) -> bool:
        """Whether it is a pipe or a device. Raises IsADirectoryError for a directory."""
        mode = self._mode()
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.name)
        is_special = bool(mode) and not stat.S_ISREG(mode)
        if is_special and (self._root is not None or self.is_link()):
            raise links.refuse_special_file(self.name)
        return is_special

    def is_link(self) -> bool:
        return links.is_link(self.name)

    def _check_way(self) -> None:
        if self._root is not None:
            links.check_way_to(self.name, self._root)

    def check_link_to_folder(self) -> None:
        if self._root is None and self.kind() == "directory":
            links.target_to_write(self.name.rstrip(os.sep) or os.sep)

    def open(self) -> Source:
        if self._piped is None and self._is_pipe() and stat.S_ISFIFO(self._mode()):
            with open(self.name, "rb") as pipe:
                self._piped = pipe.read()
        return (
            _FileSource(self.name) if self._piped is None else BytesSource(self._piped, self.name)
        )

    def version(self) -> Version:
        found = os.stat(self.name)
        return Version(found.st_size, f"{found.st_ino} {found.st_mtime_ns}")

    def create(self, size_hint: int = 0) -> AbstractContextManager[Write]:
        if self._root is not None:
            self._check_way()
            if os.path.isdir(self.name) and not self.is_link():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.name)
            return atomic.replace(self.name, size_hint, self._private_as, self._is_exclusive)
        if self._is_pipe():
            return self._write_through()
        refuse_trailing_slash(self.name)
        return atomic.replace(links.target_to_write(self.name), size_hint, "", self._is_exclusive)

    @contextmanager
    def _write_through(self) -> Iterator[Write]:
        with (
            atomic.errors_naming(self.name),
            open(self.name, "wb") as pipe,
            StreamPlace(pipe).create() as write,
        ):
            yield write

    def child(self, name: str) -> Place:
        return LocalPlace(os.path.join(self.name, name), self._root or self.name)

    def as_private_as(self, other: Place) -> Place:
        place = copy.copy(self)
        place._private_as = other.name
        return place

    def modified(self) -> float | None:
        return os.stat(self.name).st_mtime

    def duplicate(self, source: Place) -> bool:
        if not isinstance(source, LocalPlace):
            return False
        self._check_way()
        folder = os.path.dirname(self.name)
        atomic.make_folders(folder)
        try:
            os.link(os.path.realpath(source.name), self.name)  # Linux would copy a symbolic link
        except OSError:  # no hard links here, too many of them, or the source has gone
            return False
        atomic.sync_folder(folder)
        return True

    def sibling(self, name: str) -> Place:
        folder = os.path.dirname(self.name.rstrip(os.sep))
        return LocalPlace(os.path.join(folder, name), self._root or folder)

    def parent(self) -> Place:
        return LocalPlace(os.path.dirname(self.name.rstrip(os.sep)) or os.curdir)

    def list(self) -> dict[str, int | None]:
        sizes: dict[str, int | None] = {}
        with suppress(FileNotFoundError), os.scandir(self.name) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # removed since it was listed
                    sizes[entry.name] = None if entry.is_dir() else entry.stat().st_size
        return sizes

    def remove(self) -> None:
        self._check_way()
        with suppress(FileNotFoundError):
            if os.path.isdir(self.name) and not os.path.islink(self.name):
                os.rmdir(self.name)
            else:
                os.unlink(self.name)
