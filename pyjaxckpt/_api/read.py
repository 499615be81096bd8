"""`load_arrays` and `verify`, which need no classes, no trust and no JAX."""

import numpy as np

from .._io import checkpoint
from .._io.array_source import Request, read_many
from .._io.document import Document
from .._io.verification import check
from .._runtime import journal
from .._runtime.progress import Progress, tracking
from .._storage.locate import Location, StorageOptions, locate_saved
from .._weights.names import Selection, selected_arrays
from .._weights.open import read_document


def load_arrays(
    path: Location,
    *,
    select: Selection = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> dict[str, np.ndarray]:
    """Read arrays with no classes, no trust and no JAX.

    Args:
        path: A checkpoint, or safetensors, .npz, Flax msgpack or Orbax, as a path or a URL.
        select: A tree path or a pattern, or a list of them. Only the arrays under it are read.
        progress: As for `load`.
        storage_options: As for `load`.

    Returns:
        NumPy arrays by their full tree paths, or by another format's own names. A shared array
        appears once, under its first path in the selection. PRNG keys appear as `uint32` data.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("weights.jaxckpt", {"layers": [{"w": np.ones(2), "b": np.ones(1)}]})
        >>> ckpt.load_arrays("weights.jaxckpt", select="**.w")
        {'layers.0.w': array([1., 1.])}
    """

    def read(document: Document) -> dict[str, np.ndarray]:
        chosen = selected_arrays(document, select)
        requests = [Request(document.arrays[number]) for number in chosen]
        total = sum(request.nbytes for request in requests)
        journal.count_read(total)
        with tracking(progress, total, "Loading") as advance:
            arrays = [whole for (whole,) in read_many(requests, advance=advance)]
        return dict(zip(chosen.values(), arrays))

    place = locate_saved(path, storage_options, in_full=select is None)
    with journal.loading(place.name):
        return read_document(place, read)


def verify(
    path: Location, *, storage_options: StorageOptions = None, progress: Progress = None
) -> None:
    """Check every byte of a checkpoint, and every rule of the format, in bounded memory.

    It returns nothing if the checkpoint is sound. Nothing is imported or built, so the file need
    not be trusted. If the graph uses a feature that is too new for this release, its checksum is
    checked and its rules are not.

    Args:
        path: A path, an fsspec URL or a binary file object.
        storage_options: As for `load`.
        progress: As for `load`.

    Raises:
        FormatError: The file is damaged or breaks a rule. One error names every damaged array.

    Examples:
        >>> import pyjaxckpt as ckpt
        >>> ckpt.save("sound.jaxckpt", {"step": 3})
        >>> ckpt.verify("sound.jaxckpt")
    """
    checkpoint.read(locate_saved(path, storage_options), lambda opened: check(opened, progress))
