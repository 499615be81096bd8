"""Google Cloud Storage, through gcsfs."""

import errno
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

from . import driver_internals, uploads
from .base import Place, Version, Write
from .driver_errors import os_error
from .remote import Entry, RemotePlace

_MAX_STALLS = 5


class GcsPlace(RemotePlace):
    """An object or a folder in a GCS bucket."""

    _can_copy = True

    def duplicate(self, source: Place) -> bool:
        # Copy no part for a save whose other uploads would then be refused.
        driver_internals.gcs_calls(self._fs, self.name)
        return super().duplicate(source)

    def _stat(self) -> Entry:
        # gcsfs's own `info` and `ls` answer from a cache, and spend three requests on a miss.
        bucket, key, generation = self._fs.split_path(self._path)
        if key:
            with suppress(FileNotFoundError):
                found = self._fs.call(
                    "GET", "b/{}/o/{}", bucket, key, generation=generation, json_out=True
                )
                return _entry_of(found)
        if key and not self._listed(limit=1):
            raise FileNotFoundError(self._path)
        return Entry("directory")

    def _listed(self, limit: int | None = None) -> dict[str, int | None]:
        """Map each name under this prefix to its size, or to None for a folder.

        The folder's own marker object has the empty name.
        """
        bucket, _, key = self._path.partition("/")  # a folder has no generation to split off
        prefix = f"{key}/" if key else ""
        query = {"prefix": prefix or None, "delimiter": "/", "maxResults": limit}
        sizes: dict[str, int | None] = {}
        while True:
            page = self._fs.call("GET", "b/{}/o", bucket, json_out=True, **query)
            for folder in page.get("prefixes", ()):
                sizes[folder.removeprefix(prefix).rstrip("/")] = None
            for item in page.get("items", ()):
                sizes[item["name"].removeprefix(prefix)] = int(item["size"])
            query["pageToken"] = page.get("nextPageToken")
            if not query["pageToken"] or (limit and sizes):
                return sizes

    def _children(self) -> dict[str, int | None]:
        return {name: size for name, size in self._listed().items() if name}

    def _pages(self, prefix: str) -> Iterator[dict[str, Version]]:
        bucket, _, key = self._path.partition("/")
        folder = f"{key}/" if key else ""
        query = {"prefix": folder + prefix}
        while True:
            page = self._ask(lambda: self._fs.call("GET", "b/{}/o", bucket, json_out=True, **query))
            entries = {item["name"]: _entry_of(item) for item in page.get("items", ())}
            yield {name.removeprefix(folder): Version(e.size, e.tag) for name, e in entries.items()}
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _remove_folder(self, is_listed: bool) -> None:
        bucket, _, key = self._path.partition("/")  # a folder has no generation to split off
        if not key:  # `rmdir` would delete the bucket
            return
        if is_listed:
            with suppress(FileNotFoundError):
                self._fs.call("DELETE", "b/{}/o/{}", bucket, f"{key}/")
        self._fs.rmdir(self._path)  # makes a request only in a hierarchical bucket

    def _writing(self, size_hint: int) -> AbstractContextManager[Write]:
        bucket, key, generation = self._fs.split_path(self._path)
        if generation:
            problem = "gcsfs takes `#` and a number for a past version of a file. Use another name"
            raise os_error(errno.EINVAL, self.name, problem)
        calls = driver_internals.gcs_calls(self._fs, self.name)
        if self._call(lambda: self._await(calls.writes_in_place(bucket))):
            raise os_error(
                errno.ENOTSUP,
                self.name,
                "in a zonal bucket, or with rcu_rapid_write, gcsfs replaces an object before the"
                " new one is whole. Nothing was written. Save to a regional bucket",
            )
        protocol = _Resumable(self._fs, calls, bucket, key, self._is_exclusive)
        return uploads.upload(protocol, self._fs.loop, self.name, size_hint, self._timeout)


def _entry_of(found: dict[str, Any]) -> Entry:
    # The server unpacks such an object as it sends it, and then ignores ranges.
    size = None if found.get("contentEncoding") == "gzip" else int(found["size"])
    written = found.get("updated")
    modified = datetime.fromisoformat(written).timestamp() if written else None
    return Entry("file", size, str(found.get("generation") or written or ""), modified)


class _Resumable(uploads.UploadProtocol):
    in_flight = 1  # the pieces must arrive in order
    commit_takes_last_piece = True

    def __init__(
        self,
        filesystem: Any,
        calls: driver_internals.GcsCalls,
        bucket: str,
        key: str,
        is_exclusive: bool,
    ) -> None:
        from gcsfs import checkers, core

        self._core = core
        self._fs = filesystem
        self._calls = calls
        self._bucket = bucket
        self._key = key
        self._mode = "create" if is_exclusive else "overwrite"
        self._checker = checkers.get_consistency_checker(filesystem.consistency)
        self._session = ""
        self._sent = 0

    async def put(self, data: bytes) -> None:
        # A single request would do, but only within a session is a retried commit the same commit.
        await self.begin()
        await self.commit([], data)

    async def begin(self) -> None:
        self._session = await self._core.initiate_upload(
            self._fs, self._bucket, self._key, mode=self._mode
        )

    async def send(self, number: int, piece: bytes) -> None:
        await self._append(piece, is_last=False)

    async def commit(self, receipts: list[Any], last_piece: bytes) -> None:
        self._checker.validate_json_response(json.loads(await self._append(last_piece, True)))

    async def _append(self, piece: bytes, is_last: bool) -> bytes:
        """Send a piece until the server has all of it, which it may take in several goes."""
        self._checker.update(piece)
        start = self._sent
        end = start + len(piece)
        stalls = 0
        while stalls < _MAX_STALLS:
            span = f"{self._sent}-{end - 1}" if self._sent < end else "*"
            status, headers, _, body = await self._calls.request(
                "POST",
                self._session,
                headers={"Content-Range": f"bytes {span}/{end if is_last else '*'}"},
                data=piece[self._sent - start :],
            )
            if is_last and status in (200, 201):
                return body
            kept = int(headers["Range"].rpartition("-")[2]) + 1 if "Range" in headers else 0
            if status != 308 or not start <= kept <= end:
                raise OSError(errno.EIO, f"the upload was cancelled or lost (status {status})")
            if kept <= self._sent:
                stalls += 1
            self._sent = kept
            if kept == end and not is_last:
                return body
        raise OSError(errno.EIO, "the store takes no more bytes")

    async def abort(self) -> None:
        await self._calls.cancel(self._session)
