"""SPEC.md, "Shardings": JAX's shardings to records, and back."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from msgspec import UNSET

from .._format.manifest import Axis, Sharding
from . import jax_internals


@functools.lru_cache(maxsize=8)
def _positions(platform: str) -> dict[Any, int]:
    return {device: position for position, device in enumerate(jax.devices(platform))}


def position_of(device: Any) -> int:
    """A device's index among those of its platform. Ids would depend on the number of processes."""
    if device not in _positions(device.platform):  # the backend was restarted
        _positions.cache_clear()
    return _positions(device.platform)[device]


def find_devices(platform: str, positions: Sequence[int]) -> list[Any] | None:
    if platform not in ("cpu", jax.default_backend()):
        return None  # asking for another platform could start it
    try:
        devices = jax.devices(platform)
    except RuntimeError:
        return None
    return [devices[i] for i in positions] if max(positions) < len(devices) else None


def default_device() -> Any:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def to_record(sharding: jax.sharding.Sharding) -> Sharding | None:
    """Describe a sharding for the manifest, or return None if the format cannot."""
    device: Any = next(iter(sharding.device_set))
    memory = sharding.memory_kind or ""
    memory = "" if memory == "device" else memory
    if jax_internals.is_on_one_device(sharding):
        return Sharding(device.platform, (position_of(device),), memory)
    if not isinstance(sharding, NamedSharding) or not isinstance(sharding.mesh, Mesh):
        return None
    mesh = sharding.mesh
    if not all(type(name) is str for name in mesh.axis_names):
        return None
    axes = tuple(
        Axis(name, size, cast(Any, kind.name.lower()))
        for name, size, kind in zip(mesh.axis_names, mesh.devices.shape, mesh.axis_types)
    )
    spec = tuple(
        () if entry is None else (entry,) if isinstance(entry, str) else tuple(entry)
        for entry in sharding.spec
    )
    return Sharding(device.platform, tuple(map(position_of, mesh.devices.flat)), memory, axes, spec)


def partition_spec(record: Sharding) -> PartitionSpec:
    return PartitionSpec(*(group[0] if len(group) == 1 else group or None for group in record.spec))


def axis_type(name: str) -> AxisType:
    return AxisType[name.capitalize()]


def memory_for(record: Sharding, device: Any) -> str | None:
    kinds = {memory.kind for memory in device.addressable_memories()}
    return record.memory if record.memory in kinds else None


def _devices_for(record: Sharding) -> list[Any] | None:
    """The devices for a saved sharding. All processes choose from the same facts, and agree."""
    devices = find_devices(record.platform, record.devices)
    if devices is None or len({device.process_index for device in devices}) > 1:
        return devices
    # What one process held, each process now holds on the same ones of its own devices.
    by_process: dict[int, list[Any]] = {}
    for device in jax.devices(record.platform):
        by_process.setdefault(device.process_index, []).append(device)
    places = [by_process[device.process_index].index(device) for device in devices]
    if len(by_process) < jax.process_count() or max(places) >= min(map(len, by_process.values())):
        return None
    return [by_process[jax.process_index()][place] for place in places]


def from_record(record: Sharding) -> jax.sharding.Sharding | None:
    """Rebuild a saved sharding, or return None if this program does not have such devices."""
    devices = _devices_for(record)
    if devices is None:
        return None
    memory = memory_for(record, jax.local_devices(backend=record.platform)[0])
    if record.mesh is UNSET:
        return jax_internals.on_device(devices[0], memory)
    mesh = Mesh(
        np.array(devices).reshape([axis.size for axis in record.mesh]),
        tuple(axis.name for axis in record.mesh),
        axis_types=tuple(axis_type(axis.type) for axis in record.mesh),
    )
    return NamedSharding(mesh, partition_spec(record), memory_kind=memory)


def for_key_data(sharding: jax.sharding.Sharding, rank: int, extra: int) -> jax.sharding.Sharding:
    """The sharding that JAX gives the integers behind keys of this rank."""
    if not isinstance(sharding, NamedSharding):
        return sharding
    entries = jax_internals.partitions_of(sharding.spec)
    spec = sharding.spec.update(partitions=(*entries, *(None,) * (rank + extra - len(entries))))
    return NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)
