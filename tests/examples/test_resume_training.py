import re
import signal

import numpy as np
import pytest
from support import scenarios

import pyjaxckpt as ckpt

SCRIPT = scenarios.TESTS.parent / "examples" / "resume_training.py"


@pytest.mark.slow
def test_a_killed_run_ends_bit_identical(tmp_path):
    unbroken, killed = scenarios.finish(
        [
            scenarios.start(SCRIPT, tmp_path / "a"),
            scenarios.start(SCRIPT, tmp_path / "b", "--kill-at", 120),  # while it saves that step
        ]
    )
    assert (unbroken.status, killed.status) == (0, -signal.SIGKILL), unbroken.output
    (resumed,) = scenarios.finish([scenarios.start(SCRIPT, tmp_path / "b")])
    assert re.search("resuming after step (100|120)", resumed.output), resumed.output
    ending = re.compile("kept steps .*\ndigest [0-9a-f]{64}")
    assert ending.search(resumed.output)[0] == ending.search(unbroken.output)[0]
    last = [ckpt.Manager(tmp_path / run) for run in "ab"]
    np.testing.assert_equal(*(ckpt.load_arrays(run.path(200)) for run in last))
    assert last[0].load_local() == last[1].load_local() == {"next_index": 200}
