"""Copies between accelerators and the host, which run ahead of I/O by a fixed number of bytes."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

AHEAD_BYTES = 128 << 20
_AHEAD_ARRAYS = 256


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def deliberate() -> AbstractContextManager[None]:
    """`jax.transfer_guard` is for transfers made by accident. Those of a save or a load are not."""
    return jax.transfer_guard("allow")


def to_host(arrays: Iterable[Any]) -> Iterator[np.ndarray]:
    """While the consumer has one array, the next ones are on their way."""
    if not has_accelerator():
        yield from map(np.asarray, arrays)
        return
    started: deque[Any] = deque()
    ahead = 0  # the bytes of all but the oldest
    for array in arrays:
        ahead += array.nbytes if started else 0
        started.append(_start(array))
        while ahead >= AHEAD_BYTES or len(started) > _AHEAD_ARRAYS:
            ahead -= started[1].nbytes
            yield np.asarray(started.popleft())
    while started:
        yield np.asarray(started.popleft())


def _start(array: Any) -> Any:
    if not isinstance(array, jax.Array):
        return array
    # An array keeps its host copy for life, so make the copy on a short-lived alias.
    alias = jax.make_array_from_single_device_arrays(array.shape, array.sharding, [array])
    alias.copy_to_host_async()
    return alias


class Uploads:
    """Keeps reading from running far ahead of the copies to accelerators."""

    def __init__(self) -> None:
        self._started: deque[tuple[jax.Array, int]] = deque()
        self._bytes = 0

    def note(self, array: jax.Array, host_bytes: int) -> None:
        """Wait for earlier copies, if too many are under way."""
        self._started.append((array, host_bytes))
        self._bytes += host_bytes
        while self._bytes > AHEAD_BYTES:
            oldest, size = self._started.popleft()
            oldest.block_until_ready()
            self._bytes -= size
