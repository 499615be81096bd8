"""A tree as named arrays, for formats that hold nothing else, and what that leaves behind."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import UNSET

from .._errors import UnsupportedError
from .._foreign.imported import Loss, refuse
from .._format import dtypes
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.graph.ordering import with_all_holders
from .._io.array_source import ArraySource
from .._io.document import Document
from .._weights import derived
from .._weights.to_file import own_name


def flatten(
    document: Document, target: str, held: Collection[str]
) -> tuple[dict[str, ArraySource], list[Loss]]:
    """Name each array, for a format that has only the dtypes in `held`, and list what is lost."""
    if not document.arrays:
        raise UnsupportedError(f"there are no arrays to convert, and {target} holds nothing else.")
    found = traversal.array_paths(document.graph, document.graph.root)
    by_path, lost = fit_dtypes(
        {path: document.arrays[n] for n, path in found.items()}, target, held
    )
    for path, array in by_path.items():
        header = array.header
        if header.prng:
            lost[f"the type of {header.prng} random keys (written as their data)"].append(path)
        if header.weak:
            lost["weak types"].append(path)
        if header.sharding >= 0:
            lost["shardings and devices"].append(path)
    for what, path in _beyond_arrays(document.graph):
        lost[what].append(path)
    losses = [Loss(what, list(map(paths.shown, where))) for what, where in lost.items()]
    if document.graph.programs:
        losses.append(Loss("programs", [program.name for program in document.graph.programs]))
    if document.contents.step is not UNSET:
        losses.append(Loss("the manager's step number and metrics"))
    return dict(zip(_names(list(by_path)), by_path.values())), losses


def fit_dtypes(
    arrays: Mapping[str, ArraySource], target: str, held: Collection[str]
) -> tuple[dict[str, ArraySource], defaultdict[str, list[str]]]:
    """Widen the arrays whose dtypes a format lacks, and list their names by what is lost."""
    fitted, problems = dict(arrays), []
    lost: defaultdict[str, list[str]] = defaultdict(list)
    for name, array in arrays.items():
        dtype, wider = array.header.dtype, _wider(array.header.dtype)
        if dtype not in held and wider:
            fitted[name] = _widened(array, wider)
            lost[f"the dtype {dtype} (written as {wider}, with equal values)"].append(name)
        elif dtype not in held:
            problems.append((array.header.path, f"it has no {dtype}, nor any wider type"))
    refuse(problems, target)
    return fitted, lost


def _names(tree_paths: list[str]) -> list[str]:
    short = [own_name(path) for path in tree_paths]
    counts = Counter(short)

    def is_free(name: str) -> bool:
        # numpy.load would take the name "a.npy" for the array "a".
        is_shadowed = name.endswith(".npy") and name[:-4] in counts
        return counts[name] == 1 and not is_shadowed and name != "__metadata__"

    return [
        name if is_free(name) else path if path != "__metadata__" else '["__metadata__"]'
        for name, path in zip(short, tree_paths)
    ]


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


def _beyond_arrays(graph: Graph) -> Iterator[tuple[str, str]]:
    """What the graph says that the names of its arrays do not, with paths."""
    first = dict(traversal.first_visits(graph, graph.root))
    with_arrays = _with_arrays(graph, first)
    for ref, path in first.items():
        if ref.node < 0 or ref not in with_arrays:
            continue
        node = graph.nodes[ref.node]
        if not isinstance(node, (nodes.Dict, nodes.List)):
            yield "classes, and containers other than dictionaries and lists", path
        for step, value in traversal.edges(graph, node):
            if step.startswith("[key#") or isinstance(graph.node_of(value), nodes.Skipped):
                continue
            here = paths.extend(path, step)
            if value not in with_arrays:
                yield "values that are not arrays", here
            elif first[value] != here:
                yield "further paths to shared arrays (each is written once)", here


def _with_arrays(graph: Graph, refs: Collection[Ref]) -> set[Any]:
    """The arrays, and the nodes from which one can be reached."""
    holders: defaultdict[Any, list[Ref]] = defaultdict(list)
    for ref in refs:
        for value in graph.nodes[ref.node].values() if ref.node >= 0 else ():
            holders[value].append(ref)
    return with_all_holders((ref for ref in refs if ref.array >= 0), holders.__getitem__)
