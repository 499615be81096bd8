"""`load_arrays` and `verify`, which need no classes, no trust and no JAX."""

import numpy as np

from .._errors import MismatchError
from .._format.graph import paths, traversal
from .._format.graph.paths import TreePath
from .._io import checkpoint
from .._io.array_source import ArraySource, Request, read_many
from .._io.verification import check
from .._runtime.progress import Progress, tracking
from .._storage.locate import Location, StorageOptions, locate


def load_arrays(
    path: Location,
    *,
    select: TreePath | None = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> dict[str, np.ndarray]:
    """Return the arrays at or under `select` as NumPy arrays, by their full tree paths.

    A shared array appears once, under its first path in the selection. PRNG keys appear as
    their `uint32` data.

    >>> import numpy as np, pyjaxckpt as ckpt
    >>> ckpt.save("weights.jaxckpt", {"layers": [{"w": np.ones(2)}], "step": 3})
    >>> ckpt.load_arrays("weights.jaxckpt")
    {'layers.0.w': array([1., 1.])}
    """
    steps = paths.parse(() if select is None else select)

    def read(opened: checkpoint.Checkpoint) -> dict[str, np.ndarray]:
        chosen = _choose(opened, steps)
        requests = [Request(ArraySource(opened.manifest.arrays[index], opened)) for index in chosen]
        with tracking(progress, sum(request.nbytes for request in requests), "Loading") as advance:
            arrays = [whole for (whole,) in read_many(requests, advance=advance)]
        return dict(zip(chosen.values(), arrays))

    return checkpoint.read(locate(path, storage_options), read)


def _choose(opened: checkpoint.Checkpoint, steps: tuple[str, ...]) -> dict[int, str]:
    prefix = paths.join(steps)
    if steps and opened.has_readable_graph:
        start = traversal.Index(opened.graph).find(steps)[1]
        return traversal.array_paths(opened.graph, start, prefix)
    arrays = enumerate(opened.manifest.arrays)
    chosen = {index: array.path for index, array in arrays if paths.is_within(array.path, prefix)}
    if steps and not chosen:
        raise MismatchError(f"the path {prefix} matches no array.", "path")
    return chosen


def verify(
    path: Location, *, storage_options: StorageOptions = None, progress: Progress = None
) -> None:
    """Check every byte of a checkpoint, and every rule of the format, in bounded memory.

    Raises one `FormatError` that names each damaged array. Nothing is imported or built, so the
    file need not be trusted. If the graph uses a feature that is too new for this release, its
    checksum is checked and its rules are not.

    >>> import io, pyjaxckpt as ckpt
    >>> ckpt.verify(io.BytesIO(ckpt.dumps({"step": 3})))
    """
    checkpoint.read(locate(path, storage_options), lambda opened: check(opened, progress))
