"""The memory that one load may spend on jaxprs, which can use one stored value many times."""

from typing import Any

from ..._errors import FormatError
from ..._format import limits

_STORED_VALUE_BYTES = 8  # less than any file spends on a value


class Budget:
    def __init__(self) -> None:
        self._left = limits.FREE_DECODED_BYTES
        self._credited: dict[int, Any] = {}  # it holds what it has ids of

    def credit(self, stored: tuple[Any, ...] | bytes) -> None:
        """Allow for a tuple or some bytes in the file, once however often they are used."""
        if id(stored) not in self._credited:
            self._credited[id(stored)] = stored
            size = len(stored) * (_STORED_VALUE_BYTES if type(stored) is tuple else 1)
            self._left += limits.DECODED_RATIO * size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise FormatError(
                "its jaxprs would take more memory to rebuild than the limit allows for their size."
                " Load the rest with select= or replace=, or take the arrays with load_arrays.",
                "limit",
            )
