"""The choices that a caller can make about how a file is read."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class ReadOptions(NamedTuple):
    format: str | None = None  # None to recognise it
    raw_dtype: str | None = None  # of the arrays that NumPy wrote without one
    is_limited: bool = True  # refuse a small file that asks for much memory
    warns_of_losses: bool = True  # False for a caller that reports them itself
    step: int | None = None  # read it as this step of a run, with its metrics
    run_metadata: Mapping[str, Any] = MappingProxyType({})  # which such a step gets too
