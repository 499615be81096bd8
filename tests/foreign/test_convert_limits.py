"""Small files of other formats that ask a reader for much memory, or for another path."""

import io
import json
import zipfile

import msgpack
import numpy as np
import pytest

import pyjaxckpt as ckpt

pytestmark = pytest.mark.usefixtures("run")  # for its empty folder


def refusal(path):
    with pytest.raises(ckpt.FormatError) as caught:
        ckpt.Reader(path)
    return caught.value


def orbax_folder(folder, shape, chunks, kind="np.ndarray", names=("w",)):
    """Its arrays have no chunks on disk, so they are zeros."""
    folder.mkdir()
    zarr = {"zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": "|u1", "order": "C"}
    zarr |= dict.fromkeys(["compressor", "fill_value", "filters"])
    leaves = {}
    for name in names:
        (folder / name).mkdir()
        (folder / name / ".zarray").write_text(json.dumps(zarr))
        keys = [{"key": name, "key_type": 2}]
        leaves[name] = {"key_metadata": keys, "value_metadata": {"value_type": kind}}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": leaves}))
    return folder


@pytest.mark.parametrize(
    ("shape", "chunks", "options"),
    [
        ([2**40], [2**20], {}),
        ([1], [2**30], {}),
        ([2**22], [1], {}),
        ([2**27], [2**27], {"names": "abc"}),
    ],
    ids=["a huge array", "a huge chunk", "countless chunks", "many arrays"],
)
def test_a_small_orbax_folder_cannot_ask_for_much_memory(tmp_path, shape, chunks, options):
    error = refusal(orbax_folder(tmp_path / "orbax", shape, chunks, **options))
    assert error.code == "limit" and "pyjaxckpt convert --no-limits" in str(error)


def test_an_orbax_scalar_is_checked_before_it_is_read(tmp_path):
    folder = orbax_folder(tmp_path / "orbax", [2**27], [2**27], "scalar")
    assert "described as a scalar, and is not one" in str(refusal(folder))


def test_convert_reads_an_orbax_folder_past_the_limit_only_on_request(convert, tmp_path):
    folder = orbax_folder(tmp_path / "orbax", [3], [2**29])
    assert refusal(folder).code == "limit"
    with pytest.raises(ckpt.FormatError, match="--no-limits"):
        convert(folder, "a.jaxckpt")
    convert(folder, "a.jaxckpt", "--no-limits")
    assert ckpt.load_arrays("a.jaxckpt")["w"].tolist() == [0, 0, 0]


def test_an_orbax_name_cannot_lead_out_of_the_folder(tmp_path):
    for number, name in enumerate(["../outside", str(tmp_path / "absolute")]):
        folder = orbax_folder(tmp_path / str(number), [1], [1], names=[name])
        assert "leads out of the checkpoint" in str(refusal(folder))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA], ids=["bzip2", "lzma"])
def test_a_compression_that_has_no_bound_is_read_only_on_request(convert, method):
    with zipfile.ZipFile("a.npz", "w", method) as archive, archive.open("w.npy", "w") as member:
        np.save(member, np.arange(3))
    assert refusal("a.npz").code == "limit"
    with pytest.raises(ckpt.FormatError, match="--no-limits"):
        convert("a.npz", "a.jaxckpt")
    convert("a.npz", "a.jaxckpt", "--no-limits")
    assert ckpt.load_arrays("a.jaxckpt")["w"].tolist() == [0, 1, 2]


def test_an_npz_cannot_declare_more_than_deflate_can_hold():
    header = io.BytesIO()
    described = {"descr": "|u1", "fortran_order": False, "shape": (2**30,)}
    np.lib.format.write_array_header_1_0(header, described)
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", header.getvalue())
        archive.infolist()[0].file_size += 2**30
    assert refusal("a.npz").code == "limit"


def test_an_npz_of_zeros_is_within_the_limit(monkeypatch):
    monkeypatch.setattr("pyjaxckpt._format.limits.FREE_DECODED_BYTES", 0)
    np.savez_compressed("a.npz", w=np.zeros(2**23, "uint8"))
    assert not ckpt.load_arrays("a.npz")["w"].any()


@pytest.mark.parametrize("name", ["a.msgpack", "a.msgpack.index.json"])
def test_a_long_key_of_flax_is_not_copied_without_end(tmp_path, name):
    tree = {"k" * 10_000: {str(number): 0 for number in range(1000)}}
    (tmp_path / "a.msgpack").write_bytes(msgpack.packb(tree))
    (tmp_path / "a.msgpack.index.json").write_text('{"weight_map": {"w": "a.msgpack"}}')
    assert refusal(name).code == "limit"


@pytest.mark.parametrize("shape", [[1] * 1000, bytes([1] * 1000)], ids=["list", "bytes"])
def test_a_shape_of_flax_is_short(tmp_path, shape):
    array = msgpack.ExtType(1, msgpack.packb((shape, "uint8", b"\0")))
    (tmp_path / "a.msgpack").write_bytes(msgpack.packb({"w": array}))
    assert "this is not Flax's msgpack" in str(refusal("a.msgpack"))


def test_a_long_list_of_flax_is_read(tmp_path):
    (tmp_path / "a.msgpack").write_bytes(msgpack.packb({"losses": list(range(100))}))
    with ckpt.Reader("a.msgpack") as reader:
        assert reader.load() == {"losses": list(range(100))}
