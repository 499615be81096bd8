"""Whether the processes of a collective save hold the same tree, and where not."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import msgspec
import numpy as np
import xxhash
from msgspec import UNSET

from .._arrays import host_values, transfers
from .._arrays.assignment import LiveShard
from .._arrays.table import ArrayTable
from .._format import layout, regions
from .._format.graph import paths, source, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.manifest import Array, Manifest, Region
from .._io import writer
from . import replica_samples

Outline = dict[str, str]

SMALL_BYTES = 1024  # replicated global arrays up to this size are compared, such as a step counter


class Replicas(NamedTuple):
    """The arrays of which every process has its own copy."""

    shards: Sequence[LiveShard] = ()
    digests: Mapping[str, str] = {}  # by path, of those that are hashed already
    samples: Mapping[
        str, Mapping[str, str]
    ] = {}  # of global arrays, which are too large to compare whole

    def snapshot(self, held: Sequence[LiveShard]) -> "Replicas":
        """With values that the caller can no longer change. `held` are such shards already."""
        if not self.shards:
            return self
        copies = {(shard.index, shard.region): shard for shard in held}
        missing = [shard for shard in self.shards if (shard.index, shard.region) not in copies]
        # A NumPy array is quicker to hash now than to copy.
        digests = _digests([shard for shard in missing if isinstance(shard.values, np.ndarray)])
        others = host_values.snapshot([s for s in missing if s.array.path not in digests])
        copies |= {(shard.index, shard.region): shard for shard in others}
        shards = [copies[s.index, s.region] for s in self.shards if s.array.path not in digests]
        return Replicas(shards, digests, self.samples)


def replicas(table: ArrayTable, arrays: Sequence[Array]) -> Replicas:
    found = []
    for index, (array, value) in enumerate(zip(arrays, table.values)):
        if not array.nbytes:
            continue
        if table.is_global(index):
            if array.nbytes <= SMALL_BYTES and _is_whole_on_every_process(value.sharding):
                found.append(LiveShard(index, array, UNSET, value.addressable_data(0)))
        elif not isinstance(value, jax.Array) or len(value.sharding.device_set) == 1:
            found.append(LiveShard(index, array, UNSET, value))
        else:
            held = {regions.from_index(s.index, array.shape): s for s in value.addressable_shards}
            found += [LiveShard(index, array, region, shard.data) for region, shard in held.items()]
    return Replicas(found, samples=replica_samples.take(table, arrays))


@functools.lru_cache(maxsize=64)
def _is_whole_on_every_process(sharding: Any) -> bool:
    holders = {device.process_index for device in sharding.device_set}
    return sharding.is_fully_replicated and len(holders) == jax.process_count()


def _digests(replicas: Sequence[LiveShard]) -> dict[str, str]:
    digests = {}
    held = []
    filled = 0
    for shard, values in zip(replicas, transfers.to_host(shard.values for shard in replicas)):
        array = shard.array
        region = shard.region
        held.append((layout.whole(array) if region is UNSET else region, values))
        filled += values.size
        if filled == math.prod(array.shape):
            digests[array.path] = f"contents {_digest(array, held)}"
            held = []
            filled = 0
    return digests


def describe_arrays(manifest: Manifest, replicas: Replicas) -> list[str]:
    """For each array, all that must be the same on every process."""
    digests = {**replicas.digests, **_digests(replicas.shards)}
    # A global array's sharding decides which process writes what.
    layouts = [xxhash.xxh3_64_hexdigest(msgspec.json.encode(s)) for s in manifest.shardings]
    descriptions = []
    for array in manifest.arrays:
        is_global = array.path not in digests and array.nbytes and array.sharding >= 0
        flags = [array.prng, "weak" * array.weak, "big-endian" * array.big_endian]
        last = f"sharding {layouts[array.sharding]}" if is_global else digests.get(array.path)
        words = [f"{array.kind} {array.dtype}{list(array.shape)}", *flags, last]
        descriptions.append(", ".join(filter(None, words)))
    return descriptions


def _digest(array: Array, held: list[tuple[Region, np.ndarray]]) -> str:
    """Hash the elements in C order, however they are split, with no copy of the whole."""
    digest = xxhash.xxh3_64()
    raw = np.dtype(f"V{held[0][1].itemsize}")
    if len(held) == 1 and held[0][1].flags.c_contiguous:
        return xxhash.xxh3_64_hexdigest(regions.as_bytes(held[0][1]).data)
    for slab in regions.slabs(array.shape, writer.BLOCK_BYTES // raw.itemsize):
        joined = np.empty(slab.shape, raw)
        for region, values in held:
            common = regions.overlap(slab, region)
            if common:
                joined[regions.within(common, slab)] = values.view(raw)[
                    regions.within(common, region)
                ]
        digest.update(regions.as_bytes(joined).data)
    return digest.hexdigest()


def _comparable(manifest: Manifest) -> msgspec.Raw:
    """The graph without its source, in which a constant may hold the number of the process."""
    if source.FEATURE not in manifest.features.graph:
        return manifest.graph
    graph = msgspec.json.decode(manifest.graph, type=Graph)
    return msgspec.Raw(msgspec.json.encode(msgspec.structs.replace(graph, source=UNSET)))


def fingerprint(manifest: Manifest, arrays: list[str]) -> bytes:
    """Hash all that must agree. Metadata and metrics need not: those of process 0 are kept."""
    step = None if manifest.step is UNSET else manifest.step.number
    return xxhash.xxh3_128_digest(msgspec.json.encode([step, _comparable(manifest), arrays]))


def outline(manifest: Manifest, arrays: list[str]) -> Outline:
    """What is at each path. Made only to explain fingerprints that differ."""
    graph = msgspec.json.decode(_comparable(manifest), type=Graph)
    found: defaultdict[str, str] = defaultdict(str)
    if manifest.step is not UNSET:
        found["the step number"] = str(manifest.step.number)
    pending = [("", graph.root)]
    seen = set()
    while pending:
        path, value = pending.pop()
        node = graph.node_of(value)
        edges = [] if node is None else list(traversal.edges(graph, node))
        if type(value) is not Ref:
            text = repr(value)
        elif node is None:
            text = arrays[value.array] if value.array >= 0 else value.name or value.float
        elif not edges and not hasattr(node, "items"):
            text = msgspec.json.encode(node).decode()
        else:
            text = node.own_name or node.kind
            if value not in seen:
                seen.add(value)
                pending += [(paths.extend(path, step), child) for step, child in edges[::-1]]
        if len(text) > 200:
            text = f"{text[:100]}... ({xxhash.xxh3_64_hexdigest(text.encode())})"
        found[paths.shown(path)] += f" {text}" if found[paths.shown(path)] else text
    return found


def explain(first: Outline, other: Outline, process: int) -> str:
    """Say where two outlines first differ, and what to do about it."""
    # Keys last: a key that one side lacks is better named by its own path.
    places = sorted(first | other, key=paths.leads_to_key)
    where = next((path for path in places if first.get(path) != other.get(path)), None)
    if where is None:
        detail = "in a function, or in which objects are shared"
    else:
        detail = (
            f"at {where}: process 0 has {first.get(where, 'nothing')} and process {process} has"
            f" {other.get(where, 'nothing')}"
        )
    return (
        f"the trees of processes 0 and {process} differ {detail}. All that is not split among the"
        " processes must be the same everywhere. Make it one global array, or leave it out with"
        " skip and save it from each process, with a manager's `local` or with collective=False."
    )
