"""SPEC.md, "Plain classes": what is needed to make again a class that has fields and no code."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Meta, UnsetType

from . import hints

KEY = "@classes"  # in `libraries`
MOST_CLASSES = 256
MOST_FIELDS = 1024

Literals: TypeAlias = bool | int | float | str | None
Word = Annotated[str, Meta(pattern=r"^(?!__)\w+$")]


class Field(msgspec.Struct, omit_defaults=True, frozen=True):
    name: Word
    value: Literals | UnsetType = UNSET  # a default, or the value of an enum's member
    factory: Literal["", "dict", "list", "set"] = ""
    options: tuple[tuple[Literal["compare", "hash", "init", "kw_only", "repr"], bool], ...] = ()


class PlainClass(msgspec.Struct, omit_defaults=True, frozen=True):
    kind: Literal[
        "namedtuple", "dataclass", "Enum", "IntEnum", "StrEnum", "Flag", "IntFlag", "str Enum"
    ]
    fields: Annotated[tuple[Field, ...], Meta(max_length=MOST_FIELDS)]
    options: tuple[
        tuple[Literal["eq", "frozen", "init", "order", "repr", "slots", "unsafe_hash"], bool], ...
    ] = ()


def read(libraries: Mapping[str, str]) -> dict[str, PlainClass]:
    """Each description, by the name of its class."""
    described = Annotated[dict[str, PlainClass], Meta(max_length=MOST_CLASSES)]
    return hints.decoded(libraries, KEY, described) or {}
