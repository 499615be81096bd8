"""Live arrays on their way into a file."""

from typing import Any

import jax
import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from .._errors import UnsupportedError, warn
from .._format import boxes, dtypes
from .._format.manifest import Array, Box, Sharding
from . import jax_internals, shardings

_ON_HOST = (np.ndarray, np.generic)


class Piece(msgspec.Struct, gc=False):
    """A shard that this process will write."""

    array: Array
    box: Box | UnsetType
    values: Any  # on the host, or a jax.Array on one device


class ArrayTable:
    """The arrays of one tree, in the order in which they were met."""

    def __init__(self) -> None:
        self.entries: list[Array] = []
        self.values: list[Any] = []
        self._shardings: list[Any] = []  # of each entry, where it is worth recording
        self._by_type: dict[int, tuple[Any, Any]] = {}  # a JAX type includes the mesh, if any
        self._plain_type: type | None = None  # spares comparing shardings, which is slow

    def add_device_array(self, value: Any) -> int:
        """`add`, made quick for the commonest leaf: one more uncommitted array of a known type."""
        if value.committed or value.is_deleted():
            return self.add(value)
        abstract = value.aval
        if (known := self._by_type.get(id(abstract))) is None:
            index = self.add(value)
            if self._shardings[index] is None:
                self._by_type[id(abstract)] = abstract, self.entries[index]
            return index
        entry = known[1].__copy__()
        entry.shards = []
        self.entries.append(entry)
        self.values.append(value)
        self._shardings.append(None)
        return len(self.values) - 1

    def add(self, value: Any) -> int:
        sharding = None
        if isinstance(value, _ON_HOST):
            kind = "numpy" if isinstance(value, np.ndarray) else "scalar"
            entry = _entry(kind, value)
            entry.big_endian = not value.dtype.isnative
        else:
            if value.is_deleted():
                raise UnsupportedError(
                    "a deleted array. It was probably donated to a jitted function: save that"
                    " function's result instead."
                )
            sharding, committed = value.sharding, value.committed
            abstract = value.aval  # its attributes are several times quicker than the array's
            if isinstance(abstract.dtype, np.dtype):
                entry = _entry("jax", abstract)
                entry.weak = abstract.weak_type
            else:
                entry, value = _key_entry(value)
            entry.committed = committed
            if type(sharding) is self._plain_type or self._is_plain(sharding):
                sharding = sharding if committed else None
        self.entries.append(entry)
        self.values.append(value)
        self._shardings.append(sharding)
        return len(self.entries) - 1

    def _is_plain(self, sharding: Any) -> bool:
        if getattr(getattr(sharding, "spec", None), "unreduced", None):
            raise UnsupportedError("an unreduced array. Reshard it to complete the sum first.")
        is_plain = jax_internals.is_on_one_device(sharding)
        if is_plain and not isinstance(sharding, jax.NamedSharding):
            self._plain_type = type(sharding)
        return is_plain

    def truncate(self, count: int) -> None:
        del self.entries[count:], self.values[count:], self._shardings[count:]

    def record_shardings(self) -> list[Sharding]:
        """Point each entry at its sharding in the returned list."""
        records: dict[Sharding, int] = {}
        numbers: dict[Any, int] = {None: -1}
        for entry, sharding in zip(self.entries, self._shardings) if any(self._shardings) else ():
            if sharding not in numbers:
                record = shardings.to_record(sharding)
                if record is None:
                    warn(f"cannot record {sharding}: pass sharding= when you load its arrays.")
                numbers[sharding] = records.setdefault(record, len(records)) if record else -1
            entry.sharding = numbers[sharding]
        return list(records)

    def is_global(self, index: int) -> bool:
        """Whether other processes hold part of the array."""
        return self._shardings[index] is not None and not self.values[index].is_fully_addressable

    def has_global_array(self) -> bool:
        return any(self._shardings) and any(map(self.is_global, range(len(self.values))))

    def pieces(self, collective: bool) -> list[Piece]:
        """Each distinct shard goes to the process, of those that hold it, with least to write."""
        me, loads = jax.process_index() if collective else 0, [0] * jax.process_count()
        pieces = []
        grids: dict[tuple[Any, ...], list[tuple[Box, list[int], Any]]] = {}
        for index, (entry, value) in enumerate(zip(self.entries, self.values)):
            if 0 in entry.shape:
                continue
            if self._shardings[index] is None:
                if collective:
                    loads[0] += entry.nbytes
                if me == 0:
                    pieces.append(Piece(entry, UNSET, value))
                continue
            key = value.sharding, entry.shape, collective and self.is_global(index)
            if key not in grids:
                grids[key] = _grid(*key)
            holders = grids[key]
            local = {shard.device: shard for shard in value.addressable_shards}
            for box, processes, device in holders:
                writer = min(processes, key=loads.__getitem__)
                loads[writer] += entry.nbytes // len(holders)
                if writer == me and device is None:
                    raise UnsupportedError(
                        f"cannot save {entry.path} alone: other processes hold part of it."
                        " Call save on every process, without collective=False."
                    )
                if writer == me:
                    pieces.append(
                        Piece(entry, box if len(holders) > 1 else UNSET, local[device].data)
                    )
        return pieces


def _grid(
    sharding: Any, shape: tuple[int, ...], is_shared_out: bool
) -> list[tuple[Box, list[int], Any]]:
    """Each distinct shard, the processes that could write it, and a local device that has it."""
    holders: dict[Box, list[Any]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        holders.setdefault(boxes.from_index(index, shape), []).append(device)
    return [
        (
            box,
            sorted({device.process_index for device in devices}) if is_shared_out else [0],
            next((device for device in devices if device in sharding.addressable_devices), None),
        )
        for box, devices in sorted(holders.items(), key=lambda item: item[0].start)
    ]


def _entry(kind: Any, value: Any) -> Array:
    if (name := dtypes.name_of(value.dtype)) is None:
        raise UnsupportedError(f"an array of dtype {value.dtype}. Convert it to a standard dtype.")
    return Array(path="", kind=kind, dtype=name, shape=value.shape, shards=[])


def _key_entry(keys: Any) -> tuple[Array, Any]:
    is_key = jax.dtypes.issubdtype(keys.dtype, jax.dtypes.prng_key)
    if not (name := is_key and jax_internals.prng_name(keys.dtype)):
        raise UnsupportedError(
            f"an array of the unregistered dtype {keys.dtype}. Save jax.random.key_data of it."
        )
    data = jax.random.key_data(keys)
    entry = _entry("key", data)
    entry.prng = name
    return entry, data
