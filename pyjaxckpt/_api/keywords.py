"""The types of the keywords that a call passes on to `load` or `load_into`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:  # `Reader` imports this module, and must not start JAX
    from .._arrays.targets import ArraysAs, ShardingRule
    from .._format.graph.paths import TreePath
    from .._objects.decoding.edits import Replace
    from .._objects.decoding.renames import Rename
    from .._objects.templates.report import LoadReport
    from .._runtime.progress import Progress
    from .._storage.locate import StorageOptions
    from .._weights.table import PathTable


class _CommonKeywords(TypedDict, total=False):
    trust: Iterable[Any]
    select: TreePath | None
    rename: Rename
    dtype: Any
    sharding: ShardingRule
    progress: Progress
    storage_options: StorageOptions


class LoadKeywords(_CommonKeywords, total=False):
    """The keyword arguments of `load`."""

    replace: Replace
    arrays: ArraysAs
    mmap: bool
    stand_ins: bool


class LoadIntoKeywords(_CommonKeywords, total=False):
    """The keyword arguments of `load_into`."""

    skip: Iterable[TreePath]
    paths: PathTable | None
    missing: Literal["error", "keep"]
    extra: Literal["error", "ignore"]
    report: Callable[[LoadReport], object] | None
