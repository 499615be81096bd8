"""The published schemas match the model, and `verify` leaves no byte unchecked."""

import copy
import io
import json
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jsonschema
import msgspec
import numpy as np
import pytest
import xxhash

import pyjaxckpt as ckpt
from pyjaxckpt._format import container, manifest, schema
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._io import text_form, writer
from pyjaxckpt._storage.locate import locate
from pyjaxckpt._storage.streams import StreamPlace

pytestmark = pytest.mark.core

PUBLISHED = Path(__file__).parents[2] / "schema"
FIELDS = [["a", 1]]
NODES = [
    {"kind": "int", "hex": "0x20000000000000"},
    {"kind": "complex", "real": "1.0", "imag": "-inf"},
    {"kind": "bytes", "base64": "AA=="},
    {"kind": "code_points", "points": [0xD800]},
    {"kind": "marker"},
    {"kind": "skipped"},
    *({"kind": kind, "items": [None]} for kind in ("list", "tuple", "set", "frozenset")),
    *({"kind": kind, "items": FIELDS} for kind in ("dict", "ordered_dict")),
    {"kind": "default_dict", "items": [], "factory": {"name": "a:b"}},
    {"kind": "namedtuple", "class": "a:b", "fields": FIELDS},
    {"kind": "object", "class": "a:b", "children": ["a", ["a", [0]]], "keys": FIELDS, "base": 1},
    {"kind": "enum", "class": "a:b", "members": ["A"], "bits": 2},
    {"kind": "pytree", "class": "a:b", "items": [], "aux": {"float": "0.5"}},
    {"kind": "custom", "class": "a:b", "version": 1, "state": {"array": 0}},
    {"kind": "codec", "codec": "uuid", "fields": FIELDS},
    {
        "kind": "lambda",
        "parameters": [{"name": "x", "kind": "rest"}],
        "body": {"op": "neg", "args": [{"op": "const", "value": 1}]},
    },
    {"kind": "closure", "site": "a:b", "alone": True, "shared": FIELDS},
]


def validator(name):
    return jsonschema.Draft202012Validator(json.loads((PUBLISHED / name).read_bytes()))


def holding(node=None, root=None, **members):
    graph = {"root": root, "nodes": [node] if node else []}
    return {"features": {}, "arrays": [], "graph": graph, **members}


def mutations(value):
    """Copies of a JSON value with one thing changed."""
    yield from (None, True, -1, 0, 2**53, 0.5, "", "x", [], {})
    if isinstance(value, dict):
        yield value | {"extra": 1}
    elif not isinstance(value, list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        shorter = copy.copy(value)
        del shorter[key]
        yield shorter
        for item in mutations(value[key]):
            changed = copy.copy(value)
            changed[key] = item
            yield changed


def model_accepts(document):
    try:
        decoded = msgspec.json.decode(json.dumps(document), type=manifest.Manifest)
        graph = msgspec.json.decode(decoded.graph, type=nodes.Graph)
    except msgspec.ValidationError:
        return False
    return "Ref(node=-1, array=-1, name='', float='')" not in repr(graph)  # left to the graph rules


def verify_accepts(document):
    try:
        schema.check_manifest(json.dumps(document).encode())
    except ckpt.FormatError:
        return False
    return True


@pytest.mark.parametrize("name", schema.FILES)
def test_the_published_schema_is_the_models(name):
    published = json.loads((PUBLISHED / name).read_bytes())
    assert published == schema.FILES[name](), "run: python -m pyjaxckpt._format.schema schema"
    jsonschema.Draft202012Validator.check_schema(published)


def test_the_samples_cover_every_kind():
    assert [node["kind"] for node in NODES] == [k.__struct_config__.tag for k in nodes.KINDS]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node["kind"])
def test_schema_and_model_agree_on_nodes(node):
    published = validator("manifest.schema.json")
    assert published.is_valid(holding(node))
    for changed in mutations(node):
        document = holding() | {"graph": {"root": None, "nodes": [changed]}}
        verdicts = published.is_valid(document), verify_accepts(document), model_accepts(document)
        assert len(set(verdicts)) == 1, (changed, verdicts)


def test_schema_and_model_agree_on_manifests():
    block = {"size": 8, "xxh3": "0" * 16, "encoding": "zstd", "stored": 4}
    shard = {"offset": 64, "blocks": [block], "box": {"start": [0], "shape": [2]}, "part": 0}
    array = {"path": "", "kind": "jax", "dtype": "int32", "shape": [2], "sharding": 0}
    axis = {"name": "x", "size": 1, "type": "auto"}
    document = holding(
        arrays=[array | {"shards": [shard]}],
        shardings=[{"platform": "cpu", "devices": [0], "mesh": [axis], "spec": [["x"]]}],
        step={"number": 1, "metrics": {"loss": "0.5"}},
        parts={"id": "0" * 32, "sizes": [68]},
        libraries={"jax": "1"},
        metadata={"free": [1]},
    )
    assert verify_accepts(document)
    for changed in mutations(document):
        assert verify_accepts(changed) == model_accepts(changed), changed


@pytest.mark.parametrize("root", [{}, {"node": 0, "array": 0}])
def test_a_reference_has_one_member(root):
    assert not validator("manifest.schema.json").is_valid(holding(root=root))


def test_the_text_schema_wants_hex_or_values():
    def is_valid(**data):
        array = {"kind": "numpy", "dtype": "int8", "shape": [], **data}
        graph = {"root": {"array": 0}, "nodes": []}
        return validator("text.schema.json").is_valid(
            {"jaxckpt": 1, "arrays": [array], "graph": graph}
        )

    assert is_valid(hex="01") and is_valid(values=[1])
    assert not (is_valid() or is_valid(hex="01", values=[1]) or is_valid(values=["1"]))


def write(place, arrays, level=None, parts=0):
    """A dict of arrays, in one file or dealt out among parts."""
    headers = [
        manifest.Array(path="", kind="numpy", dtype=array.dtype.name, shape=array.shape, shards=[])
        for array in arrays.values()
    ]
    items = [(name, nodes.Ref(array=index)) for index, name in enumerate(arrays)]
    graph = nodes.Graph(nodes.Ref(node=0), [nodes.Dict(items)])
    draft = writer.draft(manifest.Contents(), headers, graph)
    blobs = [writer.Blob(i, array.dtype.name, [array]) for i, array in enumerate(arrays.values())]
    if not parts:
        return writer.write_file(place, draft, blobs, level)
    sizes = [
        writer.write_part(
            place.child(container.part_name("0" * 32, part)),
            blobs[part::parts],
            level,
            None,
            part=part,
            part_count=parts,
            size_hint=0,
        )
        for part in range(parts)
    ]
    writer.write_manifest_file(place, writer.completed(draft, sizes, "0" * 32))


SMALL = {"first": np.arange(5, dtype="int16"), "second": np.ones(99, "float32")}


@pytest.fixture
def small():
    stream = io.BytesIO()
    write(StreamPlace(stream), SMALL, level=1)
    return stream.getvalue()


def resealed(data, edit):
    """The file after `edit(manifest, blobs)`, with a trailer that vouches for it."""
    start = len(data) - 24 - struct.unpack("<Q", data[-24:-16])[0]
    document, blobs = json.loads(data[start:-24]), bytearray(data[:start])
    edit(document, blobs)
    encoded = json.dumps(document).encode()
    return io.BytesIO(blobs + encoded + container.trailer(encoded))


def fault(path):
    with pytest.raises(ckpt.FormatError) as caught:
        ckpt.verify(path)
    return caught.value


def flipped(data, *positions):
    changed = bytearray(data)
    for position in positions:
        changed[position] ^= 1
    return changed


def test_verify_sees_a_change_to_any_byte_of_a_file(small):
    ckpt.verify(io.BytesIO(small))
    codes = {fault(io.BytesIO(flipped(small, i))).code for i in range(len(small))}
    assert codes == {"magic", "version", "layout", "checksum", "truncated"}


def test_verify_sees_a_change_to_any_byte_of_a_part(tmp_path):
    write(locate(tmp_path), SMALL, level=1, parts=3)  # the last has no blob
    ckpt.verify(tmp_path)
    codes = set()
    for part in tmp_path.glob("0*"):
        data = part.read_bytes()
        for position in range(len(data)):
            part.write_bytes(flipped(data, position))
            codes.add(fault(tmp_path).code)
        part.write_bytes(data)
    assert codes == {"part", "layout", "checksum"}


def test_verify_names_each_damaged_array_once(tmp_path):
    arrays = {name: np.zeros(5 << 20, "uint8") for name in ("first", "intact", "last")}
    write(locate(tmp_path / "a"), arrays)
    (tmp_path / "a").write_bytes(flipped((tmp_path / "a").read_bytes(), 64, 3 << 20, 15 << 20))
    heading, first, last, _ = str(fault(tmp_path / "a")).splitlines()
    assert str(tmp_path / "a") in heading and "2 arrays" in heading
    assert first == "  - first: the block at byte 64 fails its checksum (and 1 more)"
    assert last.startswith("  - last: ")


def test_verify_goes_on_past_a_missing_part(tmp_path):
    write(locate(tmp_path), SMALL, parts=2)
    missing, damaged = sorted(tmp_path.glob("0*"))
    missing.unlink()
    damaged.write_bytes(flipped(damaged.read_bytes(), 64))
    error = fault(tmp_path)
    assert error.code == "part"
    for expected in (f"{missing.name} is missing", "first: it needs part 0", "second: the block"):
        assert expected in str(error)


def test_verify_asks_for_the_directory_of_a_lone_manifest(tmp_path):
    write(locate(tmp_path), SMALL, parts=2)
    assert str(fault(tmp_path / container.MANIFEST_NAME)).endswith("Open the directory.")


def test_verify_decodes_blocks(small):
    def garble(document, blobs):
        (shard,) = document["arrays"][1]["shards"]
        blobs[shard["offset"]] ^= 1
        shard["blocks"][0]["xxh3"] = xxhash.xxh3_64_hexdigest(blobs[shard["offset"] :])

    assert fault(resealed(small, garble)).code == "encoding"


def test_verify_checks_paths(small):
    error = fault(resealed(small, lambda document, _: document["arrays"][0].update(path="other")))
    assert error.code == "graph" and "other" in str(error)


def test_verify_checks_only_the_bytes_under_a_graph_that_is_too_new(small):
    def renew(document, _):
        document["features"]["graph"] = ["future"]
        document["graph"] = ["anything"]

    newer = resealed(small, renew)
    ckpt.verify(newer)
    assert fault(io.BytesIO(flipped(newer.getvalue(), 64))).code == "checksum"


def test_verify_takes_the_deepest_expression():
    body = {"op": "const", "value": 1}
    for _ in range(63):
        body = {"op": "neg", "args": [body]}
    graph = {"root": {"node": 0}, "nodes": [{"kind": "lambda", "parameters": [], "body": body}]}
    stream = io.BytesIO()
    form = {"jaxckpt": 1, "arrays": [], "graph": graph}
    text_form.from_text(json.dumps(form).encode(), StreamPlace(stream))
    assert ckpt.verify(io.BytesIO(stream.getvalue())) is None


def test_verify_reports_progress_in_bounded_memory(tmp_path):
    write(locate(tmp_path / "a"), {"large": np.zeros(192 << 20, "uint8")})
    reports = []
    tracemalloc.start()
    try:
        ckpt.verify(tmp_path / "a", progress=lambda *report: reports.append(report))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 48 << 20
    assert len(reports) > 1 and reports == sorted(reports) and reports[-1] == (192 << 20,) * 2


def test_verify_imports_no_jax(tmp_path, small):
    (tmp_path / "a").write_bytes(small)
    code = "import sys, pyjaxckpt; pyjaxckpt.verify(sys.argv[1]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "a"], check=True, cwd=PUBLISHED.parent)
