"""The weighted mean of several files' arrays, computed as it is written."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np

from .._errors import MismatchError, warn
from .._format import dtypes
from .._format.graph import paths
from .._io.array_source import ArraySource, even_chunks, stored_arrays
from .._io.document import Document, document_of
from .._io.opened import ForeignFile, Opened
from .._runtime.display import bullets
from .names import Names, Selection, by_loose_name, selected_arrays

_ELEMENTS = 1 << 16  # at a time, so that their float64 sum stays in the processor's cache


def shares_of(weights: Sequence[float] | None, count: int) -> list[float]:
    """The caller's weights, scaled to add up to 1."""
    given = [1.0] * count if weights is None else list(map(float, weights))
    if len(given) != count:
        raise ValueError(f"there are {count} sources and {len(given)} weights")
    if not (all(map(math.isfinite, given)) and math.fsum(given) > 0):
        raise ValueError(f"weights must be finite and have a positive sum, unlike {given}")
    return [weight / math.fsum(given) for weight in given]


def averaged(files: Sequence[Opened], shares: Sequence[float], select: Selection) -> Document:
    """The last file, with a mean in the place of each selected floating array."""
    tables = [_floating_arrays(opened, select) for opened in files]
    last = tables[-1]
    for opened, table in zip(files[:-1], tables):
        _add_further_paths(opened, table, last.keys() - table.keys())
    problems = [
        f"{opened.place.name}: {problem}"
        for opened, table in zip(files[:-1], tables)
        for problem in _differences(table, last)
    ]
    if problems:
        raise MismatchError(
            f"these arrays do not match those of {files[-1].place.name}:{bullets(problems, 20)}"
            "\nChoose the arrays that all sources have with select."
        )
    if not last:
        raise MismatchError("there is no floating array to average.", "path")
    means = {
        array.header.path: _mean([table[name] for table in tables], files, shares)
        for name, array in last.items()
    }
    newest = files[-1]
    document = newest.as_stored() if isinstance(newest, ForeignFile) else document_of(newest)
    arrays = [means.get(array.header.path) or _guarded(array, newest) for array in document.arrays]
    _warn_of_other_programs(files[:-1], document)
    _warn_of_new_ties(files, tables)
    return document._replace(arrays=arrays)


def _warn_of_other_programs(earlier: Sequence[Opened], last: Document) -> None:
    graphs = (opened.graph for opened in earlier if opened.has_readable_graph)
    names = {program.name for graph in graphs for program in graph.programs}
    dropped = sorted(names - {program.name for program in last.graph.programs})
    if dropped:
        warn(f"the mean drops the programs that the last source lacks: {', '.join(dropped)}.")


def _warn_of_new_ties(files: Sequence[Opened], tables: Sequence[dict[str, ArraySource]]) -> None:
    """A mean replaces a shared array at all its paths, even those that are apart in other files."""
    if not files[-1].has_readable_graph:
        return
    last = _names_of(files[-1])
    averaged_as = {last.find(array.header.path): name for name, array in tables[-1].items()}
    further_paths = [
        (path, averaged_as[number])
        for path, number in last.by_plain_name.items()
        if number is not None and averaged_as.get(number, path) != path
    ]
    changed = {}
    for opened, table in zip(files[:-1], tables):
        if further_paths and opened.has_readable_graph:
            names, arrays = _names_of(opened), opened.manifest.arrays
            for path, name in further_paths:
                number = names.find(path)
                if number is not None and arrays[number].path != table[name].header.path:
                    changed[path] = f"{path} gets the mean of {name}"
    if changed:
        warn(
            f"{files[-1].place.name} shares arrays that other sources do not. To avoid the"
            f" following, put one of those sources last:{bullets(changed.values(), 10)}"
        )


def _names_of(opened: Opened) -> Names:
    return Names(opened.graph, [array.path for array in opened.manifest.arrays])


def _add_further_paths(opened: Opened, table: dict[str, ArraySource], wanted: set[str]) -> None:
    """An earlier file may share an array between paths that have since parted, as an EMA does."""
    if wanted and opened.has_readable_graph:
        arrays, names = stored_arrays(opened), _names_of(opened)
        for name in wanted:
            number = names.find(name)
            if number is not None and _is_inexact(arrays[number].header.dtype):
                table[name] = arrays[number]


def _guarded(array: ArraySource, opened: Opened) -> ArraySource:
    return ArraySource(array.header, lambda: even_chunks(opened, array, _ELEMENTS), array.problem)


def _floating_arrays(opened: Opened, select: Selection) -> dict[str, ArraySource]:
    arrays = stored_arrays(opened)
    chosen = by_loose_name(selected_arrays(opened, select))
    return {name: arrays[n] for name, n in chosen.items() if _is_inexact(arrays[n].header.dtype)}


def _is_inexact(dtype: str) -> bool:
    return dtypes.is_floating(dtype) or dtypes.is_complex(dtype)


def _differences(table: dict[str, ArraySource], last: dict[str, ArraySource]) -> Iterator[str]:
    for name in table | last:
        if name not in table or name not in last:
            state = "extra, or is tied in the last" if name in table else "missing or not floating"
            yield f"{paths.shown(name)} is {state}"
            continue
        here, there = table[name].header, last[name].header
        if here.shape != there.shape or dtypes.is_complex(here.dtype) != dtypes.is_complex(
            there.dtype
        ):
            forms = [f"{header.dtype}{list(header.shape)}" for header in (here, there)]
            yield f"{paths.shown(name)} is {forms[0]}, not {forms[1]}"


def _mean(
    arrays: Sequence[ArraySource], files: Sequence[Opened], shares: Sequence[float]
) -> ArraySource:
    last = arrays[-1]
    # So wide a sum gives a frozen weight back unchanged.
    wide = np.complex128 if dtypes.is_complex(last.header.dtype) else np.float64
    # A share of 0 would turn an infinity into NaN.
    used = [entry for entry in zip(arrays, files, shares) if entry[2]]

    def chunks() -> Iterator[np.ndarray]:
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(even_chunks(opened, a, _ELEMENTS)))
                for a, opened, _ in used
            ]
            for pieces in zip(*streams, strict=True):
                with np.errstate(all="ignore"):
                    total = pieces[0].astype(wide) * used[0][2]
                    for piece, (_, _, share) in zip(pieces[1:], used[1:]):
                        total += piece.astype(wide) * share
                    mean = total.astype(last.dtype)
                yield mean

    return ArraySource(last.header, chunks)
