"""SPEC.md, "Views": which NumPy arrays shared the memory of another at the save."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from . import hints

KEY = "@views"  # in `libraries`


class View(msgspec.Struct, array_like=True, frozen=True):
    path: str
    base: str  # the path of the array whose memory it is in
    order: Literal["C", "F"]  # of that array
    offset: int  # this and the strides count the view's elements, so that they survive a cast
    strides: tuple[int, ...]
    is_writable: bool


def read(libraries: Mapping[str, str]) -> list[View]:
    return hints.decoded(libraries, KEY, list[View]) or []
