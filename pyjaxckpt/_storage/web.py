"""Addresses that can only be read: web servers, and the like."""

import errno
import re
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import quote, urljoin, urlsplit

from .base import Source, Write
from .driver_errors import os_error
from .remote import Entry, RemotePlace, entry_of

_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_CONTENT_RANGE = re.compile(r"bytes ([0-9]+)-[0-9]+/([0-9]+)")


class ReadOnlyPlace(RemotePlace):
    def create(self, size_hint: int = 0) -> AbstractContextManager[Write]:  # type: ignore[override]
        raise os_error(errno.EROFS, self.name, "read-only: save to a file and upload that")

    def remove(self) -> None:
        raise os_error(errno.EROFS, self.name, "read-only: nothing can be deleted here")


def with_exact_addresses(filesystem: Any) -> Any:
    """A client that sends an address as it is spelt, since a signature covers that very text."""
    options = filesystem.storage_options
    client = {"requote_redirect_url": False, **(options.get("client_kwargs") or {})}
    return type(filesystem)(**options | {"encoded": True, "client_kwargs": client})


def _escaped(url: str) -> str:
    """Escape what no address may hold, such as a space, and leave all else as it is."""
    from yarl import URL

    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    rest = _STRAY_PERCENT.sub("%25", url[len(origin) :])
    return str(URL(origin)).rstrip("/") + quote(rest, safe="%/:=&?~#+!$,;'@()*[]")


class WebPlace(ReadOnlyPlace):
    def __init__(self, filesystem: Any, path: str, address: str) -> None:
        super().__init__(filesystem, path, address)
        self._path = _escaped(path)  # a server may tell an address from the same with a slash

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
        return self._await(self._download(start, end))

    async def _download(self, start: int, end: int | None) -> bytes:
        """The driver would not tell a reply that is cut short, as HTTP allows, from the end."""
        session = await self._fs.set_session()
        # A server that compresses would count the range in compressed bytes.
        headers = {**self._fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        pieces: list[bytes] = []
        while True:
            if start or end is not None:
                headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
            options = self._fs.kwargs | {"headers": headers}
            async with session.get(self._fs.encode_url(self._path), **options) as reply:
                reply.raise_for_status()
                pieces.append(await reply.read())
            span = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
            if reply.status != 206:  # the server ignores ranges
                return pieces[-1]
            if span and int(span[1]) != start:
                raise OSError(errno.EIO, "the server sent another range than it was asked for")
            start += len(pieces[-1])
            if not (span and pieces[-1]) or start >= min(int(span[2]), end or int(span[2])):
                return b"".join(pieces)
