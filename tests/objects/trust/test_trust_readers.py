"""The readers that need no trust import neither JAX nor anything that the file names."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from support.crafted import MARKER, MarkedModules

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

READER = """
import contextlib, io, sys
import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import run

path = sys.argv[1]
assert ckpt.load_arrays(path)["weights"].tolist() == [0, 1, 2]
assert "marker:mark" in ckpt.info(path).names
assert "Plain" in str(ckpt.info(path))
ckpt.verify(path)
for command in (["show", path], ["verify", path], ["manifest", path], ["diff", path, path]):
    sys.argv[1:] = command
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            run()
        except SystemExit as status:
            assert not status.code, command
print(sorted({"jax", "jaxlib", "marker"} & set(sys.modules)))
import marker  # it was within reach all along
"""


def test_load_arrays_info_verify_and_the_command_line(tmp_path):
    path = tmp_path / "state.jaxckpt"
    with MarkedModules(tmp_path) as modules:
        marker = modules.load("marker", MARKER)
        tree = {
            "weights": jnp.arange(3, dtype=jnp.bfloat16),
            "key": jax.random.key(0),
            "code": [marker.mark, marker.Plain(), marker.outer(1), jax.nn.relu, lambda x: -x],
            "treedef": jax.tree.structure([1]),
        }
        ckpt.save(path, tree)
        folders = [str(Path(marker.__file__).parents[1]), *sys.path]
    result = subprocess.run(
        [sys.executable, "-c", READER, path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "[]\n"), result.stderr
