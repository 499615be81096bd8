"""`load_into`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, cast

from .._arrays import transfers
from .._arrays.mappings import document_of_mapping
from .._arrays.targets import ArrayOptions, ShardingRule
from .._format.graph.paths import TreePath, parse_all
from .._io.document import Document
from .._objects.decoding.renames import Rename
from .._objects.templates.fill import fill
from .._objects.templates.report import FillOptions, LoadReport
from .._objects.trust.grants import entries_of
from .._runtime.progress import Progress
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions, locate_saved
from .._weights.open import read_document
from .._weights.table import PathTable
from .load import journal_of, options_of

T = TypeVar("T")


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
    options = options_of(select, entries, rename, arrays)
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
        with journal_of(place):
            return read_document(place, fill_from)
