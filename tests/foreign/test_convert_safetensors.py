import json
import os
import struct
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors.numpy import load_file, save_file
from support.converted import assert_same_bits, lost, noise

import pyjaxckpt as ckpt
from pyjaxckpt._foreign.safetensors import CODES

INDEX = "model.safetensors.index.json"


def entries(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def test_every_dtype_comes_in_and_goes_out_bit_for_bit(convert):
    arrays = {f"h.0.{name}": noise(name) for name in CODES}
    arrays |= {"empty": noise("int8", (0, 2)), "rank/0": noise("float32", ())}
    save_file(arrays, "a.safetensors", metadata={"format": "pt"})

    assert convert("a.safetensors", "a.jaxckpt", "--strict")["arrays"] == len(arrays)
    ckpt.verify("a.jaxckpt")
    loaded = ckpt.load("a.jaxckpt")
    assert_same_bits(loaded, arrays)
    on_host = {name for name, array in loaded.items() if not isinstance(array, jax.Array)}
    assert on_host == {"h.0.int64", "h.0.uint64", "h.0.float64"}

    convert("a.jaxckpt", "b.safetensors", "--strict")
    assert entries("b.safetensors") == entries("a.safetensors")
    with safetensors.safe_open("b.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}


def test_a_model_goes_out_and_back_into_its_template(convert):
    model, other = (eqx.nn.MLP(2, 3, 4, 11, key=jax.random.key(seed)) for seed in (0, 1))
    ckpt.save("a.jaxckpt", {"model": model, "step": jnp.int32(3)})

    report = convert("a.jaxckpt", "a.safetensors", "--select", "model")
    np.testing.assert_array_equal(
        load_file("a.safetensors")["layers.10.bias"], model.layers[10].bias
    )
    assert "activation" in lost(report, "not arrays")
    assert "layers.0" in lost(report, "classes")

    convert("a.safetensors", "b.jaxckpt", "--nest")
    assert eqx.tree_equal(ckpt.load_into("b.jaxckpt", other), model)


def test_all_that_is_lost_is_reported(convert):
    tied, layer = jnp.ones(3), {"w": jnp.zeros(2)}
    tree = {
        "a": tied,
        "b": tied,
        "layers": [layer, layer],
        "config": {"depth": 2, "name": "x"},
        "key": jax.random.key(7),
        "weak": jnp.asarray(1.5),
        "placed": jax.device_put(jnp.ones(1), jax.devices()[0]),
        "small": jnp.array([-8, 7], jnp.int4),
    }
    ckpt.save("a.jaxckpt", tree, metadata={"note": "n", "sizes": [1, 2]})

    with pytest.raises(ckpt.UnsupportedError, match="(?s)--strict.*not arrays: config"):
        convert("a.jaxckpt", "a.safetensors", "--strict")
    assert os.listdir() == ["a.jaxckpt"]
    report = convert("a.jaxckpt", "a.safetensors")

    with ckpt.Reader("a.safetensors") as reader:
        assert "b" in reader and "layers.1.w" in reader
    assert lost(report, "not arrays") == ["config"]
    assert lost(report, "random keys") == ["key"]
    assert lost(report, "weak") == ["weak"]
    assert lost(report, "shardings") == ["placed"]
    assert lost(report, "int4") == ["small"]
    assert lost(report, "metadata") == ["sizes"]
    exported = load_file("a.safetensors")
    assert exported["small"].tolist() == [-8, 7]
    assert exported["key"].tolist() == jax.random.key_data(tree["key"]).tolist()


def test_a_dtype_with_no_wider_one_is_refused_until_skipped(convert):
    ckpt.save("a.jaxckpt", {"z": noise("complex128"), "w": np.ones(2)})
    with pytest.raises(ckpt.UnsupportedError, match="(?s)z: it has no complex128.*--skip"):
        convert("a.jaxckpt", "a.safetensors")
    convert("a.jaxckpt", "a.safetensors", "--skip", "z", "--strict")
    assert list(load_file("a.safetensors")) == ["w"]


@pytest.mark.parametrize(("name", "read"), [("a.safetensors", load_file), ("a.npz", np.load)])
def test_names_never_collide(convert, name, read):
    keys = ["a.b", '["a.b"]', "__metadata__", "", "x", "x.npy", "nul\0", "nul", "0", "é/..", "[0]"]
    tree = {key: np.array([number]) for number, key in enumerate(keys)}
    ckpt.save("a.jaxckpt", tree | {"a": {"b": np.array([-1])}})
    convert("a.jaxckpt", name)
    exported = dict(read(name))
    assert sorted(array.item() for array in exported.values()) == list(range(-1, len(keys)))


def test_nesting(convert):
    names = ["h.1.w", "h.0.w", "sparse/2", "sparse/5", "mixed.0", "mixed.a", 'odd["x.y"].z', "p.01"]
    save_file({name: np.ones(1) for name in names}, "a.safetensors")
    convert("a.safetensors", "a.jaxckpt", "--nest")
    assert jax.tree.map(len, ckpt.load("a.jaxckpt")) == {
        "h": [{"w": 1}, {"w": 1}],
        "sparse": {2: 1, 5: 1},
        "mixed": {"0": 1, "a": 1},
        "odd": {"x.y": {"z": 1}},
        "p": {"01": 1},
    }
    save_file({"a": np.ones(1), "a.b": np.ones(1)}, "b.safetensors")
    with pytest.raises(ckpt.UnsupportedError, match="cannot nest"):
        convert("b.safetensors", "b.jaxckpt", "--nest")


@pytest.fixture
def sharded(convert):
    arrays = {f"h.{n}.w": noise("float32", (n + 1, 8)) for n in range(4)}
    split = split_state_dict_into_shards_factory(
        arrays,
        get_storage_size=lambda array: array.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=128,
    )
    for file, names in split.filename_to_tensors.items():
        save_file({name: arrays[name] for name in names}, file, metadata={"format": "pt"})
    index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
    Path(INDEX).write_text(json.dumps(index))
    return arrays, index


def test_shards_come_in_by_index_or_folder_and_go_out_as_they_were(convert, sharded):
    arrays, index = sharded
    convert(INDEX, "a.jaxckpt", "--strict")
    convert(".", "b.jaxckpt")
    assert_same_bits(ckpt.load("a.jaxckpt"), arrays)
    assert Path("a.jaxckpt").read_bytes() == Path("b.jaxckpt").read_bytes()

    report = convert("a.jaxckpt", f"out/{INDEX}", "--shard-size", "128B")
    assert json.loads(Path("out", INDEX).read_text()) == index
    assert len(report["files"]) == len(os.listdir("out")) == 4
    for file in set(index["weight_map"].values()):
        assert entries(f"out/{file}") == entries(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_that_windows_saved_converts_like_the_clean_one(convert, sharded, encoding):
    index = sharded[1]
    convert(INDEX, "clean.jaxckpt")
    edited = {"weight_map": dict(reversed(index["weight_map"].items())), "metadata": {}}
    text = "\n " + json.dumps(edited, indent="\t")
    Path(INDEX).write_text(text, encoding=encoding, newline="\r\n")
    convert(INDEX, "edited.jaxckpt")
    assert Path("edited.jaxckpt").read_bytes() == Path("clean.jaxckpt").read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"h.0.w": "gone.safetensors"}, "gone.safetensors is missing"),
        ({"h.0.w": "../model.safetensors"}, "not beside it"),
        ({"extra": "model-00001-of-00003.safetensors"}, "'extra'"),
        ({"h.0.w": 3}, "not a safetensors index"),
    ],
)
def test_a_wrong_index(convert, sharded, change, message):
    Path(INDEX).write_text(json.dumps({"weight_map": sharded[1]["weight_map"] | change}))
    with pytest.raises(ckpt.FormatError, match=message):
        convert(INDEX, "a.jaxckpt")


def test_arrays_that_the_index_omits_are_reported(convert, sharded):
    del sharded[1]["weight_map"]["h.1.w"]
    Path(INDEX).write_text(json.dumps(sharded[1]))
    assert lost(convert(INDEX, "a.jaxckpt"), "the index does not") == ["h.1.w"]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ('{"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}', "do not add up"),
        ('{"a":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}', "gap"),
        ('{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}', "header says"),
        ('{"a":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}}', "invalid"),
        ('{"a":{"dtype":"F4","shape":[16],"data_offsets":[0,8]}}', "a: the packed .* F4"),
        ('{"a":1,"a":2}', "appears twice"),
    ],
)
def test_a_wrong_header(convert, header, message):
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(8))
    with pytest.raises(ckpt.CheckpointError, match=message):
        convert("a.safetensors", "a.jaxckpt")
