"""Python's cycle collector, held off while a graph is made, checked or built.

Those steps make many small objects and no garbage, and set off full collections that take longer
than they do. They read no array, and the program's codecs and state hooks run outside the pause.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# An odd number, by which a pause can tell whether anyone has set a threshold of their own since.
_PAUSED_THRESHOLD = 1_000_003


class _Pause(threading.local):
    usual_threshold = 0  # what this thread has put aside, if it is the one that is pausing


_pause = _Pause()


@contextmanager
def deferred_collection() -> Iterator[None]:
    """Raise the threshold of the youngest generation. `gc.isenabled` is the program's alone."""
    usual = gc.get_threshold()[0]
    outer = _pause.usual_threshold
    if not 0 < usual < _PAUSED_THRESHOLD:
        yield
        return
    try:
        _pause.usual_threshold = usual
        gc.set_threshold(_PAUSED_THRESHOLD)
        yield
    finally:
        _swap_threshold(_PAUSED_THRESHOLD, usual)
        _pause.usual_threshold = outer


@contextmanager
def usual_collection() -> Iterator[None]:
    """Lift this thread's pause around code that may make any amount of garbage."""
    usual = _pause.usual_threshold
    was_lifted = usual > 0 and _swap_threshold(_PAUSED_THRESHOLD, usual)
    try:
        yield
    finally:
        if was_lifted:
            _swap_threshold(usual, _PAUSED_THRESHOLD)


def _swap_threshold(expected: int, new: int) -> bool:
    is_expected = gc.get_threshold()[0] == expected
    if is_expected:
        gc.set_threshold(new)
    return is_expected
