"""Orbax's directories: a JSON description of the tree, and arrays in TensorStore.

Orbax's own restore holds every array in memory and starts JAX. TensorStore, which it is built on,
reads a slab at a time.
"""

import functools
import json
import math
import numbers
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from .._errors import FormatError
from .._format import dtypes, regions, scalars, strict_json
from .._format.manifest import Region
from .._io.array_source import CHUNK_BYTES, ArraySource
from .._io.document import Loss
from .._io.sniff import ORBAX_STEP as STEP, ORBAX_TREE as TREE
from .._runtime.display import one_line
from .._storage import links
from .._storage.base import Place
from .._storage.local import LocalPlace
from . import flax, trees
from .imported import Imported, foreign_array, unreadable
from .options import ReadOptions
from .sources import OpenFiles, check_expansion, damaged, read_json

_MARKS = {TREE, STEP, "commit_success.txt", "manifest.ocdbt"}
_SEQUENCE_KEY = 1
_EMPTY: dict[str, Any] = {"None": None, "Dict": {}, "List": [], "Tuple": (), "NamedTuple": None}
_KINDS = {"jax.Array": "jax", "np.ndarray": "numpy", "scalar": "scalar"}
_MAX_SLAB_BYTES = 1 << 30
_CHUNK_OVERHEAD_BYTES = 256  # about what TensorStore spends on each chunk of a read
_BY_HAND = "Restore it with Orbax, and pass the result to pyjaxckpt.save"


class _Key(msgspec.Struct):
    key: str | int
    key_type: int


class _Value(msgspec.Struct):
    value_type: str
    skip_deserialize: bool = False


class _Leaf(msgspec.Struct):
    key_metadata: list[_Key]
    value_metadata: _Value


class _Tree(msgspec.Struct):
    tree_metadata: dict[str, _Leaf]
    use_zarr3: bool | None = False
    store_array_data_equal_to_fill_value: bool = False
    custom_metadata: dict[str, Any] | None = None


class _Step(msgspec.Struct):
    custom_metadata: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None


class _ArrayNote(msgspec.Struct):
    param_name: str
    ext_metadata: dict[str, Any] | None = None


class _Budget:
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


def is_temporary(name: str) -> bool:
    return ".orbax-checkpoint-tmp" in name


def is_folder_of_items(place: Place, entries: Mapping[str, int | None]) -> bool:
    """Whether it is a step from before Orbax had a file for the step itself."""
    items = [name for name, size in entries.items() if size is None and not name[-1].isdecimal()]
    return any(place.child(name).child(TREE).kind() for name in items)


def is_finished_step(directory: Place) -> bool:
    if _is_marked(directory):
        return True
    # Older versions mark only the items of a step.
    items = [name for name, size in directory.list().items() if size is None]
    return any(_is_marked(directory.child(name)) for name in items)


def _is_marked(directory: Place) -> bool:
    entries = directory.list()
    if not _MARKS.isdisjoint(entries):
        return True
    return bool(entries.get("checkpoint")) and flax.is_file(directory.child("checkpoint"))


def _size_of_files(folder: Place) -> int:
    """TensorStore opens them itself, so each must be one that it can read without waiting."""
    size = 0
    for path in Path(folder.name).rglob("*"):
        if path.is_file():
            size += path.stat().st_size
        elif path.is_symlink() and path.is_dir():
            raise FormatError(f"{path} is a link to a folder. Copy that in its place.", "convert")
        elif path.exists() and not path.is_dir():
            raise links.refuse_special_file(str(path))
    return size


def read(place: Place, files: OpenFiles, options: ReadOptions) -> Imported:
    """One tree, or a step of a CheckpointManager as a dictionary of its items."""
    if not isinstance(place, LocalPlace):
        raise FormatError("Orbax checkpoints are read from a local disk. Copy it first.", "convert")
    if is_temporary(os.path.basename(place.name.rstrip("/"))):
        raise FormatError("Orbax did not finish writing it. Use an earlier step.", "convert")
    files.watch(place)  # Orbax replaces a checkpoint by renaming a new folder
    files.stored_bytes += _size_of_files(place)
    step = _decode(place, STEP, _Step) if STEP in place.list() else _Step()
    metadata = dict(step.custom_metadata or {})
    has_idle_metrics = step.metrics and options.step is None
    losses = [Loss("the step's metrics", list(step.metrics or ()))] if has_idle_metrics else []
    budget = _Budget(files.stored_bytes) if options.is_limited else None
    tree = _item(place, metadata, losses, budget)
    if type(tree) is ArraySource and tree.problem:
        raise FormatError(f"it has no {TREE}: it is old or incomplete. {_BY_HAND}.", "convert")
    unfit = [key for key, value in metadata.items() if not _is_strict_json(value)]
    if unfit:
        metadata |= {key: json.dumps(metadata[key]) for key in unfit}
        losses.append(Loss("the types of metadata with NaN or infinity (kept as JSON text)", unfit))
    imported = Imported(tree, metadata, losses)
    return imported if options.step is None else _as_step(place, imported, step.metrics or {})


def _as_step(place: Place, imported: Imported, metrics: Any) -> Imported:
    """The tree as `CheckpointManager.restore` gives it, with the step's metrics apart."""
    tree = imported.tree
    if TREE not in place.list() and type(tree) is dict:  # it is a dictionary of items
        tree = dict(tree)
        if place.child("metrics").child("metrics").kind() == "file":
            metrics = tree.pop("metrics")
        tree = tree["default"] if tree.keys() == {"default"} else tree
    spelt: dict[str, str] = {}
    unfit = []
    for name, value in _flattened(metrics, ""):
        if isinstance(value, numbers.Real) and name not in spelt:
            spelt[name] = scalars.spell_float(float(value))
        else:
            unfit.append(name)
    lost = [Loss("metrics that are not one number", unfit)] if unfit else []
    return imported._replace(tree=tree, metrics=spelt, losses=[*imported.losses, *lost])


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, (dict, list)):
        yield name or "value", value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flattened(item, f"{name}.{key}" if name else str(key))


def _item(
    place: Place, metadata: dict[str, Any], losses: list[Loss], budget: _Budget | None
) -> Any:
    entries = place.list()
    files = entries.keys() - {"commit_success.txt"}
    if TREE in files:
        return _Item(place, metadata, losses, budget).tree()
    if files in ({"metadata"}, {"metrics"}, {"data.json"}):
        name = os.path.basename(place.name)
        return read_json(place.child(files.pop()), f"the item {name}")
    folders = sorted(name for name, size in entries.items() if size is None)
    items = {name: _item(place.child(name), metadata, losses, budget) for name in folders}
    if all(type(item) is ArraySource and item.problem for item in items.values()):
        return unreadable(f"an item that is neither a tree nor JSON. {_BY_HAND}")
    if (
        len(items) == 2
        and folders[1] == f"{folders[0]}_metadata"
        and type(items[folders[1]]) is dict
    ):
        return _random_key(*items.values()) or items
    return items


def _random_key(stored: Any, notes: dict[str, Any]) -> Any:
    """What one of Orbax's two handlers of random keys was given. None for any other item."""
    if notes.keys() == {"legacy"}:
        return tuple(stored) if notes["legacy"] and type(stored) is list else stored
    key = stored.get("checkpoint") if type(stored) is dict else None
    if notes.keys() != {"typed"} or type(key) is not ArraySource:
        return None
    # Orbax does not record the algorithm. Only JAX's default has keys of two words.
    is_default = notes["typed"] and key.shape[-1:] == (2,) and key.header.dtype == "uint32"
    return key.with_header(kind="key", prng="threefry2x32") if is_default else key


def _is_strict_json(value: Any) -> bool:
    try:
        strict_json.check_metadata(value)
    except FormatError:
        return False
    return True


def _decode(folder: Place, name: str, model: Any) -> Any:
    try:
        return msgspec.convert(read_json(folder.child(name), f"Orbax's {name}"), model)
    except msgspec.ValidationError as error:
        message = f"{name} is not as expected ({one_line(str(error), 200)}). {_BY_HAND}."
        raise FormatError(message, "convert") from None


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # TensorStore appends its whole specification in brackets
        raise damaged(f"the array {name} cannot be read: {str(error).split(' [')[0]}") from None


class _Item:
    def __init__(
        self, place: Place, metadata: dict[str, Any], losses: list[Loss], budget: _Budget | None
    ) -> None:
        try:
            import tensorstore
        except ImportError as error:
            message = "Orbax's files need TensorStore: install pyjaxckpt's `orbax` extra"
            raise ImportError(message) from error
        self._tensorstore = tensorstore
        self._place = place
        self._entries = place.list()
        self._budget = budget
        # The cache keeps the database's index, which every array would otherwise read again.
        self._context = tensorstore.Context({"cache_pool#index": {"total_bytes_limit": 64 << 20}})
        self._described: _Tree = _decode(place, TREE, _Tree)
        self._strings = self._optional("_strings.json", dict[str, str])
        self._prngs = self._read_prngs()
        custom = self._described.custom_metadata or {}
        clashes = [key for key in custom if metadata.setdefault(key, custom[key]) != custom[key]]
        if clashes:
            losses.append(Loss("an item's metadata that contradicts the step's", clashes))
        shardings = self._optional("_sharding", dict[str, str]).values()
        if any("NamedSharding" in text for text in shardings):
            losses.append(Loss("shardings (choose them with load's `sharding`)"))

    def _optional(self, name: str, model: Any) -> dict[str, Any]:
        return _decode(self._place, name, model) if name in self._entries else {}

    def _read_prngs(self) -> dict[str, str]:
        folder = self._place.child("array_metadatas")
        prngs = {}
        for name in folder.list():
            for entries in _decode(folder, name, dict[str, list[dict[str, _ArrayNote]]]).values():
                for note in (note for entry in entries for note in entry.values()):
                    prng = (note.ext_metadata or {}).get("random_key_impl")
                    if prng:
                        prngs[note.param_name] = str(prng)
        return prngs

    def tree(self) -> Any:
        """As Orbax restores it with no target: dictionaries and lists."""
        root: dict[Any, Any] = {}
        names = set()
        for leaf in self._described.tree_metadata.values():
            name = ".".join(str(key.key) for key in leaf.key_metadata)
            keys = [(key.key_type == _SEQUENCE_KEY, str(key.key)) for key in leaf.key_metadata]
            value = [self._leaf(name, leaf.value_metadata)]  # in a list, to tell it from a branch
            if name in names or not trees.insert(root, [None, *keys], value):
                raise damaged(f"two values share the name {name}")
            names.add(name)
        return _containers(root.get(None, {}))

    def _leaf(self, name: str, described: _Value) -> Any:
        kind = described.value_type
        if kind in _EMPTY:
            return _EMPTY[kind]
        if kind == "string" and name in self._strings:
            return self._strings[name]
        if kind not in _KINDS or described.skip_deserialize:
            return unreadable(f"a {kind} that is not in the usual store. {_BY_HAND}")
        with _reading(name):
            store = self._open(name)
            if self._budget:
                self._budget.charge(store)
            if kind == "scalar":
                if math.prod(store.shape) != 1:
                    raise ValueError("it is described as a scalar, and is not one")
                return store.read().result().item()
        if store.dtype.name not in dtypes.ITEM_BYTES:
            return unreadable(
                f"an array of {store.dtype.name}, which is not a standard number type"
            )
        chunks = functools.partial(_chunks, store, name)
        found = foreign_array(store.dtype.name, store.shape, chunks, _KINDS[kind])
        found = msgspec.structs.replace(found, pick=functools.partial(_read_region, store, name))
        if name in self._prngs:
            return found.with_header(kind="key", prng=self._prngs[name])
        return found

    def _open(self, name: str) -> Any:
        folder = os.path.realpath(self._place.name)
        files = {"driver": "file", "path": f"{folder}/"}
        if "manifest.ocdbt" in self._entries:
            store = {"driver": "ocdbt", "base": files, "cache_pool": "cache_pool#index"}
        elif name.startswith("/") or ".." in name.split("/"):
            raise ValueError("its name leads out of the checkpoint")
        else:
            store = dict(files)
        spec = {
            "driver": "zarr3" if self._described.use_zarr3 else "zarr",
            "kvstore": store,
            "path": name,
            # Where Orbax wrote every chunk, one that is missing is damage and not zeros.
            "fill_missing_data_reads": not self._described.store_array_data_equal_to_fill_value,
        }
        return self._tensorstore.open(spec, open=True, read=True, context=self._context).result()


def _containers(branch: Mapping[tuple[bool, str], Any] | list[Any]) -> Any:
    if isinstance(branch, list):
        return branch[0]
    items = {key: _containers(value) for (_, key), value in branch.items()}
    indices = list(map(str, range(len(items))))
    if items and all(is_index for is_index, _ in branch) and items.keys() == set(indices):
        return [items[index] for index in indices]
    return items


def _read_region(store: Any, name: str, region: Region) -> np.ndarray:
    index = tuple(slice(first, first + n) for first, n in zip(region.start, region.shape))
    with _reading(name):
        return np.asarray(store[index].read().result().view(dtypes.numpy_dtype(store.dtype.name)))


def _chunks(store: Any, name: str) -> Iterator[np.ndarray]:
    shape = store.shape
    dtype = dtypes.numpy_dtype(store.dtype.name)
    # A chunk is decompressed whole, so take whole rows of chunks, and each is read once.
    band = math.prod((*store.chunk_layout.read_chunk.shape[:1], *shape[1:])) if shape else 1
    count = band * max(CHUNK_BYTES // dtype.itemsize // max(band, 1), 1)
    for slab in regions.slabs(shape, min(count, _MAX_SLAB_BYTES // dtype.itemsize)):
        values = _read_region(store, name, slab).reshape(-1)
        step = CHUNK_BYTES // dtype.itemsize
        for first in range(0, values.size, step):
            yield values[first : first + step]
