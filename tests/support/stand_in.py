"""The path for accelerators, at a small scale and on whatever device is the default."""

from contextlib import contextmanager
from unittest.mock import patch

from pyjaxckpt._arrays import slabs, transfers


@contextmanager
def accelerator(whole_bytes, slab_bytes, ahead_bytes):
    """Yields mocks that record each slab that is cut, and each that is pasted."""
    with (
        patch.multiple(transfers, has_accelerator=lambda: True, is_on_cpu=lambda sharding: False),
        patch.multiple(transfers, AHEAD_BYTES=ahead_bytes, PINNED_FROM_BYTES=slab_bytes // 4),
        patch.object(transfers, "WHOLE_BYTES", whole_bytes),
        patch.object(slabs, "SLAB_BYTES", slab_bytes),
        patch.object(slabs, "_cut", wraps=slabs._cut) as cuts,
        patch.object(slabs, "_paste", wraps=slabs._paste) as pastes,
    ):
        yield cuts, pastes
