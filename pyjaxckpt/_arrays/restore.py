"""Stored arrays on their way onto devices."""

import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._collector import collection_while
from .._errors import MismatchError, bullets, warn
from .._format import boxes, dtypes, paths
from .._format.buffers import Allocator
from .._format.checkpoint import Checkpoint
from .._format.manifest import Array, Box
from .._format.reader import Request, read_boxes
from .._progress import Progress, tracking
from . import export, jax_internals, shardings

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

    def target(self, array: Array) -> Target:
        """Follow the caller's options."""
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
        results, transfers, casts = [], _Transfers(on_jax), _Casts(total)
        with (
            collection_while(total, may_wait=not self._checkpoint.place.opens_snapshots),
            tracking(self._options.progress, total, "Loading") as advance,
            closing(
                read_boxes(self._checkpoint, requests, mmap=self._options.mmap, advance=advance)
            ) as stream,
        ):
            for pieces, target, layout in zip(stream, targets, layouts):
                if target.dtype != target.array.dtype:
                    pieces = [casts.cast(piece, target) for piece in pieces]
                if target.kind in ("jax", "key"):
                    assert layout is not None
                    results.append(_to_devices(target, layout, pieces))
                    transfers.throttle(results[-1], pieces)
                else:
                    results.append(_to_numpy(target, pieces[0]))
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


def _to_devices(target: Target, layout: _Layout, pieces: list[np.ndarray]) -> jax.Array:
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
                [pieces[index] for index in layout.choice],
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


class _Transfers:
    """Keeps reading from running far ahead of the copies to accelerators."""

    def __init__(self, on_jax: bool) -> None:
        self._is_needed = on_jax and export.has_accelerator()
        self._started: deque[tuple[jax.Array, int]] = deque()
        self._bytes = 0

    def throttle(self, array: jax.Array, pieces: list[np.ndarray]) -> None:
        if not self._is_needed:
            return
        self._started.append((array, sum(piece.nbytes for piece in pieces)))
        self._bytes += self._started[-1][1]
        while self._bytes > export.TRANSFER_BYTES:
            oldest, size = self._started.popleft()
            oldest.block_until_ready()
            self._bytes -= size


class _Casts:
    _RUN = 1 << 18  # elements at a time, which keeps the overflow check in the cache

    def __init__(self, expected_bytes: int) -> None:
        self._allocator = Allocator(expected_bytes)
        self._overflowed: dict[str, str] = {}

    def cast(self, values: np.ndarray, target: Target) -> np.ndarray:
        dtype = dtypes.numpy_dtype(target.dtype)
        result = np.ndarray(values.shape, dtype, self._allocator.take(values.size * dtype.itemsize))
        largest = float(jnp.finfo(dtype).max)
        may_overflow = largest < float(jnp.finfo(values.dtype).max)
        wide = np.float64 if values.itemsize == 8 else np.float32
        flat, out = values.reshape(-1), result.reshape(-1)
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, self._RUN):
                # Some pairs of narrow types have no direct cast. Widening loses nothing.
                run = flat[start : start + self._RUN].astype(wide, copy=False)
                out[start : start + self._RUN] = run
                if may_overflow and np.any((np.abs(run) > largest) & np.isfinite(run)):
                    self._overflowed[paths.shown(target.array.path)] = target.dtype
        return result

    def report(self) -> None:
        if self._overflowed:
            lines = (f"{path} as {dtype}" for path, dtype in self._overflowed.items())
            warn(f"these arrays have values past the range of their new dtype:{bullets(lines)}")
