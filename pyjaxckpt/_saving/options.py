"""The options of a save, in the one record that every way of saving passes on."""

import dataclasses
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import zstandard

from .._format import encodings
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

    metadata: Any = None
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

    def checked_progress(self) -> Progress:
        check_progress(self.progress)
        return self.progress


def check_timeout(timeout: float) -> None:
    if not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")
