"""`save_arrays`."""

import os
from typing import Any

from .._arrays import transfers
from .._errors import UnsupportedError, warn
from .._foreign import safetensors, shard_sets
from .._foreign.shard_sets import DEFAULT_SHARD_BYTES
from .._objects.encoding.live_document import document_of_arrays
from .._runtime.progress import Progress
from .._saving.metadata import as_json_object
from .._saving.options import SaveOptions
from .._storage.base import Place
from .._storage.locate import StorageOptions, locate
from .._weights import write
from .._weights.casts import Casts, float_name
from .._weights.names import Selection
from .._weights.table import PathTable, Table
from .._weights.to_file import ExportOptions, export_of


def save_arrays(
    path: "str | os.PathLike[str]",
    tree: Any,
    *,
    select: Selection = None,
    paths: PathTable | None = None,
    dtype: Any = None,
    metadata: Any = None,
    shard_size: int = DEFAULT_SHARD_BYTES,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Write only the arrays of `tree`, by name, for other libraries to read.

    An array's name is its tree path, without the `.value` of a box. A shared array is written
    once, unless rules give it several names, and its other names are noted. Random keys are
    written as their `uint32` data. The files of an earlier model of the same name are removed.
    A key with no text form, or a table's column, is named by its position, and its value is noted.

    One process must hold all of each array. With many hosts, `save` a checkpoint first, and pass
    the result of `load(path, arrays="lazy")`.

    Args:
        path: Its ending chooses the format: `.safetensors`, `.safetensors.index.json` or `.npz`.
        tree: Any pytree. Its arrays may be sharded, or lazy.
        select: A tree path or a pattern, or a list of them. Only the arrays under it are written.
        paths: `{path in the tree: name in the file, or Mapped}`, as for `load_into`.
        dtype: Casts floating weights, after any `to_file`. Static data and tables are not cast.
        metadata: For safetensors. Values other than strings are written as JSON text. It has
            `"format": "pt"` unless you give another, since `transformers` asks for that.
        shard_size: Past this many bytes, safetensors is written as shards with an index.
        progress: As for `save`.
        storage_options: As for `save`.

    Returns:
        The files that were written. If there is an index, it comes first.

    Raises:
        UnsupportedError: A selected array is abstract, or holds text, dates, records or objects.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> tree = {"layers": [{"w": np.ones(2), "lora": np.zeros(1)}], "step": 3}
        >>> _ = ckpt.save_arrays("adapter.safetensors", tree, select="**.lora")
        >>> ckpt.load_arrays("adapter.safetensors")
        {'layers.0.lora': array([0.])}
    """
    place = locate(path, storage_options)
    chosen = ExportOptions(_format_of(place), select, Table(paths), float_name(dtype))
    if type(shard_size) is not int or shard_size < 1:
        raise ValueError(f"shard_size is a number of bytes, such as 2 * 10**9, not {shard_size!r}")
    options = SaveOptions(progress=progress)
    notes = as_json_object(metadata)
    if notes and chosen.format == "npz":
        raise ValueError("an .npz file cannot hold metadata. Leave it out, or write safetensors.")
    how = write.WriteOptions(notes, shard_size, progress=options.checked_progress())
    casts = Casts()
    with transfers.allow_transfers():
        export = export_of(document_of_arrays(tree), chosen, casts)
        if not export.arrays:
            raise UnsupportedError("there are no arrays to write. To keep other values, call save.")
        export, losses = write.fit_dtypes(export, chosen.format)
        for loss in losses:
            warn(f"{write.TITLES[chosen.format]} does not have {loss}.")
        written = write.write_arrays(place, chosen.format, export, how)
    casts.report()
    return [file.name for file in written]


def _format_of(place: Place) -> str:
    index = safetensors.SUFFIX + shard_sets.INDEX_SUFFIX
    if place.name.endswith((safetensors.SUFFIX, index)):
        return "safetensors"
    if place.name.endswith(".npz"):
        return "npz"
    raise ValueError(
        f"the name {place.name} does not say which format to write. End it in"
        f" {safetensors.SUFFIX}, {index} or .npz. To write a checkpoint, call save."
    )
