"""The route for every other fsspec store, on `memory://`."""

import uuid

import fsspec
import numpy as np
import pytest
from support.gate import disk_full

import pyjaxckpt as ckpt


@pytest.mark.parametrize("collective", [False, True])
def test_a_run(collective):
    url = f"memory://{uuid.uuid4().hex}"
    with ckpt.Manager(url, keep_last=2, collective=collective) as manager:
        for step in range(4):
            manager.save(step, np.full(3, step))
        manager.save(3, np.zeros(3), overwrite=True, progress=disk_full)
        with pytest.raises(OSError, match="No space"):
            manager.wait()
        assert manager.steps() == [2, 3]
        assert manager.load().tolist() == [3, 3, 3]
    assert len(fsspec.filesystem("memory").find(url)) == (4 if collective else 2)
