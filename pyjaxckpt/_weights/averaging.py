"""The weighted mean of several files' arrays, computed as it is written."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._errors import MismatchError, warn
from .._format import ages, dtypes, fingerprints
from .._format.graph import editing, paths
from .._format.graph.nodes import Graph, Ref
from .._io.array_source import ArraySource, even_chunks, have_same_bits
from .._io.document import Document
from .._runtime.display import bullets
from .casts import is_spoilt
from .names import ArrayNames, DocumentIndex, Leaf, Selection
from .roles import WEIGHTS, Role
from .select import rebuilt

_ELEMENTS = 1 << 16  # at a time, so that their float64 sum stays in the processor's cache
_POSITIONS = re.compile(r"(.*\.)?(mask|indices|indptr|offsets|row|col|coords\.\d+)", re.DOTALL)

# The number of one array in each source. None where a source has nothing at that path.
_Terms: TypeAlias = tuple[int | None, ...]


def shares_of(weights: Sequence[float] | None, count: int) -> list[float]:
    """The caller's weights, scaled to add up to 1."""
    given = [1.0] * count if weights is None else list(map(float, weights))
    if len(given) != count:
        raise ValueError(f"there are {count} sources and {len(given)} weights")
    if not (all(map(math.isfinite, given)) and math.fsum(given) > 0):
        raise ValueError(f"weights must be finite and have a positive sum, unlike {given}")
    return [weight / math.fsum(given) for weight in given]


class _Source:
    """One of the files, with its arrays by name."""

    def __init__(self, document: Document, select: Selection) -> None:
        self.document = document
        with document.one_version():
            index = DocumentIndex(document)
            self.leaves = list(index.leaves(index.selector(select), only_selected=False))
            self._contents = index.keys.columns | _data_of_wrappers(index.graph)
        self.names = ArrayNames(self.leaves)
        self.positions = _positions_among(self.leaves, document)

    def is_weight(self, leaf: Leaf) -> bool:
        is_content = leaf.role is Role.PART and leaf.number in self._contents
        dtype = self.document.headers[leaf.number].dtype
        is_inexact = dtypes.is_floating(dtype) or dtypes.is_complex(dtype)
        return is_inexact and (leaf.role in WEIGHTS or is_content)


def _data_of_wrappers(graph: Graph) -> set[int]:
    wrappers = (n for n in graph.nodes if n.codec_name in ("masked_array", "array_subclass"))
    data = (dict(wrapper.named())["data"] for wrapper in wrappers)
    return {value.array for value in data if type(value) is Ref}


def _positions_among(leaves: Sequence[Leaf], document: Document) -> dict[str, dict[str, int]]:
    """For the `data` of each sparse or masked array, the arrays that say where its values are."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for leaf in leaves:
        match = _POSITIONS.fullmatch(leaf.name)
        if match and not dtypes.is_floating(document.headers[leaf.number].dtype):
            found[f"{match[1] or ''}data"][leaf.name] = leaf.number
    return found


def _has_same_positions(name: str, source: _Source, last: _Source) -> bool:
    own = source.positions.get(name, {})
    return all(
        have_same_bits(source.document.arrays[own[part]], last.document.arrays[number])
        for part, number in last.positions.get(name, {}).items()
        if part in own
    )


class _Place(NamedTuple):
    """One path of the last source, with what the others have there."""

    leaf: Leaf
    terms: _Terms
    is_averaged: bool


def averaged(documents: Sequence[Document], shares: Sequence[float], select: Selection) -> Document:
    """The last document, with a mean in the place of each selected floating weight."""
    _check_ages(documents)
    sources = [_Source(document, select) for document in documents]
    last = documents[-1]
    by_array = defaultdict(list)
    for leaf in sources[-1].leaves:
        by_array[leaf.number].append(_place_of(leaf, sources))
    groups = {number: _grouped(places) for number, places in by_array.items()}
    _check(sources, groups)
    arrays = [_guarded(array, last) for array in last.arrays]
    untied: dict[tuple[int, ...], int] = {}
    for number, by_terms in groups.items():
        for order, (terms, leaves) in enumerate(by_terms.items()):
            array = (
                _mean(terms, documents, shares) if terms else _guarded(last.arrays[number], last)
            )
            if order == 0:
                arrays[number] = array
            else:  # the last source shares what another does not, so each path has its own mean
                untied |= {leaf.route: len(arrays) for leaf in leaves}
                arrays.append(array)
    _warn_of_other_code(documents[:-1], last)
    if not untied:
        return last.edited(arrays=arrays)
    graph = editing.edited(last.graph, last.graph.root, lambda _, due: dict(due), _edits(untied))
    return rebuilt(last, graph.graph, arrays)


def _check_ages(documents: Sequence[Document]) -> None:
    """A refactor may have changed what an array means, and left its name and shape."""
    last = documents[-1]
    newest = ages.read(last.contents.libraries)
    for document in documents[:-1]:
        own = ages.read(document.contents.libraries)
        for name in set(document.contents.names).intersection(last.contents.names):
            if len({own.of(name), newest.of(name)} - {None}) > 1:
                raise MismatchError(
                    f"{name} had other `formerly` entries when {document.name} was saved than for"
                    f" {last.name}. Load the older file and save it again, and then average."
                )


def _place_of(leaf: Leaf, sources: Sequence[_Source]) -> _Place:
    found = [*(source.names.find(leaf.name, leaf.path) for source in sources[:-1]), leaf]
    # An export does not say which of its arrays are settings, but a checkpoint beside it does.
    is_setting = any(other is not None and other.role is Role.SETTING for other in found)
    is_averaged = leaf.is_selected and sources[-1].is_weight(leaf) and not is_setting
    if is_averaged and leaf.role is Role.PART:  # under another mask, a number is no value
        is_averaged = all(_has_same_positions(leaf.name, s, sources[-1]) for s in sources[:-1])
    return _Place(
        leaf, tuple(None if other is None else other.number for other in found), is_averaged
    )


def _grouped(places: list[_Place]) -> dict[_Terms, list[Leaf]]:
    """Group the paths of one array by the terms of their mean. Those that get none have ()."""
    wanted = list(dict.fromkeys(place.terms for place in places if place.is_averaged))
    known = list(dict.fromkeys(place.terms for place in places if None not in place.terms))
    wanted = [_completed(terms, known) for terms in wanted]
    groups = defaultdict(list)
    for place in places:
        # A path that every source ties to an averaged one stays tied, though it is not selected.
        terms = _completed(place.terms, known if place.is_averaged else wanted)
        groups[terms if terms in wanted else ()].append(place.leaf)
    return groups


def _completed(terms: _Terms, candidates: Sequence[_Terms]) -> _Terms:
    """Fill in the sources that have a tied array under only some of its names."""
    if None not in terms:
        return terms
    fitting = {c for c in candidates if all(t in (None, n) for t, n in zip(terms, c))}
    return fitting.pop() if len(fitting) == 1 else terms


def _check(sources: Sequence[_Source], groups: Mapping[int, dict[_Terms, list[Leaf]]]) -> None:
    """Raise one error with each array that some source lacks, adds or has in another shape."""
    means = {terms: leaves[0] for found in groups.values() for terms, leaves in found.items()}
    means.pop((), None)
    problems = [
        f"{source.document.name}: {problem}"
        for position, source in enumerate(sources[:-1])
        for problem in _differences(source, sources[-1], position, means)
    ]
    if problems:
        raise MismatchError(
            f"these arrays do not match those of {sources[-1].document.name}:"
            f"{bullets(problems, 20)}\nChoose the arrays that all sources have with select."
            " The columns of two tables match only if their rows have the same labels."
        )
    if not means:
        raise MismatchError("there is no floating array to average.", "path")


def _differences(
    source: _Source, last: _Source, position: int, means: Mapping[_Terms, Leaf]
) -> Iterator[str]:
    for terms, leaf in means.items():
        number = terms[position]
        if number is None:
            yield f"{paths.shown(leaf.short_path)} is missing"
            continue
        here = source.document.headers[number]
        there = last.document.headers[leaf.number]
        is_alike = dtypes.is_complex if dtypes.is_complex(there.dtype) else dtypes.is_floating
        if here.shape != there.shape or not is_alike(here.dtype):
            forms = [f"{header.dtype}{list(header.shape)}" for header in (here, there)]
            yield f"{paths.shown(leaf.short_path)} is {forms[0]}, not {forms[1]}"
        elif not _has_same_positions(leaf.name, source, last):
            yield f"{paths.shown(leaf.short_path)} has other indices or another mask"
    used = {terms[position] for terms in means}
    for leaf in source.leaves:
        if leaf.is_selected and source.is_weight(leaf) and leaf.number not in used:
            twin = last.names.find(leaf.name, leaf.path)
            if twin is None or twin.role in WEIGHTS:
                used.add(leaf.number)
                state = "extra" if twin is None else "not floating in the last"
                yield f"{paths.shown(leaf.short_path)} is {state}"


def _edits(arrays: Mapping[tuple[int, ...], int]) -> Hashable:
    """Nest the routes, as sets of (position, edit). Equal edits of a shared node stay one."""
    levels: defaultdict[tuple[int, ...], dict[int, Any]] = defaultdict(dict)
    for route, number in arrays.items():
        levels[route[:-1]][route[-1]] = editing.Put(number)
        for length in range(len(route) - 1):
            levels.setdefault(route[:length], {})
    for route in sorted(levels, key=len, reverse=True)[:-1]:
        levels[route[:-1]][route[-1]] = frozenset(levels[route].items())
    return frozenset(levels[()].items())


def _warn_of_other_code(earlier: Sequence[Document], last: Document) -> None:
    graphs = [document.graph for document in earlier if document.has_readable_graph]
    names = {program.name for graph in graphs for program in graph.programs}
    dropped = sorted(names - {program.name for program in last.graph.programs})
    if dropped:
        warn(f"the mean drops the programs that the last source lacks: {', '.join(dropped)}.")
    libraries = last.contents.libraries
    changed = {
        n for one in earlier for n in fingerprints.differences(one.contents.libraries, libraries)
    }
    if changed:
        warn(
            "these differ between the files' code, and the mean has the last file's:"
            + bullets(sorted(changed), 12)
        )
    if not last.graph.source and any(graph.source for graph in graphs):
        warn("the mean has no source code, since the last of the files has none.")


def _guarded(array: ArraySource, document: Document) -> ArraySource:
    """The same array, which fails if its file is replaced while it is read."""
    return ArraySource(array.header, lambda: even_chunks(document, array, _ELEMENTS), array.problem)


def _mean(terms: _Terms, documents: Sequence[Document], shares: Sequence[float]) -> ArraySource:
    arrays = [document.arrays[number or 0] for document, number in zip(documents, terms)]
    # A share of 0 would turn an infinity into NaN.
    used = [position for position, share in enumerate(shares) if share]

    def chunks() -> Iterator[np.ndarray]:
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(even_chunks(documents[i], arrays[i], _ELEMENTS)))
                for i in used
            ]
            for pieces in zip(*streams, strict=True):
                yield _mean_of_pieces(pieces, [shares[i] for i in used], arrays[-1])

    return ArraySource(arrays[-1].header, chunks)


@np.errstate(all="ignore")
def _mean_of_pieces(
    pieces: Sequence[np.ndarray], shares: Sequence[float], result: ArraySource
) -> np.ndarray:
    is_complex = dtypes.is_complex(result.header.dtype)
    wide = np.dtype(np.complex128 if is_complex else np.float64)
    total = pieces[0].astype(wide) * shares[0]
    for piece, share in zip(pieces[1:], shares[1:]):
        total += piece.astype(wide) * share
    if result.dtype == wide:  # no wider sum hides the rounding, which would change a frozen weight
        is_frozen = functools.reduce(np.logical_and, (piece == pieces[0] for piece in pieces))
        return np.where(is_frozen, pieces[0].astype(wide), total)
    mean = total.astype(result.dtype)
    lanes = (total.view(np.float64), mean.view(mean.real.dtype)) if is_complex else (total, mean)
    may_overflow = min(shares) < 0 or any(piece.dtype != result.dtype for piece in pieces)
    if may_overflow and is_spoilt(*lanes):
        raise MismatchError(
            f"the mean of {paths.shown(result.header.path)} has values that {result.header.dtype}"
            " cannot hold, and it takes that dtype from the last source. Put a source with a wider"
            " dtype last.",
            "dtype",
        )
    return mean
