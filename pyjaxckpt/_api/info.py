"""`info`, which imports neither JAX nor NumPy."""

from .._inspect.info import Info, info_of
from .._storage.locate import Location, StorageOptions, locate_saved
from .._weights.open import read_document


def info(path: Location, *, storage_options: StorageOptions = None) -> Info:
    """Look inside a checkpoint. Reads no array, imports nothing that it names, and needs no JAX.

    Args:
        path: A checkpoint, or safetensors, .npz, Flax msgpack or Orbax, as a path or a URL.
        storage_options: Passed to fsspec, for a URL.

    Returns:
        An `Info`, which prints as a tree.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("epoch.jaxckpt", {"w": np.zeros((2, 3))}, metadata={"epoch": 4})
        >>> found = ckpt.info("epoch.jaxckpt")
        >>> found.metadata, found.arrays["w"].shape
        ({'epoch': 4}, (2, 3))
    """
    return read_document(locate_saved(path, storage_options), info_of)
