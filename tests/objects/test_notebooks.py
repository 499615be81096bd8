"""Real IPython kernels, and programs that have no file."""

import subprocess
import sys

import equinox as eqx
import pytest
from support.kernels import kernel

import pyjaxckpt as ckpt

CLASS_CELL = """
import equinox as eqx, jax, jax.numpy as jnp, pyjaxckpt as ckpt

class Net(eqx.Module):
    w: jax.Array
    act: object
    inner: object

    def __init__(self, act):
        self.w, self.act = jnp.arange(3.0), act
        def inner(x):
            return jnp.negative(x)
        self.inner = inner

    def __call__(self, x):
        return self.inner(self.act(self.w * x))

    def total(self):
        return self.w.sum()
"""


@pytest.mark.slow
def test_from_one_kernel_to_the_next(tmp_path):
    with kernel(tmp_path) as run:
        run(CLASS_CELL)
        run("import jax.numpy as xp\nk = 2\nold = Net(lambda x: xp.add(x, k) if x.ndim else x)")
        run(CLASS_CELL)
        run("%%time\ntimed = Net(lambda x: jnp.square(x) + 1)")
        run("ckpt.save('nets', [old, timed, old.total])")
    with kernel(tmp_path) as run:
        run("import pyjaxckpt as ckpt, pytest")
        run("with pytest.raises(ckpt.MismatchError, match='not defined it'): ckpt.load('nets')")
        run(CLASS_CELL)
        run("old, timed, total = ckpt.load('nets')\nassert type(old) is type(timed) is Net")
        run("assert old(1).tolist() == [-2, -3, -4] and timed(1).tolist() == [-1, -2, -5]")
        run("assert total() == 3")


def test_another_programs_class_loads_through_rename_and_the_script_never_runs(tmp_path):
    script = """
import collections, pathlib, pyjaxckpt
Pair = collections.namedtuple("Pair", "f n")
with open("runs", "a") as log: log.write("x")
pyjaxckpt.save("pair", Pair(lambda p: p[1].real, 3))
"""
    subprocess.run([sys.executable, "-"], input=script, text=True, cwd=tmp_path, check=True)
    with pytest.raises(ckpt.MismatchError, match="(?s)__main__:Pair.*rename"):
        ckpt.load(tmp_path / "pair", trust=["__main__"])
    pair = ckpt.load(tmp_path / "pair", rename={"__main__:Pair": Pair})
    assert (type(pair), pair.f([0, 2 + 1j]), (tmp_path / "runs").read_text()) == (Pair, 2, "x")


class Pair(eqx.Module):
    n: int
    f: object
