"""Object stores and web servers, through fsspec."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal

from .base import FAR_AWAY, Buffer, Place, Source, Write
from .streams import BytesSource, StreamPlace

_UPLOAD_BYTES = 16 << 20
_MAX_UPLOAD_PIECES = 9000  # S3 allows 10,000


class _RemoteSource(Source):
    tuning = FAR_AWAY

    def __init__(self, place: "RemotePlace", size: int) -> None:
        self._place, self.name, self.size = place, place.name, size
        self._whole: bytes | None = None

    def read(self, offset: int, size: int) -> Buffer:
        if not size:
            return b""
        if self._whole is None:
            data = self._place.get(offset, offset + size)
            if len(data) == size:
                return data
            if len(data) != self.size:
                raise self.shrank()
            self._whole = data  # the server ignores ranges
        return memoryview(self._whole)[offset : offset + size]


class RemotePlace(Place):
    tuning = FAR_AWAY
    opens_snapshots = False

    def __init__(self, filesystem: Any, path: str, name: str) -> None:
        self._fs, self._path, self.name = filesystem, path, name
        protocols = filesystem.protocol
        self._protocols = {protocols} if isinstance(protocols, str) else set(protocols)
        self._is_web = bool(self._protocols & {"http", "https"})

    def _forget(self) -> None:
        """fsspec caches listings, and would miss what other clients write."""
        if "hf" not in self._protocols:  # there, this would also forget the repository
            self._fs.invalidate_cache()
        else:
            self._fs.dircache.clear()

    def _info(self) -> dict[str, Any]:
        self._forget()
        try:
            return self._fs.info(self._path)
        except FileNotFoundError as error:
            raise self._error(errno.ENOENT) from error

    def _error(self, number: int) -> OSError:
        return OSError(number, os.strerror(number), self.name)

    def get(self, start: int, end: int) -> bytes:
        try:
            return self._fs.cat_file(self._path, start=start, end=end)
        except FileNotFoundError as error:
            raise self._error(errno.ENOENT) from error

    def kind(self) -> Literal["file", "directory"] | None:
        try:
            return "directory" if self._info()["type"] == "directory" else "file"
        except FileNotFoundError:
            return None

    def open(self) -> Source:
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
        if self._protocols & {"s3", "gs", "gcs"}:
            return self._upload(max(_UPLOAD_BYTES, size_hint // _MAX_UPLOAD_PIECES))
        return self._write_and_move()

    @contextmanager
    def _upload(self, piece_bytes: int) -> Iterator[Write]:
        # Closing an ordinary fsspec file commits it, also after an exception.
        piece_bytes += -piece_bytes % (1 << 20)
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

    def list(self) -> dict[str, int | None]:
        self._forget()
        try:
            entries = self._fs.ls(self._path, detail=True)
        except FileNotFoundError:
            return {}
        return {
            entry["name"].rstrip("/").rpartition("/")[2]: (
                None if entry["type"] == "directory" else entry.get("size") or 0
            )
            for entry in entries
        }

    def remove(self) -> None:
        kind = self.kind()
        with suppress(FileNotFoundError):
            if kind == "file":
                self._fs.rm_file(self._path)
            elif kind == "directory" and not self.list():
                self._fs.rmdir(self._path)
