"""Source from `__main__`, in real processes and a real kernel."""

import io
import subprocess
import sys

import jax.numpy as jnp
import pytest
from support.kernels import kernel

import pyjaxckpt as ckpt

SCRIPT = """
import argparse, dataclasses, pyjaxckpt as ckpt
from .parts import double

parser = argparse.ArgumentParser()
parser.add_argument("--gain", type=float)
parser.add_argument("--token")
args = parser.parse_args()

if __name__ == "__main__":
    @dataclasses.dataclass
    class Net:
        w: float
        def __call__(self, x):
            return double(self.w * x) * args.gain

    print("training with", args.token)
    ckpt.save("net", Net(3.0), source=True)
"""


def load(path):
    return ckpt.load_with_source(path, ckpt.info(path).source.digest)


@pytest.mark.slow
def test_a_script_in_a_package_leaves_out_its_loop_and_its_secrets(tmp_path):
    def python(*arguments, folder=tmp_path):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=folder, check=True, capture_output=True, text=True
        ).stdout

    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "train.py").write_text(SCRIPT)
    (tmp_path / "project" / "parts.py").write_text("def double(x): return 2 * x")
    python("-m", "project.train", "--gain", "5", "--token", "dummy-secret")
    shown = python("-m", "pyjaxckpt", "source", "net")
    assert "gain" in shown and "dummy-secret" not in shown and "training" not in shown
    assert "same definitions" in python("-m", "pyjaxckpt", "source", "net", "--diff")
    net = load(tmp_path / "net")
    assert net(1) == 30
    assert ckpt.info(io.BytesIO(ckpt.dumps(net))).names == ("__main__:Net",)

    advice = python("-m", "pyjaxckpt", "source", "net", "-o", "code").splitlines()[-1].strip()
    use = f"import pyjaxckpt; path = '../net'; print({advice}(1))"
    assert python("-W", "error", "-c", use, folder=tmp_path / "code") == "30.0\n"


CELLS = [
    "import typing, equinox as eqx, jax, jax.numpy as jnp, pyjaxckpt as ckpt",
    "SCALE = 1.0\nTOKEN = 'dummy-secret'",
    "class Pair(typing.NamedTuple):\n    a: float",
    "class Pair(typing.NamedTuple):\n    a: float\n    b: float",
    "%%time\ndef act(x):\n    return jnp.abs(x)",
    *(
        cell
        for gain in (2, 3)
        for cell in (
            f"class Net(eqx.Module):\n    pair: Pair\n    GAIN = {gain}\n"
            "    def __call__(self, x):\n        return act(x) * self.GAIN * SCALE + self.pair.b",
            f"net_{gain} = Net(Pair(0.0, 1.0))",
        )
    ),
    "SCALE = 10.0",
    "import jax.numpy as jnp\n!true",
]


@pytest.mark.slow
def test_a_notebook_with_cells_that_were_edited_and_run_again(tmp_path):
    with kernel(tmp_path) as run:
        for cell in CELLS:
            run(cell)
        run("ckpt.save('both', [net_2, net_3], source=True); ckpt.save('plain', net_3)")
        run("SCALE = 20.0")
        run("import pytest")
        run(r"with pytest.warns(match=r'SCALE, now at In \[13\]'): ckpt.load('plain')")
        run("old = ckpt.load_with_source('both', ckpt.info('both').source.digest)")
        run("ckpt.save('headed', [old, net_3], source=True)")
    assert b"dummy-secret" not in (tmp_path / "both").read_bytes()
    assert [net(jnp.array(-1)) for net in load(tmp_path / "both")] == [21, 31]
    old, new = load(tmp_path / "headed")
    assert [net(1) for net in (*old, new)] == [21, 31, 61]
    with pytest.raises(ckpt.MismatchError, match="load_with_source"):
        ckpt.load(tmp_path / "both")
