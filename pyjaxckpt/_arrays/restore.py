"""Stored arrays on their way onto devices."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from operator import add
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._errors import MismatchError
from .._format import boxes, dtypes
from .._format.graph import paths
from .._format.manifest import Array, Box
from .._io.checkpoint import Checkpoint
from .._io.reader import Request, read_boxes
from .._runtime.display import bullets
from .._runtime.gc_pause import collection_while
from .._runtime.progress import Progress, tracking
from . import jax_internals, shardings, slabs, transfers
from .casts import Casts

ArraysAs: TypeAlias = Literal["saved", "numpy", "jax", "abstract"]
ShardingRule: TypeAlias = (
    "Mesh | jax.sharding.Sharding | Callable[[str, jax.ShapeDtypeStruct], Any] | None"
)


class Target(NamedTuple):
    """What to make of one stored array."""

    array: Array
    kind: str  # as in the manifest
    dtype: str
    sharding: Any = None  # None: the default device
    committed: bool = False


@dataclasses.dataclass(frozen=True)
class Options:
    arrays: ArraysAs = "saved"
    dtype: Any = None
    sharding: ShardingRule = None
    mmap: bool = False
    progress: Progress = None

    def __post_init__(self) -> None:
        if self.arrays not in ("saved", "numpy", "jax", "abstract"):
            raise ValueError(f"arrays is 'saved', 'numpy', 'jax' or 'abstract': {self.arrays!r}")
        if self.dtype is not None and not dtypes.is_floating(self.float_name or ""):
            raise ValueError(f"dtype must be a floating type, not {self.dtype!r}")
        rule = self.sharding
        if not (rule is None or callable(rule) or isinstance(rule, (Mesh, jax.sharding.Sharding))):
            raise TypeError(f"sharding takes a Mesh, a Sharding or a function, not {rule!r}")
        if rule is not None and self.arrays == "numpy":
            raise ValueError("sharding has no meaning with arrays='numpy': drop one of them")

    @property
    def float_name(self) -> str | None:
        return None if self.dtype is None else dtypes.name_of(np.dtype(self.dtype))


class Restorer:
    def __init__(self, checkpoint: Checkpoint, options: Options) -> None:
        self._checkpoint, self._options = checkpoint, options
        self._float_name = options.float_name
        self._saved: dict[int, Any] = {-1: None}

    def target(self, index: int) -> Target:
        """What the caller's options make of the array with this index."""
        array = self._checkpoint.manifest.arrays[index]
        mode, rule, kind = self._options.arrays, self._options.sharding, array.kind
        name = self.dtype_for(array)
        if kind in ("numpy", "scalar") and mode == "jax":
            kind = "jax"
        elif kind in ("jax", "key") and mode == "numpy":
            kind = "numpy"
        if kind in ("numpy", "scalar"):
            return Target(array, kind, name)
        if isinstance(rule, Mesh):
            return Target(array, kind, name, self._on_mesh(array, rule), True)
        if array.sharding not in self._saved:
            record = self._checkpoint.manifest.shardings[array.sharding]
            self._saved[array.sharding] = shardings.from_record(record)
        saved = self._saved[array.sharding]
        target = Target(array, kind, name, saved, array.committed and saved is not None)
        if callable(rule):
            rule = rule(array.path, abstract(target))
            if not (rule is None or isinstance(rule, jax.sharding.Sharding)):
                raise TypeError(f"sharding({array.path!r}, ...) gave {rule!r}, not a Sharding")
        return target if rule is None else Target(array, kind, name, rule, True)

    def dtype_for(self, array: Array) -> str:
        cast = self._float_name
        return cast if cast and dtypes.is_floating(array.dtype) else array.dtype

    def _on_mesh(self, array: Array, mesh: Mesh) -> NamedSharding:
        if array.sharding < 0:
            return NamedSharding(mesh, PartitionSpec())
        record = self._checkpoint.manifest.shardings[array.sharding]
        if lacking := {name for group in record.spec for name in group} - set(mesh.axis_names):
            raise MismatchError(
                f"{paths.shown(array.path)} was sharded over the axis {min(lacking)!r}, and the"
                f" mesh has {mesh.axis_names}. Name the axes alike, or pass"
                " sharding=lambda path, struct: <a Sharding>.",
                "sharding",
            )
        memory = shardings.memory_for(record, (mesh.local_devices or jax.local_devices())[0])
        return NamedSharding(mesh, shardings.partition_spec(record), memory_kind=memory)

    def restore(self, targets: Sequence[Target]) -> list[Any]:
        _check_shardings(targets)
        if self._options.arrays == "abstract":
            return [abstract(target) for target in targets]
        _check_x64(targets)
        on_jax = any(target.kind in ("jax", "key") for target in targets)
        default = _default_layout() if on_jax else None
        layouts = [_layout(target) or default for target in targets]
        requests = [
            Request(target.array, layout.boxes if layout and target.sharding is not None else None)
            for target, layout in zip(targets, layouts)
        ]
        total = sum(request.nbytes for request in requests)
        uploads = transfers.Uploads() if on_jax and transfers.has_accelerator() else None
        plans = list(map(_slabs, targets, layouts)) if uploads else [[]] * len(targets)
        if any(plans):
            requests = [part for pair in zip(requests, plans) for part in _by_slab(*pair)]
        results, casts = [], Casts(total)
        with (
            collection_while(total, may_wait=not self._checkpoint.place.opens_snapshots),
            tracking(self._options.progress, total, "Loading") as advance,
            closing(
                read_boxes(self._checkpoint, requests, mmap=self._options.mmap, advance=advance)
            ) as stream,
        ):
            for target, layout, plan in zip(targets, layouts, plans):
                if layout and plan:
                    arrivals = (casts.apply(next(stream), target.array, target.dtype) for _ in plan)
                    shards = _from_slabs(target, layout, zip(plan, arrivals))
                    results.append(_to_devices(target, layout, shards))
                    continue
                pieces = casts.apply(next(stream), target.array, target.dtype)
                if target.kind in ("jax", "key"):
                    assert layout is not None
                    results.append(_to_devices(target, layout, [pieces[i] for i in layout.choice]))
                    if uploads:
                        uploads.note(results[-1], sum(piece.nbytes for piece in pieces))
                else:
                    results.append(_to_numpy(target, pieces[0]))
                del pieces  # or they would be held while the next array is read
        casts.report()
        return results


def _shape_and_dtype(target: Target) -> tuple[tuple[int, ...], Any]:
    """As JAX sees them, which for keys is not as they are stored."""
    array = target.array
    if target.kind != "key":
        return array.shape, dtypes.numpy_dtype(target.dtype)
    try:
        dtype = jax_internals.key_dtype(array.prng)
    except ValueError:
        dtype = None
    if dtype is None or array.shape[-len(tail := jax_internals.key_data_shape(dtype)) :] != tail:
        raise MismatchError(
            f"{paths.shown(array.path)} holds keys of a kind, {array.prng!r}, that jax"
            f" {jax.__version__} does not have. Upgrade jax, or load with arrays='numpy'.",
            "dtype",
        )
    return array.shape[: -len(tail)], dtype


def _is_weak(target: Target) -> bool:
    return target.array.weak and target.dtype == target.array.dtype


def abstract(target: Target) -> jax.ShapeDtypeStruct:
    shape, dtype = _shape_and_dtype(target)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=target.sharding, weak_type=_is_weak(target))


def _check_x64(targets: Sequence[Target]) -> None:
    names = {target.dtype for target in targets if target.kind == "jax"}
    narrowed = {n for n in names if jax.dtypes.canonicalize_dtype(dtypes.numpy_dtype(n)).name != n}
    if narrowed:
        wide = [t for t in targets if t.kind == "jax" and t.dtype in narrowed]
        raise MismatchError(
            "JAX would narrow these 64-bit arrays, because x64 is off:"
            + bullets(f"{paths.shown(t.array.path)}: {t.dtype}" for t in wide[:20])
            + (f"\n  and {len(wide) - 20} more" if len(wide) > 20 else "")
            + "\nCall jax.config.update('jax_enable_x64', True), or load with arrays='numpy',"
            " or narrow floating arrays on purpose with dtype='float32'.",
            "x64",
        )


def _check_shardings(targets: Sequence[Target]) -> None:
    problems = []
    for target in targets:
        if (sharding := target.sharding) is None:
            continue
        shape = _shape_and_dtype(target)[0]
        try:
            if len(getattr(sharding, "spec", ())) > len(shape):
                raise ValueError
            sharding.shard_shape(shape)
        except ValueError:
            problems.append(f"{paths.shown(target.array.path)}: {shape} over {sharding}")
    if problems:
        raise MismatchError(
            f"these arrays cannot be divided as asked:{bullets(problems)}\n"
            "Choose for each array with sharding=lambda path, struct: <a Sharding>.",
            "sharding",
        )


class _Layout(NamedTuple):
    sharding: Any
    devices: list[Any]
    boxes: list[Box] | None  # the distinct ones that local devices hold; None for the whole array
    choice: list[int]  # for each device, its box


def _default_layout() -> _Layout:
    device = shardings.default_device()
    return _Layout(jax_internals.on_device(device), [device], None, [0])


def _layout(target: Target) -> _Layout | None:
    if (sharding := target.sharding) is None:
        return None
    shape = target.array.shape
    if target.kind == "key":
        rank = len(_shape_and_dtype(target)[0])
        sharding = shardings.for_key_data(sharding, rank, len(shape) - rank)
    indices = sharding.addressable_devices_indices_map(shape)
    distinct: dict[Box, int] = {}
    choice = [
        distinct.setdefault(boxes.from_index(index, shape), len(distinct))
        for index in indices.values()
    ]
    is_whole = [box.shape for box in distinct] == [shape]
    return _Layout(sharding, list(indices), None if is_whole else list(distinct), choice)


def _shard_shape(target: Target, layout: _Layout) -> tuple[int, ...]:
    return layout.boxes[0].shape if layout.boxes else target.array.shape


def _slabs(target: Target, layout: _Layout | None) -> list[Box]:
    if target.kind in ("numpy", "scalar") or layout is None or not layout.devices:
        return []
    dtype = dtypes.numpy_dtype(target.dtype)
    return slabs.plan(_shard_shape(target, layout), dtype, layout.sharding)


def _by_slab(request: Request, plan: list[Box]) -> list[Request]:
    """Each asks for the same slab of every shard, since those tend to share stored blocks."""
    origins = [box.start for box in request.boxes or ()] or [(0,) * len(request.array.shape)]
    return [
        Request(request.array, [Box(tuple(map(add, o, slab.start)), slab.shape) for o in origins])
        for slab in plan
    ] or [request]


def _from_slabs(
    target: Target, layout: _Layout, arrivals: Iterable[tuple[Box, list[np.ndarray]]]
) -> list[jax.Array]:
    shape, dtype = _shard_shape(target, layout), dtypes.numpy_dtype(target.dtype)
    assemblies = [slabs.Assembly(shape, dtype, device) for device in layout.devices]
    for slab, pieces in arrivals:
        for assembly, index in zip(assemblies, layout.choice):
            assembly.add(slab, pieces[index])
    return [assembly.finish() for assembly in assemblies]


def _to_devices(target: Target, layout: _Layout, shards: Sequence[Any]) -> jax.Array:
    array = target.array
    data: jax.Array
    try:
        if not layout.devices:
            dtype = dtypes.numpy_dtype(target.dtype)
            data = jax.make_array_from_single_device_arrays(
                array.shape, layout.sharding, [], dtype=dtype
            )
        else:
            data = jax_internals.assemble(
                array.shape,
                layout.sharding,
                shards,
                layout.devices,
                weak=_is_weak(target),
                committed=target.committed,
            )
    except (TypeError, ValueError, RuntimeError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        raise MismatchError(
            f"JAX cannot hold {paths.shown(array.path)}, {target.dtype}{list(array.shape)}:"
            f" {error}. Load with arrays='numpy'.",
            "dtype",
        ) from error
    if target.kind == "key":
        _shape_and_dtype(target)
        return jax.random.wrap_key_data(data, impl=array.prng)
    return data


def _to_numpy(target: Target, values: np.ndarray) -> Any:
    if target.kind == "scalar":
        return values[()]
    if target.array.big_endian:
        return values.byteswap().view(values.dtype.newbyteorder(">"))
    return values
