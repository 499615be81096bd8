"""A place in any fsspec store. The stores that can do better have subclasses of their own."""

import asyncio
import copy
import errno
import secrets
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Literal, NamedTuple, Self, TypeVar

from .._runtime.threads import within
from . import urls
from .base import (
    DEFAULT_TIMEOUT,
    FAR_AWAY,
    Buffer,
    Place,
    Source,
    Version,
    Write,
    refuse_trailing_slash,
)
from .driver_errors import os_error, os_errors, stalled, status_of, with_retries
from .streams import BytesSource, StreamPlace

T = TypeVar("T")

_VERSION_KEYS = ("ETag", "etag", "mtime", "created", "Last-Modified", "blob_id", "CRC")
# A page of a listing has 1,000 files, so this many cost a small share of one request.
_LISTED_PER_ENTRY = 32


class Entry(NamedTuple):
    """What a store says of one name."""

    kind: Literal["file", "directory"]
    size: int | None = None  # None where only a download can tell
    tag: str = ""  # differs between two versions of a file. Empty if the store has no such thing.
    modified: float | None = None


class RemoteSource(Source):
    def __init__(self, place: "RemotePlace", entry: Entry, tail: bytes = b"") -> None:
        assert entry.size is not None
        self._place = place
        self.tuning = place.tuning
        self.name = place.name
        self.size = entry.size
        self._tag = entry.tag
        self._tail = tail

    def read(self, offset: int, size: int) -> Buffer:
        if not size:
            return b""
        if offset < self.size - len(self._tail):
            data = self._place.get(offset, offset + size)
            if len(data) != self.size or size == self.size:
                return self._completed(data, offset, size)
            self._tail = data  # the server ignores ranges
        tail = self._tail
        return memoryview(tail)[offset - self.size + len(tail) :][:size]

    def _completed(self, data: bytes, offset: int, size: int) -> bytes:
        """A server may send only the start of a range."""
        pieces, received = [data], len(data)
        while received < size and pieces[-1]:
            pieces.append(self._place.get(offset + received, offset + size))
            received += len(pieces[-1])
        if received != size:
            raise self.shrank()
        return b"".join(pieces)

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
        self._timeout = DEFAULT_TIMEOUT
        self._archive = ""
        self._is_exclusive = False
        self._turn: AbstractContextManager[Any] = nullcontext()

    def _at(self, path: str, address: str) -> Self:
        place = type(self)(self._fs, path, address)
        place._timeout, place._turn, place.tuning = self._timeout, self._turn, self.tuning
        return place.in_archive(self._archive) if self._archive else place

    def in_archive(self, archive: str) -> Self:
        """For a member, as in `tar://member::archive`. Its name ends as the member's does."""
        place = copy.copy(self)
        place._archive = archive
        place.name = self._address.replace("://", f"://({urls.shown(archive)})/", 1)
        return place

    def one_request_at_a_time(self, lock: AbstractContextManager[Any]) -> Self:
        place = copy.copy(self)
        place._turn = lock
        place.tuning = self.tuning._replace(workers=1)  # in order, or a gzip stream starts again
        return place

    def with_timeout(self, seconds: float) -> Self:
        place = copy.copy(self)
        place._timeout = seconds
        return place

    def exclusive(self) -> Self:
        place = copy.copy(self)
        place._is_exclusive = True
        return place

    @property
    def address(self) -> str:
        return f"{self._address}::{self._archive}" if self._archive else self._address

    def entry(self) -> Entry:
        """Raises FileNotFoundError if nothing is here."""
        return self._ask(self._stat)

    def get(self, start: int, end: int | None) -> bytes:
        """As much of this range as the file has."""
        try:
            if end is None:  # a whole file may rightly take any time
                with self._turn:
                    return with_retries(self.name, lambda: self._fetch(start, end))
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

    def version(self) -> Version:
        entry = self.entry()
        return Version(entry.size, entry.tag)

    def read_tail(self, count: int, version: Version) -> bytes:
        if not version.size:
            return super().read_tail(count, version)
        return self.get(max(version.size - count, 0), version.size)[-count:]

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
        # The root of an archive has an empty path, and an address that ends in its two slashes.
        path = f"{self._path.rstrip('/')}/{name}" if self._path else name
        folder = self._address if self._address.endswith("://") else self._address.rstrip("/") + "/"
        return self._at(path, folder + name)

    def sibling(self, name: str) -> Self:
        path, address = (
            "".join(base.rstrip("/").rpartition("/")[:2]) + name
            for base in (self._path, self._address)
        )
        return self._at(path, address)

    def parent(self) -> Self:
        path, address = (
            base.rstrip("/").rpartition("/")[0] for base in (self._path, self._address)
        )
        return self._at(path, address)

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
            self._call(lambda: self._copy_from(source))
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

    def versions_within(self, prefix: str) -> dict[str, Version] | None:
        pages = self._pages(prefix)
        if pages is None:
            return None
        found: dict[str, Version] = {}
        entries: set[str] = set()
        with suppress(FileNotFoundError):  # no such bucket
            for page in pages:
                found |= page
                entries.update(path.partition("/")[0] for path in page)
                if len(found) > _LISTED_PER_ENTRY * len(entries) + 500:
                    return None
        return found

    def _pages(self, prefix: str) -> Iterable[dict[str, Version]] | None:
        """The pages of `versions_within`, where the store has them."""
        return None

    def remove(self) -> None:
        kind = self.kind()
        with suppress(FileNotFoundError):
            if kind == "file":
                self._ask(lambda: self._fs.rm_file(self._path))
            elif kind is None or not self.list():
                self._ask(lambda: self._remove_folder(is_listed=kind is not None))

    def _ask(self, request: Callable[[], T]) -> T:
        """Make a request that is safe to repeat."""
        return self._in_time(lambda: with_retries(self.name, request))

    def _call(self, request: Callable[[], T]) -> T:
        return self._in_time(os_errors(self.name)(request))

    def _in_time(self, request: Callable[[], T]) -> T:
        def in_turn() -> T:
            with self._turn:
                return request()

        outcome = within(self._timeout, in_turn)
        if not outcome.done():
            raise stalled(self.name, self._timeout)
        return outcome.result()

    def _refuse_if_taken(self) -> None:
        """For a store that cannot be told to. A writer that comes just after goes unnoticed."""
        if self._is_exclusive and self.kind() is not None:
            raise os_error(errno.EEXIST, self.name)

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
        if folder:
            self._call(lambda: self._fs.makedirs(folder, exist_ok=True))
        file = self._call(lambda: self._fs.open(temporary, "wb"))
        try:
            yield lambda buffers: self._call(lambda: StreamPlace(file).write(buffers))
            with self._turn, os_errors(self.name):  # some drivers send the whole file now
                file.close()
            self._refuse_if_taken()
        except BaseException:
            with suppress(Exception):
                self._call(file.close)
            with suppress(Exception):
                self._call(lambda: self._fs.rm_file(temporary))
            raise
        try:
            with self._turn, os_errors(self.name):  # or copy it now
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
