"""A tree and the options of a save, checked and encoded. Nothing is written yet."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import zstandard
from msgspec import UNSET, UnsetType

from .._arrays import transfers
from .._arrays.table import ArrayTable
from .._errors import FormatError, UnsupportedError
from .._format import encodings, limits, strict_json
from .._format.graph import paths
from .._format.manifest import Contents, Manifest, Step
from .._io import writer
from .._objects.encoding.encode import encode
from .._runtime.gc_pause import no_collection


class Draft(NamedTuple):
    manifest: Manifest  # without shards
    table: ArrayTable
    level: int | None


def draft(
    tree: Any,
    metadata: Mapping[str, Any] | None,
    compress: bool | int,
    skip: Iterable[paths.TreePath],
    step: Step | UnsetType = UNSET,
) -> Draft:
    with no_collection(), transfers.deliberate():
        level, copied = _level(compress), _copy_metadata(metadata)
        graph, names, libraries, table = encode(tree, paths.parse_all(skip, "skip"))
        contents = Contents(
            libraries=libraries,
            metadata=copied,
            step=step,
            names=names,
            shardings=table.record_shardings(),
        )
        return Draft(writer.draft(contents, table.entries, graph), table, level)


def _level(compress: bool | int) -> int | None:
    if compress is None or isinstance(compress, (bool, np.bool_)):
        return encodings.FAST if compress else None
    highest = zstandard.MAX_COMPRESSION_LEVEL
    problem = f"compress is False, True or a zstd level from 1 to {highest}, not {compress!r}"
    if not isinstance(compress, (int, np.integer)):
        raise TypeError(problem)
    if not 0 <= compress <= highest:
        raise ValueError(problem)
    return operator.index(compress) or None


def _copy_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a dictionary of JSON values, not {type(metadata).__name__}")
    try:
        copied = _as_json(metadata, 1)
        strict_json.check_metadata(copied)
    except FormatError as error:
        raise UnsupportedError(
            f"cannot save the metadata: {error} Convert the value, or put it in the tree.",
            "limit" if error.code == "limit" else None,
        ) from None
    return copied


def _as_json(value: Any, depth: int) -> Any:
    """A deep copy. What has no JSON form is left for the check to name."""
    if isinstance(value, (Mapping, list, tuple)):
        if depth > limits.NESTING:
            raise limits.exceeded("the nesting of metadata", limits.NESTING)
        if isinstance(value, Mapping):
            return {key: _as_json(item, depth + 1) for key, item in value.items()}
        return [_as_json(item, depth + 1) for item in value]
    if isinstance(value, (np.generic, np.ndarray, jax.Array)) and not value.shape:
        is_plain = isinstance(value.dtype, np.dtype) and value.dtype.kind not in "mMO"
        return value.item() if is_plain else value
    return value
