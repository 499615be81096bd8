import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgpack
import numpy as np
import optax
import pytest
from flax import serialization
from flax.training.train_state import TrainState
from support.converted import assert_same_bits, noise

import pyjaxckpt as ckpt


def test_values_arrive_as_flax_restores_them(convert):
    arrays = {name: noise(name) for name in ("bfloat16", "float8_e5m2", "float32", "int64", "bool")}
    arrays |= {f"size{n}": noise("uint8", (n,)) for n in (0, 4, 300, 70_000)}
    plain = {
        "numbers": [1, -(2**63), 2**64 - 1, 0.1, float("inf"), 1 + 2j, True, None],
        "text": ["é" * 1000, b"\0\xff"],
        "wide": {str(n): n for n in range(20)},
        "keys": {1: {}, 2: list(range(20))},
    }
    tree = {"arrays": arrays, "plain": plain, "scalar": np.float32(2.5)}
    Path("checkpoint_10").write_bytes(serialization.msgpack_serialize(tree))

    assert convert("checkpoint_10", "a.jaxckpt", "--strict")["source_format"] == "flax"
    loaded = ckpt.load("a.jaxckpt")
    assert_same_bits(loaded["arrays"], arrays)
    assert isinstance(loaded["arrays"]["bfloat16"], jax.Array)
    assert loaded["plain"] == plain
    assert repr(loaded["scalar"]) == "np.float32(2.5)"


def test_chunked_arrays_are_joined(convert, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 20)
    arrays = {"w": noise("float32", (13, 5))}
    Path("a.msgpack").write_bytes(data := serialization.to_bytes(dict(arrays)))
    assert b"chunked" in data
    convert("a.msgpack", "a.jaxckpt")
    assert_same_bits(ckpt.load("a.jaxckpt"), arrays)


def test_a_train_state_returns_through_flax_or_through_load_into(convert):
    params = {"Dense_0": {"kernel": jnp.ones((2, 3))}}
    fresh = TrainState.create(apply_fn=nn.Dense(3).apply, params=params, tx=optax.adam(0.1))
    trained = fresh.apply_gradients(grads=params)
    Path("a.msgpack").write_bytes(serialization.to_bytes(trained))

    convert("a.msgpack", "a.jaxckpt")
    convert("a.msgpack", "nested.jaxckpt", "--nest")
    for restored in (
        serialization.from_state_dict(fresh, ckpt.load("a.jaxckpt")),
        ckpt.load_into("nested.jaxckpt", fresh),
    ):
        assert serialization.to_bytes(restored) == serialization.to_bytes(trained)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (msgpack.packb({"a": 1}) + b"\0", "other bytes follow"),
        (b"\x82\xa1a\x01\xa1a\x02", "appears twice"),
        (b"\x81\xa1a" * 5000 + b"\x01", "nested too deeply"),
        (msgpack.packb({"a": msgpack.ExtType(9, b"xyz")}), "a: the msgpack extension 9"),
        (msgpack.packb({"a": msgpack.ExtType(1, msgpack.packb([[2], "int8", b"x"]))}), "add up"),
    ],
    ids=range(5),
)
def test_a_wrong_file(convert, data, message):
    Path("a.msgpack").write_bytes(data)
    with pytest.raises(ckpt.CheckpointError, match=message):
        convert("a.msgpack", "a.jaxckpt")


def test_without_msgpack_the_extra_is_named(convert, monkeypatch):
    Path("a.msgpack").write_bytes(serialization.to_bytes({"a": 1}))
    monkeypatch.setitem(sys.modules, "msgpack", None)
    with pytest.raises(ImportError, match="`flax` extra"):
        convert("a.msgpack", "a.jaxckpt")
