import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from support.converted import assert_same_bits, lost, noise

import pyjaxckpt as ckpt


def save(path, tree, **options):
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)) as checkpointer:
        checkpointer.save(path, tree)


@pytest.mark.filterwarnings("ignore:Sharding info not provided")
@pytest.mark.parametrize("options", [{}, {"use_ocdbt": False}, {"use_zarr3": True}], ids=str)
def test_a_tree_arrives_as_orbax_restores_it(convert, tmp_path, options):
    params = {"a.b": jnp.asarray(noise("bfloat16")), "w": jnp.asarray(noise("float32"))}
    tree = {
        "params": params,
        "optimiser": optax.adam(1.0).init(params),
        "host": np.arange(3),
        "int4": jnp.array([-8, 7], jnp.int4),
        "key": jax.random.key(3),
        "plain": [3, 1.5, True, "text", None, {}, [], (), *range(4)],
    }
    save(tmp_path / "orbax", tree, **options)

    convert("orbax", "a.jaxckpt", "--strict")
    ckpt.verify("a.jaxckpt")
    loaded, expected = ckpt.load("a.jaxckpt"), ocp.PyTreeCheckpointer().restore(tmp_path / "orbax")
    assert repr(loaded) == repr(expected)
    assert_same_bits(loaded["params"], params)


def test_a_managers_step_is_a_dictionary_of_its_items(convert, tmp_path):
    mesh = jax.make_mesh((1,), ("x",))
    weights = {"w": jax.device_put(jnp.arange(4.0), jax.NamedSharding(mesh, jax.P("x")))}
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(weights), config=ocp.args.JsonSave({"rate": 0.1})
    )
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        for step in (9, 10):
            manager.save(step, args=items, custom_metadata={"by": "me"})

    with pytest.raises(ckpt.FormatError, match="run of steps. Name one, such as 10"):
        convert("run", "a.jaxckpt")
    report = convert("run/10", "a.jaxckpt")
    loaded = ckpt.load("a.jaxckpt")
    assert loaded["config"] == {"rate": 0.1}
    assert_same_bits(loaded["state"], weights)
    assert ckpt.info("a.jaxckpt").metadata == {"by": "me"}
    assert lost(report, "shardings") == []


def test_an_nnx_state_returns_to_its_model(convert, tmp_path):
    def build(seed):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.Linear(3, 1, rngs=rngs))

    model, other = build(0), build(1)
    save(tmp_path / "orbax", nnx.to_pure_dict(nnx.state(model)))
    convert("orbax", "a.jaxckpt", "--nest")
    nnx.update(other, ckpt.load_into("a.jaxckpt", nnx.to_pure_dict(nnx.state(other))))
    np.testing.assert_array_equal(other(jnp.ones(2)), model(jnp.ones(2)))


def test_an_array_of_many_chunks_and_runs(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("pyjaxckpt._foreign.orbax.arrays.CHUNK_BYTES", 1000)
    tree = {"w": noise("int16", (64, 48, 2))}
    chunked = ocp.args.PyTreeSave(tree, save_args={"w": ocp.SaveArgs(chunk_byte_size=512)})
    with ocp.PyTreeCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", args=chunked)
    convert("orbax", "a.jaxckpt")
    assert_same_bits(ckpt.load("a.jaxckpt"), tree)


def test_missing_data_is_an_error_and_not_zeros(convert, tmp_path):
    save(tmp_path / "files", {"w": jnp.ones(3)}, use_ocdbt=False)
    save(tmp_path / "database", {"w": noise("float32", (9000,))})
    os.remove("files/w/0")
    shutil.rmtree("database/ocdbt.process_0")
    for name in ("files", "database"):
        with pytest.raises(ckpt.FormatError, match="the array w cannot be read"):
            convert(name, "a.jaxckpt")
    assert not os.path.exists("a.jaxckpt")
