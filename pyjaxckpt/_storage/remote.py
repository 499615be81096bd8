"""Object stores and web servers, through fsspec."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal

from . import s3
from .base import FAR_AWAY, Buffer, Place, Source, Write
from .streams import BytesSource, StreamPlace

_VERSION_KEYS = (
    "size",
    "ETag",
    "etag",
    "generation",
    "mtime",
    "created",
    "Last-Modified",
    "blob_id",
)
_UPLOAD_BYTES = 8 << 20
_MAX_UPLOAD_PIECES = 9000  # S3 allows 10,000


class _RemoteSource(Source):
    tuning = FAR_AWAY

    def __init__(self, place: "RemotePlace", size: int, tail: bytes = b"") -> None:
        self._place, self.name, self.size = place, place.name, size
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


class RemotePlace(Place):
    tuning = FAR_AWAY
    opens_snapshots = False

    def __init__(self, filesystem: Any, path: str, name: str) -> None:
        self._fs, self._path, self.name = filesystem, path, name
        protocols = filesystem.protocol
        self._protocols = {protocols} if isinstance(protocols, str) else set(protocols)
        self._is_web = bool(self._protocols & {"http", "https"})
        self._is_s3 = "s3" in self._protocols and hasattr(filesystem, "_call_s3")
        self._is_bucket = bool(self._protocols & {"s3", "gs", "gcs"})
        self._fresh = {"refresh": True} if self._is_s3 else {}

    def _forget(self) -> None:
        """fsspec caches listings, and would miss what other clients write."""
        if "hf" in self._protocols:  # invalidate_cache would also forget the repository
            self._fs.dircache.clear()
        elif not self._is_s3:
            self._fs.invalidate_cache()

    def _info(self) -> dict[str, Any]:
        self._forget()
        try:
            return self._fs.info(self._path, **self._fresh)
        except FileNotFoundError as error:
            raise self._error(errno.ENOENT) from error

    def _error(self, number: int) -> OSError:
        return OSError(number, os.strerror(number), self.name)

    def get(self, start: int, end: int) -> bytes:
        exact = {"cache_type": "none"} if "hf" in self._protocols else {}  # or it reads ahead
        try:
            return self._fs.cat_file(self._path, start=start, end=end, **exact)
        except FileNotFoundError as error:
            raise self._error(errno.ENOENT) from error
        except Exception as error:
            if self._is_s3 and "InvalidRange" in str(error.__cause__):
                return b""  # it is empty, or was replaced by a shorter one
            status = getattr(error, "status", None)
            if self._is_web and status:
                number = errno.EACCES if status in (401, 403) else errno.EIO
                raise OSError(number, f"the server answered {status}", self.name) from error
            raise

    def kind(self) -> Literal["file", "directory"] | None:
        try:
            return "directory" if self._info()["type"] == "directory" else "file"
        except FileNotFoundError:
            return None

    def version(self) -> object:
        """Something that changes when the object is replaced."""
        info = self._info()
        return [info.get(key) for key in _VERSION_KEYS]

    def open(self) -> Source:
        if self._is_s3:
            try:
                tail, size = s3.read_tail(self._fs, self._path, self.tuning.tail_bytes)
                return _RemoteSource(self, size, tail)
            except FileNotFoundError:
                is_folder = s3.has_children(self._fs, self._path)
                raise self._error(errno.EISDIR if is_folder else errno.ENOENT) from None
            except Exception:  # the general route retries, and copes with an empty object
                pass
        try:
            info = self._info()
        except FileNotFoundError:
            if self._is_web:  # the web has no directories, only longer addresses
                raise self._error(errno.EISDIR) from None
            raise
        if info["type"] == "directory" or str(info.get("url", "")).endswith("/"):
            raise self._error(errno.EISDIR)
        if info.get("size") is None:
            return BytesSource(self._fs.cat_file(self._path), self.name)
        return _RemoteSource(self, info["size"])

    def open_whole(self, limit: int) -> Source:
        self._forget()
        return BytesSource(self.get(0, limit), self.name)

    def create(self, size_hint: int = 0) -> AbstractContextManager[Write]:
        if self._is_web or "hf" in self._protocols:
            raise OSError(errno.EROFS, "read-only: save to a file and upload that", self.name)
        if not self._is_bucket:
            return self._write_and_move()
        piece_bytes = max(_UPLOAD_BYTES, size_hint // _MAX_UPLOAD_PIECES)
        piece_bytes += -piece_bytes % (1 << 20)
        return self._upload_to_s3(piece_bytes) if self._is_s3 else self._upload(piece_bytes)

    @contextmanager
    def _upload_to_s3(self, piece_bytes: int) -> Iterator[Write]:
        with s3.upload(self._fs, self._path, piece_bytes) as write:
            yield write
        self._fs.invalidate_cache(self._path)  # the program may use the same client

    @contextmanager
    def _upload(self, piece_bytes: int) -> Iterator[Write]:
        # Closing an ordinary fsspec file commits it, also after an exception.
        file = self._fs.open(self._path, "wb", block_size=piece_bytes, autocommit=False)
        try:
            with StreamPlace(file).create() as write:
                yield write
            file.close()
            file.commit()
        except BaseException:
            with suppress(Exception):
                file.discard()
            file.closed = True
            raise

    @contextmanager
    def _write_and_move(self) -> Iterator[Write]:
        folder, _, name = self._path.rpartition("/")
        temporary = f"{folder}/.{name[:40]}.{secrets.token_hex(8)}.tmp"
        if folder:
            self._fs.makedirs(folder, exist_ok=True)
        try:
            with self._fs.open(temporary, "wb") as file, StreamPlace(file).create() as write:
                yield write
            self._fs.mv(temporary, self._path)
        except BaseException:
            with suppress(Exception):
                self._fs.rm_file(temporary)
            raise

    def child(self, name: str) -> Place:
        path, shown = (f"{base.rstrip('/')}/{name}" for base in (self._path, self.name))
        return RemotePlace(self._fs, path, shown)

    def modified(self) -> float | None:
        self._forget()
        try:
            return float(self._fs.modified(self._path).timestamp())
        except NotImplementedError:
            return None

    def duplicate(self, source: Place) -> bool:
        if not (self._is_bucket and isinstance(source, RemotePlace)):
            return False
        try:
            self._fs.cp_file(source._path, self._path)
        except OSError:
            return False
        return True

    def sibling(self, name: str) -> Place:
        path, shown = (f"{base.rpartition('/')[0]}/{name}" for base in (self._path, self.name))
        return RemotePlace(self._fs, path, shown)

    def list(self) -> dict[str, int | None]:
        self._forget()
        try:
            entries = self._fs.ls(self._path, detail=True, **self._fresh)
        except FileNotFoundError:
            return {}
        return {
            entry["name"].rstrip("/").rpartition("/")[2]: (
                None if entry["type"] == "directory" else entry.get("size") or 0
            )
            for entry in entries
            if entry["name"].rstrip("/") != self._path.rstrip("/")  # a folder's marker object
        }

    def remove(self) -> None:
        kind = self.kind()
        with suppress(FileNotFoundError):
            if kind == "file":
                self._fs.rm_file(self._path)
            elif kind == "directory" and not self._is_bucket and not self.list():
                self._fs.rmdir(self._path)
