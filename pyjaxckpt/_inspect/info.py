"""`info`: what a checkpoint holds, from its manifest alone."""

import copy
import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from .._format import scalars
from .._format.features import GRAPH_FEATURES
from .._format.graph import paths, patterns, traversal
from .._format.graph.nodes import Graph, Program
from .._format.graph.slots import signature_text
from .._format.manifest import Array, Manifest, Sharding
from .._io.opened import Opened
from .._objects.reflect.lookup import MAIN
from .._runtime.display import one_line
from .._runtime.gc_pause import deferred_collection
from .outline import items, labels, lines, notebook, text


@dataclasses.dataclass(frozen=True, slots=True)
class ShardingInfo:
    """Where an array was when it was saved.

    Attributes:
        platform: The kind of device, such as `"cpu"`.
        devices: The positions of its devices in `jax.devices()`.
        mesh: The name and the size of each axis of the mesh, if it had one.
        spec: For each axis of the array, the mesh axes that it was split over.
        memory: JAX's memory kind, if the file records one.
    """

    platform: str
    devices: tuple[int, ...]
    mesh: tuple[tuple[str, int], ...] | None
    spec: tuple[tuple[str, ...], ...]
    memory: str | None


@dataclasses.dataclass(frozen=True, slots=True)
class ArrayInfo:
    """One stored array, as `Info.arrays` describes it.

    A PRNG key has the shape and dtype of its `jax.random.key_data`.

    Attributes:
        shape: The shape of the whole array.
        dtype: The name of its dtype, such as `"bfloat16"`.
        kind: `"jax"`, `"key"` for random keys, `"numpy"`, or `"scalar"` for a NumPy scalar.
        nbytes: Its size in memory.
        stored_bytes: Its size in the file, after any compression.
        weak_type: Whether JAX had it as weakly typed.
        committed: Whether it was committed to its devices.
        prng: For a random key, the name of its implementation.
        sharding: Where it was placed, if the file records that.
    """

    shape: tuple[int, ...]
    dtype: str
    kind: str
    nbytes: int
    stored_bytes: int
    weak_type: bool
    committed: bool
    prng: str | None
    sharding: ShardingInfo | None

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True, slots=True)
class ProgramInfo:
    """One stored program, as `Info.programs` describes it.

    Attributes:
        signature: Its arguments and its result, as text.
        inputs: The type of each input, such as `"float32[batch,3]"`, by its name.
        outputs: The type of each output, by its name.
        weights: The arrays that it uses, as `Program.weights` names them.
        platforms: The platforms that it was exported for.
        has_gradient: Whether `jax.grad` works on it.
        jax: The version of JAX that exported it.
    """

    signature: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    weights: tuple[str, ...]
    platforms: tuple[str, ...]
    has_gradient: bool
    jax: str

    def __str__(self) -> str:
        gradient = ", with gradient" * self.has_gradient
        return f"{self.signature} for {', '.join(self.platforms)}{gradient}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Info:
    """What a checkpoint holds. It prints as a tree, which a notebook can collapse.

    Attributes:
        path: Where it was read from.
        metadata: What was given to `save` as `metadata`.
        arrays: Each array by its tree path. A shared array is under its first path.
        names: Every class, function and singleton that the file refers to.
        libraries: The versions that wrote it, and under `__main__` the name of its script.
        step: The step's number, if a `Manager` saved it.
        metrics: The step's metrics, if a `Manager` saved it.
        features: The features of the format that it uses.
        stored_bytes: The size of the file, or of the whole directory.
        programs: Each stored program by its name.
    """

    path: str
    metadata: dict[str, Any]
    arrays: dict[str, ArrayInfo]
    names: tuple[str, ...]
    libraries: dict[str, str]
    step: int | None
    metrics: dict[str, float]
    features: tuple[str, ...]
    stored_bytes: int
    _manifest: Manifest
    _graph: Graph | None  # None if it is too new

    @property
    def nbytes(self) -> int:
        """The size of all the arrays in memory."""
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def programs(self) -> dict[str, ProgramInfo]:
        stored = self._graph.programs if self._graph else ()
        return {program.name: program_info(program) for program in stored}

    @functools.cached_property
    def _root(self) -> items.Item:
        return _outline(self._manifest, self._graph, (), True)

    def __repr__(self) -> str:
        tree = text.with_guides(lines.lines(self._root))
        return "\n".join([*heading(self), *("".join(t for t, _ in line) for line in tree)])

    def _repr_html_(self) -> str:
        return notebook.render(heading(self), lines.lines(self._root, depth=notebook.MAX_DEPTH))


def info_of(checkpoint: Opened) -> Info:
    manifest, step = checkpoint.manifest, checkpoint.manifest.step
    shardings = [_sharding_info(sharding) for sharding in manifest.shardings]
    metrics = {} if step is UNSET else step.metrics
    return Info(
        path=checkpoint.place.name,
        metadata=copy.deepcopy(manifest.metadata),
        arrays={array.path: _array_info(array, shardings) for array in manifest.arrays},
        names=tuple(manifest.names),
        libraries=dict(manifest.libraries),
        step=None if step is UNSET else step.number,
        metrics={name: scalars.parse_float(value) for name, value in metrics.items()},
        features=(*manifest.features.storage, *manifest.features.graph),
        stored_bytes=checkpoint.stored_bytes,
        _manifest=manifest,
        _graph=checkpoint.graph if checkpoint.has_readable_graph else None,
    )


def program_info(program: Program) -> ProgramInfo:
    return ProgramInfo(
        signature=signature_text(program.inputs, program.outputs),
        inputs={slot.name: slot.type_text for slot in program.inputs},
        outputs={slot.name: slot.type_text for slot in program.outputs},
        weights=tuple(name for name, _ in program.weights),
        platforms=tuple(program.platforms),
        has_gradient=bool(program.gradient),
        jax=program.jax,
    )


def _sharding_info(sharding: Sharding) -> ShardingInfo:
    mesh = None if sharding.mesh is UNSET else tuple((a.name, a.size) for a in sharding.mesh)
    return ShardingInfo(
        sharding.platform, sharding.devices, mesh, sharding.spec, sharding.memory or None
    )


def _array_info(array: Array, shardings: list[ShardingInfo]) -> ArrayInfo:
    return ArrayInfo(
        shape=array.shape,
        dtype=array.dtype,
        kind=array.kind,
        nbytes=array.nbytes,
        stored_bytes=sum(block.stored_bytes for shard in array.shards for block in shard.blocks)
        or array.nbytes,
        weak_type=array.weak,
        committed=array.committed,
        prng=array.prng or None,
        sharding=shardings[array.sharding] if array.sharding >= 0 else None,
    )


def heading(found: Info, width: int | None = 400, name: str = "") -> list[str]:
    """The lines above the tree."""
    elements = labels.counted(sum(array.size for array in found.arrays.values()), "element")
    sizes = f"{labels.size(found.nbytes)} ({labels.size(found.stored_bytes)} stored)"
    listed = [
        (name or found.path, f"{labels.counted(len(found.arrays), 'array')}, {elements}, {sizes}"),
        ("step", "" if found.step is None else str(found.step)),
        ("metrics", metrics_text(found.metrics)),
        ("metadata", json.dumps(found.metadata, ensure_ascii=False) if found.metadata else ""),
        ("written with", ", ".join(f"{p} {v}" for p, v in found.libraries.items() if p != MAIN)),
        ("script", found.libraries.get(MAIN, "")),
        *((f"program {title}", str(program)) for title, program in found.programs.items()),
    ]
    if found._graph is None:
        unknown = ", ".join(f for f in found._manifest.features.graph if f not in GRAPH_FEATURES)
        listed.append(("too new", f"only arrays are shown. Upgrade pyjaxckpt to read {unknown}."))
    return [f"{one_line(key)}: {one_line(value, width)}" for key, value in listed if value]


def metrics_text(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:.6g}" for name, value in metrics.items())


def outline_of(opened: Opened, select: Sequence[str], *, is_tidy: bool = True) -> items.Item:
    """What `select` matches, or else the whole tree, as items for people to read."""
    graph = opened.graph if select or opened.has_readable_graph else None
    return _outline(opened.manifest, graph, select, is_tidy)


@deferred_collection()
def _outline(
    manifest: Manifest, graph: Graph | None, select: Sequence[str], is_tidy: bool
) -> items.Item:
    if graph is None:
        return items.outline_of_arrays(manifest.arrays, manifest.shardings)
    index = traversal.Index(graph)
    starts = {
        paths.join(steps): value
        for pattern in select or [""]
        for steps, value in patterns.find_all(index, graph.root, paths.parse_pattern(pattern))
    }
    return items.outline(index, starts, manifest, is_tidy)
