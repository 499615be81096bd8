"""A fork that is safe in a process that has saved in the background, with no JAX backend."""

import os
import time
from pathlib import Path

import numpy  # noqa: F401  (its BLAS starts threads that never end)


def _threads():
    return set(Path("/proc/self/task").glob("*"))


_PERMANENT = _threads()


def fork():
    """Wait for other threads to be gone, which is later than `Thread.join` returns.

    As a thread ends, jaxlib takes a lock without the GIL. A child that was forked at that moment
    would wait for the lock at its first garbage collection, for ever.
    """
    deadline = time.monotonic() + 60
    while _threads() - _PERMANENT:
        assert time.monotonic() < deadline, "a thread is still running"
        time.sleep(0.001)
    return os.fork()
