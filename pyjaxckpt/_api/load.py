"""`load` and `loads`."""

from collections.abc import Iterable
from typing import Any

from .._arrays import transfers
from .._arrays.restore import ArraysAs, Options, Restorer, ShardingRule
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Ref
from .._format.graph.paths import TreePath
from .._io import checkpoint
from .._objects.decoding import edits
from .._objects.decoding.build import Builder, Plan
from .._objects.decoding.decode import decode
from .._objects.decoding.resolve import Resolved, policy_for
from .._objects.templates.filling import Filler
from .._objects.templates.pairing import Pairing
from .._runtime.gc_pause import no_collection
from .._runtime.progress import Progress
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate
from .._storage.streams import BytesPlace


def load(
    path: "Location | Place",
    *,
    trust: Iterable[Any] = (),
    select: TreePath | None = None,
    replace: edits.Replace = None,
    rename: edits.Rename = None,
    arrays: ArraysAs = "saved",
    dtype: Any = None,
    sharding: ShardingRule = None,
    mmap: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Return the tree that was saved at `path`: same classes, same bits, with no template.

    Args:
        path: A path, an fsspec URL or a binary file object.
        trust: Packages, modules, `"module:name"` strings or objects that the file may refer to,
            beyond the defaults. Model classes that are already imported need no entry.
        select: A tree path. Only that subtree is read, and only its classes are needed.
        replace: `{tree path: value}`, used in place of what is stored or of a missing field.
        rename: Where classes, packages and fields have moved to since the save.
        arrays: `"saved"` (each as the kind it was), `"numpy"`, `"jax"`, or `"abstract"`
            (`ShapeDtypeStruct`s, with no array read).
        dtype: Casts floating arrays. Integers, booleans and keys stay as they are.
        sharding: A `Mesh` for the saved specs, one `Sharding`, or `fn(path, struct)`. By default
            as saved if this program has such devices, and else on the default device.
        mmap: Map the file read-only instead of copying it. It is still verified.
        progress: `None` for a bar when the work is slow, `False`, or `fn(done, total)`.
        storage_options: Passed to fsspec for a URL.

    Raises:
        FormatError: The file is damaged, foreign or too new.
        UntrustedError: It refers to code that is not trusted. Its `names` lists all of that.
        MismatchError: It does not match this program's classes or settings.

    >>> import pyjaxckpt as ckpt
    >>> ckpt.save("state.jaxckpt", {"step": 3, "history": [0.9, 0.5]})
    >>> ckpt.load("state.jaxckpt", select="history")
    [0.9, 0.5]
    """
    policy = policy_for(trust)
    renames = edits.Renames(rename)
    options = Options(arrays, dtype, sharding, mmap, progress)
    steps = paths.parse(() if select is None else select)

    def read(opened: checkpoint.Checkpoint) -> Any:
        graph = edits.replace(opened.graph, replace)
        start = traversal.Index(graph).find(steps)[1]
        graph, libraries = renames.rename_fields(graph), opened.manifest.libraries
        restorer = Restorer(opened, options)
        return decode(graph, libraries, start, paths.join(steps), policy, renames, restorer)

    with no_collection(), transfers.allow_transfers():
        return checkpoint.read(locate(path, storage_options), read)


def loads(data: bytes | bytearray | memoryview, **load_options: Any) -> Any:
    """Like `load`, from the bytes that `dumps` returned. The result does not refer to them.

    >>> import pyjaxckpt as ckpt
    >>> ckpt.loads(ckpt.dumps({1, 2}))
    {1, 2}
    """
    return load(BytesPlace(data), **load_options)


def load_into(
    path: "Location | Place",
    like: Any,
    *,
    select: TreePath | None = None,
    skip: Iterable[TreePath] = (),
    dtype: Any = None,
    trust: Iterable[Any] = (),
    rename: edits.Rename = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Return `like` with its arrays and Python scalars filled, by path, from a checkpoint.

    The template gives the classes, static data, functions and shardings, so the file's own
    classes need not exist. It may be abstract, as from `jax.eval_shape`, and is not changed.

    Args:
        select: The part of the file that `like` stands for.
        skip: Tree paths at which the template's value stays, or the file's is ignored.
        dtype: Casts floating arrays, whose dtype then need not match the template's.
        trust: Needed only for the state of a class with a registered codec.
        rename: As for `load`. Renamed fields are matched under their new names.

    Raises:
        MismatchError: Lists every path that is missing, extra, reshaped or retyped.

    >>> import numpy as np, pyjaxckpt as ckpt
    >>> ckpt.save("old.jaxckpt", {"body": np.ones(2), "head": np.ones(10)})
    >>> ckpt.load_into("old.jaxckpt", {"body": np.zeros(2), "head": np.zeros(3)}, skip=["head"])
    {'body': array([1., 1.]), 'head': array([0., 0., 0.])}
    """
    policy, renames = policy_for(trust), edits.Renames(rename)
    options = Options(dtype=dtype, progress=progress)
    steps, skipped = paths.parse(() if select is None else select), paths.parse_all(skip, "skip")

    def read(opened: checkpoint.Checkpoint) -> Any:
        start = traversal.Index(opened.graph).find(steps)[1]
        stored = renames.rename_fields(opened.graph)
        pairing, restorer = Pairing(stored), Restorer(opened, options)
        for skipped_steps in skipped:
            pairing.skip(like, start, skipped_steps, steps)
        graph = pairing.pair(like, start, paths.join(steps))
        filler = Filler(stored, opened.manifest.arrays, restorer, is_casting=dtype is not None)
        filler.match(pairing)
        if filler.whole:  # together, so that one error has all the names to trust
            wanted = nodes.Dict([(slot.path, slot.stored) for slot in filler.whole])
            whole = nodes.Graph(Ref(len(stored.nodes)), (*stored.nodes, wanted))
            libraries = opened.manifest.libraries
            values = decode(whole, libraries, whole.root, "", policy, renames, restorer)
            for slot in filler.whole:
                slot.filled.obj = values[slot.path]
        filler.read_arrays()
        resolved = Resolved()
        resolved.objects.update(pairing.classes)
        builder = Builder(graph, resolved, pairing.describer.layouts, {}, {}, policy.trusts_class)
        return builder.build(Plan(graph, graph.root), lambda _: ("the template", "Try load."))

    with no_collection(), transfers.allow_transfers():
        return checkpoint.read(locate(path, storage_options), read)
