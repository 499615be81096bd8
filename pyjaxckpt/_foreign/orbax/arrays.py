"""The Zarr arrays of one item, on a disk or in any store."""

import functools
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import tensorstore

from ..._format import dtypes, regions
from ..._format.manifest import Region
from ..._io.array_source import CHUNK_BYTES, ArraySource
from ..._io.recognition import Entries
from ..._storage.base import Place
from ..._storage.local import LocalPlace
from ..imported import foreign_array, unreadable
from ..sources import damaged
from . import remote_keys
from .budget import Budget

_MAX_SLAB_BYTES = 1 << 30


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # TensorStore appends its whole specification in brackets
        raise damaged(f"the array {name} cannot be read: {str(error).split(' [')[0]}") from None


class Arrays:
    def __init__(
        self,
        folder: Place,
        entries: Entries,
        is_zarr3: bool,
        has_every_chunk: bool,
    ) -> None:
        self._folder = folder
        self._is_database = remote_keys.MANIFEST in entries
        self._is_zarr3 = is_zarr3
        self._spec: dict[str, Any] = {
            "driver": "zarr3" if is_zarr3 else "zarr",
            # Where Orbax wrote every chunk, one that is missing is damage and not zeros.
            "fill_missing_data_reads": not has_every_chunk,
        }
        # The cache keeps the database's index, which every array would otherwise read again.
        self._context = tensorstore.Context({"cache_pool#index": {"total_bytes_limit": 64 << 20}})
        self._descriptions: dict[str, bytes] = {}

    @functools.cached_property
    def _remote(self) -> remote_keys.Files | None:
        if isinstance(self._folder, LocalPlace):
            return None
        return (remote_keys.Database if self._is_database else remote_keys.Files)(self._folder)

    def _description_key(self, name: str) -> str:
        return f"{name}/{'zarr.json' if self._is_zarr3 else '.zarray'}"

    def fetch_descriptions(self, names: list[str]) -> None:
        """All at once, where each is a request of its own."""
        if names and not isinstance(self._folder, LocalPlace):
            with _reading(names[0]):
                assert self._remote is not None
                self._descriptions = self._remote.get_all(list(map(self._description_key, names)))

    def value(self, name: str, kind: str, budget: Budget | None) -> Any:
        """An array that is not read yet, or a number."""
        with _reading(name):
            store = self._open(name)
            if budget:
                budget.charge(store)
            if kind == "scalar" and math.prod(store.shape) != 1:
                raise ValueError("it is described as a scalar, and is not one")
        if store.dtype.name not in dtypes.ITEM_BYTES:
            return unreadable(
                f"an array of {store.dtype.name}, which is not a standard number type"
            )
        pick = functools.partial(self._read_region, store, name)
        if kind == "scalar":
            return pick(Region((0,) * store.rank, store.shape)).item()
        chunks = functools.partial(self._chunks, store, name)
        found: ArraySource = foreign_array(store.dtype.name, store.shape, chunks, kind)
        return msgspec.structs.replace(found, pick=pick)

    def _open(self, name: str, chunks: dict[str, bytes] | None = None) -> Any:
        spec = self._spec | {"path": name}
        if self._remote is not None:
            key = self._description_key(name)
            if key not in self._descriptions:
                self._descriptions |= self._remote.get_all([key])
            held = {key: self._descriptions[key]} if key in self._descriptions else {}
            store = remote_keys.in_memory(held | (chunks or {})) / f"{name}/"
            return tensorstore.open(self._spec, kvstore=store, open=True, read=True).result()
        files = {"driver": "file", "path": f"{os.path.realpath(self._folder.name)}/"}
        if self._is_database:
            spec["kvstore"] = {"driver": "ocdbt", "base": files, "cache_pool": "cache_pool#index"}
        else:
            spec |= {"kvstore": files, "path": remote_keys.check_is_inside(name)}
        return tensorstore.open(spec, open=True, read=True, context=self._context).result()

    def _read_region(self, store: Any, name: str, region: Region) -> np.ndarray:
        index = tuple(slice(first, first + n) for first, n in zip(region.start, region.shape))
        dtype = dtypes.numpy_dtype(store.dtype.name)
        with _reading(name):
            if self._remote is not None:
                keys = [f"{name}/{key}" for key in self._chunk_keys(store, region)]
                store = self._open(name, self._remote.get_all(keys))
            return np.asarray(store[index].read().result().view(dtype))

    def _chunk_keys(self, store: Any, region: Region) -> Iterator[str]:
        """As the Zarr specifications name the chunks that hold a region."""
        described = store.spec().to_json()["metadata"]
        encoding = described.get("chunk_key_encoding", {"name": "v2"})
        is_v2 = encoding["name"] == "v2"
        usual = described.get("dimension_separator") or ("." if is_v2 else "/")
        separator = encoding.get("configuration", {}).get("separator", usual)
        steps = store.chunk_layout.write_chunk.shape or ()
        spans = [
            range(first // step, -(-(first + count) // step) if count else 0)
            for first, count, step in zip(region.start, region.shape, steps)
        ]
        for position in itertools.product(*spans):
            yield separator.join(map(str, position if is_v2 else ("c", *position))) or "0"

    def _chunks(self, store: Any, name: str) -> Iterator[np.ndarray]:
        shape = store.shape
        dtype = dtypes.numpy_dtype(store.dtype.name)
        # A chunk is decompressed whole, so take whole rows of chunks, and each is read once.
        band = math.prod((*store.chunk_layout.read_chunk.shape[:1], *shape[1:])) if shape else 1
        count = band * max(CHUNK_BYTES // dtype.itemsize // max(band, 1), 1)
        for slab in regions.slabs(shape, min(count, _MAX_SLAB_BYTES // dtype.itemsize)):
            values = self._read_region(store, name, slab).reshape(-1)
            step = CHUNK_BYTES // dtype.itemsize
            for first in range(0, values.size, step):
                yield values[first : first + step]
