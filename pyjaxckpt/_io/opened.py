"""An open file of any format, and the guard that keeps its readers to one version."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from .._errors import FormatError
from .._format.graph.nodes import Graph
from .._format.manifest import Manifest
from .._storage.base import Place
from .checkpoint import Checkpoint, prefix_errors_with

if TYPE_CHECKING:  # these import NumPy, which `info` does without
    from .array_source import ArraySource
    from .document import Document


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForeignFile:
    """A file of another format, with the attributes of an open checkpoint."""

    place: Place
    manifest: Manifest  # in which each array's path is the format's own name for it
    graph: Graph  # in which a name such as `h.0.weight` is a path
    arrays: "Sequence[ArraySource]"
    stored_bytes: int
    holds_only_arrays: bool
    as_stored: "Callable[[], Document]"  # the tree that the format's own library would give
    was_replaced: Callable[[], bool]
    close: Callable[[], None]
    has_readable_graph: bool = True


Opened: TypeAlias = Checkpoint | ForeignFile


@contextmanager
def one_version(opened: Opened) -> Iterator[None]:
    """Fail if what was read in this block may not be of the version that was opened."""
    replaced = FormatError("it was replaced after it was opened. Open it again.", "unstable")
    with prefix_errors_with(opened.place):
        try:
            yield
        except (FormatError, OSError):
            if opened.was_replaced():
                raise replaced from None
            raise
        # A checkpoint's checksums would have caught it.
        if isinstance(opened, ForeignFile) and opened.was_replaced():
            raise replaced
