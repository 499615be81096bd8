"""`load`, `loads` and `load_into`."""

import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, ParamSpec, TypeVar, Unpack, cast

from .._arrays import transfers
from .._arrays.mappings import document_of_mapping
from .._arrays.targets import ArrayOptions, ArraysAs, ShardingRule
from .._format.graph.paths import TreePath, parse, parse_all
from .._io import checkpoint
from .._io.document import CheckpointDocument, Document
from .._objects.decoding import edits
from .._objects.decoding.decode import load_tree
from .._objects.decoding.plan import LoadOptions
from .._objects.decoding.renames import Rename, Renames
from .._objects.templates.fill import fill
from .._objects.templates.report import FillOptions, LoadReport
from .._objects.trust.grants import entries_of
from .._objects.trust.policy import Policy
from .._runtime import journal
from .._runtime.progress import Progress
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate_saved
from .._storage.streams import BytesPlace
from .._weights.lazy_array import Handle
from .._weights.open import read_document
from .._weights.table import PathTable
from .keywords import LoadKeywords

P = ParamSpec("P")
T = TypeVar("T")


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
    options = _options(select, trust, rename, ArrayOptions(arrays, dtype, sharding, mmap, progress))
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
    with transfers.allow_transfers(), _journal_of(place):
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


def load_into(
    path: "Location | Place | Mapping[Any, Any]",
    like: T,
    *,
    select: TreePath | None = None,
    skip: Iterable[TreePath] = (),
    dtype: Any = None,
    sharding: ShardingRule = None,
    trust: Iterable[Any] = (),
    rename: Rename = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
    paths: PathTable | None = None,
    missing: Literal["error", "keep"] = "error",
    extra: Literal["error", "ignore"] = "error",
    report: Callable[[LoadReport], object] | None = None,
) -> T:
    """Return `like` with its arrays and Python scalars filled, by path, from a file.

    With a template from the same code, the result is what `load` returns. The template gives the
    classes, static data and functions, so the file's own classes need not exist. It may be
    abstract, as from `jax.eval_shape`, or traced, and is not changed.

    Args:
        path: A checkpoint, or safetensors, .npz, Flax msgpack or Orbax, as a path or a URL. Or a
            flat or nested mapping of arrays, such as a PyTorch `state_dict` or an open HDF5 file.
        like: The template.
        select: The part of the file that `like` stands for.
        skip: Paths or patterns at which the template's value stays, or the file's is ignored. If
            you skip one layer of a stack by its name in the file, the later layers move up.
        dtype: A dtype casts floating weights, which then need not match the template's dtype.
            `"template"` casts each array to the dtype of its place, while it is read. A cast to or
            from integers must keep the values.
        sharding: As for `load`, with the template's paths. An array that it does not place goes
            where the template has it, or else where `load` would put it. It also gets the
            template's layout in device memory.
        trust: Needed only for the classes inside a value that is taken whole, such as a set.
        rename: As for `load`. Renamed fields are matched under their new names.
        progress: As for `load`.
        storage_options: As for `load`.
        paths: `{path in the template: name in the file, or Mapped}`, in which `{name}` stands for
            one step. Paths that it does not cover match by their own names.
        missing: With `"keep"`, a value that the file lacks stays the template's.
        extra: With `"ignore"`, a value that the template has no place for is passed over.
        report: A function, such as `print`, that is given a `LoadReport` of the load. It
            takes the place of the warning that static data differs from the file's.

    Returns:
        A copy of the template that has the file's values.

    Raises:
        MismatchError: Lists every path that is missing, extra, reshaped or retyped. A load that
            fills nothing is an error too.

    Note:
        These are the less obvious rules of matching.

        - An optimiser's settings may differ unremarked, since that is how a learning rate is
          changed. In an abstract template, what is not loaded stays abstract.
        - An array that is no child of its pytree is still loaded if the class derives it, or keeps
          it in a plain object that training can change.
        - Bound methods, closures, weak references and keys lead to the new objects. The arrays that
          a function holds are loaded, and its numbers stay the template's.
        - `__setstate__` and the `upgrade` of `formerly` run. If a class has no `__setstate__`, what
          its `__getstate__` leaves out stays the template's, except a cache of arrays.
        - A Python number matches a 0-d array of the same kind, since `jit` turns one into the
          other. The `uint32` data of random keys matches typed keys.
        - Dates, sets, enum members, random generators, tables and objects with a codec are taken
          whole from a checkpoint. From an export, their arrays are filled by name.
        - An object with a `shape` of its own, such as a sparse matrix, must match as an array does,
          and have the file's layout.
        - An NNX module, NNX variable or plain object at two paths of the template is still one
          object in the result, unless you skip something at only one of them. The file may have
          its values once, or twice if they are equal.
        - Arrays and other pytrees are shared in the result if they are shared in the file. Two
          NumPy arrays become one only if the checkpoint has one NumPy array at both paths.
        - Keys are matched by value, and columns by name. A key that is an object of the tree is
          matched by that object's path, and a bare `object()` with no such path by position.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("old.jaxckpt", {"body": np.ones(2), "head": np.ones(10)})
        >>> ckpt.load_into("old.jaxckpt", {"body": np.zeros(2), "head": np.zeros(3)}, skip=["head"])
        {'body': array([1., 1.]), 'head': array([0., 0., 0.])}
    """
    casts_to_template = isinstance(dtype, str) and dtype == "template"
    arrays = ArrayOptions(
        dtype=None if casts_to_template else dtype, sharding=sharding, progress=progress
    )
    entries = entries_of(trust)
    options = _options(select, entries, rename, arrays)
    fill_options = FillOptions(
        skip=parse_all(skip, "skip"),
        table=paths,
        missing=missing,
        extra=extra,
        report=report,
        casts_to_template=casts_to_template,
        trust=entries,
    )

    def fill_from(document: Document) -> T:
        return cast(T, fill(document, like, fill_options, options))

    with transfers.allow_transfers():
        if isinstance(path, Mapping):
            return fill_from(document_of_mapping(path))
        place = locate_saved(path, storage_options, in_full=select is None)
        with _journal_of(place):
            return read_document(place, fill_from)


def _journal_of(place: Place) -> AbstractContextManager[None]:
    return nullcontext() if isinstance(place, BytesPlace) else journal.loading(place.name)


def _options(
    select: TreePath | None, trust: Iterable[Any], rename: Rename, arrays: ArrayOptions
) -> LoadOptions:
    steps = parse(() if select is None else select)
    return LoadOptions(Policy(trust), Renames(rename), steps, arrays)
