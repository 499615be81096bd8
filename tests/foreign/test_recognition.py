"""Whatever a user hands over gives its data, or a message that names it and lines that work."""

import importlib
import json
import pickle
import zipfile
from pathlib import Path

import equinox as eqx
import gguf
import h5py
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization
from safetensors.numpy import save_file

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._io.recognition import KINDS

W = np.arange(4, dtype="float32")
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_eqx(path, header=b""):
    with open(path, "wb") as file:
        file.write(header)
        eqx.tree_serialise_leaves(file, {"w": jnp.asarray(W)})


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["w"] = W


def write_keras(path):
    """With the members that Keras 3 writes, in its order."""
    write_hdf5("weights")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.json", "{}")
        archive.writestr("config.json", "{}")
        archive.write("weights", "model.weights.h5")


def write_gguf(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("w", W)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_torch(path, **options):
    torch = importlib.import_module("torch")
    torch.save({"w": torch.from_numpy(W)}, path, **options)


def write_two(path):
    with open(path, "wb") as file:
        ckpt.save(file, "first")
        ckpt.save(file, {"w": W})


def write_run(path):
    ckpt.Manager(path).save(1, {"w": W}).result()


WRITERS = {
    "npy": ("w.npy", "NumPy", lambda path: np.save(path, W)),
    "eqx": ("model.eqx", "Equinox", write_eqx),
    "eqx with a header": ("model.eqx", "Equinox", lambda path: write_eqx(path, b'{"width": 4}\n')),
    "pickle": ("it's.pkl", "pickle", lambda path: path.write_bytes(pickle.dumps({"w": W}))),
    "pickled arrays": ("w.npz", "pickle", lambda path: np.savez(path, w=W.astype(object))),
    "hdf5": ("model.h5", "HDF5", write_hdf5),
    "keras": ("model.keras", "Keras", write_keras),
    "gguf": ("model.gguf", "GGUF", write_gguf),
    "several": ("two.jaxckpt", "several checkpoints", write_two),
    "run": ("run", "run of steps", write_run),
    "torch": ("pytorch_model.bin", "PyTorch", write_torch),
    "old torch": (
        "m.pt",
        "PyTorch",
        lambda p: write_torch(p, _use_new_zipfile_serialization=False),
    ),
}
CASES = [pytest.param(k, marks=[pytest.mark.torch] * ("torch" in k)) for k in WRITERS]
CALLS = [
    ckpt.load_arrays,
    lambda path: ckpt.load_into(path, {"w": W}),
    ckpt.load,
    ckpt.info,
    ckpt.verify,
]


def follow(message):
    """Run the lines of a message, and give the array that they lead to."""
    names = {"like": {"w": jnp.zeros(4)}}
    lines = [line.strip() for line in message.splitlines() if line.startswith("    ")]
    exec("\n".join(lines), names)  # noqa: S102
    tree = names["tree"][-1] if type(names["tree"]) is list else names["tree"]
    return np.float32(tree if type(tree) is np.ndarray else tree["w"]).tolist()


def test_all_lines_of_advice_are_tried():
    assert {name for name, kind in KINDS.items() if kind.lines} <= WRITERS.keys()


@pytest.mark.parametrize("kind", CASES)
def test_every_call_names_it_and_gives_lines_that_work(kind, capsys):
    name, words, write = WRITERS[kind]
    Path("folder").mkdir()
    write(path := Path("folder", name))
    is_opened = kind == "pickled arrays"  # its other arrays can be read
    for given in [path] if is_opened else [path, "folder"]:
        for call in CALLS[:1] if is_opened else CALLS:
            with pytest.raises(ckpt.CheckpointError, match=words) as caught:
                call(given)
            assert follow(str(caught.value)) == W.tolist()
            assert "did not finish" not in str(caught.value)
    for command in [] if kind == "run" else [["show", path], ["convert", path, "new.jaxckpt"]]:
        main(list(map(str, command)))
        assert words in "".join(capsys.readouterr())


def test_a_folder_gives_the_one_checkpoint_that_it_holds():
    ckpt.save("repository/model.jaxckpt", {"w": W})
    Path("repository/README.md").touch()
    for call in CALLS[:3]:
        assert call("repository")["w"].tolist() == W.tolist()
    ckpt.verify("repository")
    ckpt.save_arrays("repository/model.safetensors", {"w": W + 1})
    assert (ckpt.load("repository")["w"][0], ckpt.load_arrays("repository")["w"][0]) == (0, 1)
    ckpt.save("repository/other.jaxckpt", 1)
    with pytest.raises(ckpt.FormatError, match="Name one of: model.jaxckpt, other.jaxckpt"):
        ckpt.load("repository")


def test_a_save_is_blamed_only_with_evidence():
    ckpt.save("cut", {"w": W}, collective=True)
    Path("cut/manifest.jaxckpt").unlink()
    Path("empty").mkdir()
    Path("notes/plots").mkdir(parents=True)
    for folder, words in [
        ("cut", "did not finish"),
        ("empty", "is empty"),
        ("notes", "holds plots"),
    ]:
        with pytest.raises(ckpt.FormatError, match=words):
            ckpt.load(folder)


SHARD = "model-00001-of-00001.safetensors"


@pytest.mark.parametrize(
    "files",
    [
        {"model.jaxckpt": POINTER},
        {"model.safetensors": POINTER},
        {"flax_model.msgpack": POINTER},
        {"pytorch_model.bin": POINTER},
        {SHARD: POINTER, "model.safetensors.index.json": json.dumps({"weight_map": {"w": SHARD}})},
        {"_METADATA": "{}", "manifest.ocdbt": POINTER},
        {"checkpoint": POINTER},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_clone_without_git_lfs(files):
    Path("clone").mkdir()
    for name, text in files.items():
        Path("clone", name).write_text(text)
    with pytest.raises(ckpt.FormatError, match="git lfs pull"):
        ckpt.load_arrays("clone")


def test_a_folder_is_read_as_transformers_reads_it():
    def write_index(name, shard):
        Path("m", name).write_text(json.dumps({"metadata": {}, "weight_map": {"w": shard}}))

    def first():
        return ckpt.load_arrays("m")["w"][0]

    Path("m/llm").mkdir(parents=True)
    write_index("pytorch_model.bin.index.json", "pytorch_model-00001-of-00001.bin")
    Path("m/flax_model.msgpack").write_bytes(serialization.to_bytes({"w": W + 1}))
    assert first() == 1
    save_file({"w": W + 2}, "m/llm/part.safetensors")
    write_index("model.safetensors.index.json", "llm/part.safetensors")
    assert first() == 2
    save_file({"w": W + 3}, "m/model.safetensors")
    assert first() == 3
    save_file({"w": W + 4}, "m/consolidated.safetensors")
    Path("m/config.json").write_text(
        json.dumps({"transformers_weights": "consolidated.safetensors"})
    )
    assert first() == 4


@pytest.mark.parametrize("text", ["", "// shards\n{}"])
def test_an_index_that_is_not_json(text):
    Path("m").mkdir()
    Path("m/model.safetensors.index.json").write_text(text)
    with pytest.raises(ckpt.FormatError, match="JSON"):
        ckpt.load_arrays("m")


def test_a_slice_of_an_npz_is_checked():
    np.savez("w.npz", w=np.ones((2, 5000), "float32"))
    data = bytearray(Path("w.npz").read_bytes())
    data[len(data) // 4] ^= 0x40
    Path("w.npz").write_bytes(data)
    with ckpt.Reader("w.npz") as reader, pytest.raises(ckpt.FormatError, match="CRC"):
        reader["w"][:1]


def test_an_array_that_cannot_be_read_is_shown_as_such(capsys):
    np.savez("w.npz", w=W, words=np.array(["a"]))
    found = ckpt.info("w.npz")
    assert (list(found.arrays), list(found.unreadable)) == (["w"], ["words"])
    for options in ([], ["--json"], ["--html"]):
        assert main(["show", "w.npz", *options]) == 0
        shown = capsys.readouterr().out
        assert "not a standard number type" in shown and "uint8[0]" not in shown
    with ckpt.Reader("w.npz") as reader, pytest.raises(ckpt.UnsupportedError, match="words"):
        reader["words"]
