"""A shard too large to hold on the host leaves or reaches its accelerator in slabs."""

import functools
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._format import regions
from .._format.manifest import Region
from . import jax_internals, transfers

SLAB_BYTES = 32 << 20


def slabs_of(shape: tuple[int, ...], dtype: np.dtype, sharding: Any) -> list[Region]:
    """The slabs of one shard, or none if it moves whole."""
    is_large = math.prod(shape) * dtype.itemsize > transfers.WHOLE_BYTES
    if not (is_large and transfers.is_in_accelerator_memory(sharding)):
        return []
    if jax_internals.is_packed(dtype):
        return []
    return list(regions.slabs(shape, SLAB_BYTES // dtype.itemsize))


def cut(shard: jax.Array, slab: Region) -> jax.Array:
    """The slab's bytes, perhaps under another dtype."""
    with transfers.plainly_on(next(iter(shard.devices()))):
        return _cut(shard, _indices(slab), slab.shape)


class Assembly:
    """One shard, filled in place on its device."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> None:
        self._device = device
        self._sent: deque[tuple[Region, jax.Array]] = deque()
        with transfers.plainly_on(device):
            self._shard: jax.Array = _blank(shape, dtype)

    def add(self, slab: Region, values: np.ndarray) -> None:
        with transfers.plainly_on(self._device):
            self._sent.append((slab, jax.device_put(values.view(_carrier(values.dtype)))))
        # Pasting waits for the slab to arrive, so it lags, and several are sent at once.
        self._paste_all_but(transfers.AHEAD_BYTES // SLAB_BYTES)

    def finish(self) -> jax.Array:
        self._paste_all_but(0)
        return self._shard

    def _paste_all_but(self, count: int) -> None:
        with transfers.plainly_on(self._device):
            while len(self._sent) > count:
                slab, update = self._sent.popleft()
                self._shard = _paste(self._shard, update.block_until_ready(), _indices(slab))


def _indices(slab: Region) -> Sequence[np.int64]:
    return tuple(map(np.int64, slab.start))


def _carrier(dtype: Any) -> Any:
    """The dtype to move values as. XLA may widen a narrow float, which would change its NaNs."""
    is_narrow_float = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(f"u{dtype.itemsize}") if is_narrow_float else dtype


def _view(values: jax.Array, dtype: Any) -> jax.Array:
    return values if values.dtype == dtype else jax.lax.bitcast_convert_type(values, dtype)


@functools.partial(jax.jit, static_argnums=2)
def _cut(shard: jax.Array, start: Sequence[Any], shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.dynamic_slice(_view(shard, _carrier(shard.dtype)), start, shape)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _blank(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return jnp.zeros(shape, dtype)


@functools.partial(jax.jit, donate_argnums=0)
def _paste(shard: jax.Array, update: jax.Array, start: Sequence[Any]) -> jax.Array:
    filled = jax.lax.dynamic_update_slice(_view(shard, update.dtype), update, start)
    return _view(filled, shard.dtype)
