"""`load_into` from a mapping in memory. `test_pytorch.py` has PyTorch's."""

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from flax.traverse_util import flatten_dict

import pyjaxckpt as ckpt

W = np.arange(6, dtype="f").reshape(2, 3)


def template():
    return {"h": [{"w": jnp.zeros((2, 3))}], "step": 0}


@pytest.mark.parametrize(
    "source",
    [
        {"h.0.w": W},
        {"h/0/w": jnp.asarray(W)},
        {"h": {"0": {"w": W.astype(">f4")}}},
        {"h": ({"w": np.asfortranarray(W)},)},
        flatten_dict({"h": {0: {"w": W}}}),
    ],
)
def test_any_nesting_and_any_layout(source):
    got = ckpt.load_into(source, template())
    assert (got["h"][0]["w"].tolist(), got["step"]) == (W.tolist(), 0)
    assert isinstance(got["h"][0]["w"], jax.Array)


def test_the_result_shares_no_memory_with_the_mapping():
    source = {"a": W.copy(), "b": W.copy()}
    got = ckpt.load_into(source, {"a": 0 * W, "b": jnp.zeros((2, 3))})
    source["a"] += 1
    source["b"] += 1
    assert got["a"].tolist() == got["b"].tolist() == W.tolist()


def test_numbers_keys_and_the_options_of_a_file():
    source = {"net": {"fc.weight": W.T, "step": 7, "rng": np.uint32([0, 4])}, "other": W}
    like = {"w": jnp.zeros((2, 3), jnp.bfloat16), "step": 0, "rng": jax.random.key(0)}
    table = {"w": ckpt.Mapped("fc.weight", to_model=np.transpose)}
    got = ckpt.load_into(source, like, select="net", paths=table, dtype="template")
    assert (got["w"].dtype, got["w"].tolist()) == (jnp.bfloat16, W.tolist())
    assert (got["step"], got["rng"] == jax.random.key(4)) == (7, True)


def test_the_state_of_an_nnx_model_and_a_reader_are_mappings():
    saved, like = (nnx.Linear(2, 3, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    ckpt.save("f", saved)
    with ckpt.Reader("f") as reader:
        for source in (nnx.state(saved), nnx.to_pure_dict(nnx.state(saved)), reader):
            got = ckpt.load_into(source, like)
            np.testing.assert_array_equal(got.kernel[...], saved.kernel[...])


def test_a_value_that_is_no_array_matters_only_if_it_is_wanted():
    source = {"w": W, "notes": object()}
    with pytest.raises(ckpt.MismatchError, match="extra: notes"):
        ckpt.load_into(source, {"w": 0 * W})
    with pytest.raises(ckpt.MismatchError, match="unreadable: notes"):
        ckpt.load_into(source, {"w": 0 * W, "notes": 0 * W})
    assert ckpt.load_into(source, {"w": 0 * W}, skip=["notes"])["w"].tolist() == W.tolist()


def test_a_mapping_that_holds_itself_is_refused():
    source = {"w": W}
    source["again"] = source
    with pytest.raises(ckpt.FormatError, match="nested too deeply"):
        ckpt.load_into(source, {"w": 0 * W})


def test_an_hdf5_file_is_read_only_as_far_as_it_is_needed(monkeypatch):
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("h/0/w", data=W.astype(">f8"), compression="gzip")
        file["step"] = 7
        file["unused"] = np.ones(100)
        file["title"] = "text"
    read = []
    get = h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda d, i: read.append(d.name) or get(d, i))
    with h5py.File("f.h5") as file:
        got = ckpt.load_into(file, template(), dtype="template", skip=["unused", "title"])
    assert (got["h"][0]["w"].dtype, got["h"][0]["w"].tolist()) == (np.float32, W.tolist())
    assert (got["step"], sorted(read)) == (7, ["/h/0/w", "/step"])
