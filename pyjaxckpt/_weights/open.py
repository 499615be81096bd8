"""Open a checkpoint, or else a file of any format that `convert` reads."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from .._errors import FormatError
from .._io import checkpoint
from .._io.opened import ForeignFile, Opened, one_version
from .._storage import hub
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate

T = TypeVar("T")

_FOREIGN_SUFFIXES = (".safetensors", ".json", ".npz", ".msgpack")
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")


def locate_weights(path: "Location | Place", storage_options: StorageOptions = None) -> Place:
    """Like `locate`, but other libraries' files on the Hub go through its cache.

    A checkpoint does not, since it is verified, and is read only as far as it is needed.
    """
    place = locate(path, storage_options)
    cached = hub.in_cache(path, dict(storage_options or {})) if isinstance(path, str) else None
    if cached is None or ".jaxckpt" in cached.name:
        return place
    if cached.name.endswith(_FOREIGN_SUFFIXES):
        return cached
    for name in _USUAL_NAMES:
        # The general route reports whatever else may be wrong.
        with suppress(OSError), closing(cached.child(name).open()):
            return cached.child(name)
    return place


def open_any(place: Place) -> Opened:
    try:
        with checkpoint.prefix_errors_with(place):
            return checkpoint.open_one_version(place)
    except (FormatError, FileNotFoundError) as error:
        return _open_foreign(place, error)


def read_any(place: Place, action: Callable[[Opened], T]) -> T:
    """Run `action` on one version of a file."""
    is_checkpoint = False

    def on_checkpoint(opened: Opened) -> T:
        nonlocal is_checkpoint
        is_checkpoint = True
        return action(opened)

    try:
        return checkpoint.read(place, on_checkpoint)
    except (FormatError, FileNotFoundError) as error:
        if is_checkpoint:
            raise
        foreign = _open_foreign(place, error)
    with closing(foreign), one_version(foreign):
        return action(foreign)


def _open_foreign(place: Place, error: FormatError | FileNotFoundError) -> ForeignFile:
    """Raises the error that opening it as a checkpoint gave, unless it is of another format."""
    if isinstance(error, FormatError):
        may_be_foreign = error.code in ("magic", "part")
    else:
        may_be_foreign = place.name.endswith(".safetensors")  # it may have an index instead
    if may_be_foreign:
        from .._foreign.reading import open_foreign  # only now, since it imports NumPy

        with checkpoint.prefix_errors_with(place):
            found = open_foreign(place)
        if found is not None:
            return found
    raise error
