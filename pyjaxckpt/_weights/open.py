"""The one opener: a checkpoint, or a file of any other format, as a document."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from .._errors import FormatError, warn
from .._foreign.options import ReadOptions
from .._io import checkpoint
from .._io.document import CheckpointDocument, Document
from .._storage.base import Place

T = TypeVar("T")

_DEFAULTS = ReadOptions()


def open_document(place: Place, options: ReadOptions = _DEFAULTS) -> Document:
    """Open a file of any format. The caller closes it."""
    with checkpoint.prefix_errors_with(place):
        if options.format not in (None, "jaxckpt"):
            document = _open_foreign(place, options)
            assert document is not None  # since its format was given
            return document
        try:
            return CheckpointDocument(checkpoint.open_exactly(place))
        except (FormatError, FileNotFoundError) as error:
            may_be_foreign = options.format is None and _may_be_foreign(place, error)
            document = _open_foreign(place, options) if may_be_foreign else None
            if document is None and isinstance(error, checkpoint.NoManifestError):
                return CheckpointDocument(checkpoint.open_inside(place, error))
            if document is None:
                raise
            return document


def read_document(
    place: Place, action: Callable[[Document], T], options: ReadOptions = _DEFAULTS
) -> T:
    """Run `action` on one version of a file. If a checkpoint is replaced, it starts again."""
    document = open_document(place, options)
    if isinstance(document, CheckpointDocument):
        return checkpoint.read(
            place, lambda opened: action(CheckpointDocument(opened)), first=document.files
        )
    with closing(document), document.one_version():
        return action(document)


def _may_be_foreign(place: Place, error: FormatError | FileNotFoundError) -> bool:
    if isinstance(error, FormatError):
        return error.code in ("magic", "part")
    return place.name.endswith(".safetensors")  # it may have an index instead


def _open_foreign(place: Place, options: ReadOptions) -> Document | None:
    from .._foreign import reading  # only now, since it imports NumPy

    document = reading.read_document(place, options)
    for loss in document.losses if document and options.warns_of_losses else ():
        if loss.is_of_arrays:
            warn(f"{place.name} is read without {loss}.")
    return document
