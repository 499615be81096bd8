"""A shard too large to hold on the host leaves or reaches its accelerator in slabs."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._format import boxes
from .._format.manifest import Box
from .transfers import Uploads

WHOLE_BYTES = 512 << 20  # up to this, a shard moves whole, which needs no compilation
SLAB_BYTES = 32 << 20


def plan(shape: tuple[int, ...], dtype: np.dtype, sharding: Any) -> list[Box]:
    """The slabs of one shard, or none if it moves whole."""
    if math.prod(shape) * dtype.itemsize <= WHOLE_BYTES or not _is_off_host(sharding):
        return []
    if jax.dtypes.itemsize_bits(dtype) < 8:  # devices pack these into bytes
        return []
    return list(boxes.slabs(shape, SLAB_BYTES // dtype.itemsize))


def _is_off_host(sharding: Any) -> bool:
    device = next(iter(sharding.device_set))
    return device.platform != "cpu" and sharding.memory_kind in (None, "device")


def cut(shard: jax.Array, slab: Box) -> jax.Array:
    """The slab's bytes, perhaps under another dtype."""
    with _plainly_on(next(iter(shard.devices()))):
        return _cut(shard, _indices(slab), slab.shape)


class Assembly:
    """One shard, filled in place on its device."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> None:
        self._device = device
        with _plainly_on(device):
            self.shard: jax.Array = _blank(shape, dtype)

    def paste(self, slab: Box, values: np.ndarray, uploads: Uploads) -> None:
        with _plainly_on(self._device):
            update = jax.device_put(values.view(_carrier(values.dtype)))
            self.shard = _paste(self.shard, update, _indices(slab))
        uploads.note(update, values.nbytes)


@contextmanager
def _plainly_on(device: Any) -> Iterator[None]:
    """Whatever mesh, trace or debugging mode the caller is in. x64 keeps values and indices."""
    with (
        jax.core.eval_context(),
        jax.set_mesh(None),
        jax.default_device(device),
        jax.enable_x64(True),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def _indices(slab: Box) -> Sequence[np.int64]:
    return tuple(map(np.int64, slab.start))


def _carrier(dtype: Any) -> Any:
    """XLA may widen a narrow float on the way, which changes NaNs. So those go as integers."""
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
