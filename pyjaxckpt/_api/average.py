"""`average`, which needs no classes, no trust and no JAX."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing

from .._convert.convert import ConvertOptions, write_as
from .._errors import warn
from .._runtime.display import bullets
from .._runtime.progress import Progress
from .._storage.locate import Location, StorageOptions, locate, locate_saved
from .._weights.averaging import averaged, shares_of
from .._weights.names import Selection
from .._weights.open import open_document


def average(
    sources: Iterable[Location],
    destination: Location,
    *,
    weights: Sequence[float] | None = None,
    select: Selection = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write the weighted mean of several files, holding only a few megabytes of each at a time.

    Floating and complex weights are matched by name, summed in 64 bits, and get the dtype that they
    have in the last source. All else, such as static data, counters and metadata, is that source's.
    A weight that is the same in all sources comes back unchanged. An array stays shared between two
    paths only if every source shares it. Files with different `formerly` entries are refused.

    Args:
        sources: Checkpoints, or files of any format that `load_arrays` reads.
        destination: A checkpoint, unless its name ends in `.safetensors` or `.npz`.
        weights: One number for each source. They are scaled to add up to 1, and equal by default.
        select: A tree path or a pattern, or a list of them. Only the arrays under it are averaged.
            The result still has the whole tree of the last source.
        progress: As for `save`.
        storage_options: As for `save`.

    Raises:
        MismatchError: The sources do not have the same selected arrays, or the last one's dtype
            cannot hold a mean. Nothing is written.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("a.jaxckpt", {"w": np.zeros(2), "step": 1})
        >>> ckpt.save("b.jaxckpt", {"w": np.ones(2), "step": 2})
        >>> ckpt.average(["a.jaxckpt", "b.jaxckpt"], "mean.jaxckpt", weights=[1, 3])
        >>> ckpt.load("mean.jaxckpt")
        {'w': array([0.75, 0.75]), 'step': 2}
    """
    if isinstance(sources, (str, os.PathLike)):
        raise TypeError(f"sources is a list of paths: write [{sources!r}, ...]")
    places = [locate_saved(source, storage_options) for source in sources]
    if not places:
        raise ValueError("there are no sources to average")
    shares = shares_of(weights, len(places))
    with ExitStack() as stack:
        documents = [stack.enter_context(closing(open_document(place))) for place in places]
        options = ConvertOptions(force=True, progress=progress)
        report = write_as(
            averaged(documents, shares, select), locate(destination, storage_options), options
        )
    if report.losses:
        warn(f"{report.target_format} cannot hold these:{bullets(map(str, report.losses))}")
