"""`save_async`."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from . import _queue, _save
from ._format.paths import TreePath
from ._progress import Progress
from ._storage.base import Place
from ._storage.locate import Location, StorageOptions


def save_async(
    path: "Location | Place",
    tree: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    collective: bool | None = None,
    timeout: float = 600,
    storage_options: StorageOptions = None,
) -> Future[None]:
    """Like `save`, but returns as soon as `tree` may be donated, deleted or changed.

    A tree that cannot be saved raises here. Any later failure is raised by the future's
    `result()`. Saves run in the order of their calls, and a program that ends normally finishes
    them. Until it is written, each holds a host copy of its accelerator and NumPy arrays.
    """
    place, drafted, peers = _save.begin(
        path, tree, metadata, compress, skip, collective, timeout, storage_options
    )
    return _queue.submit(place, _save.plan(place, drafted, peers, progress, in_background=True))
