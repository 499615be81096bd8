"""What the standard logger `pyjaxckpt` is told: saves, loads, deletions and retries."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .display import one_line

LOGGER = logging.getLogger("pyjaxckpt")
# Each failure is also raised, so a program with no logging should not have it printed as well.
LOGGER.addHandler(logging.NullHandler())

_bytes_read: ContextVar[list[int] | None] = ContextVar("bytes_read", default=None)


def note(event: str, path: str, text: str, level: int = logging.INFO, **figures: object) -> None:
    """`event`, `path` and each figure become attributes of the log record."""
    extra = {"event": event, "path": path, **figures}
    LOGGER.log(level, "%s: %s", one_line(path), text, extra=extra)


@contextmanager
def loading(path: str) -> Iterator[None]:
    """Note a load when it has ended well, with the bytes that `count_read` was told of."""
    if not LOGGER.isEnabledFor(logging.INFO):
        yield
        return
    sizes: list[int] = []
    token = _bytes_read.set(sizes)
    started = time.monotonic()
    try:
        yield
    finally:
        _bytes_read.reset(token)
    nbytes, seconds = sum(sizes), time.monotonic() - started
    text = f"loaded {nbytes:,} bytes in {seconds:.3f} s"
    note("load", path, text, nbytes=nbytes, seconds=seconds)


def is_counting() -> bool:
    return _bytes_read.get() is not None


def count_read(nbytes: int) -> None:
    sizes = _bytes_read.get()
    if sizes is not None:
        sizes.append(nbytes)
