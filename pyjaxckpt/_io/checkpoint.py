"""An open checkpoint: a file, or a directory of parts, with its checked manifest."""

import errno
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET

from .._errors import CheckpointError, FormatError
from .._format import container, layout, limits, strict_json
from .._format.features import GRAPH_FEATURES, STORAGE_FEATURES, check_known
from .._format.graph import rules
from .._format.graph.nodes import Graph
from .._format.manifest import Features, Manifest
from .._runtime.display import one_line
from .._runtime.gc_pause import deferred_collection
from .._storage.base import Place, Source
from . import framing, recognition

T = TypeVar("T")

_MAX_OPEN_PARTS = 128
_MAX_REOPENINGS = 20


class NoManifestError(FormatError):
    def __init__(self, entries: recognition.Entries) -> None:
        super().__init__(f"a directory with no {container.MANIFEST_NAME}.", "part")
        self.entries = entries


class Checkpoint:
    """A checkpoint that is open. It never changes, so any number of loads can share it."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.tuning = place.tuning
        self._parts: dict[int, Source] = {}
        self._lock = threading.Lock()
        self.source, is_directory = _open(place)
        try:
            self.manifest_bytes, self.manifest_offset = framing.read_manifest(self.source)
            with deferred_collection():
                self.manifest = _decode(self.manifest_bytes)
                self._check_layout()
            _check_declared(layout.features_used(self.manifest), self.manifest.features.storage)
        except BaseException:
            self.source.close()
            raise
        self._is_directory = is_directory

    def _check_layout(self) -> None:
        try:
            layout.check(self.manifest, self.manifest_offset)
        except FormatError as error:
            if error.code == "layout" and self._follows_another_checkpoint():
                raise FormatError(
                    recognition.advice("several", self.place.name), "layout"
                ) from None
            raise

    def _follows_another_checkpoint(self) -> bool:
        ends = [
            shard.offset + sum(block.stored_bytes for block in shard.blocks)
            for array in self.manifest.arrays
            for shard in array.shards
        ]
        start = self.manifest_offset - max(ends, default=len(container.PREAMBLE))
        seam = container.END_MAGIC + container.PREAMBLE
        offset = start - len(container.END_MAGIC)
        return offset > 0 and bytes(self.source.read(offset, len(seam))) == seam

    @property
    def has_readable_graph(self) -> bool:
        return set(self.manifest.features.graph) <= set(GRAPH_FEATURES)

    @functools.cached_property
    def graph(self) -> Graph:
        manifest = self.manifest
        check_known(
            manifest.features.graph, GRAPH_FEATURES, ", or read its arrays with load_arrays"
        )
        with deferred_collection():
            graph = strict_json.decode(bytes(manifest.graph), Graph, "the graph")
            rules.check(graph, manifest.names, len(manifest.arrays))
        _check_declared(rules.features_used(graph, manifest.names), manifest.features.graph)
        return graph

    @property
    def stored_bytes(self) -> int:
        parts = self.manifest.parts
        return self.source.size + (0 if parts is UNSET else sum(parts.sizes))

    @contextmanager
    def part(self, number: int) -> Iterator[Source]:
        """The file that holds a shard: -1 is the manifest's own."""
        source = self.source if number < 0 else self._parts.get(number)
        if source is None:
            source = self._open_part(number)
            with self._lock:
                keep = number not in self._parts and len(self._parts) < _MAX_OPEN_PARTS
                if keep:
                    self._parts[number] = source
            if not keep:
                with closing(source):
                    yield source
                return
        yield source

    def hold_parts(self) -> None:
        """Open the parts now where that keeps them readable after a writer has removed them."""
        parts = self.manifest.parts
        count = len(parts.sizes) if parts is not UNSET and self.place.opens_snapshots else 0
        for number in range(min(count, _MAX_OPEN_PARTS)):
            with suppress(FormatError), self.part(number):  # a read of it will say what is wrong
                pass

    def _open_part(self, number: int) -> Source:
        parts = self.manifest.parts
        assert parts is not UNSET
        if not self._is_directory:
            raise FormatError(
                "this is only the manifest of a checkpoint directory. Open the directory.", "part"
            )
        name = container.part_name(parts.id, number)
        try:
            source = self.place.child(name).open()
        except (FileNotFoundError, IsADirectoryError):
            raise FormatError(f"the part {name} is missing. Copy it too.", "part") from None
        if source.size != parts.sizes[number]:
            with closing(source):
                recognition.refuse_pointer(source)
            raise FormatError(
                f"the part {name} has {source.size:,} bytes and not {parts.sizes[number]:,}:"
                " it is cut off or damaged. Copy it again.",
                "part",
            )
        return source

    def close(self) -> None:
        for source in (self.source, *self._parts.values()):
            source.close()

    def was_replaced(self) -> bool:
        with suppress(OSError):
            if self.source.has_changed():
                return True
        if not self._is_directory and self.place.opens_snapshots:
            return False
        with suppress(CheckpointError, OSError), closing(open_exactly(self.place)) as now:
            return now.manifest_bytes != self.manifest_bytes
        return False


def read(place: Place, action: Callable[[Checkpoint], T], first: Checkpoint | None = None) -> T:
    """Run `action` on one version of a checkpoint, starting again if a writer replaces it.

    `first` is a version that is open already. It is closed like any other.
    """
    with prefix_errors_with(place):
        for _ in range(_MAX_REOPENINGS):
            with closing(first or open_one_version(place)) as checkpoint:
                first = None
                try:
                    return action(checkpoint)
                except (FormatError, OSError):
                    if not checkpoint.was_replaced():
                        raise
        raise _unstable()


def open_one_version(place: Place) -> Checkpoint:
    """Open a checkpoint, or the only one that a folder holds."""
    try:
        return open_exactly(place)
    except NoManifestError as error:
        return open_inside(place, error)


def open_inside(folder: Place, error: "NoManifestError") -> Checkpoint:
    held = recognition.checkpoints_in(error.entries)
    if len(held) != 1:
        advice = recognition.advice_for_folder(folder, error.entries)
        raise FormatError(f"{error} {advice}", error.code) from None
    with prefix_errors_with(folder.child(held[0])):
        return open_exactly(folder.child(held[0]))


def open_exactly(place: Place) -> Checkpoint:
    """Open a checkpoint, again if it was replaced between two requests and so looked damaged."""
    version: object = UNSET
    for _ in range(_MAX_REOPENINGS):
        try:
            return Checkpoint(place)
        except FormatError as error:
            if place.opens_snapshots or error.code not in ("truncated", "checksum"):
                raise
            before = version
            version = place.version()
            if version == before:
                raise
        except OSError as error:
            if error.errno != errno.ESTALE:  # how NFS and gcsfuse say that it was replaced
                raise
    raise _unstable()


def _unstable() -> FormatError:
    return FormatError("it is overwritten faster than it can be read.", "unstable")


@contextmanager
def prefix_errors_with(place: Place) -> Iterator[None]:
    """Say which file a FormatError is about."""
    try:
        yield
    except FormatError as error:
        named = FormatError(f"{one_line(place.name)}: {error}", error.code)
        raise named.with_traceback(error.__traceback__) from error.__cause__


def _open(place: Place) -> tuple[Source, bool]:
    try:
        return place.open(), False
    except IsADirectoryError:
        pass
    except PermissionError:
        # Credentials that cannot list are refused for every name that is not an object.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            return _open_manifest(place), True
        raise
    try:
        return _open_manifest(place), True
    except (FileNotFoundError, IsADirectoryError):
        if place.kind() != "directory":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), place.name) from None
    raise NoManifestError(place.list())


def _open_manifest(directory: Place) -> Source:
    limit = limits.MANIFEST_BYTES + container.FRAME_BYTES
    return directory.child(container.MANIFEST_NAME).open_whole(limit)


class _JustFeatures(msgspec.Struct):
    features: Features


def _decode(data: bytes) -> Manifest:
    try:
        manifest = strict_json.decode(data, Manifest, "the manifest")
    except FormatError as error:
        if error.code == "schema":  # a newer feature may be what brought the unknown member
            with suppress(msgspec.DecodeError):
                features = msgspec.json.decode(data, type=_JustFeatures).features
                check_known(features.storage, STORAGE_FEATURES)
        raise
    check_known(manifest.features.storage, STORAGE_FEATURES)
    for declared in (manifest.features.storage, manifest.features.graph):
        if len(set(declared)) < len(declared):
            raise FormatError("the manifest lists a feature twice.", "feature")
    return manifest


def _check_declared(used: list[str], declared: list[Any]) -> None:
    missing = [feature for feature in used if feature not in declared]
    if missing:
        raise FormatError(f"it uses {missing[0]} and does not list that feature.", "feature")
