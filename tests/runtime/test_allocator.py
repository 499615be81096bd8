"""Arrays that share huge pages still give their memory back one by one."""

import mmap
import os

import pytest

from pyjaxckpt._runtime.allocator import Allocator

pytestmark = pytest.mark.core


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="arrays share pages only on Linux")
def test_one_live_array_does_not_pin_its_neighbours(monkeypatch):
    monkeypatch.setattr("pyjaxckpt._runtime.allocator._is_resident", lambda address: False)

    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    allocator = Allocator(100 << 20)
    buffers = [allocator.take((1 << 20) + 5) for _ in range(100)]
    for buffer in buffers:
        buffer[:] = 7
    kept, before = buffers[50][10:].view("u1"), resident()
    del buffers, buffer
    assert before - resident() > 90 << 20
    assert (kept == 7).all()
