"""What every format is read into and written from: a graph, and arrays that are not read yet."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from .._errors import FormatError
from .._format.graph.nodes import Graph
from .._format.manifest import Array, Contents, Features
from .._storage.base import Place
from .checkpoint import Checkpoint, prefix_errors_with

if TYPE_CHECKING:  # it imports NumPy, which `info` does without
    from .array_source import ArraySource

OWN_FORMATS = ("jaxckpt", "json")
FLAT_FORMATS = ("safetensors", "npz")


class Loss(NamedTuple):
    """Something that the source has and the result will not."""

    what: str
    where: Sequence[str] = ()
    is_of_arrays: bool = False

    def __str__(self) -> str:
        more = f" and {len(self.where) - 4:,} more" if len(self.where) > 4 else ""
        return f"{self.what}: {', '.join(self.where[:4])}{more}" if self.where else self.what


class Unreadable(Array, kw_only=True, gc=False, frozen=True):
    """In the place of the header of a value that cannot be read. It has no elements."""

    problem: str


class Files(Protocol):
    """The open files that a document's arrays are read from."""

    place: Place

    @property
    def stored_bytes(self) -> int: ...

    def was_replaced(self) -> bool: ...

    def close(self) -> None: ...


class Document:
    """A tree, apart from how and where its bytes are stored. It never changes.

    The path in each array's header is that array's own name in its format. In a flat format the
    graph is one dictionary, in which a further name of an array is a further key.
    """

    has_readable_graph = True
    features = Features()

    def __init__(
        self,
        contents: Contents,
        graph: Graph,
        arrays: "Sequence[ArraySource]",
        *,
        format: str = "jaxckpt",
        files: Files | None = None,
        losses: Sequence[Loss] = (),
        names_by_value: Mapping[str, str] | None = None,
    ) -> None:
        self.contents = contents
        self.graph = graph
        self.arrays = arrays
        self.format = format
        self.files = files
        self.losses = losses  # what the file has that reading has left behind
        # For each flat name that counts positions, the name that has the keys' values instead.
        self.names_by_value = names_by_value or {}

    @functools.cached_property
    def headers(self) -> Sequence[Array]:
        return [array.header for array in self.arrays]

    @property
    def name(self) -> str:
        return self.files.place.name if self.files else "the mapping"

    @property
    def is_flat(self) -> bool:
        return self.format in FLAT_FORMATS

    @property
    def holds_only_arrays(self) -> bool:
        """Whether its format has no place for numbers, so that none is missed in it."""
        return self.is_flat or self.format == "mapping"

    def edited(
        self,
        *,
        contents: Contents | None = None,
        graph: Graph | None = None,
        arrays: "Sequence[ArraySource] | None" = None,
        names_by_value: Mapping[str, str] | None = None,
    ) -> "Document":
        """A document of the same files with other parts."""
        return Document(
            self.contents if contents is None else contents,
            self.graph if graph is None else graph,
            self.arrays if arrays is None else arrays,
            format=self.format,
            files=self.files,
            losses=self.losses,
            names_by_value=self.names_by_value if names_by_value is None else names_by_value,
        )

    @contextmanager
    def one_version(self) -> Iterator[None]:
        """Fail if what was read in this block may not be of the version that was opened."""
        if self.files is None:
            yield
            return
        replaced = FormatError("it was replaced after it was opened. Open it again.", "unstable")
        with prefix_errors_with(self.files.place):
            try:
                yield
            except (FormatError, OSError):
                if self.files.was_replaced():
                    raise replaced from None
                raise
            # A checkpoint's checksums would have caught it.
            if not isinstance(self.files, Checkpoint) and self.files.was_replaced():
                raise replaced

    def close(self) -> None:
        if self.files:
            self.files.close()


class CheckpointDocument(Document):
    """The document of an open checkpoint, whose graph is decoded only if it is asked for."""

    files: Checkpoint
    format = "jaxckpt"
    losses = ()
    names_by_value: Mapping[str, str] = {}

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.files = checkpoint
        self.contents = Contents(**checkpoint.manifest.content_fields())
        self.headers = checkpoint.manifest.arrays
        self.features = checkpoint.manifest.features
        self.has_readable_graph = checkpoint.has_readable_graph

    @functools.cached_property
    def graph(self) -> Graph:  # type: ignore[override]
        return self.files.graph

    @functools.cached_property
    def arrays(self) -> "Sequence[ArraySource]":  # type: ignore[override]
        from .array_source import ArraySource

        return [ArraySource(header, self.files) for header in self.headers]
