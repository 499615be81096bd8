"""A missing, empty, cut-off, foreign or too-new file gets one error that names the cause."""

import gzip
import io
import json
import pickle
import random
import struct
import warnings

import numpy as np
import pytest

import pyjaxckpt as ckpt
from fuzz import mutate, seeds, target
from pyjaxckpt._format.graph import leaf_codecs
from pyjaxckpt._objects import libraries

pytestmark = pytest.mark.core

GOOD = ckpt.dumps({"w": np.arange(4.0)})
READERS = [ckpt.load, ckpt.load_arrays, ckpt.info, ckpt.verify]


def written_by(write, *values):
    stream = io.BytesIO()
    write(stream, *values)
    return stream.getvalue()


def with_features(**features):
    body, manifest = mutate.unseal(GOOD)
    return mutate.seal(body, {**manifest, "features": features})


HEADER = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"
FILES = {
    "empty": (b"", "truncated", "is empty"),
    "cut in the preamble": (GOOD[:5], "truncated", "cut off"),
    "cut in the manifest": (GOOD[:-40], "truncated", "cut off"),
    "damaged": (GOOD.replace(b'"w"', b'"v"'), "checksum", "damaged"),
    "copied as text": (GOOD.replace(b"\r\n", b"\n"), "magic", "text mode"),
    "newer version": (GOOD[:12] + b"\2" + GOOD[13:], "version", "too new: upgrade"),
    "newer feature": (with_features(storage=["lz9"]), "feature", "too new.*lz9"),
    **{f"pickle {n}": (pickle.dumps({"a": 1}, n), "magic", "a pickle") for n in range(6)},
    "npy": (written_by(np.save, np.ones(3)), "magic", r"\.npy or an Equinox \.eqx"),
    "npz": (written_by(np.savez, np.ones(3)), "magic", r"\.npz"),
    "safetensors": (struct.pack("<Q", len(HEADER)) + HEADER + b"\0", "magic", "safetensors"),
    "lfs": (LFS, "magic", "git lfs pull"),
    "gzip": (gzip.compress(GOOD), "magic", "gzip"),
    "web page": (b"\n<!DOCTYPE html><title>404</title>", "magic", "web page"),
    "json": (b'{"jaxckpt": 1}', "magic", "JSON"),
    "msgpack": (b"\x81\xa6params\x80", "magic", "Flax msgpack"),
    "zeros": (bytes(5000), "magic", r"not a pyjaxckpt checkpoint\.$"),
    "prose": (b"(c) a licence\n", "magic", r"not a pyjaxckpt checkpoint\.$"),
}


@pytest.mark.parametrize("name", FILES)
def test_the_cause_is_named(tmp_path, name):
    data, code, message = FILES[name]
    (path := tmp_path / "model.jaxckpt").write_bytes(data)
    has_arrays = name in ("npz", "safetensors", "json", "msgpack")
    for read in (ckpt.load, ckpt.verify) if has_arrays else READERS:
        with pytest.raises(ckpt.FormatError, match=message) as caught:
            read(path)
        assert caught.value.code == code
        assert str(caught.value).splitlines()[0].count(str(path)) == 1


@pytest.mark.parametrize("read", READERS)
def test_a_missing_file(tmp_path, read):
    with pytest.raises(FileNotFoundError) as caught:
        read(tmp_path / "nothing")
    assert caught.value.filename == str(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("entry", "message"),
    [("step-00000001.jaxckpt", "Manager"), ("a", "no manifest.jaxckpt")],
)
def test_a_foreign_directory(tmp_path, entry, message):
    (tmp_path / entry).touch()
    for read in READERS:
        with pytest.raises(ckpt.FormatError, match=message):
            read(tmp_path)


def test_load_points_from_an_orbax_directory_to_what_reads_it(tmp_path):
    (tmp_path / "_METADATA").touch()
    with pytest.raises(ckpt.FormatError, match="Orbax.*load_into"):
        ckpt.load(tmp_path)


def test_a_newer_graph_leaves_the_arrays_readable():
    data = with_features(graph=["holograms"])
    with pytest.raises(ckpt.FormatError, match="too new.*holograms.*load_arrays"):
        ckpt.loads(data)
    assert ckpt.load_arrays(io.BytesIO(data))["w"].tolist() == [0, 1, 2, 3]


@pytest.fixture(scope="module")
def seed_files():
    return seeds.files(seeds.core_trees())


def test_the_seeds_of_the_fuzzer_load(seed_files):
    assert [target.exercise(data) for data in seed_files] == [(True, [])] * len(seed_files)
    nodes = [node for data in seed_files for node in mutate.unseal(data)[1]["graph"]["nodes"]]
    codecs = {node["codec"] for node in nodes if node["kind"] == "codec"}
    of_libraries = {codec.name for codec in libraries.CODECS}
    assert set(leaf_codecs.FIELDS) - codecs == {*of_libraries, "exported"}


@pytest.mark.slow
def test_a_short_fuzz(seed_files):
    rng, mutator = random.Random(0), mutate.Mutator(seed_files)
    results = [target.exercise(mutator.mutate(rng.choice(seed_files), rng)) for _ in range(500)]
    assert [error for _, escaped in results for error in escaped] == []
    assert 50 < sum(loaded for loaded, _ in results) < 450  # it reaches both outcomes


class Unprintable:
    """Stands for a value whose shared parts would take for ever to print."""

    printed = 0

    def __repr__(self):
        Unprintable.printed += 1
        return "<unprintable>"


def with_each_value_replaced(data, added):
    """`added(n)` gives nodes to be numbered from n. The last one replaces each value in turn."""
    graph = mutate.unseal(data)[1]["graph"]
    slots = list(enumerate(mutate.slots(graph)))
    for position, (holder, key) in slots[:: 1 + len(slots) // 2000]:  # a jaxpr has many alike
        if mutate.holds_value(holder, key) and not (type(key) is int and key > 5):
            body, manifest = mutate.unseal(data)
            holder, nodes = mutate.slots(manifest["graph"])[position][0], manifest["graph"]["nodes"]
            nodes += added(len(nodes))
            holder[key] = {"node": len(nodes) - 1}
            mutate.make_consistent(manifest)
            yield mutate.seal(body, manifest)


@pytest.mark.slow
def test_no_error_prints_a_value_from_the_file(seed_files):
    node = {"kind": "object", "class": f"{__name__}:Unprintable"}
    forms = (lambda n: [node], lambda n: [node, {"kind": "tuple", "items": [{"node": n}]}])
    failures = []
    for data in (
        d for file in seed_files for f in forms for d in with_each_value_replaced(file, f)
    ):
        try:
            with warnings.catch_warnings(action="ignore"):
                ckpt.loads(data, trust=[Unprintable, *seeds.TRUST])
        except ckpt.CheckpointError as error:
            failures.append(str(error))
    assert len(failures) > 300
    assert [message for message in failures if "<unprintable>" in message] == []
    assert Unprintable.printed == 0
