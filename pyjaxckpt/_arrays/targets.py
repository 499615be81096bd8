"""What a load makes of each stored array: its kind, its dtype and its sharding."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import msgspec
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from msgspec import structs

from .._errors import MismatchError, warn
from .._format import dtypes
from .._format.graph import paths
from .._format.manifest import Array, Sharding
from .._io.array_source import ArraySource
from .._runtime.display import bullets
from .._runtime.progress import Progress, check_progress
from .._weights import casts
from . import jax_internals, shardings

ArraysAs: TypeAlias = Literal["saved", "numpy", "jax", "abstract", "lazy"]
# The last of these stands for a partition spec, or a pytree of those or of shardings.
ShardingRule: TypeAlias = (
    "Mesh | jax.sharding.Sharding | Callable[[str, jax.ShapeDtypeStruct], Any] | Any"
)


class Target(msgspec.Struct, frozen=True, gc=False):
    """What to make of one stored array."""

    source: ArraySource
    kind: str  # as in the manifest
    dtype: str
    sharding: jax.sharding.Sharding | None = None  # None for the default device
    committed: bool = False
    layout: Any = None  # in device memory. None for the device's default.

    @property
    def array(self) -> Array:
        return self.source.header

    @property
    def is_on_jax(self) -> bool:
        return self.kind in ("jax", "key")

    @property
    def is_weak(self) -> bool:
        array = self.source.header
        return array.weak and self.dtype == array.dtype


@dataclasses.dataclass(frozen=True)
class ArrayOptions:
    """The options of `load` that concern arrays."""

    arrays: ArraysAs = "saved"
    dtype: Any = None
    sharding: ShardingRule = None
    mmap: bool = False
    progress: Progress = None

    def __post_init__(self) -> None:
        if self.arrays not in get_args(ArraysAs):
            raise ValueError(f"arrays is one of {get_args(ArraysAs)}, not {self.arrays!r}")
        casts.float_name(self.dtype)
        check_progress(self.progress)
        rule = self.sharding
        if not (
            rule is None
            or callable(rule)
            or is_placement(rule)
            or holds_placements(rule)
            or isinstance(rule, Mesh)
        ):
            raise TypeError(
                "sharding takes a Mesh, a Sharding, a PartitionSpec, a pytree of those last two, or"
                f" a function, not {rule!r:.200}"
            )
        if rule is not None and self.arrays in ("numpy", "lazy"):
            raise ValueError(
                f"sharding has no meaning with arrays={self.arrays!r}: drop one of them"
            )

    @property
    def float_name(self) -> str | None:
        return casts.float_name(self.dtype)


def is_placement(value: Any) -> bool:
    return isinstance(value, (jax.sharding.Sharding, PartitionSpec))


def holds_placements(tree: Any) -> bool:
    return not is_placement(tree) and any(
        map(is_placement, jax.tree.leaves(tree, is_leaf=is_placement))
    )


def with_devices(placement: Any) -> jax.sharding.Sharding:
    """A sharding that can hold an array. What names only axes gets the active mesh."""
    is_abstract = isinstance(placement, NamedSharding) and isinstance(placement.mesh, AbstractMesh)
    if not (is_abstract or isinstance(placement, PartitionSpec)):
        return placement  # type: ignore[no-any-return]
    mesh = jax_internals.active_mesh()
    if mesh.empty:
        raise MismatchError(
            f"{placement} names axes and no devices: it is a partition spec, or is over an abstract"
            " mesh. Load inside `with jax.set_mesh(mesh)`.",
            "sharding",
        )
    try:
        if is_abstract:
            return NamedSharding(mesh, placement.spec, memory_kind=placement.memory_kind)
        return NamedSharding(mesh, placement)
    except ValueError as error:
        raise MismatchError(
            f"{placement} does not fit the active mesh: {error}", "sharding"
        ) from None


class TargetChooser:
    """Applies the caller's options to the arrays of one file."""

    def __init__(self, saved_shardings: Sequence[Sharding], options: ArrayOptions) -> None:
        self._records = saved_shardings
        self._options = options
        self._float_name = options.float_name
        self._saved: dict[int, jax.sharding.Sharding | None] = {-1: None}
        self._has_warned = False

    def target(self, source: ArraySource, *, may_cast: bool = True) -> Target:
        array = source.header
        kind = array.kind
        dtype = self.dtype_for(array) if may_cast else array.dtype
        if kind in ("numpy", "scalar") and self._options.arrays == "jax":
            kind = "jax"
        elif kind in ("jax", "key") and self._options.arrays == "numpy":
            kind = "numpy"
        target = Target(source, kind, dtype)
        if kind in ("numpy", "scalar") or (array.sharding < 0 and self._options.sharding is None):
            return target
        return self.placed(target, array.path, self._options.sharding)

    def placed(self, target: Target, path: str, rule: ShardingRule) -> Target:
        """Place a JAX array by the rule, else where the target is already, else as it was saved."""
        array = target.array
        is_placed = target.sharding is not None
        if isinstance(rule, Mesh):
            if is_placed and array.sharding < 0:  # there is no saved spec to put on the mesh
                return target
            return Target(
                target.source, target.kind, target.dtype, self._on_mesh(array, rule), True
            )
        if array.sharding not in self._saved:
            self._saved[array.sharding] = shardings.from_record(self._records[array.sharding])
        saved = self._saved[array.sharding]
        if saved is not None and not is_placed:
            target = structs.replace(target, sharding=saved, committed=array.committed)
        if callable(rule):
            rule = rule(path, abstract(target))
            if not (rule is None or is_placement(rule)):
                raise TypeError(f"sharding({path!r}, ...) gave {rule!r}, not a Sharding")
        if rule is not None:
            return Target(target.source, target.kind, target.dtype, with_devices(rule), True)
        if target.sharding is None and array.sharding >= 0 and not self._has_warned:
            self._warn_of_fallback(array, self._records[array.sharding])
        return target

    def _warn_of_fallback(self, array: Array, record: Sharding) -> None:
        if len(record.devices) == 1 or jax.device_count() == 1:
            return
        if self._options.arrays == "abstract":  # nothing is placed
            return
        self._has_warned = True
        warn(
            f"{paths.shown(array.path)} was saved on {len(record.devices)} {record.platform}"
            " devices that this program does not have. It, and any array like it, is loaded whole"
            f" onto one of the {jax.device_count()} devices here. Pass sharding=mesh to spread the"
            " arrays, or another value of sharding= to place them yourself."
        )

    def dtype_for(self, array: Array) -> str:
        cast = self._float_name
        return cast if cast and dtypes.is_floating(array.dtype) else array.dtype

    def _on_mesh(self, array: Array, mesh: Mesh) -> NamedSharding:
        if array.sharding < 0:
            return NamedSharding(mesh, PartitionSpec())
        record = self._records[array.sharding]
        lacking = {name for group in record.spec for name in group} - set(mesh.axis_names)
        if lacking:
            raise MismatchError(
                f"{paths.shown(array.path)} was sharded over the axis {min(lacking)!r}, and the"
                f" mesh has {mesh.axis_names}. Name the axes alike, or pass"
                " sharding=lambda path, struct: <a Sharding>.",
                "sharding",
            )
        memory = shardings.memory_for(record, (mesh.local_devices or jax.local_devices())[0])
        return NamedSharding(mesh, shardings.partition_spec(record), memory_kind=memory)


def shape_and_dtype(target: Target) -> tuple[tuple[int, ...], Any]:
    """The shape and dtype that JAX sees, which for keys are not those that are stored."""
    array = target.array
    if target.kind != "key":
        return array.shape, dtypes.numpy_dtype(target.dtype)
    try:
        dtype = jax_internals.key_dtype(array.prng)
        words = jax_internals.key_data_shape(dtype)
        if array.shape[-len(words) :] == words:
            return array.shape[: -len(words)], dtype
    except ValueError:
        pass
    raise MismatchError(
        f"{paths.shown(array.path)} holds keys of a kind, {array.prng!r}, that jax"
        f" {jax.__version__} does not have. Upgrade jax, or load with arrays='numpy'.",
        "dtype",
    )


def abstract(target: Target) -> jax.ShapeDtypeStruct:
    shape, dtype = shape_and_dtype(target)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=target.sharding, weak_type=target.is_weak)


def check_x64(targets: Sequence[Target]) -> None:
    """Refuse to load 64-bit arrays that JAX would narrow without a word."""
    names = {target.dtype for target in targets if target.kind == "jax"}
    narrowed = {n for n in names if jax.dtypes.canonicalize_dtype(dtypes.numpy_dtype(n)).name != n}
    if narrowed:
        wide = [t for t in targets if t.kind == "jax" and t.dtype in narrowed]
        raise MismatchError(
            "JAX would narrow these 64-bit arrays, because x64 is off:"
            + bullets((f"{paths.shown(t.array.path)}: {t.dtype}" for t in wide), most=20)
            + "\nCall jax.config.update('jax_enable_x64', True), or load with arrays='numpy',"
            " or narrow floating arrays on purpose with dtype='float32'.",
            "x64",
        )


def check_shardings(targets: Sequence[Target]) -> None:
    """Refuse, in one error, every sharding that does not divide its array."""
    problems = []
    for target in targets:
        sharding = target.sharding
        if sharding is None:
            continue
        shape = shape_and_dtype(target)[0]
        spec = getattr(sharding, "spec", ())
        try:
            # Unreduced shards are added up, and each would be given the whole value.
            if len(spec) > len(shape) or getattr(spec, "unreduced", None):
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
