"""`save`, `save_async` and `dumps`."""

import functools
import io
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from .._format.graph.paths import TreePath
from .._programs.attaching import Programs, attach
from .._runtime.progress import Progress
from .._saving.job import prepare_save
from .._saving.options import SaveOptions
from .._saving.result import SaveResult
from .._storage.base import Place
from .._storage.locate import Location, StorageOptions


def save(
    path: "Location | Place",
    tree: Any,
    *,
    metadata: Any = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    collective: bool | None = None,
    timeout: float = 600,
    storage_options: StorageOptions = None,
    dtype: Any = None,
    programs: Programs = None,
    source: bool = False,
) -> None:
    """Write `tree` to `path`. What was there is replaced atomically, or stays as it was.

    Args:
        path: A path, an fsspec URL or a binary file object.
        tree: Any pytree, with its classes, static data and functions.
        metadata: Your own notes, which `info` reads back as JSON. It can be a dictionary, a
            dataclass, a NamedTuple, a `Namespace`, or a config of attrs, pydantic, OmegaConf,
            ml_collections or transformers. Paths, dates, dtypes and enum members become strings,
            except that an `IntEnum` gives its number.
        compress: True for fast lossless compression, or a zstd level from 1 to 22.
        skip: Tree paths or patterns to leave out. They load as None. Only those paths change: if
            `best` is the same object as `params`, skipping `best.embed` leaves `params.embed` in
            the file. To keep a secret out, skip every path to it. `save` warns of skipped text
            that another path keeps. A method, a closure or a key follows the object that it refers
            to, and a value that cannot be saved at all is skipped everywhere.
        progress: `None` for a bar after two seconds, `False`, or `fn(done_bytes, total_bytes)`.
        collective: Whether all processes save together, into a directory. By default they do
            when some array spans several processes. With False, this one must hold every shard.
        timeout: How many seconds to wait for another process, or for a store's answer. It must
            cover the gap between the fastest writer and the slowest.
        storage_options: Passed to fsspec, for a URL.
        dtype: Stores the floating weights in this dtype, and warns of values that it cannot hold.
        programs: Functions of the tree to store beside it, by name. Each comes from `program`,
            or from `load_program`.
        source: Store the text of your own code that the tree needs, for `load_with_source`. What
            that function has loaded keeps its source without being asked.

    Raises:
        UnsupportedError: Something in `tree` has no data form, a program cannot be exported, or
            the source would not stand alone. Nothing is written.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("state.jaxckpt", {"w": np.ones(2), "step": 3}, metadata={"run": "first"})
        >>> ckpt.load("state.jaxckpt")
        {'w': array([1., 1.]), 'step': 3}
    """
    options = SaveOptions(
        metadata=metadata,
        compress=compress,
        skip=skip,
        progress=progress,
        collective=collective,
        timeout=timeout,
        storage_options=storage_options,
        dtype=dtype,
        source=source,
        add_programs=functools.partial(attach, programs),
    )
    prepare_save(path, tree, options).run()


def dumps(
    tree: Any,
    *,
    metadata: Any = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    dtype: Any = None,
    programs: Programs = None,
    source: bool = False,
) -> bytes:
    """Return the bytes that `save` would write to a file.

    Args:
        tree: Any pytree, with its classes, static data and functions.
        metadata: As for `save`.
        compress: As for `save`.
        skip: As for `save`.
        progress: As for `save`.
        dtype: As for `save`.
        programs: As for `save`.
        source: As for `save`.

    Returns:
        A whole checkpoint, which `loads` reads.

    Examples:
        >>> import pyjaxckpt as ckpt
        >>> data = ckpt.dumps({"step": 3})
        >>> ckpt.loads(data)
        {'step': 3}
    """
    stream = io.BytesIO()
    options = SaveOptions(
        metadata=metadata,
        compress=compress,
        skip=skip,
        progress=progress,
        collective=False,
        dtype=dtype,
        source=source,
        add_programs=functools.partial(attach, programs),
    )
    prepare_save(stream, tree, options).write()
    return stream.getvalue()


def save_async(
    path: "Location | Place",
    tree: Any,
    *,
    metadata: Any = None,
    compress: bool | int = False,
    skip: Iterable[TreePath] = (),
    progress: Progress = None,
    collective: bool | None = None,
    timeout: float = 600,
    storage_options: StorageOptions = None,
    dtype: Any = None,
    programs: Programs = None,
    source: bool = False,
) -> Future[SaveResult]:
    """Save in the background. Once this returns, `tree` may be donated, deleted or changed.

    A tree that cannot be saved raises here. Any later failure is raised by the future's
    `result()`, and if nothing asks for that, the program ends with status 1. Saves to one place
    run in the order of their calls, and a load from there waits for them. A program that ends
    normally finishes its saves. Until it is written, each holds a host copy of its accelerator
    and NumPy arrays. A JAX array on CPU is not copied, unless a step donates it meanwhile.

    Saves to different places run side by side, up to 64 at once, and none can be cancelled. A
    callback of the future may save, load and wait. To await it, use `asyncio.wrap_future`. If you
    press Ctrl-C while an exiting program waits, it prints what is still being saved. A second
    Ctrl-C abandons those saves, and the status is 130.

    Args:
        path: A path, an fsspec URL or a binary file object.
        tree: Any pytree, with its classes, static data and functions.
        progress: As for `save`, but there is no bar by default. A function is called on the
            saving thread.
        metadata: As for `save`.
        compress: As for `save`.
        skip: As for `save`.
        collective: As for `save`.
        timeout: As for `save`.
        storage_options: As for `save`.
        dtype: As for `save`.
        programs: As for `save`.
        source: As for `save`.

    Returns:
        A future that gives a `SaveResult` when the file is committed.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> weights = np.ones(2)
        >>> future = ckpt.save_async("background.jaxckpt", weights)
        >>> weights += 1  # too late to reach the file
        >>> future.result().nbytes
        16
        >>> ckpt.load("background.jaxckpt")
        array([1., 1.])
    """
    options = SaveOptions(
        metadata=metadata,
        compress=compress,
        skip=skip,
        progress=progress,
        collective=collective,
        timeout=timeout,
        storage_options=storage_options,
        dtype=dtype,
        source=source,
        add_programs=functools.partial(attach, programs),
    )
    return prepare_save(path, tree, options).start()
