"""`info`: what a checkpoint holds, from its manifest alone."""

import copy
import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from .._errors import UnsupportedError
from .._format import fingerprints, hints, scalars
from .._format.features import GRAPH_FEATURES
from .._format.graph import paths, patterns, traversal
from .._format.graph.nodes import Graph, Program
from .._format.graph.slots import signature_text
from .._format.manifest import Array, Sharding
from .._io.document import OWN_FORMATS, Document, Unreadable
from .._objects.reflect.lookup import MAIN
from .._runtime.display import one_line, visible_lines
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
        gradient = ", with gradient" if self.has_gradient else ""
        return f"{self.signature} for {', '.join(self.platforms)}{gradient}"


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class SourceInfo:
    """The source that a file carries, as `Info.source` describes it.

    Attributes:
        digest: Its SHA-256, which `load_with_source` takes. It covers the values that the text
            reads too.
        modules: The text of each module, by its name.
    """

    digest: str
    modules: dict[str, str]

    def __repr__(self) -> str:
        return f"SourceInfo(digest={self.digest!r}, modules={list(self.modules)})"


class _Tree(NamedTuple):
    """What an outline is made from. It holds no open file."""

    graph: Graph | None  # None if it is too new
    arrays: Sequence[Array]
    shardings: list[Sharding]
    graph_features: list[str]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Info:
    """What a checkpoint holds. It prints as a tree, which a notebook can collapse.

    Attributes:
        path: Where it was read from.
        metadata: What was given to `save` as `metadata`.
        arrays: Each array by its tree path. A shared array is under its first path.
        unreadable: For each value of another library's file that cannot be read, why not.
        names: Every class, function and singleton that the file refers to.
        libraries: The versions that wrote it, and under `__main__` the name of its script.
        step: The step's number, if a `Manager` saved it.
        metrics: The step's metrics, if a `Manager` saved it.
        features: The features of the format that it uses.
        stored_bytes: The size of the file, or of the whole directory.
        programs: Each stored program by its name.
        source: The source that it carries, or None.
    """

    path: str
    metadata: dict[str, Any]
    arrays: dict[str, ArrayInfo]
    unreadable: dict[str, str]
    names: tuple[str, ...]
    libraries: dict[str, str]
    step: int | None
    metrics: dict[str, float]
    features: tuple[str, ...]
    stored_bytes: int
    _tree: _Tree
    _fingerprints: dict[str, fingerprints.Fingerprint]

    @property
    def nbytes(self) -> int:
        """The size of all the arrays in memory."""
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def programs(self) -> dict[str, ProgramInfo]:
        stored = self._tree.graph.programs if self._tree.graph else ()
        return {program.name: program_info(program) for program in stored}

    @functools.cached_property
    def source(self) -> SourceInfo | None:
        stored = self._tree.graph.source if self._tree.graph else None
        return SourceInfo(stored.digest, dict(stored.modules)) if stored else None

    @functools.cached_property
    def _root(self) -> items.Item:
        return _outline(self._tree, (), True)

    def __repr__(self) -> str:
        tree = text.with_guides(lines.lines(self._root))
        return "\n".join([*heading(self), *("".join(t for t, _ in line) for line in tree)])

    def _repr_html_(self) -> str:
        tree = lines.lines(self._root, depth=notebook.MAX_DEPTH)
        return notebook.render(heading(self), tree, visible_source(self))


def info_of(document: Document) -> Info:
    contents = document.contents
    step = contents.step
    shardings = [_sharding_info(sharding) for sharding in contents.shardings]
    metrics = {} if step is UNSET else step.metrics
    unreadable = {a.path: a.problem for a in document.headers if isinstance(a, Unreadable)}
    return Info(
        path=document.name,
        metadata=copy.deepcopy(contents.metadata),
        arrays={
            a.path: _array_info(a, shardings) for a in document.headers if a.path not in unreadable
        },
        unreadable=unreadable,
        names=tuple(contents.names),
        libraries=hints.without_hints(contents.libraries),
        step=None if step is UNSET else step.number,
        metrics={name: scalars.parse_float(value) for name, value in metrics.items()},
        features=(*document.features.storage, *document.features.graph),
        stored_bytes=document.files.stored_bytes if document.files else 0,
        _tree=_tree_of(as_shown(document)),
        _fingerprints=fingerprints.read(contents.libraries),
    )


def as_shown(document: Document) -> Document:
    """The document as people are shown it, in which a name such as `h.0.weight` is a path."""
    if document.format in OWN_FORMATS:
        return document
    from .._foreign import trees  # only now, since it imports NumPy

    try:
        return trees.with_nested_names(document)
    except (UnsupportedError, RecursionError):  # one name is the start of another
        return document


def _tree_of(document: Document) -> _Tree:
    graph = document.graph if document.has_readable_graph else None
    return _Tree(graph, document.headers, document.contents.shardings, document.features.graph)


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
        ("unreadable", ", ".join(found.unreadable)),
        ("step", "" if found.step is None else str(found.step)),
        ("metrics", metrics_text(found.metrics)),
        ("metadata", json.dumps(found.metadata, ensure_ascii=False) if found.metadata else ""),
        ("written with", ", ".join(f"{p} {v}" for p, v in found.libraries.items() if p != MAIN)),
        ("script", found.libraries.get(MAIN, "")),
        *((f"program {title}", str(program)) for title, program in found.programs.items()),
        ("source", found.source.digest if found.source else ""),
    ]
    if found._tree.graph is None:
        unknown = ", ".join(f for f in found._tree.graph_features if f not in GRAPH_FEATURES)
        listed.append(("too new", f"only arrays are shown. Upgrade pyjaxckpt to read {unknown}."))
    return [f"{one_line(key)}: {one_line(value, width)}" for key, value in listed if value]


def visible_source(found: Info) -> dict[str, str]:
    """The text of each module as it is shown, by the module's name."""
    modules = found.source.modules if found.source else {}
    return {name: "\n".join(visible_lines(text)) for name, text in modules.items()}


def definitions_of(found: Info) -> dict[str, str]:
    """Each definition that the file has a fingerprint of, with a short form of that."""
    return {name: one.short for name, one in found._fingerprints.items()}


def metrics_text(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:.6g}" for name, value in metrics.items())


def outline_of(document: Document, select: Sequence[str], *, is_tidy: bool = True) -> items.Item:
    """What `select` matches, or else the whole tree, as items for people to read."""
    tree = _tree_of(document)
    return _outline(tree._replace(graph=document.graph) if select else tree, select, is_tidy)


@deferred_collection()
def _outline(tree: _Tree, select: Sequence[str], is_tidy: bool) -> items.Item:
    if tree.graph is None:
        return items.outline_of_arrays(tree.arrays, tree.shardings)
    index = traversal.Index(tree.graph)
    wanted = list(map(paths.parse_pattern, select or [""]))
    found = patterns.Selector(index, tree.graph.root, wanted).checked().matches()
    starts = {paths.join(steps): value for steps, value in found}
    return items.outline(index, starts, tree.arrays, tree.shardings, is_tidy)
