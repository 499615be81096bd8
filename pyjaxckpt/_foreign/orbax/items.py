"""One pytree as Orbax writes it, which a step calls an item."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._io.document import Loss
from ..._io.recognition import ORBAX_AGGREGATE, ORBAX_TREE, Entries
from ..._storage.base import Place
from .. import flax, trees
from ..imported import unreadable
from ..sources import OpenFiles, damaged
from . import notes
from .budget import Budget

_SEQUENCE_KEY = 1
_EMPTY: dict[str, Any] = {"None": None, "Dict": {}, "List": [], "Tuple": (), "NamedTuple": None}
_KINDS = {"jax.Array": "jax", "np.ndarray": "numpy", "scalar": "scalar"}


class Reading(NamedTuple):
    """What the items of one step share."""

    files: OpenFiles
    metadata: dict[str, Any]
    losses: list[Loss]
    budget: Budget | None


class _Elsewhere(NamedTuple):
    """In the file of aggregated values, it stands for one that is not aggregated."""

    name: str


class Item:
    def __init__(self, place: Place, entries: Entries, reading: Reading) -> None:
        try:
            from .arrays import Arrays
        except ImportError as error:
            message = "Orbax's files need TensorStore: install pyjaxckpt's `orbax` extra"
            raise ImportError(message) from error
        self._place = place
        self._entries = entries
        self._reading = reading
        self._described: notes.Tree = self._optional(ORBAX_TREE, notes.Tree) or notes.Tree({})
        self._strings = self._optional("_strings.json", dict[str, str])
        self._prngs = self._read_prngs() if "array_metadatas" in entries else {}
        is_zarr3 = bool(self._described.use_zarr3)
        has_every_chunk = self._described.store_array_data_equal_to_fill_value
        self._arrays = Arrays(place, entries, is_zarr3, has_every_chunk)
        custom, metadata = self._described.custom_metadata or {}, reading.metadata
        clashes = [key for key in custom if metadata.setdefault(key, custom[key]) != custom[key]]
        if clashes:
            reading.losses.append(Loss("an item's metadata that contradicts the step's", clashes))
        shardings = self._optional("_sharding", dict[str, str]).values()
        if any("NamedSharding" in text for text in shardings):
            reading.losses.append(Loss("shardings (choose them with load's `sharding`)"))

    def _optional(self, name: str, model: Any) -> Any:
        return notes.decode(self._place, name, model) if name in self._entries else {}

    def _read_prngs(self) -> dict[str, str]:
        folder = self._place.child("array_metadatas")
        prngs = {}
        for name in folder.list():
            found = notes.decode(folder, name, dict[str, list[dict[str, notes.ArrayNote]]])
            for note in (n for entries in found.values() for e in entries for n in e.values()):
                prng = (note.ext_metadata or {}).get("random_key_impl")
                if prng:
                    prngs[note.param_name] = str(prng)
        return prngs

    @functools.cached_property
    def _aggregated(self) -> Any:
        """Up to release 0.5, some values or all may be in a msgpack file."""
        source = self._reading.files.open(self._place.child(ORBAX_AGGREGATE), is_counted=False)
        return flax.read_file(source, _Elsewhere).tree

    def tree(self) -> Any:
        """As Orbax restores it with no target: dictionaries and lists."""
        if ORBAX_TREE not in self._entries:
            return self._filled(self._aggregated)
        leaves = [
            (".".join(str(key.key) for key in leaf.key_metadata), leaf)
            for leaf in self._described.tree_metadata.values()
        ]
        stored = [(name, leaf.value_metadata) for name, leaf in leaves]
        self._arrays.fetch_descriptions(
            [name for name, one in stored if one.value_type in _KINDS and not one.skip_deserialize]
        )
        root: dict[Any, Any] = {}
        names = set()
        for name, leaf in leaves:
            keys = [(key.key_type == _SEQUENCE_KEY, str(key.key)) for key in leaf.key_metadata]
            value = [self._leaf(name, leaf)]  # in a list, to tell it from a branch
            if name in names or not trees.insert(root, [None, *keys], value):
                raise damaged(f"two values share the name {name}")
            names.add(name)
        return _containers(root.get(None, {}))

    def _filled(self, value: Any) -> Any:
        if type(value) is _Elsewhere:
            return self._strings.get(value.name) or self._stored(value.name, "jax")
        if type(value) is dict:
            return {key: self._filled(item) for key, item in value.items()}
        return type(value)(map(self._filled, value)) if type(value) in (list, tuple) else value

    def _leaf(self, name: str, leaf: notes.Leaf) -> Any:
        kind, is_skipped = leaf.value_metadata.value_type, leaf.value_metadata.skip_deserialize
        if is_skipped and self._entries.get(ORBAX_AGGREGATE):
            value = self._aggregated_at(leaf.key_metadata)
            if type(value) is not _Elsewhere:
                return value
        if kind in _EMPTY:
            return _EMPTY[kind]
        if kind == "string" and name in self._strings:
            return self._strings[name]
        if kind not in _KINDS or is_skipped:
            return unreadable(f"a {kind} that is not in the usual store. {notes.BY_HAND}")
        return self._stored(name, _KINDS[kind])

    def _aggregated_at(self, keys: list[notes.Key]) -> Any:
        value = self._aggregated
        for key in (str(key.key) for key in keys):
            if type(value) is dict and key in value:
                value = value[key]
            elif type(value) in (list, tuple) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                return _Elsewhere("")
        return self._filled(value) if type(value) in (dict, list, tuple) else value

    def _stored(self, name: str, kind: str) -> Any:
        value = self._arrays.value(name, kind, self._reading.budget)
        is_key = name in self._prngs and kind != "scalar" and not value.problem
        return value.with_header(kind="key", prng=self._prngs[name]) if is_key else value


def _containers(branch: Mapping[tuple[bool, str], Any] | list[Any]) -> Any:
    if isinstance(branch, list):
        return branch[0]
    items = {key: _containers(value) for (_, key), value in branch.items()}
    indices = list(map(str, range(len(items))))
    if items and all(is_index for is_index, _ in branch) and items.keys() == set(indices):
        return [items[index] for index in indices]
    return items
