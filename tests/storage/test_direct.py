import errno
import os

import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._storage import direct

TREE = [np.arange(5_000_001, dtype="u4"), np.ones(3), np.arange(1_000_003, dtype="u1")]


@pytest.fixture
def writes(monkeypatch):
    """Each write of the direct appender, which is used whatever the disk under the test is."""
    offsets, pwrite = [], os.pwrite

    def noting(fd, data, offset):
        offsets.append(offset)
        return pwrite(fd, data[: 3 << 20], offset)  # a short write, which must be taken up again

    monkeypatch.setattr(direct, "FROM_BYTES", 1)
    monkeypatch.setattr(os, "major", lambda device: 1)
    monkeypatch.setattr(direct, "_set_direct", lambda fd, is_direct: None)
    monkeypatch.setattr(os, "pwrite", noting)
    return offsets


def test_the_file_has_the_same_bytes(tmp_path, writes):
    ckpt.save(tmp_path / "f", TREE)
    assert len(writes) > 5 and (tmp_path / "f").read_bytes() == ckpt.dumps(TREE)


def test_on_this_disk_with_the_real_flag(tmp_path, monkeypatch):
    monkeypatch.setattr(direct, "FROM_BYTES", 1)
    ckpt.save(tmp_path / "f", TREE)
    assert (tmp_path / "f").read_bytes() == ckpt.dumps(TREE)


@pytest.mark.parametrize("failing", [0, 8 << 20, 20 << 20])
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EINVAL])
def test_a_write_that_fails_once(tmp_path, writes, monkeypatch, failing, number):
    ckpt.save(tmp_path / "f", "old")
    pwrite, pending = os.pwrite, [failing]

    def faulty(fd, data, offset):
        if offset in pending:
            pending.clear()
            raise OSError(number, os.strerror(number))
        return pwrite(fd, data, offset)

    monkeypatch.setattr(os, "pwrite", faulty)
    if number == errno.EINVAL:  # the disk refuses direct writes, so ordinary ones take over
        ckpt.save(tmp_path / "f", TREE)
        np.testing.assert_equal((pending, ckpt.load(tmp_path / "f")), ([], TREE))
        return
    with pytest.raises(OSError, match="No space") as caught:
        ckpt.save(tmp_path / "f", TREE)
    assert (caught.value.filename, os.listdir(tmp_path)) == (str(tmp_path / "f"), ["f"])
    assert ckpt.load(tmp_path / "f") == "old"
