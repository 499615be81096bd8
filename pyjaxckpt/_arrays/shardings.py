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


def from_record(record: Sharding) -> jax.sharding.Sharding | None:
    """Rebuild a saved sharding, or return None if this process does not have such devices."""
    devices = find_devices(record.platform, record.devices) or []
    local = [device for device in devices if device.process_index == jax.process_index()]
    if not local:
        return None
    memory = memory_for(record, local[0])
    if record.mesh is UNSET:
        return jax_internals.on_device(local[0], memory)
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
    spec = (*sharding.spec, *(None,) * (rank + extra - len(sharding.spec)))
    return NamedSharding(sharding.mesh, PartitionSpec(*spec), memory_kind=sharding.memory_kind)
