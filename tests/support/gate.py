"""Progress functions that hold a save still, or break it, halfway through."""

import errno
import threading


class Gate:
    def __init__(self):
        self.reached, self._opened = threading.Event(), threading.Event()

    def __call__(self, done, total):
        self.reached.set()
        assert self._opened.wait(120), "nothing opened the gate"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._opened.set()


def disk_full(done, total):
    raise OSError(errno.ENOSPC, "No space left on device")
