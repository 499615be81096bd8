"""The options of a save, in the one record that every way of saving passes on."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import zstandard

from .._errors import FormatError, UnsupportedError
from .._format import encodings, limits, strict_json
from .._format.graph.paths import TreePath
from .._objects.encoding.encode import Encoded
from .._runtime.progress import Progress, check_progress
from .._storage.base import DEFAULT_TIMEOUT
from .._storage.locate import StorageOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class SaveOptions:
    """The keyword arguments of `save`, as the caller gave them.

    The methods check them, and not the constructor, since in a collective save the other
    processes must hear of a bad value too.
    """

    metadata: Mapping[str, Any] | None = None
    compress: bool | int = False
    skip: Iterable[TreePath] = ()
    progress: Progress = None
    collective: bool | None = None
    timeout: float = DEFAULT_TIMEOUT
    storage_options: StorageOptions = None
    dtype: Any = None
    source: bool = False
    # Given the tree and its encoding, returns the encoding with the caller's programs added.
    add_programs: Callable[[Any, Encoded], Encoded] | None = None

    def compression_level(self) -> int | None:
        """The level for the writer, which is None for no compression."""
        compress = self.compress
        if compress is None or isinstance(compress, (bool, np.bool_)):
            return encodings.FAST if compress else None
        highest = zstandard.MAX_COMPRESSION_LEVEL
        problem = f"compress is False, True or a zstd level from 1 to {highest}, not {compress!r}"
        if not isinstance(compress, (int, np.integer)):
            raise TypeError(problem)
        if not 0 <= compress <= highest:
            raise ValueError(problem)
        return operator.index(compress) or None

    def copy_of_metadata(self) -> dict[str, Any]:
        """The metadata as JSON values that the caller can no longer change."""
        if self.metadata is None:
            return {}
        if not isinstance(self.metadata, Mapping):
            kind = type(self.metadata).__name__
            raise TypeError(f"metadata is a dictionary of JSON values, not {kind}")
        try:
            copied, _ = _as_json(self.metadata, 1, {})
            strict_json.check_metadata(copied)
        except FormatError as error:
            raise UnsupportedError(
                f"cannot save the metadata: {error} Convert the value, or put it in the tree.",
                "limit" if error.code == "limit" else None,
            ) from None
        return copied

    def checked_progress(self) -> Progress:
        check_progress(self.progress)
        return self.progress


def check_timeout(timeout: float) -> None:
    if not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")


def _as_json(value: Any, depth: int, copies: dict[int, tuple[Any, Any, int]]) -> tuple[Any, int]:
    """A deep copy, and the fewest bytes that it takes as JSON.

    What has no JSON form is left for the check to name. A container that is met again is not
    copied again, so that one which unfolds past the limit is refused while it is still small.
    """
    if not isinstance(value, (Mapping, list, tuple)):
        return _as_scalar(value), len(value) + 2 if isinstance(value, str) else 1
    if depth > limits.NESTING:
        raise limits.exceeded("the nesting of metadata", limits.NESTING)
    if id(value) in copies:
        return copies[id(value)][1:]
    items = []
    size = 2
    for item in value.values() if isinstance(value, Mapping) else value:
        copied, item_size = _as_json(item, depth + 1, copies)
        items.append(copied)
        size += item_size + 1
    copy: Any = items
    if isinstance(value, Mapping):
        copy = dict(zip(value, items))
        size += sum(len(key) + 3 for key in value if isinstance(key, str))
    if size > limits.MANIFEST_BYTES:
        raise limits.exceeded("the size of metadata in bytes", limits.MANIFEST_BYTES)
    copies[id(value)] = value, copy, size  # holding the original keeps its id from being reused
    return copy, size


def _as_scalar(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray, jax.Array)) and not value.shape:
        is_plain = isinstance(value.dtype, np.dtype) and value.dtype.kind not in "mMO"
        return value.item() if is_plain else value
    return value
