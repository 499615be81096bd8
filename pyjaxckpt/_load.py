"""`load` and `loads`."""

from collections.abc import Iterable
from typing import Any

from ._arrays import transfers
from ._arrays.restore import ArraysAs, Options, Restorer, ShardingRule
from ._collector import no_collection
from ._format import checkpoint, paths, traversal
from ._format.paths import TreePath
from ._objects import edits
from ._objects.decode import decode
from ._objects.resolve import policy_for
from ._progress import Progress
from ._storage.base import Place
from ._storage.locate import Location, StorageOptions, locate
from ._storage.streams import BytesPlace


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
        graph = opened.graph
        edits.replace(graph, replace)
        start = traversal.Index(graph).find(steps)[1]
        renames.rename_fields(graph)
        return decode(opened, start, paths.join(steps), policy, renames, Restorer(opened, options))

    with no_collection(), transfers.deliberate():
        return checkpoint.read(locate(path, storage_options), read)


def loads(data: bytes | bytearray | memoryview, **load_options: Any) -> Any:
    """Like `load`, from the bytes that `dumps` returned. The result does not refer to them.

    >>> import pyjaxckpt as ckpt
    >>> ckpt.loads(ckpt.dumps({1, 2}))
    {1, 2}
    """
    return load(BytesPlace(data), **load_options)
