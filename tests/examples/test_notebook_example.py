import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.kernels import kernel

import pyjaxckpt as ckpt

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_a_notebooks_model_is_used_and_trained_without_the_notebook(tmp_path):
    cells = json.loads((EXAMPLES / "notebook_ode.ipynb").read_text())["cells"]
    with kernel(tmp_path) as run:
        for cell in cells:
            if cell["cell_type"] == "code":
                run("".join(cell["source"]))
        run("assert radii[0] < 0.9 and radii[1] > 1.1")
    source = ckpt.info(tmp_path / "ode.jaxckpt").source
    assert "optimiser" not in source.modules["__main__"]

    command = [sys.executable, EXAMPLES / "notebook_ode_reader.py", "ode.jaxckpt", source.digest]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    hessian, distances, _ = (line.partition(": ")[2] for line in done.stdout.splitlines())
    assert np.linalg.eigvalsh(json.loads(hessian)).max() > 0.5
    before, after = map(float, distances.split(", and then "))
    assert after < before / 10
    assert ckpt.info(tmp_path / "tuned_ode.jaxckpt").source == source
