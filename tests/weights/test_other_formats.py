"""Other libraries' files, read where they lie, and written for those libraries."""

import json
import os
import threading
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx, serialization
from flax.training.train_state import TrainState
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import scenarios

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

ARRAYS = {"h.0.w": np.arange(6, dtype="f").reshape(2, 3), "h.1.w": np.ones((2, 3), "f")}
NESTED = {"h": [{"w": ARRAYS["h.0.w"]}, {"w": ARRAYS["h.1.w"]}]}


def write_shards(folder, index, save=save_file, suffix="safetensors", arrays=ARRAYS):
    Path(folder).mkdir()
    files = {name: f"model-0000{n}-of-00002.{suffix}" for n, name in enumerate(arrays, 1)}
    for name, file in files.items():
        save({name: arrays[name]}, f"{folder}/{file}")
    if index:
        Path(folder, index).write_text(json.dumps({"weight_map": files}))


def write_flax(tree, path):
    Path(path).write_bytes(serialization.to_bytes(tree))


def write_orbax(tree, path):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(Path(path).absolute(), tree)


WRITERS = {
    "f.safetensors": lambda path: save_file(ARRAYS, path),
    "f.npz": lambda path: np.savez_compressed(path, **ARRAYS),
    "checkpoint_1": lambda path: write_flax(NESTED, path),
    "orbax": lambda path: write_orbax(NESTED, path),
    "indexed": lambda path: write_shards(path, "model.safetensors.index.json"),
    "variant": lambda path: write_shards(path, "model.safetensors.index.fp16.json"),
    "unindexed": lambda path: write_shards(path, None),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_reading_call_takes_it(name, capsys):
    WRITERS[name](name)
    assert set(ckpt.info(name).arrays) == set(ARRAYS)
    np.testing.assert_equal(ckpt.load_arrays(name), ARRAYS)
    assert [list(ckpt.load_arrays(name, select=s)) for s in ("h.1", "h.1.w", "*.1.*")] == [
        ["h.1.w"]
    ] * 3
    for tree in (NESTED, ARRAYS):
        np.testing.assert_equal(ckpt.load_into(name, jax.tree.map(np.zeros_like, tree)), tree)
    with ckpt.Reader(name) as reader:
        assert reader["h.0.w"][1, 1:].tolist() == [4, 5]
        assert sum(map(jnp.sum, jax.tree.leaves(reader.load()))) == 21
    ckpt.save("ours", NESTED)
    ckpt.average(["ours", name], "mean")
    assert sum(array.sum() for array in ckpt.load_arrays("mean").values()) == 21
    assert main(["show", name]) == main(["show", name, "--html", "-o", "page.html"]) == 0
    assert "{0,1}  x2" in capsys.readouterr().out
    main(["diff", "ours", name, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["arrays_compared"], found["arrays"]) == (2, [])
    for strict in (ckpt.load, ckpt.verify):
        with pytest.raises(ckpt.FormatError):
            strict(name)


def test_names_that_are_no_tree():
    arrays = {"a": np.ones(1), "a.b": np.zeros(1), "x-y/z": np.full(1, 2.0)}
    np.savez("f.npz", **arrays)
    np.testing.assert_equal(ckpt.load_arrays("f.npz"), arrays)
    np.testing.assert_equal(ckpt.load_into("f.npz", jax.tree.map(np.zeros_like, arrays)), arrays)
    assert list(ckpt.load_arrays("f.npz", select="x-y/z")) == ["x-y/z"]


@pytest.mark.parametrize("write", [write_flax, write_orbax])
def test_training_states_need_no_conversion(write):
    module = nn.Dense(3)
    params = module.init(jax.random.key(0), jnp.ones(2))
    fresh = TrainState.create(apply_fn=module.apply, params=params, tx=optax.adam(1e-3))
    trained = fresh.apply_gradients(grads=params)
    write(trained, "linen")
    got = ckpt.load_into("linen", fresh)
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(x)) for x in (got, trained)))

    def model(seed):
        return nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(seed)), nnx.relu)

    state = nnx.state(model(0))
    write(state if write is write_orbax else nnx.to_pure_dict(state), "nnx")
    got = ckpt.load_into("nnx", model(1))
    np.testing.assert_array_equal(got.layers[0].kernel[...], model(0).layers[0].kernel[...])


def test_an_orbax_step_with_all_sorts_of_items():
    items = ocp.args.Composite(
        state=ocp.args.StandardSave({"w": np.ones(2)}),
        extra=ocp.args.JsonSave({"best": float("inf")}),
        key=ocp.args.JaxRandomKeySave(jax.random.key(3)),
        numpy=ocp.args.NumpyRandomKeySave(np.random.RandomState(1).get_state()),
    )
    with ocp.CheckpointManager(
        os.path.abspath("run"), options=ocp.CheckpointManagerOptions(best_fn=len)
    ) as manager:
        manager.save(1, args=items, metrics={"loss": float("nan")})
    for _ in range(2):
        assert main(["convert", "run/1", "f", "-f"]) == 0
        got = ckpt.load("f")
        assert (got["key"] == jax.random.key(3), got["extra"]["best"]) == (True, np.inf)
        assert np.isnan(got["metrics"]["loss"])
        generator = np.random.RandomState()
        generator.set_state(got["numpy"])
        assert generator.rand() == np.random.RandomState(1).rand()
        Path("run/1/_CHECKPOINT_METADATA").unlink(missing_ok=True)


@pytest.mark.parametrize("key", ["k" * 40, "k" * 300, "0"])
def test_a_flax_file_with_any_first_key(key):
    write_flax({key: np.ones(1)}, "checkpoint_1")
    assert [array.tolist() for array in ckpt.load_arrays("checkpoint_1").values()] == [[1]]


def test_flax_shards_with_an_index():
    def save(flat, path):
        write_flax({"h": {name[2]: {"w": array} for name, array in flat.items()}}, path)

    arrays = {name.replace(".", "/"): array for name, array in ARRAYS.items()}
    write_shards("model", "flax_model.msgpack.index.json", save, "msgpack", arrays)
    np.testing.assert_equal(ckpt.load_arrays("model"), ARRAYS)


def test_one_shard_of_several_is_never_taken_for_the_model(capsys):
    write_shards("model", None)
    first = "model/model-00001-of-00002.safetensors"
    with pytest.warns(ckpt.CheckpointWarning, match="shard 1 of 2"):
        ckpt.load_arrays(first)
    assert main(["convert", first, "f", "--strict"]) == 1
    os.remove(first)
    assert main(["convert", "model", "f"]) == 1
    assert "holds 1 of a model's 2 shards" in capsys.readouterr().err


def test_save_arrays_shards_a_large_model_and_leaves_no_stale_layout():
    def save(**options):
        written = ckpt.save_arrays("out/model.safetensors", NESTED, metadata={"n": 1}, **options)
        assert sorted(map(os.path.basename, written)) == sorted(os.listdir("out"))
        np.testing.assert_equal(ckpt.load_arrays("out/model.safetensors"), ARRAYS)
        return written

    (single,) = save()
    with safe_open(single, "numpy") as file:
        assert file.metadata() == {"format": "pt", "n": "1"}
    index, *shards = save(shard_size=30)
    assert json.loads(Path(index).read_text())["weight_map"]["h.1.w"] == os.path.basename(shards[1])
    np.testing.assert_equal(load_file(shards[0]) | load_file(shards[1]), ARRAYS)
    assert len(save()) == 1


def test_save_arrays_passes_over_code_and_refuses_to_lose_data():
    ckpt.save_arrays("f.npz", {"w": jnp.ones(2), "lock": threading.Lock()}, dtype="float16")
    assert np.load("f.npz")["w"].dtype == np.float16
    with pytest.warns(ckpt.CheckpointWarning, match="bfloat16 .written as float32"):
        ckpt.save_arrays("f.npz", {"w": jnp.ones(2, jnp.bfloat16)})
    with pytest.raises(ckpt.UnsupportedError, match="w, a tracer"):
        jax.eval_shape(lambda w: ckpt.save_arrays("f.npz", {"w": w, "b": np.ones(1)}), 1.0)
    with pytest.raises(ValueError, match="End it in .safetensors"):
        ckpt.save_arrays("f.jaxckpt", ARRAYS)
    with pytest.raises(ckpt.UnsupportedError, match="call save_arrays"):
        ckpt.save("f.safetensors", ARRAYS)


SHARDED = """
import equinox as eqx, jax, numpy as np, pytest, pyjaxckpt as ckpt
from flax import nnx
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
over = lambda *axes: jax.NamedSharding(mesh, jax.P(*axes))
values = np.arange(4 * 6 * 8, dtype="f").reshape(4, 6, 8)
live = {"w": jax.device_put(values, over("y", None, "x"))}
like = {"w": jax.ShapeDtypeStruct(values.shape, "f", sharding=over("x", "y"))}
flip = ckpt.Mapped("h.{i}", to_model=np.transpose, to_file=np.transpose)
for name in ("f.safetensors", "f.npz"):
    for table in (None, {"w": "h.{i}"}, {"w": flip}):
        ckpt.save_arrays(name, live, paths=table)
        got = ckpt.load_into(name, like, paths=table)["w"]
        assert got.sharding == like["w"].sharding and (np.asarray(got) == values).all()

mlp = eqx.nn.MLP(2, 2, 4, 1, key=jax.random.key(0))
layer = nnx.Linear(4, 2, rngs=nnx.Rngs(0))
ckpt.save("f", {"mlp": mlp, "layer": layer, "w": jax.numpy.ones(4)})
specs = jax.tree.map(lambda _: jax.P("x"), eqx.filter(mlp, eqx.is_array))
with jax.set_mesh(mesh):
    assert ckpt.load("f", select="mlp", sharding=specs).layers[1].bias.sharding == over("x")
    got = ckpt.load("f", sharding={"mlp": over(), "layer": {"kernel": jax.P("y", "x")}})
    assert got["mlp"].layers[0].weight.sharding == over() and not got["w"].committed
    assert got["layer"].kernel[...].sharding == over("y", "x")
    state = jax.tree.map(lambda _: over("y"), nnx.state(layer))
    assert ckpt.load("f", select="layer", sharding=state).bias[...].sharding == over("y")
    for rule in (jax.P("y"), lambda path, struct: jax.P("y")):
        assert ckpt.load("f", select="w", sharding=rule).sharding == over("y")
    with pytest.raises(ckpt.MismatchError, match="typo matches nothing"):
        ckpt.load("f", sharding={"typo": over()})
with pytest.raises(ckpt.MismatchError, match="set_mesh"):
    ckpt.load("f", sharding={"w": jax.P("x")})
"""


@pytest.mark.slow
def test_onto_and_from_several_devices():
    (outcome,) = scenarios.finish([scenarios.start("-c", SHARDED)])
    assert outcome.status == 0, outcome.output


def test_a_shared_array_is_written_once_and_fills_each_of_its_paths():
    ckpt.save_arrays("f.safetensors", {"params": NESTED, "ema": NESTED})
    assert len(load_file("f.safetensors")) == 2
    like = jax.tree.map(np.zeros_like, {"params": NESTED, "ema": NESTED})
    np.testing.assert_equal(
        ckpt.load_into("f.safetensors", like), {"params": NESTED, "ema": NESTED}
    )
    np.testing.assert_equal(ckpt.load_into("f.safetensors", {"ema": like["ema"]}), {"ema": NESTED})


def test_a_model_is_compared_with_its_exported_arrays_by_name(capsys):
    ckpt.save("f", nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
    ckpt.save_arrays("g.npz", nnx.Linear(2, 2, rngs=nnx.Rngs(1)))
    assert main(["diff", "f", "g.npz"]) == 1
    assert "Values differ in 1 of 2 arrays; 0 other" in capsys.readouterr().out


def test_an_abstract_array_is_not_left_out_in_silence():
    tree = {"w": np.ones(1), "new": [jax.ShapeDtypeStruct((1,), "f")]}
    with pytest.raises(ckpt.UnsupportedError, match="new.0, an abstract array"):
        ckpt.save_arrays("f.npz", tree)
    assert ckpt.save_arrays("f.npz", tree, select="w")


def test_keys_with_no_spelling_come_back_by_position():
    ckpt.save_arrays("f.npz", {"state": {object(): np.ones(1)}})
    assert list(ckpt.load_into("f.npz", {"state": {object(): np.zeros(1)}})["state"].values()) == [
        1
    ]
