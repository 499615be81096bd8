"""Read arrays, and put them on their devices."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from .._errors import MismatchError
from .._format import dtypes, regions
from .._format.graph import paths
from .._format.manifest import Region
from .._io.array_source import Request, read_many
from .._runtime import journal
from .._runtime.progress import is_reported, tracking
from .._weights.casts import Casts
from . import jax_internals, shardings, slabs, transfers
from .targets import ArrayOptions, Target, abstract, check_shardings, check_x64, shape_and_dtype


def restore(targets: Sequence[Target], options: ArrayOptions) -> list[Any]:
    """Make the array for each target. Each process reads only what its own devices need."""
    check_shardings(targets)
    if options.arrays == "abstract":
        return [abstract(target) for target in targets]
    check_x64(targets)
    uses_jax = any(target.is_on_jax for target in targets)
    default = _default_placement() if uses_jax else None
    placements = [_placement(target) or default for target in targets]
    requests = [
        Request(target.source, placement.regions if placement else None)
        for target, placement in zip(targets, placements)
    ]
    is_counted = is_reported(options.progress) or options.dtype is not None or journal.is_counting()
    total = sum(request.nbytes for request in requests) if is_counted else 0
    journal.count_read(total)
    uploads = transfers.Uploads() if uses_jax and transfers.has_accelerator() else None
    plans = list(map(_slabs, targets, placements)) if uploads else [[]] * len(targets)
    if any(plans):
        requests = [part for pair in zip(requests, plans) for part in _by_slab(*pair)]
    results = []
    casts = Casts(total)
    with (
        tracking(options.progress, total, "Loading") as advance,
        closing(read_many(requests, mmap=options.mmap, advance=advance)) as stream,
    ):
        for target, placement, plan in zip(targets, placements, plans):
            array = target.source.header
            if placement and plan:
                arrivals = (casts.apply(next(stream), array, target.dtype) for _ in plan)
                shards = _from_slabs(target, placement, zip(plan, arrivals))
                results.append(_to_devices(target, placement, shards))
                continue
            values = casts.apply(next(stream), array, target.dtype)
            if placement and target.is_on_jax:
                results.append(
                    _to_devices(target, placement, [values[i] for i in placement.choice])
                )
                if uploads:
                    uploads.note(results[-1], sum(region.nbytes for region in values))
            else:
                results.append(_to_numpy(target, values[0]))
            del values  # or they would be held while the next array is read
    casts.report()
    return results


class _Placement(NamedTuple):
    """Which part of an array each local device gets."""

    sharding: Any
    devices: list[Any]
    regions: (
        list[Region] | None
    )  # the distinct ones that local devices hold; None for the whole array
    choice: list[int]  # for each device, its region


def _default_placement() -> _Placement:
    device = shardings.default_device()
    return _Placement(jax_internals.on_device(device), [device], None, [0])


def _placement(target: Target) -> _Placement | None:
    sharding: Any = target.sharding
    if sharding is None:
        return None
    shape = target.array.shape
    if target.kind == "key":
        rank = len(shape_and_dtype(target)[0])
        sharding = shardings.for_key_data(sharding, rank, len(shape) - rank)
    indices = sharding.addressable_devices_indices_map(shape)
    distinct: dict[Region, int] = {}
    choice = [
        distinct.setdefault(regions.from_index(index, shape), len(distinct))
        for index in indices.values()
    ]
    is_whole = [region.shape for region in distinct] == [shape]
    return _Placement(sharding, list(indices), None if is_whole else list(distinct), choice)


def _shard_shape(target: Target, placement: _Placement) -> tuple[int, ...]:
    return placement.regions[0].shape if placement.regions else target.array.shape


def _slabs(target: Target, placement: _Placement | None) -> list[Region]:
    if not target.is_on_jax or placement is None or not placement.devices:
        return []
    if not target.source.is_seekable:  # each slab would read all of it again
        return []
    dtype = dtypes.numpy_dtype(target.dtype)
    return slabs.slabs_of(_shard_shape(target, placement), dtype, placement.sharding)


def _by_slab(request: Request, plan: list[Region]) -> list[Request]:
    """Split a request by slab. Each has the same slab of every shard: they often share blocks."""
    origins = [region.start for region in request.regions or ()] or [
        (0,) * len(request.array.shape)
    ]
    return [
        Request(request.array, [regions.shifted(slab, origin) for origin in origins])
        for slab in plan
    ] or [request]


def _from_slabs(
    target: Target, placement: _Placement, arrivals: Iterable[tuple[Region, list[np.ndarray]]]
) -> list[jax.Array]:
    shape = _shard_shape(target, placement)
    dtype = dtypes.numpy_dtype(target.dtype)
    assemblies = [slabs.Assembly(shape, dtype, device) for device in placement.devices]
    for slab, values in arrivals:
        for assembly, index in zip(assemblies, placement.choice):
            assembly.add(slab, values[index])
    return [assembly.finish() for assembly in assemblies]


def _to_devices(target: Target, placement: _Placement, shards: Sequence[Any]) -> jax.Array:
    array = target.array
    data: jax.Array
    try:
        if not placement.devices:
            dtype = dtypes.numpy_dtype(target.dtype)
            data = jax.make_array_from_single_device_arrays(
                array.shape, placement.sharding, [], dtype=dtype
            )
        else:
            data = jax_internals.assemble(
                array.shape,
                placement.sharding,
                shards,
                placement.devices,
                weak=target.is_weak,
                committed=target.committed,
            )
    except (TypeError, ValueError, RuntimeError) as error:
        if jax_internals.has_status(error, "RESOURCE_EXHAUSTED"):
            raise
        raise MismatchError(
            f"JAX cannot hold {paths.shown(array.path)}, {target.dtype}{list(array.shape)}:"
            f" {error}. Load with arrays='numpy'.",
            "dtype",
        ) from error
    if target.kind == "key":
        shape_and_dtype(target)  # raises if this JAX has no such keys
        return jax.random.wrap_key_data(data, impl=array.prng)
    return data if target.layout is None else jax_internals.with_layout(data, target.layout)


def _to_numpy(target: Target, values: np.ndarray) -> Any:
    if target.kind == "scalar":
        return values[()]
    if target.array.big_endian:
        return values.byteswap().view(values.dtype.newbyteorder(">"))
    return values
