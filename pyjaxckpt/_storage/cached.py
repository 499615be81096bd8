"""`simplecache::` and `filecache::`: a local copy of each file, used only while it is current."""

import hashlib
import os
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, Literal

from .._errors import FormatError
from .._runtime.threads import ordered_map
from .base import Place, Source, Version, Write
from .local import LocalPlace
from .remote import RemotePlace


class CachedPlace(Place):
    """fsspec's caches go on serving a file that was replaced, so only their folder is used."""

    opens_snapshots = False

    def __init__(self, remote: RemotePlace, cache: Any) -> None:
        self._remote, self._cache = remote, cache  # its temporary folder lasts as long as it does
        self.name = remote.name
        self.tuning = remote.tuning

    @property
    def address(self) -> str:
        return self._remote.address

    def with_timeout(self, seconds: float) -> Place:
        return CachedPlace(self._remote.with_timeout(seconds), self._cache)

    def exclusive(self) -> Place:
        return CachedPlace(self._remote.exclusive(), self._cache)

    def read_tail(self, count: int, version: Version) -> bytes:
        return self._remote.read_tail(count, version)

    def versions_within(self, prefix: str) -> dict[str, Version] | None:
        return self._remote.versions_within(prefix)

    def open(self) -> Source:
        try:
            entry = self._remote.entry()
        except FileNotFoundError:
            return self._remote.open()  # it knows whether this may be a directory
        if entry.kind == "directory" or not entry.tag:
            return self._remote.open()
        folder = LocalPlace(os.fspath(self._cache.storage[-1]))
        copies = folder.child(f"pyjaxckpt-{_digest(self.address)}")
        copy = copies.child(_digest((entry.size, entry.tag)))
        try:
            if copy.kind() is None:
                self._download(copy, (entry.size, entry.tag))
                for name in copies.list():
                    if not name.startswith(".") and copies.child(name).name != copy.name:
                        with suppress(OSError):
                            copies.child(name).remove()
            return copy.open()
        except (FormatError, FileNotFoundError):  # it was replaced meanwhile
            return self._remote.open()

    def _download(self, copy: Place, version: object) -> None:
        step = self.tuning.request_bytes
        workers = self.tuning.workers
        with closing(self._remote.open()) as source, copy.create() as write:

            def fetch(start: int) -> bytes:
                return source.read(start, min(step, source.size - start))

            starts = range(0, source.size, step)
            with closing(ordered_map(fetch, starts, workers, workers)) as pieces:
                for piece in pieces:
                    write([piece])
            if self._remote.version() != version:
                raise FormatError("it was replaced while it was being copied.", "unstable")

    def open_whole(self, limit: int) -> Source:
        return self._remote.open_whole(limit)

    def create(self, size_hint: int = 0) -> AbstractContextManager[Write]:
        return self._remote.create(size_hint)

    def kind(self) -> Literal["file", "directory"] | None:
        return self._remote.kind()

    def version(self) -> Version:
        return self._remote.version()

    def modified(self) -> float | None:
        return self._remote.modified()

    def child(self, name: str) -> Place:
        return CachedPlace(self._remote.child(name), self._cache)

    def sibling(self, name: str) -> Place:
        return CachedPlace(self._remote.sibling(name), self._cache)

    def parent(self) -> Place | None:
        return self._remote.parent()

    def duplicate(self, source: Place) -> bool:
        return isinstance(source, CachedPlace) and self._remote.duplicate(source._remote)

    def list(self) -> dict[str, int | None]:
        return self._remote.list()

    def remove(self) -> None:
        self._remote.remove()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
