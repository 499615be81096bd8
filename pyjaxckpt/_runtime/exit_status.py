"""End the program with a status that tells of a failure, after all its own tidying up."""

import ctypes
import os
import sys


def fail_at_the_very_end() -> None:
    """For a program that is exiting already, when Python no longer lets the status be set.

    The C library's exit handlers run after Python's, and after its files have been flushed.
    """
    try:
        library = ctypes.CDLL(None)
        library["__cxa_atexit"](library["_exit"], ctypes.c_void_p(1), None)
    except (AttributeError, OSError, TypeError):  # Windows has no such function
        sys.stdout.flush()
        os._exit(1)
