"""Conversions within our own forms, and what all conversions have in common."""

import itertools
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import fsspec
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization
from safetensors.numpy import load_file, save_file
from support.converted import assert_same_bits, noise

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.manifest import Array, Contents, Region
from pyjaxckpt._io import writer
from pyjaxckpt._storage.locate import locate


def same_file(a, b):
    return Path(a).read_bytes() == Path(b).read_bytes()


@pytest.fixture(scope="module")
def state():
    model = eqx.nn.MLP(2, 3, 64, 2, activation=lambda x: x**2, key=jax.random.key(0))
    return {
        "model": model,
        "optimiser": optax.adam(0.1).init(eqx.filter(model, eqx.is_array)),
        "odd": [jax.random.key(1), noise("bfloat16"), np.zeros((0, 2)), 2**80, np.float32(1)],
        "placed": jax.device_put(jnp.ones(2), jax.devices()[0]),
    }


def test_recompressing_gives_the_file_that_save_would(convert, state):
    for name, compress in {"plain": False, "fast": True, "level": 9}.items():
        ckpt.save(name, state, compress=compress, metadata={"a": 1})
    convert("plain", "a", "--compress")
    convert("fast", "b", "--level", "9")
    assert same_file("a", "fast") and same_file("b", "level") and not same_file("a", "plain")
    convert("b", "b", "--force")
    assert same_file("b", "plain")


def test_a_directory_of_parts_becomes_one_file(convert):
    values = noise("float32", (6, 8))
    array = Array(path="", kind="jax", dtype="float32", shape=(6, 8), shards=[])
    manifest = writer.draft(Contents(), [array], nodes.Graph(nodes.Ref(array=0), []))
    sizes, folder = [], locate("hosts")
    for part, column in enumerate((4, 0)):
        blob = writer.Blob(
            0, array.dtype, [values[:, column : column + 4]], Region((0, column), (6, 4))
        )
        place = folder.child(f"{'a' * 32}-{part}")
        sizes.append(
            writer.write_part(place, [blob], 1, None, part=part, part_count=2, size_hint=0)
        )
    writer.write_manifest_file(folder, writer.completed(manifest, sizes, "a" * 32))

    convert("hosts", "one.jaxckpt")
    convert("hosts", "one.safetensors")
    ckpt.verify("one.jaxckpt")
    assert_same_bits({"array": ckpt.loads(Path("one.jaxckpt").read_bytes())}, {"array": values})
    assert_same_bits(load_file("one.safetensors"), {"array": values})


def test_select_and_skip_drop_what_the_rest_needed(convert, state):
    ckpt.save("a.jaxckpt", state)
    convert("a.jaxckpt", "model.jaxckpt", "--select", "model")
    convert("a.jaxckpt", "rest.jaxckpt", "--skip", "optimiser", "--skip", "odd.0")
    ckpt.save("expected.jaxckpt", state, skip=["optimiser", "odd.0"])

    ckpt.verify("model.jaxckpt")
    assert b"optax" not in Path("model.jaxckpt").read_bytes().partition(b'"names"')[2]
    x = jnp.ones(2)
    np.testing.assert_array_equal(ckpt.load("model.jaxckpt")(x), state["model"](x))
    assert_same_bits(ckpt.load_arrays("rest.jaxckpt"), ckpt.load_arrays("expected.jaxckpt"))
    assert ckpt.load("rest.jaxckpt")["optimiser"] is None
    with pytest.raises(ckpt.MismatchError, match="modle matches nothing"):
        convert("a.jaxckpt", "b.jaxckpt", "--select", "modle")


def test_select_keeps_cycles_and_sharing(convert):
    loop = [np.ones(2)]
    loop += [loop, loop[0]]
    ckpt.save("a.jaxckpt", {"other": np.zeros(1), "loop": loop})
    convert("a.jaxckpt", "b.jaxckpt", "--select", "loop")
    loaded = ckpt.load("b.jaxckpt")
    assert loaded[1] is loaded and loaded[2] is loaded[0]


@pytest.mark.parametrize("flags", [[], ["--hex"]])
def test_the_text_form_loses_nothing(convert, state, flags):
    ckpt.save("a.jaxckpt", state, metadata={"é": [1.5]})
    convert("a.jaxckpt", "a.json", "--strict", *flags)
    convert("a.json", "b.jaxckpt", "--strict")
    assert same_file("a.jaxckpt", "b.jaxckpt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_that_windows_saved_converts_like_the_clean_form(convert, state, encoding):
    ckpt.save("a.jaxckpt", state)
    convert("a.jaxckpt", "a.json")
    text = "\n" + json.dumps(json.loads(Path("a.json").read_bytes()), indent="\t", sort_keys=True)
    Path("edited.txt").write_text(text, encoding=encoding, newline="\r\n")
    convert("edited.txt", "b.jaxckpt")
    assert_same_bits(ckpt.load_arrays("b.jaxckpt"), ckpt.load_arrays("a.jaxckpt"))
    assert jax.tree.structure(ckpt.load("b.jaxckpt")) == jax.tree.structure(state)


def test_other_formats_convert_to_each_other_and_through_urls(convert, tmp_path):
    arrays = {"a.b": noise("float32"), "c": noise("int64")}
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{root}/flax", serialization.to_bytes(dict(arrays)))
    chain = ["flax", "b.npz", "c.safetensors.index.json", "d.json", "e.jaxckpt", "f.safetensors"]
    for source, destination in itertools.pairwise(chain):
        convert(f"{root}/{source}", f"{root}/{destination}", "--strict")
    convert(f"{root}/f.safetensors", "weights", "--to", "npz")
    assert_same_bits(dict(np.load("weights")), arrays)


@pytest.mark.parametrize("name", ["b.jaxckpt", "b.safetensors", "b.index.json", "b.npz", "b.json"])
def test_a_failure_midway_leaves_the_destination_as_it_was(convert, name):
    ckpt.save("a.jaxckpt", {"first": np.zeros(1000), "second": np.ones(1000)})
    data = bytearray(Path("a.jaxckpt").read_bytes())
    data[12_000] ^= 1
    Path("a.jaxckpt").write_bytes(data)
    Path(name).write_text("old")
    flags = ["--shard-size", "8kB"] if "index" in name else []

    with pytest.raises(FileExistsError, match="--force"):
        convert("a.jaxckpt", name, *flags)
    with pytest.raises(ckpt.FormatError, match="a.jaxckpt: damaged array at second"):
        convert("a.jaxckpt", name, "--force", *flags)
    assert sorted(os.listdir()) == ["a.jaxckpt", name]
    assert Path(name).read_text() == "old"


@pytest.mark.parametrize(
    "write",
    [
        lambda arrays: save_file(arrays, "a"),
        lambda arrays: Path("a").write_bytes(serialization.to_bytes(arrays)),
        lambda arrays: (np.savez_compressed("a", **arrays), os.rename("a.npz", "a")),
    ],
    ids=["safetensors", "flax", "npz"],
)
def test_a_cut_off_file_is_refused_and_a_damaged_one_never_crashes(convert, write):
    write({"w": noise("float32", (2, 2)), "b": noise("int8", (3,))})
    data = Path("a").read_bytes()
    for position in range(len(data)):
        Path("a").write_bytes(data[:position])
        with pytest.raises(ckpt.FormatError):
            convert("a", os.devnull)
        Path("a").write_bytes(
            data[:position] + bytes([data[position] ^ 0x8F]) + data[position + 1 :]
        )
        try:
            assert convert("a", os.devnull)["arrays"] <= 2
        except ckpt.CheckpointError as error:
            assert error.code != "error"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.pkl b.jaxckpt", "pickle, which can run code"),
        ("a.eqx b.jaxckpt", "tree_deserialise_leaves"),
        ("a.jaxckpt b.msgpack", "cannot write a .msgpack"),
        ("a.jaxckpt b.safetensors --compress", "--compress is for"),
        ("a.jaxckpt b.safetensors --shard-size 1GB", "--shard-size needs"),
        ("a.jaxckpt b.jaxckpt --nest", "--nest is for"),
        ("a.jaxckpt b.npz --select step", "no arrays"),
        ("a.jaxckpt b.jaxckpt --from npz", "not a zip file"),
    ],
)
def test_mistakes_are_explained(convert, arguments, message):
    ckpt.save("a.jaxckpt", {"w": np.ones(1), "step": 1})
    Path("a.pkl").write_bytes(pickle.dumps({"w": 1}))
    eqx.tree_serialise_leaves("a.eqx", [np.ones(1)])
    with pytest.raises(ckpt.CheckpointError, match=message):
        convert(*arguments.split())
    assert len(os.listdir()) == 3


def test_the_printed_report_keeps_a_files_text_harmless(run, capsys):
    ckpt.save("a.jaxckpt", {"w": np.ones(2), "step": 1}, metadata={"\x1b[2J": 1})
    assert run("a.jaxckpt", "a.npz") == 0
    assert capsys.readouterr().err.splitlines() == [
        "Wrote a.npz (jaxckpt to npz): 1 array, 16 bytes.",
        "Not carried over:",
        "  - values that are not arrays: step",
        "  - metadata: \\x1b[2J",
    ]


STREAMING = """
import argparse, sys
from pyjaxckpt._cli import convert as command
assert "numpy" not in sys.modules
from pyjaxckpt._convert import convert
parser = argparse.ArgumentParser()
command.add_arguments(parser)
def peak():
    with open("/proc/self/status") as status:
        return int(next(line for line in status if line.startswith("VmHWM")).split()[1]) << 10
before = peak()
for source, destination in zip(sys.argv[1:], sys.argv[2:]):
    command.run(parser.parse_args([source, destination]))
assert "jax" not in sys.modules
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.slow
def test_one_large_array_streams_through_every_format_without_jax(tmp_path):
    values = np.arange(80 << 20, dtype="int32").reshape(-1, 1024)
    (tmp_path / "a.msgpack").write_bytes(serialization.to_bytes({"w": values}))
    chain = ["a.msgpack", "b.jaxckpt", "c.jaxckpt", "d.npz", "e.safetensors", "f.jaxckpt"]
    done = subprocess.run(
        [sys.executable, "-c", STREAMING, *chain], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < values.nbytes / 2
    assert np.array_equal(ckpt.load_arrays(tmp_path / "f.jaxckpt")["w"], values)
    for name in chain:
        (tmp_path / name).unlink()


def test_patterns_keep_the_shape_of_the_tree(convert):
    ckpt.save("f", {"a": {"w": np.ones(1), "b": np.ones(1)}, "c": {"w": np.ones(1)}, "step": 3})
    convert("f", "g", "--select", "**.w", "--skip", "c.*")
    np.testing.assert_equal(
        ckpt.load("g"), {"a": {"w": [1], "b": None}, "c": {"w": None}, "step": 3}
    )
