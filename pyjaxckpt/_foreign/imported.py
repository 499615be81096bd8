"""What the reader of a format gives: plain values, and arrays that are not read yet."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from .._format.manifest import Array
from .._io.array_source import ArraySource, Stream
from .._io.blocks import BlockFile
from .._io.document import Loss, Unreadable
from .further_names import FurtherNames

_NOT_FOR_JAX = frozenset(
    {"int64", "uint64", "float64", "complex128"}  # narrowed, unless x64 is on
    | {"int1", "uint1", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"}
    | {"complex32", "bcomplex32"}
)


class Imported(NamedTuple):
    """What another format holds: plain values, with an `ArraySource` for each array."""

    tree: Any
    metadata: Mapping[str, Any] = MappingProxyType({})
    losses: Sequence[Loss] = ()
    names: FurtherNames = FurtherNames()
    metrics: Mapping[str, str] = MappingProxyType({})  # of a step, as a manifest spells them


def foreign_array(
    dtype: str, shape: Iterable[int], origin: BlockFile | Stream, kind: Any = "jax"
) -> ArraySource:
    """An array from another format. It loads as a JAX array wherever that keeps its values."""
    kind = "numpy" if kind == "jax" and dtype in _NOT_FOR_JAX else kind
    return ArraySource(
        Array(path="", kind=kind, dtype=dtype, shape=tuple(shape), shards=[]), origin
    )


def unreadable(problem: str) -> ArraySource:
    """Stands for a value that cannot be converted, so that the caller can still skip it."""
    header = Unreadable(path="", kind="jax", dtype="uint8", shape=(0,), shards=[], problem=problem)
    return ArraySource(header, tuple, problem)
