"""The live arrays of a tree that is being saved, and their entries in the manifest."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
from msgspec import structs

from .._errors import UnsupportedError, warn
from .._format import dtypes
from .._format.graph.nodes import Graph
from .._format.manifest import Array, Sharding
from .._weights import casts, lazy_array
from .._weights.lazy_array import LazyArray
from . import jax_internals, shardings
from .dtype_kinds import is_key

LiveArray = jax.Array | np.ndarray | np.generic | LazyArray


class ArrayTable:
    """The arrays of one tree, in the order in which they were met."""

    def __init__(self) -> None:
        self.values: list[Any] = []  # for random keys, the integers behind them
        # None for an array on the host, and for an uncommitted one on a single device.
        self.shardings: list[jax.sharding.Sharding | None] = []
        self._entries: list[Array] = []  # with no path, sharding or shards yet
        self._lazy_shardings: dict[int, Sharding] = {}  # as their own files record them
        self.cast_indices: set[int] = set()
        # By the id of a JAX type, which includes the mesh if there is one.
        self._entry_by_type: dict[int, tuple[Any, Array]] = {}
        self._type_of: Callable[[jax.Array], Any] | None = None
        self._single_device_class: type | None = None  # comparing shardings is slow

    def add(self, value: LiveArray) -> int:
        """Record an array, and return its index."""
        if isinstance(value, np.ndarray):
            return self._append(_entry("numpy", value, big_endian=not value.dtype.isnative), value)
        if isinstance(value, np.generic):
            return self._append(_entry("scalar", value), value)
        if isinstance(value, LazyArray):
            return self._add_lazy(value)
        if value.is_deleted():
            raise UnsupportedError(
                "a deleted array. It was probably donated to a jitted function: save that"
                " function's result instead."
            )
        sharding = value.sharding
        committed = value.committed
        abstract = jax.typeof(value)  # its attributes are quicker to get than the array's
        if isinstance(abstract.dtype, np.dtype):
            entry = _entry("jax", abstract, weak=abstract.weak_type, committed=committed)
        else:
            prng = _prng_of(value)
            value = jax.random.key_data(value)
            entry = _entry("key", value, prng=prng, committed=committed)
        is_worth_recording = not self._is_on_one_device(sharding) or committed
        return self._append(entry, value, sharding if is_worth_recording else None)

    def add_device_array(self, value: jax.Array) -> int:
        """A quicker `add` for the commonest leaf: an uncommitted array of a type met before."""
        if value.committed or value.is_deleted():
            return self.add(value)
        if self._type_of is None:
            self._type_of = jax_internals.quick_type_getter(value)
        abstract = self._type_of(value)
        known = self._entry_by_type.get(id(abstract))
        if known is None:
            index = self.add(value)
            if self.shardings[index] is None:
                self._entry_by_type[id(abstract)] = abstract, self._entries[index]
            return index
        self._entries.append(known[1])
        self.values.append(value)
        self.shardings.append(None)
        return len(self.values) - 1

    def _add_lazy(self, value: LazyArray) -> int:
        header, sharding = lazy_array.stored_form(value)
        if sharding:
            self._lazy_shardings[len(self.values)] = sharding
        entry = structs.replace(header, path="", shards=[], sharding=-1)
        return self._append(entry, lazy_array.held(value))

    def cast(self, dtype: str, graph: Graph) -> None:
        """Have the floating arrays stored in another dtype. Their values are cast as they go."""
        for index in casts.castable(self._entries, graph):
            if self._entries[index].dtype != dtype:
                self._entries[index] = casts.with_dtype(self._entries[index], dtype)
                self.cast_indices.add(index)

    def _append(self, entry: Array, value: Any, sharding: Any = None) -> int:
        self._entries.append(entry)
        self.values.append(value)
        self.shardings.append(sharding)
        return len(self.values) - 1

    def _is_on_one_device(self, sharding: jax.sharding.Sharding) -> bool:
        if type(sharding) is self._single_device_class:
            return True
        spec = getattr(sharding, "spec", None)
        if getattr(spec, "unreduced", None):
            raise UnsupportedError("an unreduced array. Reshard it to complete the sum first.")
        if getattr(spec, "reduced", None):
            raise UnsupportedError(
                f"an array with reduced axes, {spec}, which a file cannot record. Reshard it to the"
                " same spec without them. A template or sharding= can ask for them at load."
            )
        is_single = jax_internals.is_on_one_device(sharding)
        if is_single and not isinstance(sharding, jax.NamedSharding):
            self._single_device_class = type(sharding)
        return is_single

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` arrays."""
        del self._entries[count:], self.values[count:], self.shardings[count:]
        self._lazy_shardings = {i: s for i, s in self._lazy_shardings.items() if i < count}

    def records(self) -> tuple[list[Array], list[Sharding]]:
        """The manifest's arrays, which have no paths or shards yet, and its shardings."""
        if not any(self.shardings) and not self._lazy_shardings:
            return self._entries, []
        records: dict[Sharding, int] = {}
        numbers: dict[Any, int] = {None: -1}
        for sharding in dict.fromkeys(filter(None, self.shardings)):
            record = shardings.to_record(sharding)
            if record is None:
                warn(f"cannot record {sharding}: pass sharding= when you load its arrays.")
            numbers[sharding] = records.setdefault(record, len(records)) if record else -1
        pairs = zip(self._entries, self.shardings)
        entries = [structs.replace(entry, sharding=numbers[own]) for entry, own in pairs]
        for index, record in self._lazy_shardings.items():
            number = records.setdefault(record, len(records))
            entries[index] = structs.replace(entries[index], sharding=number)
        return entries, [*records]

    def is_global(self, index: int) -> bool:
        """Whether other processes hold part of the array."""
        return self.shardings[index] is not None and not self.values[index].is_fully_addressable

    def has_global_array(self) -> bool:
        return any(self.shardings) and any(map(self.is_global, range(len(self.values))))


def _entry(kind: Literal["jax", "key", "numpy", "scalar"], value: Any, **members: Any) -> Array:
    name = dtypes.name_of(value.dtype)
    if name is None:
        raise UnsupportedError(f"an array of dtype {value.dtype}. Convert it to a standard dtype.")
    return Array(path="", kind=kind, dtype=name, shape=value.shape, shards=[], **members)


def _prng_of(keys: jax.Array) -> str:
    name = jax_internals.prng_name(keys.dtype) if is_key(keys.dtype) else None
    if name is None:
        raise UnsupportedError(
            f"an array of the unregistered dtype {keys.dtype}. Save jax.random.key_data of it."
        )
    return name
