"""Copies between accelerators and the host, which run ahead of I/O by a fixed number of bytes."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import numpy as np

from . import jax_internals

AHEAD_BYTES = 128 << 20
WHOLE_BYTES = 256 << 20  # up to this, a shard moves whole, which needs no compilation
PINNED_FROM_BYTES = 256 << 10
_AHEAD_ARRAYS = 256


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def is_on_cpu(sharding: Any) -> bool:
    return bool(next(iter(sharding.device_set)).platform == "cpu")


def is_in_accelerator_memory(sharding: Any) -> bool:
    return not is_on_cpu(sharding) and sharding.memory_kind in (None, "device")


def allow_transfers() -> AbstractContextManager[None]:
    """Lift `jax.transfer_guard`, which is meant for transfers that are made by accident."""
    return jax.transfer_guard("allow")


@contextmanager
def plainly_on(device: Any) -> Iterator[None]:
    """Compute on one device, apart from the caller's mesh, trace and debugging modes.

    x64 is on, so that neither values nor indices are narrowed.
    """
    with (
        jax.core.eval_context(),
        jax_internals.no_mesh(),
        jax.default_device(device),
        jax.enable_x64(True),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def to_host(arrays: Iterable[Any]) -> Iterator[np.ndarray]:
    """While the consumer has one array, the next ones are on their way.

    What it gets may be page-locked memory, which is scarce, so it must not keep it.
    """
    if not has_accelerator():
        yield from map(np.asarray, arrays)
        return
    downloads = _Downloads()
    for array in arrays:
        downloads.start(array)
        while downloads.is_full():
            yield downloads.finish()
    while downloads.started:
        yield downloads.finish()


class _Downloads:
    def __init__(self) -> None:
        self.started: deque[tuple[Any, Any]] = deque()  # an array, and its copy under way
        self._bytes = self._unreleased_bytes = 0
        self._may_pin = True  # until page-locked memory runs out

    def is_full(self) -> bool:
        ahead = self._bytes - self.started[0][0].nbytes
        return ahead >= AHEAD_BYTES or len(self.started) > _AHEAD_ARRAYS

    def start(self, array: Any) -> None:
        self.started.append((array, self._copy(array) if isinstance(array, jax.Array) else array))
        self._bytes += array.nbytes

    def _copy(self, array: jax.Array) -> jax.Array:
        if self._may_pin and _is_worth_pinning(array):
            try:
                return _pinned(array)
            except jax.errors.JaxRuntimeError:
                self._may_pin = False
        return _pageable(array)

    def finish(self) -> np.ndarray:
        array, copy = self.started.popleft()
        self._bytes -= array.nbytes
        self._unreleased_bytes += array.nbytes
        if self._unreleased_bytes >= AHEAD_BYTES:
            jax_internals.release_finished_copies()
            self._unreleased_bytes = 0
        try:
            return np.asarray(copy)
        except jax.errors.JaxRuntimeError:
            self._may_pin = False
            return np.asarray(_pageable(array))  # any other fault comes again here


def _is_worth_pinning(array: jax.Array) -> bool:
    fits = PINNED_FROM_BYTES <= array.nbytes <= WHOLE_BYTES  # JAX never shrinks its pool
    if not fits or not is_in_accelerator_memory(array.sharding):
        return False
    (device,) = array.devices()
    kinds = [memory.kind for memory in device.addressable_memories()]
    return device.platform == "gpu" and "pinned_host" in kinds


def _pinned(array: jax.Array) -> jax.Array:
    """Copy to page-locked memory, which a GPU fills many times faster and NumPy can view."""
    (device,) = array.devices()
    with plainly_on(device):
        return jax.device_put(array, jax_internals.on_device(device, "pinned_host"))


def _pageable(array: jax.Array) -> jax.Array:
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
        while self._bytes - host_bytes > AHEAD_BYTES:
            oldest, size = self._started.popleft()
            oldest.block_until_ready()
            self._bytes -= size
