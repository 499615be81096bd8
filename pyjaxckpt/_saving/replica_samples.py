"""Whether the replicas of global arrays are equal, judged by a sample of each."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import msgspec
import numpy as np
import xxhash

from .._arrays import transfers
from .._arrays.table import ArrayTable
from .._format import regions
from .._format.graph import paths
from .._format.manifest import Array

ELEMENTS = 256

# For each set of devices that hold the same region, a hash of the sample of each array, by path.
Samples: TypeAlias = Mapping[str, Mapping[str, str]]


def take(table: ArrayTable, arrays: Sequence[Array]) -> Samples:
    """Of each region that another process holds too."""
    begun = []
    for index, (array, value) in enumerate(zip(arrays, table.values)):
        if array.nbytes and table.is_global(index):
            shared = _shared_with_others(value.sharding, value.shape)
            for shard in value.addressable_shards if shared else ():
                if shard.device in shared:
                    group = f"{array.sharding}/{shared[shard.device]}"
                    begun.append((group, array.path, _sample(shard.data)))
    samples: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for group, path, sample in begun:
        samples[group][path] = xxhash.xxh3_64_hexdigest(np.asarray(sample).tobytes())
    return samples


@functools.lru_cache(maxsize=1024)
def _shared_with_others(sharding: Any, shape: tuple[int, ...]) -> dict[Any, int]:
    """One of this process's devices for each such region, with the lowest id of all its holders."""
    holders = defaultdict(list)
    for device, index in sharding.devices_indices_map(shape).items():
        holders[regions.from_index(index, shape)].append(device)
    shared = {}
    for devices in holders.values():
        own = [device for device in devices if device.process_index == jax.process_index()]
        if 0 < len(own) < len(devices):
            shared[own[0]] = min(device.id for device in devices)
    return shared


def _stride(size: int) -> int:
    return size // ELEMENTS | 1  # odd, so that it does not keep to one column


@jax.jit
def sample_on_device(values: jax.Array) -> jax.Array:
    return jax.lax.slice(values.ravel(), (0,), (values.size,), (_stride(values.size),))


def _sample(values: jax.Array) -> Any:
    if not transfers.is_in_accelerator_memory(values.sharding):
        return np.asarray(values).flat[:: _stride(values.size)]
    (device,) = values.devices()
    with transfers.plainly_on(device):
        sample = sample_on_device(values)
    sample.copy_to_host_async()
    return sample


def digests(samples: Samples) -> dict[str, str]:
    """One for each set of devices, so that a message does not grow with the tree."""
    return {
        group: xxhash.xxh3_64_hexdigest(msgspec.json.encode(hashes))
        for group, hashes in samples.items()
    }


def first_dispute(offers: Sequence[Mapping[str, str]]) -> tuple[str, int, int] | None:
    """A set of devices, and two processes whose `digests` for it differ."""
    first: dict[str, int] = {}
    for process, offer in enumerate(offers):
        for group, digest in offer.items():
            if offers[first.setdefault(group, process)][group] != digest:
                return group, first[group], process
    return None


def explain(one: Mapping[str, str], other: Mapping[str, str], first: int, second: int) -> str:
    differing = [path for path in one if one[path] != other.get(path)]
    more = f" and {len(differing) - 1:,} more" if differing[1:] else ""
    return (
        f"processes {first} and {second} hold other values for the replicated array at"
        f" {paths.shown(differing[0])}{more}, so no checkpoint could restore both. Give all"
        " processes the same seed, and average the gradients over all of them. To go on from the"
        " values of process 0, use jax.experimental.multihost_utils.broadcast_one_to_all."
    )
