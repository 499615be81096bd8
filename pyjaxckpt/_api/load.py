"""`load` and `loads`."""

import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec, Unpack

from .._arrays import transfers
from .._arrays.targets import ArrayOptions, ArraysAs, ShardingRule
from .._format.graph.paths import TreePath, parse
from .._io import checkpoint
from .._io.document import CheckpointDocument
from .._objects.decoding import edits
from .._objects.decoding.decode import load_tree
from .._objects.decoding.plan import LoadOptions
from .._objects.decoding.renames import Rename, Renames
from .._objects.trust.policy import Policy
from .._runtime import journal
from .._runtime.progress import Progress
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate_saved
from .._storage.streams import BytesPlace
from .._weights.lazy_array import Handle
from .keywords import LoadKeywords

P = ParamSpec("P")


def _refusing_a_template(function: Callable[P, Any]) -> Callable[P, Any]:
    """Point to `load_into` when a model follows the path, as it does in other libraries."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Any:
        if len(args) > 1 or "like" in kwargs:
            raise TypeError(
                "load takes no template, and its options are keywords. To fill a model that you"
                " have built, call load_into(path, model)."
            )
        return function(*args, **kwargs)

    return checked


@_refusing_a_template
def load(
    path: "Location | Place",
    *,
    trust: Iterable[Any] = (),
    select: TreePath | None = None,
    replace: edits.Replace = None,
    rename: Rename = None,
    arrays: ArraysAs = "saved",
    dtype: Any = None,
    sharding: ShardingRule = None,
    mmap: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
    stand_ins: bool = False,
) -> Any:
    """Return the tree that was saved at `path`: same classes, same bits, with no template.

    Args:
        path: A path, an fsspec URL or a binary file object.
        trust: Packages, modules, `"module:name"` strings or objects that the file may refer to,
            beyond the defaults. Model classes that are already imported need no entry.
        select: A tree path, with the file's field names. Only that subtree is read, and only its
            classes are needed. An object on the way that needs an upgrade is read whole.
        replace: `{tree path or pattern: value}`, used in place of what is stored or of a missing
            field. Paths start at the root of the file, even with `select`, and may use today's
            field names. It comes after any `upgrade`, except for a field that the upgrade uses up.
            What it replaces is not read, and an array goes into the box at its path. A pattern
            such as `"**.bias"` also supplies the field wherever a class declares it and the file
            lacks it, and passes over an optimiser's moments. Other uses of a tied array keep it,
            but if two paths lead to the object that holds the value, the change shows at both.
        rename: What has moved since the save, such as `{"old.module:Old": New}` for a class,
            `{"old": "new"}` for a package, or `{("module:Class", "old"): "new"}` for a field or
            a closure's variable. None in place of a field's new name drops it. An entry that does
            not apply is ignored. An object or a module that you give here becomes trusted.
        arrays: `"saved"` (each as the kind it was), `"numpy"`, `"jax"`, or `"abstract"`
            (`ShapeDtypeStruct`s, with no array read). With `"lazy"` they are `LazyArray`s, which
            keep the file open for as long as any of them lives. `"numpy"` gives random keys as
            their `uint32` data.
        dtype: Casts floating weights. It warns of values that the dtype cannot hold. Static
            data, dictionary keys, tables and all other dtypes stay as they are.
        sharding: A `Mesh` for the saved specs, one `Sharding` or `PartitionSpec`, a pytree of
            those, or `fn(path, struct)`. A mesh needs the saved axis names, and specs use the
            active mesh. One sharding must suit every array, scalars included. A pytree is matched
            by path, and one entry may cover a subtree. The function gets a path as a string and a
            `ShapeDtypeStruct`, and may return None for the default. By default arrays are placed
            as saved if this program has such devices, and else on the default device.
        mmap: Map the file read-only instead of copying it. It is still verified, but only
            once. NumPy arrays come back read-only. The arrays change if another program edits the
            file in place, and the process dies of SIGBUS if the file is cut short or its network
            share goes away. `save` is safe, since it replaces the file. While an array lives, the
            file's disk space is not freed, and Windows cannot replace it. Compressed blocks,
            casts, URLs and file objects are read in the ordinary way.
        progress: `None` for a bar when the work is slow, `False`, or `fn(done, total)`.
        storage_options: Passed to fsspec for a URL.
        stand_ins: Give a `StandIn` for whatever is missing or untrusted, instead of an error. A
            function or a wrapper that holds one is a stand-in too.

    Returns:
        The tree, or the part of it that `select` names.

    Raises:
        FormatError: The file is damaged, foreign or too new.
        UntrustedError: It refers to code that is not trusted. Its `names` lists all of that.
        MismatchError: It does not match this program's classes or settings.

    Examples:
        >>> import pyjaxckpt as ckpt
        >>> ckpt.save("state.jaxckpt", {"step": 3, "history": [0.9, 0.5]})
        >>> ckpt.load("state.jaxckpt", select="history")
        [0.9, 0.5]
    """
    options = options_of(
        select, trust, rename, ArrayOptions(arrays, dtype, sharding, mmap, progress)
    )
    options = options._replace(stand_ins=stand_ins)
    if isinstance(path, Handle):  # from Reader.load
        return _load_from(path, options, replace)
    in_full = select is None and arrays not in ("lazy", "abstract")
    place = locate_saved(path, storage_options, in_full=in_full)
    if arrays == "lazy":
        with checkpoint.prefix_errors_with(place):
            opened = checkpoint.open_one_version(place)
        opened.hold_parts()
        return _load_from(Handle(CheckpointDocument(opened)), options, replace)
    with transfers.allow_transfers(), journal_of(place):
        return checkpoint.read(
            place, lambda opened: load_tree(CheckpointDocument(opened), options, replace)
        )


def _load_from(handle: Handle, options: LoadOptions, replace: edits.Replace) -> Any:
    with handle.reading() as document, transfers.allow_transfers():
        return load_tree(document, options._replace(handle=handle), replace)


def loads(data: bytes | bytearray | memoryview, **load_options: Unpack[LoadKeywords]) -> Any:
    """Load a tree from the bytes that `dumps` returned. The result shares no memory with them.

    Args:
        data: The bytes of a checkpoint.
        **load_options: The keyword arguments of `load`.

    Returns:
        The tree.

    Examples:
        >>> import pyjaxckpt as ckpt
        >>> ckpt.loads(ckpt.dumps({1, 2}))
        {1, 2}
    """
    return load(BytesPlace(data), **load_options)


def journal_of(place: Place) -> AbstractContextManager[None]:
    return nullcontext() if isinstance(place, BytesPlace) else journal.loading(place.name)


def options_of(
    select: TreePath | None, trust: Iterable[Any], rename: Rename, arrays: ArrayOptions
) -> LoadOptions:
    steps = parse(() if select is None else select)
    return LoadOptions(Policy(trust), Renames(rename), steps, arrays)
