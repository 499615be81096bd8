"""The recipe of docs/migration.md, for a file that begins with its hyperparameters."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp

import pyjaxckpt as ckpt


def build(seed, width):
    key = jax.random.key(seed)
    return eqx.nn.MLP(2, 3, width, 1, activation=jax.nn.gelu, dtype=jnp.bfloat16, key=key)


def test_an_eqx_file_needs_its_template_only_once(tmp_path):
    trained, old, new = build(0, 8), tmp_path / "model.eqx", tmp_path / "model.jaxckpt"
    with open(old, "wb") as file:
        file.write(b'{"width": 8}\n')
        eqx.tree_serialise_leaves(file, trained)

    with open(old, "rb") as file:
        template = eqx.filter_eval_shape(build, 1, **json.loads(file.readline()))
        ckpt.save(new, eqx.tree_deserialise_leaves(file, template))

    assert eqx.tree_equal(ckpt.load(new), trained)
