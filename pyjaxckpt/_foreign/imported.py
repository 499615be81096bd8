"""Arrays of other formats as lazy arrays, and what a conversion loses or refuses."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from .._errors import UnsupportedError
from .._format.graph import paths
from .._format.manifest import Array
from .._io.array_source import ArraySource, Stream
from .._io.blocks import BlockFile
from .._runtime.display import bullets

_NOT_FOR_JAX = frozenset(
    {"int64", "uint64", "float64", "complex128"}  # narrowed, unless x64 is on
    | {"int1", "uint1", "float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"}
    | {"complex32", "bcomplex32"}
)


class Loss(NamedTuple):
    """Something that the source has and the result will not."""

    what: str
    where: Sequence[str] = ()
    is_of_arrays: bool = False

    def __str__(self) -> str:
        more = f" and {len(self.where) - 4:,} more" if len(self.where) > 4 else ""
        return f"{self.what}: {', '.join(self.where[:4])}{more}" if self.where else self.what


class Imported(NamedTuple):
    """What another format holds: plain values, with an `ArraySource` for each array."""

    tree: Any
    metadata: Mapping[str, Any] = MappingProxyType({})
    losses: Sequence[Loss] = ()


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
    return ArraySource(foreign_array("uint8", (0,), tuple).header, tuple, problem)


def refuse(problems: Sequence[tuple[str, str]], target: str = "") -> None:
    """Fail, if there are any paths with problems."""
    if problems:
        lines = [f"{paths.shown(path)}: {problem}" for path, problem in problems]
        raise UnsupportedError(
            f"cannot convert these{target and f' to {target}'}:{bullets(lines, most=20)}\n"
            "Leave each out with --skip PATH, or select the rest."
        )
