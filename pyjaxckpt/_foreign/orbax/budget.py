"""How many bytes an Orbax directory has, and how much memory it may therefore ask for."""

import math
import re
from contextlib import closing
from pathlib import Path
from typing import Any

from ..._errors import FormatError
from ..._io import recognition
from ..._runtime.threads import ordered_map
from ..._storage import links
from ..._storage.base import Place
from ..._storage.local import LocalPlace
from ..sources import check_expansion

_CHUNK_OVERHEAD_BYTES = 256  # about what TensorStore spends on each chunk of a read
_POINTER_BYTES = range(120, 150)
# The Hub's cache and DVC name each file by its hash, and git-annex has a folder for them.
_IN_A_CACHE = re.compile(r"/[0-9a-f]{30,}$|/\.git/annex/objects/")


class Budget:
    """Adds up the memory that reading would take. A chunk that is absent costs a file nothing."""

    def __init__(self, stored: int) -> None:
        self._stored = stored
        self._decoded = 0

    def charge(self, store: Any) -> None:
        # A chunk is decoded whole, however little of it lies inside the array.
        outer = store.chunk_layout.write_chunk.shape
        inner = store.chunk_layout.read_chunk.shape
        elements = math.prod(n + -n % max(step, 1) for n, step in zip(store.shape, outer or ()))
        chunks = elements // max(math.prod(inner or ()), 1)
        self._decoded += elements * store.dtype.numpy_dtype.itemsize
        self._decoded += chunks * _CHUNK_OVERHEAD_BYTES
        check_expansion(self._decoded, self._stored)


def size_of_files(folder: Place) -> int:
    if isinstance(folder, LocalPlace):
        return _size_on_disk(folder)
    size, level, workers = 0, [folder], folder.tuning.workers
    while level:
        listings = list(ordered_map(lambda place: place.list(), level, workers, 2 * workers))
        size += sum(size or 0 for listing in listings for size in listing.values())
        level = [
            place.child(name)
            for place, listing in zip(level, listings)
            for name, entry_size in listing.items()
            if entry_size is None
        ]
    return size


def _refuse_link_to_outside(path: Path, folder: Path) -> None:
    """Any bytes can pass for a chunk of an array, so such a link could read a private file."""
    if not path.is_symlink():
        return
    target = path.resolve()
    if not (target.is_relative_to(folder.resolve()) or _IN_A_CACHE.search(target.as_posix())):
        raise FormatError(
            f"{path} is a link to a file outside the checkpoint. If you know where its links lead,"
            " copy the folder with `cp -rL`.",
            "convert",
        )


def _size_on_disk(folder: Place) -> int:
    """TensorStore opens them itself, so each must be one that it can read without waiting."""
    size = 0
    for path in Path(folder.name).rglob("*"):
        if path.is_file():
            _refuse_link_to_outside(path, Path(folder.name))
            size += (file_size := path.stat().st_size)
            if file_size in _POINTER_BYTES:
                with closing(LocalPlace(str(path)).open()) as source:
                    recognition.refuse_pointer(source)
        elif path.is_symlink() and path.is_dir():
            raise FormatError(f"{path} is a link to a folder. Copy that in its place.", "convert")
        elif path.exists() and not path.is_dir():
            raise links.refuse_special_file(str(path))
    return size
