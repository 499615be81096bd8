"""A place in any fsspec store. The stores that can do better have subclasses of their own."""

import asyncio
import errno
import secrets
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal, NamedTuple, Self, TypeVar

from . import urls
from .base import FAR_AWAY, Buffer, Place, Source, Write, refuse_trailing_slash
from .driver_errors import os_error, os_errors, status_of, with_retries
from .streams import BytesSource, StreamPlace

T = TypeVar("T")

_VERSION_KEYS = ("ETag", "etag", "mtime", "created", "Last-Modified", "blob_id", "CRC")


class Entry(NamedTuple):
    """What a store says of one name."""

    kind: Literal["file", "directory"]
    size: int | None = None  # None where only a download can tell
    tag: str = ""  # differs between two versions of a file. Empty if the store has no such thing.
    modified: float | None = None


class RemoteSource(Source):
    tuning = FAR_AWAY

    def __init__(self, place: "RemotePlace", entry: Entry, tail: bytes = b"") -> None:
        assert entry.size is not None
        self._place = place
        self.name = place.name
        self.size = entry.size
        self._tag = entry.tag
        self._tail = tail

    def read(self, offset: int, size: int) -> Buffer:
        if not size:
            return b""
        if offset < self.size - len(self._tail):
            data = self._place.get(offset, offset + size)
            if len(data) == size:
                return data
            if len(data) != self.size:
                raise self.shrank()
            self._tail = data  # the server ignores ranges
        tail = self._tail
        return memoryview(tail)[offset - self.size + len(tail) :][:size]

    def has_changed(self) -> bool:
        try:
            return self._place.version() != (self.size, self._tag)
        except FileNotFoundError:
            return True


class RemotePlace(Place):
    """Subclasses override the methods that call the driver. Errors and retries are handled here."""

    tuning = FAR_AWAY
    opens_snapshots = False
    _can_copy = False

    def __init__(self, filesystem: Any, path: str, address: str) -> None:
        self._fs = filesystem
        self._path = path.rstrip("/") or path
        self._address = address
        self.name = urls.shown(address)

    @property
    def address(self) -> str:
        return self._address

    def entry(self) -> Entry:
        """Raises FileNotFoundError if nothing is here."""
        return self._ask(self._stat)

    def get(self, start: int, end: int | None) -> bytes:
        """As much of this range as the file has."""
        try:
            return self._ask(lambda: self._fetch(start, end))
        except OSError as error:
            if status_of(error) == 416:  # it is empty, or was replaced by a shorter one
                return b""
            raise

    def kind(self) -> Literal["file", "directory"] | None:
        try:
            return self.entry().kind
        except (FileNotFoundError, NotADirectoryError):
            return None

    def version(self) -> object:
        entry = self.entry()
        return entry.size, entry.tag

    def modified(self) -> float | None:
        entry = self.entry()
        if entry.kind == "directory" or entry.modified is not None:
            return entry.modified
        return self._ask(self._modified)

    def open(self) -> Source:
        entry = self.entry()
        if entry.kind == "directory":
            raise os_error(errno.EISDIR, self.name)
        if entry.size is None:
            return BytesSource(self.get(0, None), self.name)
        return RemoteSource(self, entry)

    def open_whole(self, limit: int) -> Source:
        self._forget()
        return BytesSource(self.get(0, limit), self.name)

    @contextmanager
    def create(self, size_hint: int = 0) -> Iterator[Write]:
        refuse_trailing_slash(self.name)
        try:
            with self._writing(size_hint) as write:
                yield write
        finally:
            self._fs.invalidate_cache(self._path)  # the program may use the same client

    def child(self, name: str) -> Self:
        path, address = (f"{base.rstrip('/')}/{name}" for base in (self._path, self._address))
        return type(self)(self._fs, path, address)

    def sibling(self, name: str) -> Self:
        path, address = (
            "".join(base.rstrip("/").rpartition("/")[:2]) + name
            for base in (self._path, self._address)
        )
        return type(self)(self._fs, path, address)

    def parent(self) -> Self:
        path, address = (
            base.rstrip("/").rpartition("/")[0] for base in (self._path, self._address)
        )
        return type(self)(self._fs, path, address)

    def duplicate(self, source: Place) -> bool:
        if not (self._can_copy and isinstance(source, type(self))):
            return False
        if source._fs.storage_options != self._fs.storage_options:  # another endpoint or account
            return False
        try:
            if self.kind() is not None:
                return False
        except OSError:
            return False
        try:
            with os_errors(self.name):
                self._copy_from(source)
        except OSError:
            with suppress(OSError):  # it may be half made, or only the reply was lost
                self.remove()
            return False
        return True

    def list(self) -> dict[str, int | None]:
        try:
            return self._ask(self._children)
        except FileNotFoundError:
            return {}

    def remove(self) -> None:
        kind = self.kind()
        with suppress(FileNotFoundError):
            if kind == "file":
                self._ask(lambda: self._fs.rm_file(self._path))
            elif kind is None or not self.list():
                self._ask(lambda: self._remove_folder(is_listed=kind is not None))

    def _ask(self, request: Callable[[], T]) -> T:
        return with_retries(self.name, request)

    def _await(self, request: Coroutine[Any, Any, T]) -> T:
        """Run a request on the driver's own event loop."""
        return asyncio.run_coroutine_threadsafe(request, self._fs.loop).result()

    def _forget(self) -> None:
        """fsspec caches listings, and would miss what other clients write."""
        self._fs.invalidate_cache()

    def _stat(self) -> Entry:
        self._forget()
        return entry_of(self._fs.info(self._path))

    def _modified(self) -> float | None:
        try:
            return float(self._fs.modified(self._path).timestamp())
        except NotImplementedError:
            return None

    def _fetch(self, start: int, end: int | None) -> bytes:
        return self._fs.cat_file(self._path, start=start or None, end=end)

    def _children(self) -> dict[str, int | None]:
        self._forget()
        return self._sizes(self._fs.ls(self._path, detail=True))

    def _sizes(self, listing: Sequence[dict[str, Any]]) -> dict[str, int | None]:
        return {
            info["name"].rstrip("/").rpartition("/")[2]: (
                None if info["type"] == "directory" else info.get("size") or 0
            )
            for info in listing
            if info["name"].rstrip("/") != self._path.rstrip("/")  # a folder's marker object
        }

    def _remove_folder(self, is_listed: bool) -> None:
        """Remove what stands for an empty folder. Some stores keep one that they do not list."""
        if is_listed:
            self._fs.rmdir(self._path)

    def _copy_from(self, source: Self) -> None:
        """Returns once the copy is whole."""
        self._forget()
        self._fs.cp_file(source._path, self._path)

    def _writing(self, size_hint: int) -> AbstractContextManager[Write]:
        return self._write_and_move()

    @contextmanager
    def _write_and_move(self) -> Iterator[Write]:
        folder, slash, name = self._path.rpartition("/")
        temporary = f"{folder}{slash}.{name[:40]}.{secrets.token_hex(8)}.tmp"
        with os_errors(self.name):
            if folder:
                self._fs.makedirs(folder, exist_ok=True)
            file = self._fs.open(temporary, "wb")

        def write(buffers: Sequence[Buffer]) -> None:
            with os_errors(self.name):
                StreamPlace(file).write(buffers)

        try:
            yield write
            with os_errors(self.name):
                file.close()
        except BaseException:
            with suppress(Exception):
                file.close()
            with suppress(Exception):
                self._fs.rm_file(temporary)
            raise
        try:
            with os_errors(self.name):
                self._move_from(temporary)
        except OSError as error:  # a move that is not atomic may have left no other whole copy
            error.add_note(f"The new file may remain as {temporary}.")
            raise

    def _move_from(self, temporary: str) -> None:
        from fsspec import AbstractFileSystem

        if type(self._fs).mv is not AbstractFileSystem.mv:
            self._fs.mv(temporary, self._path)
            return
        # The default `mv` does the same, but takes brackets and stars for patterns.
        self._fs.cp_file(temporary, self._path)
        with suppress(Exception):
            self._fs.rm_file(temporary)


def entry_of(info: dict[str, Any], modified: float | None = None) -> Entry:
    """Read the result of a driver's `info`."""
    if info["type"] == "directory":
        return Entry("directory")
    tag = " ".join(str(info[key]) for key in _VERSION_KEYS if info.get(key))
    return Entry("file", info.get("size"), tag, modified)
