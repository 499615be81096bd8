"""Open each file of a folder with stand-ins, where no model library can be imported, and save it.

python without_libraries.py FOLDER
"""

import functools
import sys
from pathlib import Path

import jax
from support import scenarios

import pyjaxckpt as ckpt

LIBRARIES = "chex diffrax equinox flax jaxopt jaxtyping lineax optax optimistix".split()  # noqa: SIM905
CYCLIC = ("nnx_cycle",)


def save_again(file):
    tree = ckpt.load(file, stand_ins=True)
    assert not any(module.startswith("zoo_") for module in sys.modules)
    assert ckpt.dumps(tree) == file.read_bytes()
    if file.stem not in CYCLIC:
        leaves, structure = jax.tree.flatten(tree)
        rebuilt = jax.tree.leaves(jax.tree.unflatten(structure, leaves))
        assert list(map(id, rebuilt)) == list(map(id, leaves))


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(LIBRARIES))
    for file in sorted(Path(sys.argv[1]).glob("*.jaxckpt")):
        scenario = functools.partial(save_again, file)
        scenario.__name__ = file.stem
        scenarios.run([scenario])
