"""What the layers above need from any kind of storage."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, Literal, NamedTuple

from .._errors import FormatError
from .._runtime.threads import cores

Buffer = Any  # a flat run of bytes: bytes, memoryview or a uint8 array
Write = Callable[[Sequence[Buffer]], None]


class Tuning(NamedTuple):
    """How to read one kind of storage well."""

    request_bytes: int  # how much one read should ask for
    gap_bytes: int  # reading a gap this wide is cheaper than a second request
    tail_bytes: int  # a guess at how much of a file's end holds the manifest
    workers: int


NEARBY = Tuning(request_bytes=2 << 20, gap_bytes=64, tail_bytes=4096, workers=cores())
FAR_AWAY = Tuning(request_bytes=16 << 20, gap_bytes=256 << 10, tail_bytes=64 << 10, workers=8)


DEFAULT_TIMEOUT = 600.0


class Version(NamedTuple):
    """Of a file. It changes when the file is replaced, unless the store gives no tag."""

    size: int | None
    tag: str


class Source(ABC):
    """A file, readable at any offset from any thread."""

    name: str
    size: int
    tuning = NEARBY

    @abstractmethod
    def read(self, offset: int, size: int) -> Buffer:
        """Exactly `size` bytes."""

    def read_all(self) -> bytes:
        return bytes(self.read(0, self.size))

    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> None:
        data = memoryview(self.read(offset, sum(map(len, buffers))))
        start = 0
        for buffer in buffers:
            memoryview(buffer)[:] = data[start : start + len(buffer)]
            start += len(buffer)

    def mapped(self) -> memoryview | None:
        """The whole file, read-only and without a copy, where that is possible."""
        return None

    def has_changed(self) -> bool:
        """Whether reads may now give other bytes than they did when it was opened."""
        return False

    def close(self) -> None:
        return None

    def shrank(self) -> FormatError:
        return FormatError(
            "the file became shorter while it was being read. Wait for its writer to finish.",
            "truncated",
        )


class Place(ABC):
    """Somewhere that a file or a directory is, or could be."""

    name: str  # for messages, so it has no password or signature
    tuning = NEARBY
    opens_snapshots = True  # an open file does not change when it is replaced

    @property
    def address(self) -> str:
        """The path or URL that leads here."""
        return self.name

    def identity(self) -> str:
        """One name for all the paths that lead here."""
        return self.name.rstrip("/")

    def with_timeout(self, seconds: float) -> "Place":
        """The same place, where a request that a store does not answer fails after so long."""
        return self

    def to_read_in_full(self) -> "Place":
        """The same place, where a store that has a cache of whole files makes use of it."""
        return self

    def exclusive(self) -> "Place":
        """The same place, where `create` raises FileExistsError and never replaces a file."""
        return self

    @abstractmethod
    def open(self) -> Source:
        """Open the file for reading. Raises IsADirectoryError for a directory."""

    def open_whole(self, limit: int) -> Source:
        """Like `open`, for a file of at most `limit` bytes that will be read in full."""
        return self.open()

    def read_bytes(self, limit: int) -> bytes:
        """The whole of a file that has at most `limit` bytes."""
        with closing(self.open_whole(limit)) as source:
            return source.read_all()

    def read_tail(self, count: int, version: Version) -> bytes:
        """At most so many of the last bytes of a file whose version is known."""
        with closing(self.open()) as source:
            count = min(count, source.size)
            return bytes(source.read(source.size - count, count))

    @abstractmethod
    def create(self, size_hint: int = 0) -> AbstractContextManager[Write]:
        """Write a file that appears whole when the block ends, or not at all."""

    def kind(self) -> Literal["file", "directory"] | None:
        return None

    def is_link(self) -> bool:
        return False

    def check_link_to_folder(self) -> None:  # noqa: B027
        """Before a checkpoint is written here, refuse a link that leads to an unrelated folder."""

    def version(self) -> Version:
        """Raises FileNotFoundError if nothing is here."""
        return Version(None, "")

    def child(self, name: str) -> "Place":
        raise NotADirectoryError(f"{self.name} cannot hold a directory: give a path or a URL")

    def as_private_as(self, other: "Place") -> "Place":
        """The same place. A new file here gets the other's permissions, where files have any."""
        return self

    def modified(self) -> float | None:
        """When the file was last written, in seconds since 1970. None if the store cannot say."""
        return None

    def duplicate(self, source: "Place") -> bool:
        """Give this new name the bytes of a file in the same store, without sending them again.

        Returns True once the copy is whole. Returns False, and changes nothing here, if the store
        cannot do that or the name is taken.
        """
        return False

    def sibling(self, name: str) -> "Place":
        raise NotADirectoryError(f"{self.name} has no files beside it: give a path or a URL")

    def parent(self) -> "Place | None":
        """The directory that holds it, where the store has one that can be listed."""
        return None

    def list(self) -> dict[str, int | None]:
        """Entry names with their sizes, None for directories. Empty if nothing is here."""
        return {}

    def versions_within(self, prefix: str) -> dict[str, Version] | None:
        """Each file at any depth whose relative path has this prefix, from one listing.

        None if the store has no such listing, or if asking for each entry would be cheaper.
        """
        return None

    def remove(self) -> None:
        """Remove a file or an empty directory, if there is one."""
        raise NotImplementedError


def refuse_trailing_slash(name: str) -> None:
    if name.endswith(("/", os.sep)):
        problem = "a path that ends in a slash names a directory. Give the path of a file"
        raise IsADirectoryError(errno.EISDIR, problem, name)
