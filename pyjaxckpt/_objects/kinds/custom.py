"""The codecs that users give their own classes."""

from collections.abc import Callable
from typing import Any, NamedTuple


class UserCodec(NamedTuple):
    to_state: Callable[[Any], Any]
    from_state: Callable[[Any, int], Any]
    version: int


CODECS: dict[type, UserCodec] = {}
