"""A mapping in memory as a document: a PyTorch `state_dict`, an open HDF5 file, and the like."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from msgspec import structs

from .._foreign import trees
from .._foreign.imported import foreign_array, unreadable
from .._foreign.reading import refusing_deep_trees
from .._format import dtypes, layout, regions
from .._format.manifest import Region
from .._io.array_source import CHUNK_BYTES, ArraySource
from .._io.document import Document
from .._weights.lazy_array import LazyArray
from .live_sources import source_of
from .table import ArrayTable

_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def document_of_mapping(mapping: Mapping[Any, Any]) -> Document:
    """Describe a flat or nested mapping. No array is copied until it is asked for."""
    arrays: dict[int, tuple[Any, ArraySource]] = {}  # by id, so that a shared array stays one

    def convert(value: Any) -> Any:
        if type(value) in _PLAIN or type(value) is ArraySource:
            return value
        if isinstance(value, Mapping):
            return {_key(key): convert(_item(value, key)) for key in value}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return dict(zip(value._fields, map(convert, value)))
        if isinstance(value, (list, tuple)):
            return list(map(convert, value))
        if id(value) not in arrays:
            arrays[id(value)] = value, array_in_memory(value)
        return arrays[id(value)][1]

    with refusing_deep_trees():
        contents, graph, sources = trees.describe(convert(mapping), {})
    return Document(contents, graph, trees.with_first_paths(graph, sources), format="mapping")


def _item(mapping: Mapping[Any, Any], key: Any) -> Any:
    """One value, out of its box if it is in one of Flax's."""
    try:
        value = mapping[key]
    except ValueError as error:  # as an open .npz file raises for an entry that is a pickle
        return unreadable(f"a value that the mapping would not give: {error}")
    if isinstance(value, (Mapping, list, tuple)):
        return value
    inside = jax.tree_util.tree_leaves_with_path(value)
    is_box = [jax.tree_util.keystr(path) for path, _ in inside] == [".value"]
    return inside[0][1] if is_box else value


def _key(key: Any) -> Any:
    key = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, tuple):  # as `flax.traverse_util.flatten_dict` makes
        return ".".join(map(str, key))
    if type(key) not in _PLAIN:
        raise TypeError(f"the mapping has the key {key!r:.80}. Its keys must be names or numbers.")
    return key


def array_in_memory(value: Any) -> ArraySource:
    """Anything that NumPy or DLPack can read. Any other value fails only if it is wanted."""
    dtype = getattr(value, "dtype", None)
    if isinstance(value, (jax.Array, np.ndarray, np.generic, LazyArray)):
        return _of_array(value)
    if isinstance(dtype, np.dtype) and hasattr(value, "shape") and hasattr(value, "read_direct"):
        return _of_dataset(value)
    try:
        return _of_array(_as_array(value))
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        return unreadable(f"a {type(value).__name__} that NumPy and DLPack cannot read: {error}")


def _as_array(value: Any) -> Any:
    if hasattr(value, "detach"):  # a PyTorch tensor, which will not be read while it has a gradient
        value = value.detach().cpu().contiguous()
    try:
        is_for_numpy = hasattr(value, "__array__") or not hasattr(value, "__dlpack__")
        return np.asarray(value) if is_for_numpy else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError):
        # JAX has the dtypes that NumPy lacks. It comes second, since it narrows 64-bit values.
        with jax.ensure_compile_time_eval():
            return jax.dlpack.from_dlpack(value)


def _of_array(array: Any) -> ArraySource:
    if isinstance(array.dtype, np.dtype) and dtypes.name_of(array.dtype) is None:
        return unreadable(f"an array of {array.dtype}, which is not a standard number type")
    table = ArrayTable()
    table.add(array)
    (header,), _ = table.records()
    # A mapping says nothing of placement, and its arrays may be in either byte order.
    header = structs.replace(header, sharding=-1, committed=False, big_endian=False)
    return source_of(header, table.values[0])


def _of_dataset(dataset: Any) -> ArraySource:
    """An array of HDF5, which is on disk and is read a slab at a time."""
    name = dtypes.name_of(dataset.dtype)
    if name is None or dataset.shape is None:
        return unreadable(f"a dataset of {dataset.dtype}, which is not an array of numbers")

    def pick(region: Region) -> np.ndarray:
        values = dataset[regions.within(region, layout.whole(source.header))]
        return np.asarray(values, dtypes.numpy_dtype(name))

    def chunks() -> Iterator[np.ndarray]:
        for slab in regions.slabs(dataset.shape, CHUNK_BYTES // dataset.dtype.itemsize):
            yield pick(slab).reshape(-1)

    source = structs.replace(foreign_array(name, dataset.shape, chunks), pick=pick)
    return source
