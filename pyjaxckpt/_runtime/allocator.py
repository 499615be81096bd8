"""Host memory for arrays that are about to be read."""

import ctypes
import functools
import mmap
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

ALIGNMENT = 64  # JAX adopts a buffer without a copy only if it starts on a multiple of this
_COPIED_BYTES = 16 << 10  # JAX copies an array this small faster than we can align it
PAGED_FROM_BYTES = 128 << 10
_HUGE_PAGE = 2 << 20
_ARENA_BYTES = 256 << 20


class Allocator:
    """Hands out buffers that JAX can adopt, each freed when its own last user is gone.

    Faulting in fresh 4 KiB pages is most of the cost of a load. So memory that the heap already
    has comes first. Failing that, where the system has huge pages, arrays are packed into them, and
    each returns its own range when it dies.
    """

    def __init__(self, expected_bytes: int) -> None:
        self._expected = expected_bytes
        self._arena: mmap.mmap | None = None
        self._next = self._end = 0

    def take(self, size: int) -> np.ndarray:
        self._expected -= size
        if size < _COPIED_BYTES:
            return np.empty(size, np.uint8)
        spacious = np.empty(size + ALIGNMENT, np.uint8)
        address = spacious.ctypes.data
        is_worth_a_page = self._arena is not None or size + self._expected >= 2 * _HUGE_PAGE
        may_page = size >= PAGED_FROM_BYTES and is_worth_a_page and hasattr(mmap, "MADV_HUGEPAGE")
        if may_page and not _is_resident(address + size // 2):
            return self._take_pages(size)
        return spacious[-address % ALIGNMENT :][:size]

    def _take_pages(self, size: int) -> np.ndarray:
        length = size + -size % mmap.PAGESIZE
        if self._arena is None or self._next + length > self._end:
            wanted = max(length, min(_ARENA_BYTES, length + 2 * max(self._expected, 0)))
            self._end = wanted + _HUGE_PAGE
            self._arena = mmap.mmap(-1, self._end, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            with suppress(OSError):  # a kernel built without huge pages
                self._arena.madvise(mmap.MADV_HUGEPAGE)
            self._next = -np.frombuffer(self._arena, np.uint8).ctypes.data % _HUGE_PAGE
        buffer = np.frombuffer(self._arena, np.uint8, size, self._next)
        release = weakref.finalize(buffer, _release, self._arena, self._next, length)
        release.atexit = False  # the array may still be in use then
        self._next += length
        return buffer


@functools.cache
def _mincore() -> Callable[..., int]:
    return ctypes.CDLL(None).mincore


def _is_resident(address: int) -> bool:
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    flags = ctypes.c_ubyte()
    return _mincore()(page, ctypes.c_size_t(1), ctypes.byref(flags)) == 0 and bool(flags.value & 1)


def _release(arena: mmap.mmap, start: int, length: int) -> None:
    with suppress(OSError):  # locked pages go with the arena instead
        arena.madvise(mmap.MADV_DONTNEED, start, length)
