"""One small project, run in each of the usual ways. No load has an argument but its path."""

import shutil
import subprocess
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

import pyjaxckpt as ckpt

INIT = "import pyjaxckpt\npyjaxckpt.trust(__name__)\n"
TRAIN = """
    import dataclasses, sys
    import equinox as eqx, jax, jax.numpy as jnp, pyjaxckpt as ckpt
    import forecast

    @dataclasses.dataclass
    class Config:
        lr: float
        debug: bool

    def halve(x):
        return x / 2

    class Net(eqx.Module):
        fc: jax.Array
        bias: jax.Array
        act: object

        def __call__(self, x):
            return self.act(self.fc * x + self.bias)

    def main(written, *earlier):
        for path in earlier:
            config, net = ckpt.load(path)
            assert (config, type(net), net.act, net(3.0)) == (Config(0.1, True), Net, halve, 4)
        ckpt.save(written, (Config(0.1, True), Net(jnp.array(2.0), jnp.array(2.0), halve)))

    if __name__ == "__main__":
        main(*sys.argv[1:])
"""
REFACTORED = """
    import dataclasses
    import equinox as eqx, jax, pyjaxckpt as ckpt

    @ckpt.formerly("forecast.train:Config", fields={"lr": "rate", "debug": None})
    @dataclasses.dataclass
    class Settings:
        rate: float

    @ckpt.formerly("forecast.train:halve")
    def activation(x):
        return x / 2

    class Shift(eqx.Module):
        bias: jax.Array

    def move_bias(old):
        return {"shift": Shift(old.pop("bias")), **old}

    @ckpt.formerly("forecast.train:Net", fields={"fc": "weight"}, upgrade=move_bias)
    class Model(eqx.Module):
        weight: jax.Array
        shift: Shift
        act: object

        def __call__(self, x):
            return self.act(self.weight * x + self.shift.bias)
"""
IMPORTING = "import sys, forecast.train; forecast.train.main(*sys.argv[1:])"
SERVING = """
import sys, pyjaxckpt as ckpt, forecast.models as models
for path in sys.argv[1:]:
    settings, model = ckpt.load(path)
    assert (settings, type(model), model(3.0)) == (models.Settings(0.1), models.Model, 4)
"""


@pytest.mark.slow
def test_script_module_editable_installed_and_refactored(tmp_path):
    source = tmp_path / "project" / "src" / "forecast"
    source.mkdir(parents=True)
    (source / "__init__.py").write_text(INIT)
    (source / "train.py").write_text(textwrap.dedent(TRAIN))

    # An environment of its own that borrows our libraries. The two kinds of install are made as
    # pip leaves them, a path file and a copy, since pip would need a build tool from the network.
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    borrowed = [Path(ckpt.__file__).parents[1], sysconfig.get_path("purelib")]
    (site / "borrowed.pth").write_text("\n".join(map(str, borrowed)))
    (site / "editable.pth").write_text(str(source.parent))
    files = []

    def run(*arguments):
        command = [tmp_path / "env" / "bin" / "python", "-W", "error::UserWarning", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr

    def train(*way):
        run(*way, f"{len(files)}.jaxckpt", *files)
        files.append(f"{len(files)}.jaxckpt")

    train(source / "train.py")
    train("-c", IMPORTING)
    train("-m", "forecast.train")
    train(source / "train.py")

    (site / "editable.pth").unlink()
    installed = Path(shutil.move(source, site))
    train("-m", "forecast.train")
    train("-c", IMPORTING)

    (installed / "train.py").unlink()
    (installed / "models.py").write_text(textwrap.dedent(REFACTORED))
    run("-c", SERVING, *files)
