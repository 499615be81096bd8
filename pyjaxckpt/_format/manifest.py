"""SPEC.md, "Manifest" and "Arrays": the typed model of all but the graph.

A default that its own type forbids, such as -1 for an index, stands for "absent".
"""

import math
from collections.abc import Sequence
from operator import attrgetter, mul
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from .dtypes import ITEM_BYTES
from .records import Checksum, Count, FloatText, Positive, Record, Text

Shape = tuple[Count, ...]
Encoding = Literal["raw", "zstd", "planes"]
if TYPE_CHECKING:
    DType = str
else:
    DType = Literal[tuple(ITEM_BYTES)]


class Block(Record, gc=False, frozen=True):
    size: Positive
    xxh3: Checksum
    encoding: Encoding = "raw"
    stored: Positive = 0

    @property
    def stored_bytes(self) -> int:
        return self.stored or self.size


class Region(Record, frozen=True, gc=False):
    start: Shape
    shape: Shape


class Shard(Record, gc=False, frozen=True):
    offset: Count
    blocks: Annotated[list[Block], Meta(min_length=1)]
    box: Region | msgspec.UnsetType = msgspec.UNSET
    part: Count = -1


class Axis(Record, frozen=True):
    name: str
    size: Positive
    type: Literal["auto", "explicit", "manual"]


class Sharding(Record, frozen=True):
    platform: Text
    devices: Annotated[tuple[Count, ...], Meta(min_length=1)]
    memory: Text = ""
    mesh: tuple[Axis, ...] | msgspec.UnsetType = msgspec.UNSET
    spec: tuple[tuple[str, ...], ...] = ()


class ArrayHeader(Record, kw_only=True, gc=False, frozen=True):
    """What an array is, apart from where its bytes are."""

    path: str
    kind: Literal["jax", "key", "numpy", "scalar"]
    dtype: DType
    shape: Shape
    weak: bool = False
    prng: Text = ""
    committed: bool = False
    sharding: Count = -1
    big_endian: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    def header_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ArrayHeader.__struct_fields__}


class Array(ArrayHeader, kw_only=True, gc=False, frozen=True):
    shards: list[Shard]


def total_bytes(arrays: Sequence[ArrayHeader]) -> int:
    """The sum of `nbytes`, without a Python call for each array."""
    counts = map(math.prod, map(attrgetter("shape"), arrays))
    return sum(map(mul, counts, map(ITEM_BYTES.__getitem__, map(attrgetter("dtype"), arrays))))


class Features(Record, frozen=True):
    storage: list[str] = []
    graph: list[str] = []


class Parts(Record, frozen=True):
    id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
    sizes: Annotated[list[Count], Meta(min_length=1)]


class Step(Record, frozen=True):
    number: Count
    metrics: dict[str, FloatText] = {}


class Contents(Record, kw_only=True, frozen=True):
    """What a manifest and the text form have in common."""

    libraries: dict[str, str] = {}
    metadata: dict[str, Any] = {}
    step: Step | msgspec.UnsetType = msgspec.UNSET
    names: list[str] = []
    shardings: list[Sharding] = []

    def content_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Contents.__struct_fields__}


class Manifest(Contents, kw_only=True, frozen=True):
    features: Features
    parts: Parts | msgspec.UnsetType = msgspec.UNSET
    arrays: list[Array]
    graph: msgspec.Raw  # decoded apart, so that arrays stay readable when it is too new
