"""What every format is read into and written from: a graph, and arrays that are not read yet."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from .._errors import UnsupportedError
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.manifest import Array, Contents
from .._runtime.display import bullets

RUN_BYTES = 16 << 20

Runs = Callable[[], Iterable[np.ndarray]]

_NOT_FOR_JAX = frozenset(
    {"int64", "uint64", "float64", "complex128"}  # narrowed, unless x64 is on
    | {"int1", "uint1", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"}
    | {"complex32", "bcomplex32"}
)


class Tensor(NamedTuple):
    header: Array
    runs: Runs  # gives the elements in C order, as flat and contiguous arrays in native order
    problem: str = ""  # why it cannot be read, which matters only if it is wanted


class Loss(NamedTuple):
    """Something that the source has and the result will not."""

    what: str
    where: Sequence[str] = ()


class Bundle(NamedTuple):
    contents: Contents
    graph: Graph
    tensors: list[Tensor]
    losses: Sequence[Loss] = ()


def tensor(dtype: str, shape: Iterable[int], runs: Runs, kind: Any = "jax") -> Tensor:
    """An array from another format. It loads as a JAX array wherever that keeps its values."""
    kind = "numpy" if kind == "jax" and dtype in _NOT_FOR_JAX else kind
    return Tensor(Array(path="", kind=kind, dtype=dtype, shape=tuple(shape), shards=[]), runs)


def unreadable(problem: str) -> Tensor:
    return tensor("uint8", (0,), tuple)._replace(problem=problem)


def narrow(bundle: Bundle, select: str | None, skip: Sequence[str]) -> Bundle:
    """The subtree at `select`, without what is at the `skip` paths. All start at the root.

    Each array keeps the path that it had in the source, which is the one to name in an error.
    """
    index = traversal.Index(bundle.graph)
    root = index.find(paths.parse(select or ""))[1]
    skipped = set()
    for path in skip:
        if (edge := index.find(paths.parse(path))[0]) is None:
            raise UnsupportedError("--skip names the root, which would leave nothing to convert.")
        skipped.add(edge)
    old_nodes: list[Ref | None] = []
    tensors: list[Tensor] = []
    renumbered: dict[Ref, Ref] = {}
    names: set[str] = set()

    def keep(value: Any) -> Any:
        if type(value) is not Ref or value.float:
            return value
        if value.name:
            names.add(value.name)
            return value
        if value not in renumbered and value.node >= 0:
            renumbered[value] = Ref(node=len(old_nodes))
            old_nodes.append(value)
        elif value not in renumbered:
            renumbered[value] = Ref(array=len(tensors))
            tensors.append(bundle.tensors[value.array])
        return renumbered[value]

    def leave_out() -> Ref:
        old_nodes.append(None)
        return Ref(node=len(old_nodes) - 1)

    new_root, new_nodes = keep(root), []
    for old in old_nodes:  # which grows as we go
        node = bundle.graph.node_of(old) or nodes.Skipped()
        values = [
            leave_out() if (old, position) in skipped else keep(value)
            for position, value in enumerate(node.values())
        ]
        new_nodes.append(node.refill(values))
        names.add(node.own_name)
    used = sorted({header.sharding for header, _, _ in tensors} - {-1})
    numbers = {-1: -1} | {old: new for new, old in enumerate(used)}
    tensors = [
        found._replace(
            header=structs.replace(found.header, sharding=numbers[found.header.sharding])
        )
        for found in tensors
    ]
    contents = structs.replace(
        bundle.contents,
        names=[name for name in bundle.contents.names if name in names],
        shardings=[bundle.contents.shardings[old] for old in used],
    )
    return Bundle(contents, Graph(new_root, tuple(new_nodes)), tensors, bundle.losses)


def refuse(problems: Sequence[tuple[str, str]], target: str = "") -> None:
    """Fail, if there are any paths with problems."""
    if problems:
        lines = [f"{paths.shown(path)}: {problem}" for path, problem in problems[:20]]
        more = f"\n  and {len(problems) - 20} more" if len(problems) > 20 else ""
        raise UnsupportedError(
            f"cannot convert these{target and f' to {target}'}:{bullets(lines)}{more}\n"
            "Leave each out with --skip PATH."
        )
