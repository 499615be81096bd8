"""Python's cycle collector, held off while a manifest is decoded, checked or encoded.

Those steps make many small objects and no garbage, and the collector would scan them again and
again. They do no I/O, import nothing and run none of the user's code.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# An odd number, by which a pause can tell whether anyone has set a threshold of their own since.
_PAUSED_THRESHOLD = 1_000_003


@contextmanager
def deferred_collection() -> Iterator[None]:
    """Raise the threshold of the youngest generation. `gc.isenabled` is the program's alone."""
    before = gc.get_threshold()[0]
    if not 0 < before < _PAUSED_THRESHOLD:
        yield
        return
    gc.set_threshold(_PAUSED_THRESHOLD)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _PAUSED_THRESHOLD:
            gc.set_threshold(before)
