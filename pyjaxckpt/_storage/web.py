"""Addresses that can only be read: web servers, and the Hugging Face Hub."""

import errno
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import quote, urljoin, urlsplit

from .base import Source, Write
from .driver_errors import os_error
from .remote import Entry, RemotePlace, entry_of


class _ReadOnlyPlace(RemotePlace):
    def create(self, size_hint: int = 0) -> AbstractContextManager[Write]:  # type: ignore[override]
        raise os_error(errno.EROFS, self.name, "read-only: save to a file and upload that")

    def remove(self) -> None:
        raise os_error(errno.EROFS, self.name, "read-only: nothing can be deleted here")


class RemoteHubPlace(_ReadOnlyPlace):
    def _forget(self) -> None:
        self._fs.dircache.clear()  # invalidate_cache would also forget the repository

    def _fetch(self, start: int, end: int | None) -> bytes:
        # With its default cache, the driver reads ahead.
        return self._fs.cat_file(self._path, start=start, end=end, cache_type="none")


class WebPlace(_ReadOnlyPlace):
    def __init__(self, filesystem: Any, path: str, address: str) -> None:
        super().__init__(filesystem, path, address)
        self._path = path  # a server may tell an address from the same with a slash

    def open(self) -> Source:
        try:
            return super().open()
        except FileNotFoundError:  # the web has no directories, only longer addresses
            raise os_error(errno.EISDIR, self.name) from None

    def child(self, name: str) -> Self:
        return self._with_path(f"{urlsplit(self._path).path.rstrip('/')}/{quote(name)}")

    def sibling(self, name: str) -> Self:
        return self._with_path(urljoin(urlsplit(self._path).path.rstrip("/"), f"./{quote(name)}"))

    def _with_path(self, path: str) -> Self:
        """Keeps the query, which may hold a token for the whole directory."""
        url = urlsplit(self._path)._replace(path=path, fragment="").geturl()
        return self._at(url, url)

    def _stat(self) -> Entry:
        try:
            info = self._fs.info(self._path)
        except FileNotFoundError as error:  # fsspec says this of every failure
            raise (error.__cause__ or error) from None
        is_page = info.get("mimetype") in ("text/html", None)
        if is_page and urlsplit(info.get("url", "")).path.endswith("/"):
            return Entry("directory")
        with suppress(KeyError, ValueError):
            return entry_of(info, parsedate_to_datetime(info["Last-Modified"]).timestamp())
        return entry_of(info)

    def _fetch(self, start: int, end: int | None) -> bytes:
        # A server that compresses would count the range in compressed bytes.
        headers = {**self._fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        span = {} if end is None and not start else {"start": start, "end": end}
        return self._fs.cat_file(self._path, headers=headers, **span)
