"""Ctrl-C at a chosen point of this thread, among the points at which Python handles signals."""

import sys
from contextlib import contextmanager, suppress


@contextmanager
def signal_at(point, handler, *only_in):
    """Yields a list, which stays empty if the block ends before it comes to that point."""
    fired, left = [], point

    def count(frame, event, argument):
        nonlocal left
        is_watched = any(part in frame.f_code.co_filename for part in only_in or [""])
        if event in ("call", "c_return") and is_watched:
            left -= 1
            if left < 0 and frame.f_code.co_filename != __file__:
                sys.setprofile(None)
                fired.append(point)
                handler()

    with suppress(KeyboardInterrupt):
        try:
            sys.setprofile(count)
            yield fired
        finally:
            sys.setprofile(None)


def ctrl_c():
    raise KeyboardInterrupt
