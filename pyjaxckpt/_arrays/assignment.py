"""Which shards of a tree's arrays this process writes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import msgspec
from msgspec import UNSET, UnsetType

from .._errors import UnsupportedError
from .._format import regions
from .._format.dtypes import ITEM_BYTES
from .._format.manifest import Array, Region
from .table import ArrayTable


class LiveShard(msgspec.Struct, gc=False):
    """One shard of an array that is being saved."""

    index: int  # of the array in the manifest
    array: Array
    region: Region | UnsetType  # UNSET for the whole array
    values: Any  # on the host, or a jax.Array on one device
    is_cast: bool = False  # the values have another dtype than `array` says

    @property
    def nbytes(self) -> int:
        """Its size after any cast, and before compression."""
        return int(self.values.size) * ITEM_BYTES[self.array.dtype]


class _Cell(NamedTuple):
    """One distinct shard of a sharding's grid."""

    region: Region
    processes: list[int]  # those that could write it
    device: Any  # a local one that holds it, or None


def shards_to_write(
    table: ArrayTable, arrays: Sequence[Array], is_collective: bool
) -> list[LiveShard]:
    """Give each shard to the process, among those that hold it, that has least to write."""
    this_process = jax.process_index() if is_collective else 0
    assigned_bytes = [0] * (jax.process_count() if is_collective else 1)
    shards = []
    grids: dict[tuple[Any, ...], list[_Cell]] = {}
    for index, (array, value) in enumerate(zip(arrays, table.values)):
        if 0 in array.shape:
            continue
        if table.shardings[index] is None:
            if is_collective:
                assigned_bytes[0] += array.nbytes
            if this_process == 0:
                shards.append(LiveShard(index, array, UNSET, value, index in table.cast_indices))
            continue
        key = value.sharding, array.shape, is_collective and table.is_global(index)
        if key not in grids:
            grids[key] = _grid(*key)
        cells = grids[key]
        local = {shard.device: shard for shard in value.addressable_shards}
        for region, processes, device in cells:
            writer = min(processes, key=assigned_bytes.__getitem__)
            assigned_bytes[writer] += array.nbytes // len(cells)
            if writer != this_process:
                continue
            if device is None:
                raise UnsupportedError(
                    f"cannot save {array.path} alone: other processes hold part of it."
                    " Call save on every process, without collective=False."
                )
            own_box = region if len(cells) > 1 else UNSET
            shards.append(
                LiveShard(index, array, own_box, local[device].data, index in table.cast_indices)
            )
    return shards


def _grid(sharding: Any, shape: tuple[int, ...], is_shared_out: bool) -> list[_Cell]:
    holders: dict[Region, list[Any]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        holders.setdefault(regions.from_index(index, shape), []).append(device)
    return [
        _Cell(
            region,
            sorted({device.process_index for device in devices}) if is_shared_out else [0],
            next((device for device in devices if device in sharding.addressable_devices), None),
        )
        for region, devices in sorted(holders.items(), key=lambda item: item[0].start)
    ]
