import os
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from support.converted import assert_same_bits, lost, noise

import pyjaxckpt as ckpt
from pyjaxckpt._foreign.npz import DTYPES
from pyjaxckpt._format.dtypes import ITEM_BYTES, is_complex, numpy_dtype


@pytest.mark.parametrize(
    ("write", "flags"), [(np.savez, []), (np.savez_compressed, ["--compress"])]
)
def test_every_dtype_comes_in_and_goes_out_bit_for_bit(convert, write, flags):
    arrays = {name: noise(name) for name in DTYPES}
    arrays |= {"a/b.c": noise("int8", (0, 2)), "rank0": noise("float32", ())}
    arrays |= {"zeros": np.zeros(100_000, "uint8")}
    write("a.npz", **arrays)

    convert("a.npz", "a.jaxckpt", "--strict")
    loaded = ckpt.load("a.jaxckpt")
    assert_same_bits(loaded, arrays)
    assert isinstance(loaded["float32"], jax.Array)
    assert type(loaded["int64"]) is np.ndarray

    convert("a.jaxckpt", "b.npz", "--strict", *flags)
    with np.load("b.npz") as exported:
        assert_same_bits(exported, arrays)
    assert (os.path.getsize("b.npz") < 50_000) == bool(flags)


def test_fortran_order_and_big_endian_keep_their_values(convert):
    values = np.arange(24, dtype="int32").reshape(2, 3, 4)
    complexes = (values + 1j).astype("complex64")
    np.savez(
        "a.npz", f=np.asfortranarray(values), b=values.astype(">i4"), c=complexes.astype(">c8")
    )
    convert("a.npz", "a.jaxckpt")
    assert_same_bits(ckpt.load("a.jaxckpt"), {"f": values, "b": values, "c": complexes})


@pytest.mark.parametrize("name", sorted(set(ITEM_BYTES) - DTYPES))
def test_a_dtype_that_numpy_lacks_is_widened_exactly_and_reported(convert, name):
    values = noise("uint8" if ITEM_BYTES[name] == 1 else "uint16", (4096,)).view(numpy_dtype(name))
    ckpt.save("a.jaxckpt", {"w": values}, metadata={"by": "me"})
    report = convert("a.jaxckpt", "a.npz")
    assert lost(report, f"the dtype {name} ") == ["w"]
    assert lost(report, "metadata") == ["by"]
    exact = "complex128" if is_complex(name) else "float64"
    with np.load("a.npz") as exported, np.errstate(invalid="ignore"):
        assert exported["w"].dtype.name in DTYPES
        np.testing.assert_array_equal(exported["w"].astype(exact), values.astype(exact))


def test_bfloat16_that_numpy_wrote_as_bare_bytes_is_never_guessed(convert):
    np.savez("a.npz", w=noise("bfloat16"))
    for flags in ([], ["--raw-dtype", "float32"]):
        with pytest.raises(ckpt.UnsupportedError, match="w: 2-byte .* --raw-dtype bfloat16"):
            convert("a.npz", "a.jaxckpt", *flags)
    convert("a.npz", "a.jaxckpt", "--raw-dtype", "bfloat16")
    assert_same_bits(ckpt.load("a.jaxckpt"), {"w": noise("bfloat16")})


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_objects_are_never_unpickled(convert):
    odd = {"o": np.array([MakesAFolder()]), "s": np.array(["a"]), "r": np.zeros(1, "i4,f4")}
    np.savez("a.npz", w=np.ones(2), **odd)
    with pytest.raises(ckpt.UnsupportedError, match="(?s)o: .*pickle.*s: .*<U1.*r: .*--skip"):
        convert("a.npz", "a.jaxckpt")
    convert("a.npz", "a.jaxckpt", *(f"--skip={name}" for name in odd))
    np.testing.assert_equal(ckpt.load("a.jaxckpt"), {"w": np.ones(2)} | dict.fromkeys(odd))
    assert not os.path.exists("unpickled")


def test_a_pytorch_archive_is_called_a_pickle(convert):
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    with pytest.raises(ckpt.FormatError, match="pickle"):
        convert("model.pt", "a.jaxckpt")


def test_a_changed_byte_fails_the_archives_checksum(convert):
    np.savez("a.npz", w=np.zeros(100_000))
    data = bytearray(Path("a.npz").read_bytes())
    data[400_000] = 1
    Path("a.npz").write_bytes(data)
    with pytest.raises(ckpt.FormatError, match="w.npy.*CRC"):
        convert("a.npz", "a.jaxckpt")
    assert os.listdir() == ["a.npz"]
