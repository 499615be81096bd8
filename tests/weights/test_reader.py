import dataclasses
import io
import os
import threading

import fsspec
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scenarios

import pyjaxckpt as ckpt

TABLE = np.arange(4 << 20, dtype=np.float32).reshape(4096, 1024)


def write(path, value):
    """Two small arrays that both have one value, in the format that the name asks for."""
    tree = {"a": np.full(40_000, value, "f"), "b": np.full(40_000, value, "f")}
    if path.endswith((".safetensors", ".npz")):
        ckpt.save_arrays(path, tree)
    else:
        ckpt.save(path, tree, collective=path.endswith("parts"))


def test_it_is_a_mapping_of_lazy_arrays():
    shared = jnp.arange(6.0).reshape(2, 3)
    tree = {"layers": [{"w": shared}], "tied": shared, "a/b": np.ones(1), "step": 3}
    ckpt.save("f", tree, metadata={"k": 1})
    with ckpt.Reader("f") as reader:
        assert (list(reader), len(reader), reader.info.metadata) == (
            ["layers.0.w", '["a/b"]'],
            2,
            {"k": 1},
        )
        assert all(
            name in reader for name in ("tied", ("layers", 0, "w"), "a/b", "layers.0.w.value")
        )
        assert not any(name in reader for name in ("step", "layers", "layers.*.w", "[", 3))
        array = reader["tied"]
        assert (array.shape, array.dtype, array.ndim, array.size, len(array)) == (
            (2, 3),
            "f",
            2,
            6,
            2,
        )
        np.testing.assert_array_equal(array, shared)
        np.testing.assert_array_equal(list(array), shared)
        np.testing.assert_array_equal(array[::-1, None, 1:], shared[::-1, None, 1:])
        assert [reader.load(select="step") for _ in range(2)] == [3, 3]
        with pytest.raises(KeyError, match="no array layers.1.w. It has layers.0.w"):
            reader["layers.1.w"]
    for use in (
        lambda: array[0],
        lambda: reader["tied"],
        reader.load,
        lambda: len(reader),
        lambda: ckpt.dumps(array),
    ):
        with pytest.raises(ValueError, match="is closed"):
            use()


@pytest.mark.parametrize("name", ["f.jaxckpt", "f.safetensors", "f.npz"])
def test_a_row_reads_one_block(name, bytes_read):
    (ckpt.save if name == "f.jaxckpt" else ckpt.save_arrays)(name, {"table": TABLE})
    with ckpt.Reader(name) as reader:
        if name == "f.npz":
            reader["table"][0]  # the first slice checks the whole array
        bytes_read.clear()
        np.testing.assert_array_equal(reader["table"][3000], TABLE[3000])
        assert sum(bytes_read) <= 2 << 20


def test_a_damaged_block_spoils_only_its_rows():
    ckpt.save("f", {"table": TABLE})
    with open("f", "r+b") as file:
        file.seek(5 << 20)
        file.write(b"damage")
    with ckpt.Reader("f") as reader:
        np.testing.assert_array_equal(reader["table"][:9], TABLE[:9])
        with pytest.raises(ckpt.FormatError, match="f: damaged array at table"):
            reader["table"][1280]


@pytest.mark.parametrize("name", ["file", "parts", "f.safetensors"])
def test_a_local_reader_keeps_its_version(name):
    write(name, 1)
    with ckpt.Reader(name) as reader:
        write(name, 2)
        assert [reader[key][0] for key in "ab"] == [1, 1]


@pytest.mark.parametrize("name", ["file", "parts", "f.safetensors", "f.npz"])
def test_a_remote_reader_says_that_its_version_has_gone(name, tmp_path):
    url = f"memory://{tmp_path.name}/{name}"
    write(url, 1)
    with ckpt.Reader(url) as reader:
        assert reader["a"][0] == 1
        write(url, 2)
        with pytest.raises(ckpt.FormatError, match="replaced after it was opened"):
            reader["a"][0]
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def test_a_file_that_is_written_over_in_place_is_noticed():
    np.savez("f.npz", a=np.zeros(3))
    os.utime("f.npz", (0, 0))
    with ckpt.Reader("f.npz") as reader:
        np.savez("f.npz", a=np.ones(3))
        with pytest.raises(ckpt.FormatError, match="replaced"):
            reader["a"][1:]


def test_it_needs_no_jax():
    write("f", 1)
    script = """
import sys, numpy as np, pyjaxckpt as ckpt
with ckpt.Reader("f") as reader:
    assert np.asarray(reader["a"].astype("float16")).sum(dtype="f") == 40_000 and "c" not in reader
ckpt.average(["f", "f"], "g.safetensors")
assert ckpt.load_arrays("g.safetensors", select="*")["b"][0] == 1
assert "jax" not in sys.modules
"""
    (outcome,) = scenarios.finish([scenarios.start("-c", script)])
    assert outcome.status == 0, outcome.output


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object


def test_a_lazy_tree_saves_again_as_it_was():
    sharding = jax.NamedSharding(jax.make_mesh((1,), ("x",)), jax.P("x"))
    tree = [
        *(Layer(jax.device_put(jnp.ones(2), sharding)), jax.random.key(1), jnp.asarray(1.0)),
        *(np.float16(2), np.arange(3, dtype=">i4"), np.zeros((0, 2)), np.ma.array([1.0], mask=[1])),
    ]
    data = ckpt.dumps(tree)
    lazy = ckpt.loads(data, arrays="lazy")
    assert [type(x) for x in (lazy[0].weight, lazy[-1])] == [ckpt.LazyArray, np.ma.MaskedArray]
    assert ckpt.dumps(lazy) == data


def test_an_edit_of_someone_elses_file_in_place(modules):
    source = (
        "import dataclasses\n@dataclasses.dataclass\nclass Net:\n  body: object\n  head: object"
    )
    net = modules.write("theirs", source).Net
    ckpt.save("f", {"net": net(TABLE, np.ones(2)), "moments": [np.ones(2)]})
    modules.forget()
    with ckpt.Reader("f") as reader:
        tree = reader.load(arrays="lazy", stand_ins=True)
        tree["net"].head = np.asarray(tree["net"].head) * 2
        tree["moments"] = jax.tree.map(lambda x: x.astype(jnp.bfloat16), tree["moments"])
        ckpt.save("f", tree)
    found = ckpt.load_arrays("f")
    assert (found["net.head"].tolist(), found["moments.0"].dtype) == ([2, 2], jnp.bfloat16)
    np.testing.assert_array_equal(found["net.body"], TABLE)
    assert ckpt.info("f").names == ("theirs:Net",)


def test_a_background_save_outlives_the_reader():
    write("f", 1)
    closed = threading.Event()
    blocker = ckpt.save_async("g", np.ones(1), progress=lambda *_: closed.wait(30))
    with ckpt.Reader("f") as reader:
        future = ckpt.save_async("g", dict(reader))
    closed.set()
    assert (blocker.exception(), future.exception(), ckpt.load("g")["b"][-1]) == (None, None, 1)


def test_a_stream_that_cannot_seek_may_be_of_another_format():
    write("f.safetensors", 3)

    class Pipe(io.FileIO):
        def seekable(self):
            return False

    with Pipe("f.safetensors") as pipe:
        assert ckpt.load_arrays(pipe)["a"][0] == 3


def test_a_lazy_array_is_compared_by_its_values():
    ckpt.save("f", {"step": jnp.array(5), "a": np.array([0.1, 0], "f"), "b": np.zeros(2, "f")})
    with ckpt.Reader("f") as reader:
        assert (reader["step"] == 5, reader["step"] != 5) == (True, False)
        assert (reader["a"] == 0.1).tolist() == [True, False]
        assert (reader["a"] != reader["b"]).tolist() == [True, False]
        assert reader["a"] not in (None, "a")


def test_a_lazy_scalar_is_a_number(tmp_path):
    ckpt.save(tmp_path / "a", {"step": np.array(5), "loss": np.array(0.5), "w": np.ones(2)})
    with ckpt.Reader(tmp_path / "a") as reader:
        assert (int(reader["step"]), float(reader["loss"])) == (5, 0.5)
        with pytest.raises(TypeError, match="not a single number"):
            float(reader["w"])
