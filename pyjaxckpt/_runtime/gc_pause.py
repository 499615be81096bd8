"""Python's cycle collector, held off while many small objects are made.

Left on, it rescans the whole heap again and again, which doubles the time for a large tree.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONG_BYTES = 64 << 20
_thread = threading.local()


@contextmanager
def no_collection() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    gc.disable()
    _thread.has_paused = True
    try:
        yield
    finally:
        _thread.has_paused = False
        gc.enable()


@contextmanager
def collection_while(moving_bytes: int, may_wait: bool) -> Iterator[None]:
    """Lift this thread's pause for a long transfer, during which other threads make garbage."""
    is_lifted = getattr(_thread, "has_paused", False) and (may_wait or moving_bytes > _LONG_BYTES)
    if is_lifted:
        gc.enable()
    try:
        yield
    finally:
        if is_lifted:
            gc.disable()
