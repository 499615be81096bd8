"""Files and folders of the Hugging Face Hub. Whatever has been read once can be read offline."""

import copy
import errno
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar
from urllib.parse import unquote

from huggingface_hub import constants

from .base import Source
from .driver_errors import os_error
from .hub_repository import Listing, NoSuchEntry, Repository
from .local import LocalPlace
from .remote import Entry, RemotePlace
from .web import ReadOnlyPlace

T = TypeVar("T")

_PATH = re.compile(
    r"(?:(model|dataset|space)s/)?([\w-][\w.-]*/[\w-][\w.-]*)(?:@(refs/\w+/[^/]+|[^/]+))?(?:/(.*))?"
)
# What can be asked for by name, where the folder cannot be listed.
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")


class HubPlace(ReadOnlyPlace):
    opens_snapshots = True  # all is read at one commit

    _fs: Repository
    _is_read_in_full = _is_named_by_caller = False

    def _at(self, path: str, address: str) -> Self:
        place = super()._at(path.lstrip("/"), address)
        place._is_read_in_full = self._is_read_in_full
        return place

    def to_read_in_full(self) -> Self:
        place = copy.copy(self)
        place._is_read_in_full = True
        return place

    def open(self) -> Source:
        if not self._path:
            self._stat()  # which says why, if there is no such repository
            raise os_error(errno.EISDIR, self.name)
        file = self._fs.cached(self._path, self.name)
        if file is None and self._is_read_in_full:
            try:
                file = self._fs.download(self._path, self.name)
            except (NoSuchEntry, ConnectionError) as error:
                return self._open_by_listing(error)
        if file is None:
            return super().open()
        source = LocalPlace(file).open()
        source.name = self.name
        return source

    def _open_by_listing(self, failure: OSError) -> Source:
        """It may be a folder, or offline a file whose ranges have been read before."""
        try:
            return super().open()
        except (NoSuchEntry, ConnectionError):
            raise failure from None

    def open_whole(self, limit: int) -> Source:
        return self.open()

    def _ask(self, request: Callable[[], T]) -> T:
        return self._call(request) if constants.HF_HUB_OFFLINE else super()._ask(request)

    def _stat(self) -> Entry:
        if not self._path:
            self._listing("")
            return Entry("directory")
        folder, _, name = self._path.rpartition("/")
        size, tag = self._listing(folder).get(name, (-1, ""))
        if size == -1:
            raise os_error(errno.ENOENT, self.name)
        return Entry("directory") if size is None else Entry("file", size, tag)

    def _listing(self, folder: str) -> Listing:
        try:
            return self._fs.listing(folder, self.name)
        except (NoSuchEntry, ConnectionError):
            # Another library may have filled the cache, and a mirror may serve nothing but files.
            for name in _USUAL_NAMES:
                with suppress(NoSuchEntry, ConnectionError):
                    file = self._fs.download(f"{folder}/{name}".lstrip("/"), self.name)
                    return {name: (LocalPlace(file).version().size, "")}
            raise

    def _children(self) -> dict[str, int | None]:
        if self._is_named_by_caller:  # a manager lists it again to find new steps
            self._fs.look_again()
        return {name: size for name, (size, _) in self._listing(self._path).items()}

    def _fetch(self, start: int, end: int | None) -> bytes:
        entry = self._stat()
        size = entry.size or 0
        end = size if end is None else min(end, size)
        return self._fs.read(self._path, entry.tag, start, end, self.name) if start < end else b""

    def _modified(self) -> float | None:
        return None


def place_on_hub(filesystem: Any, path: str, address: str) -> RemotePlace:
    match = _PATH.fullmatch(path.rstrip("/"))
    if match is None or path.startswith("buckets/"):
        return ReadOnlyPlace(filesystem, path, address)
    kind, repo_id, revision, inner = match.groups()
    client = {"endpoint": filesystem.endpoint, "token": filesystem.token}
    repository = Repository(repo_id, kind or "model", revision and unquote(revision), client)
    place = HubPlace(repository, inner or "", address)
    place._is_named_by_caller = True
    return place
