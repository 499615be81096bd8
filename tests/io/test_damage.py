"""No damage to a file gives wrong data: every byte flipped, and every length cut."""

import io
import random

import jax.numpy as jnp
import numpy as np
import pytest
from support.parts import write_parts

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

W = np.arange(192, dtype="float32").reshape(6, 32)
TREE = {"w": W, "bytes": np.zeros(200, "uint8"), "b": jnp.ones(3, "bfloat16"), "step": 3}


def bits(tree):
    return {
        key: (type(value), np.shape(value), np.asarray(value).dtype, np.asarray(value).tobytes())
        for key, value in tree.items()
    }


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def flips(data):
    return (flipped(data, 8 * at + at % 8) for at in range(len(data)))


def cuts(data):
    return (data[:length] for length in range(len(data)))


def gaps_and_additions(data):
    for at in range(0, len(data), 7):
        yield data[:at] + data[at + 1 :]
        yield data[:at] + b"\0" + data[at:]
    yield from (data + b"\0", data + b"\n", data * 2)


def is_refused(source, expected, **options):
    """Either `load` raises a FormatError, or it is right. `verify` objects in any case."""
    with pytest.raises(ckpt.FormatError):
        ckpt.verify(source)
    try:
        loaded = ckpt.load(source, **options)
    except ckpt.FormatError:
        return True
    assert bits(loaded) == bits(expected)
    return False


@pytest.mark.parametrize("damage", [flips, cuts, gaps_and_additions])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.slow
def test_a_single_file(compress, damage):
    data = ckpt.dumps(TREE, compress=compress, metadata={"run": "a"})
    assert {"planes", "zstd"} <= set(ckpt.info(io.BytesIO(data)).features) or not compress
    refused = [is_refused(io.BytesIO(damaged), TREE) for damaged in damage(data)]
    assert all(refused) or damage is flips  # a flip in padding changes no value


@pytest.mark.parametrize("damage", [flips, cuts])
@pytest.mark.parametrize("level", [None, 3])
@pytest.mark.slow
def test_each_file_of_a_directory(tmp_path, level, damage):
    rows = W[:2]
    files = list(write_parts(tmp_path, rows, count=2, level=level).iterdir())
    assert len(files) == 3 and ("planes" in ckpt.info(tmp_path).features) == bool(level)
    for file in files:
        data = file.read_bytes()
        with file.open("r+b", buffering=0) as handle:
            for damaged in (*damage(data), data):
                handle.seek(0)
                handle.truncate(handle.write(damaged))
                if damaged is not data:
                    assert is_refused(tmp_path, {"w": rows}) or damage is flips
    ckpt.verify(tmp_path)


def test_missing_and_swapped_parts(tmp_path):
    first, second, _ = sorted(write_parts(tmp_path, W).glob("*-?"))
    first.rename(tmp_path / "aside")
    with pytest.raises(ckpt.FormatError, match=f"{first.name} is missing"):
        ckpt.load(tmp_path)
    second.rename(first)
    (tmp_path / "aside").rename(second)
    assert is_refused(tmp_path, {"w": W})


@pytest.mark.parametrize("options", [{"mmap": True}, {"arrays": "numpy"}, {"dtype": "float16"}])
def test_every_way_of_loading_checks_the_bytes(tmp_path, options):
    (path := tmp_path / "a").write_bytes(flipped(ckpt.dumps(TREE), 8 * 70))
    with pytest.raises(ckpt.FormatError, match="damaged array at w") as caught:
        ckpt.load(path, **options)
    assert caught.value.code == "checksum" and str(path) in str(caught.value)
    with pytest.raises(ckpt.FormatError, match="damaged array at w"):
        ckpt.load_arrays(path)
    assert ckpt.load(path, select="bytes", **options).shape == (200,)


def test_the_last_block_of_a_large_array_is_checked(tmp_path):
    data = ckpt.dumps({"w": np.zeros(7 << 20, "uint8")})
    (path := tmp_path / "a").write_bytes(flipped(data, 8 * (64 + (7 << 20)) - 1))
    assert is_refused(path, None) and is_refused(path, None, mmap=True)


def test_a_file_that_shrinks_during_the_read(tmp_path):
    ckpt.save(path := tmp_path / "a", np.ones(2**25, "float32"))

    def cut(done, total):
        with path.open("r+b") as file:
            file.truncate(100)

    with pytest.raises(ckpt.FormatError, match="cut off"):
        ckpt.load(path, progress=cut)


@pytest.mark.parametrize("compress", [False, True])
def test_300_random_flips(compress):
    """With `-s`, prints the figures of docs/reliability.md."""
    rng = np.random.default_rng(0)
    shapes = {"w0": (32, 16), "b0": (32,), "w1": (4, 32), "b1": (4,)}
    model = {name: jnp.asarray(rng.normal(size=shape), "float32") for name, shape in shapes.items()}
    data = ckpt.dumps(model, compress=compress)
    chosen = random.Random(0).sample(range(8 * len(data)), 300)
    refused = sum(is_refused(io.BytesIO(flipped(data, bit)), model) for bit in chosen)
    print(f"\n{compress=}, {len(data)} bytes: {refused} refused, {300 - refused} right")
