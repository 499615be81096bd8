"""`load_arrays`: the weights of any intact file, with no classes, no trust and no JAX."""

import numpy as np

from ._errors import MismatchError
from ._format import checkpoint, paths, reader, traversal
from ._format.paths import TreePath
from ._progress import Progress, tracking
from ._storage.locate import Location, StorageOptions, locate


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
        arrays = [opened.manifest.arrays[index] for index in chosen]
        with tracking(progress, sum(array.nbytes for array in arrays), "Loading") as advance:
            return dict(zip(chosen.values(), list(reader.read_whole(opened, arrays, advance))))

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
