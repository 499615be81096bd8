"""`save_arrays`."""

import os
from collections.abc import Mapping
from typing import Any

from .._arrays import transfers
from .._convert import exporting
from .._errors import UnsupportedError
from .._foreign.shard_sets import DEFAULT_SHARD_BYTES
from .._format import dtypes
from .._objects.encoding.live_document import document_of_arrays
from .._runtime.progress import Progress, tracking
from .._saving.options import SaveOptions
from .._storage.locate import StorageOptions, locate
from .._weights import derived
from .._weights.casts import Casts, float_name
from .._weights.names import Selection
from .._weights.table import PathTable, Table
from .._weights.to_file import arrays_to_write


def save_arrays(
    path: "str | os.PathLike[str]",
    tree: Any,
    *,
    select: Selection = None,
    paths: PathTable | None = None,
    dtype: Any = None,
    metadata: Mapping[str, Any] | None = None,
    shard_size: int = DEFAULT_SHARD_BYTES,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Write only the arrays of `tree`, by name, for other libraries to read.

    An array's name is its tree path, without the `.value` of a box. A shared array is written
    once, unless rules give it several names. Random keys are written as their `uint32` data.

    Args:
        path: Its ending chooses the format: `.safetensors`, `.safetensors.index.json` or `.npz`.
        tree: Any pytree. Its arrays may be sharded, or lazy.
        select: A tree path or a pattern, or a list of them. Only the arrays under it are written.
        paths: `{path in the tree: name in the file, or Mapped}`, as for `load_into`.
        dtype: Casts floating arrays, after any `to_file`.
        metadata: For safetensors. Values other than strings are written as JSON text.
        shard_size: Past this many bytes, safetensors is written as shards with an index.
        progress: As for `save`.
        storage_options: As for `save`.

    Returns:
        The files that were written. If there is an index, it comes first.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> tree = {"layers": [{"w": np.ones(2), "lora": np.zeros(1)}], "step": 3}
        >>> _ = ckpt.save_arrays("adapter.safetensors", tree, select="**.lora")
        >>> ckpt.load_arrays("adapter.safetensors")
        {'layers.0.lora': array([0.])}
    """
    place, cast_to, table = locate(path, storage_options), float_name(dtype), Table(paths)
    exporting.check_suffix(place)
    if type(shard_size) is not int or shard_size < 1:
        raise ValueError(f"shard_size is a number of bytes, such as 2 * 10**9, not {shard_size!r}")
    options = SaveOptions(metadata=metadata, progress=progress)
    notes, casts = options.copy_of_metadata(), Casts()
    with transfers.allow_transfers():
        arrays, aliases = arrays_to_write(document_of_arrays(tree), select, table)
        if not arrays:
            raise UnsupportedError("there are no arrays to write. To keep other values, call save.")
        for name, array in arrays.items():
            if cast_to and dtypes.is_floating(array.header.dtype):
                arrays[name] = derived.cast(array, cast_to, casts)
        total = sum(array.header.nbytes for array in arrays.values())
        with tracking(options.checked_progress(), total, "Saving") as advance:
            if advance:
                arrays = {name: derived.counted(array, advance) for name, array in arrays.items()}
            written = exporting.write_arrays(place, arrays, aliases, notes, shard_size)
    casts.report()
    return [file.name for file in written]
