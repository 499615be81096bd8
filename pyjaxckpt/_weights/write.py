"""The one writer of named arrays, behind `save_arrays`, `convert` and `average`."""

import errno
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import UnsupportedError
from .._foreign import npz, safetensors, shard_sets
from .._foreign.further_names import FurtherNames, without_notes
from .._format import dtypes
from .._format.graph import paths
from .._io.array_source import ArraySource
from .._io.document import Loss
from .._runtime.display import bullets
from .._runtime.progress import Progress, tracking
from .._storage.base import Place
from .._storage.local import LocalPlace
from . import derived

# `transformers` refuses a file whose metadata does not name a framework that it knows.
_FOR_TRANSFORMERS = {"format": "pt"}
_DTYPES = {"npz": npz.DTYPES, "safetensors": safetensors.CODES}
TITLES = {"npz": ".npz", "safetensors": "safetensors"}


class Export(NamedTuple):
    """What a flat file holds."""

    arrays: dict[str, ArraySource]
    names: FurtherNames = FurtherNames()


class WriteOptions(NamedTuple):
    metadata: Mapping[str, Any] | None = None
    shard_bytes: int | None = None  # None to make shards only under the name of an index
    compress: bool = False
    progress: Progress = False
    title: str = "Saving"  # of the progress bar


def fit_dtypes(export: Export, form: str) -> tuple[Export, list[Loss]]:
    """Widen the arrays whose dtypes a format lacks, and list them by what is lost."""
    fitted = dict(export.arrays)
    problems = []
    lost = defaultdict(list)
    for name, array in export.arrays.items():
        dtype = array.header.dtype
        if dtype in _DTYPES[form]:
            continue
        wider = _wider(dtype)
        if wider:
            fitted[name] = _widened(array, wider)
            lost[f"the dtype {dtype} (written as {wider}, with equal values)"].append(name)
        else:
            problems.append((array.header.path, f"it has no {dtype}, nor any wider type"))
    refuse(problems, TITLES[form])
    return export._replace(arrays=fitted), [Loss(what, names) for what, names in lost.items()]


def write_arrays(place: Place, form: str, export: Export, options: WriteOptions) -> list[Place]:
    """Write arrays whose dtypes fit the format. Returns the files, the one to open first.

    The files of an earlier model of the same name are removed, whichever layout it had.
    """
    arrays = export.arrays
    total = safetensors.size_of(arrays)
    with tracking(options.progress, total, options.title) as advance:
        if advance:
            arrays = {name: derived.counted(array, advance) for name, array in arrays.items()}
        if form == "npz":
            npz.write(arrays, export.names, place, options.compress)
            return [place]
        layout = shard_sets.plan(arrays, place, options.shard_bytes)
        strings, _ = safetensors.as_strings(without_notes(options.metadata or {}))
        shard_sets.write(layout, _FOR_TRANSFORMERS | strings | export.names.as_metadata())
        return layout.places


def check_model_is_free(place: Place, may_replace: bool) -> None:
    """As `check_free`, also for the files that a model of this name has in another layout."""
    for file in [place] if may_replace else [place, *shard_sets.plan({}, place, None).earlier]:
        check_free(file, may_replace)


def check_free(place: Place, may_replace: bool) -> None:
    kind = place.kind()
    if kind == "directory":
        raise IsADirectoryError(errno.EISDIR, "a directory; name the file to write", place.name)
    is_device = isinstance(place, LocalPlace) and not os.path.isfile(place.name)
    if kind and not is_device and not may_replace:
        raise FileExistsError(errno.EEXIST, "it exists; replace it with --force", place.name)


def refuse(problems: Sequence[tuple[str, str]], target: str = "") -> None:
    """Fail, if there are any paths with problems."""
    if problems:
        lines = [f"{paths.shown(path)}: {problem}" for path, problem in problems]
        raise UnsupportedError(
            f"cannot convert these{target and f' to {target}'}:{bullets(lines, most=20)}\n"
            "Leave each out with --skip PATH, or select the rest."
        )


def _wider(dtype: str) -> str | None:
    """A type that every format has, and that has every value of this one."""
    if dtypes.ITEM_BYTES[dtype] > 4:
        return None
    if dtypes.is_complex(dtype):
        return "complex64"
    return "float32" if dtypes.is_floating(dtype) else "uint8" if dtype[0] == "u" else "int8"


def _widened(array: ArraySource, dtype: str) -> ArraySource:
    def widen(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return values.astype(dtype)

    return derived.mapped(array, dtype, widen)
