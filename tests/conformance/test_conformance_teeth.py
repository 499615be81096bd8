"""Faulty implementations, each the reference with one bug, are caught by the rule they break."""

import copy
import json
import re
import struct
from pathlib import Path
from unittest import mock

import pytest
import xxhash

from pyjaxckpt import FormatError
from pyjaxckpt._conformance import adapter, checks, meaning, objects
from pyjaxckpt._format import container, layout
from pyjaxckpt._format.dtypes import ITEM_BYTES


def patched(target, replacement=lambda *args: None):
    """The bug is there only while the implementation runs, and not when the runner checks it."""

    def ask(request):
        with mock.patch(f"pyjaxckpt.{target}", replacement):
            return adapter.answer(request)

    return ask


def replying(change):
    def ask(request):
        reply = adapter.answer(request)
        return reply if request["op"] == "hello" else change(reply)

    return ask


def misreading(change):
    return replying(lambda reply: {"value": change(reply["value"])} if "value" in reply else reply)


def miswriting(change):
    def ask(request):
        value = (
            {"value": change(copy.deepcopy(request["value"]))} if request["op"] == "write" else {}
        )
        return adapter.answer(request | value)

    return ask


def claiming(**claims):
    return lambda request: adapter.answer(request) | (claims if request["op"] == "hello" else {})


def rewriting(change):
    """Changes the written file's body and manifest, and then makes the trailer right again."""

    def ask(request):
        reply = adapter.answer(request)
        if request["op"] == "write":
            data = Path(request["path"]).read_bytes()
            start = len(data) - 24 - struct.unpack("<Q", data[-24:-16])[0]
            body, manifest = bytearray(data[:start]), json.loads(data[start:-24])
            change(body, manifest)
            text = json.dumps(manifest).encode()
            Path(request["path"]).write_bytes(body + text + container.trailer(text))
        return reply

    return ask


def each_array(change):
    return lambda value: value | {"arrays": [array | change(array) for array in value["arrays"]]}


def each_node(kind, change):
    def apply(value):
        found = [
            node | change(node) if node["kind"] == kind else node
            for node in value["graph"]["nodes"]
        ]
        return value | {"graph": value["graph"] | {"nodes": found}}

    return apply


def in_the_json(pattern, replacement):
    return lambda value: json.loads(re.sub(pattern, replacement, json.dumps(value)))


def swapped(array):
    data, width = bytes.fromhex(array["hex"]), ITEM_BYTES[array["dtype"]]
    return {"hex": b"".join(data[i : i + width][::-1] for i in range(0, len(data), width)).hex()}


def through_doubles(array):
    if array["dtype"] != "int64":
        return {}
    numbers = struct.iter_unpack("<q", bytes.fromhex(array["hex"]))
    return {"hex": b"".join(struct.pack("<Q", int(float(n)) % 2**64) for (n,) in numbers).hex()}


def unshared(value):
    """The root's second use of a node gets a copy."""
    found = value["graph"]["nodes"]
    items = found[0].get("items", []) if found else []
    if len(items) > 1 and items[0] == items[1] and "node" in items[0]:
        found.append(found[items[0]["node"]])
        items[1] = {"node": len(found) - 1}
    return value


VALUE_BUGS = {
    "swapped byte order": ("A10", each_array(swapped)),
    "int64 through doubles": ("A10", each_array(through_doubles)),
    "weak type lost": ("A4", each_array(lambda array: {"weak": False})),
    "shape reversed": ("A3", each_array(lambda array: {"shape": array["shape"][::-1]})),
    "large integers through doubles": (
        "V3",
        each_node("int", lambda node: {"hex": hex(int(float(int(node["hex"], 16))))}),
    ),
    "key order lost": ("G2", each_node("dict", lambda n: {"items": sorted(n["items"], key=str)})),
    "tuples become lists": ("G2", each_node("tuple", lambda node: {"kind": "list"})),
    "absent children become none": ("T1", each_node("object", lambda n: {"children": []} | n)),
    "sharing lost": ("G4", unshared),
    "NaN payloads lost": ("V2", in_the_json("nan:[0-9a-f]+", "nan:7ff8000000000000")),
    "negative zero lost": ("V2", in_the_json(r'"-0\.0"', '"0.0"')),
    "booleans become integers": ("V1", in_the_json("true", "1")),
    "strings end at NUL": ("V1", in_the_json(r'\\u0000[^"]*', "")),
    "metadata lost": ("M2", lambda value: value | {"metadata": {}}),
}


class EqualToAll(str):
    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False


def allowing_overlap(blobs, end, check=layout._check_placement):
    check(list(set(blobs)), end)


def only_one_block(array, shard, item, check=layout._check_blocks):
    if len(shard.blocks) > 1:
        raise FormatError("several small blocks", "array")
    return check(array, shard, item)


READERS = {
    "rejects everything": ("V1", replying(lambda reply: {"error": "schema"})),
    "has one code for all": ("C2", replying(lambda r: {"error": "json"} if "error" in r else r)),
    "no block checksums": (
        "A12",
        patched("_io.blocks.xxhash", mock.Mock(xxh3_64_hexdigest=lambda _: EqualToAll())),
    ),
    "allows overlapping blobs": (
        "L1",
        patched("_format.layout._check_placement", allowing_overlap),
    ),
    "no grid check": ("A8", patched("_format.layout._check_grid")),
    "only its own block size": (
        "A10",
        patched("_format.layout._check_blocks", only_one_block),
    ),
    "last duplicate member wins": ("J2", patched("_format.strict_json._unique", dict)),
    "overflow to infinity": ("J4", patched("_format.strict_json._finite", float)),
    "ignores unknown features": ("F1", patched("_io.checkpoint.check_known")),
    "ignores unlisted features": ("F4", patched("_io.checkpoint._check_declared")),
    "planes of whole complex numbers": (
        "E2",
        patched("_format.encodings.lane_bytes", lambda dtype: min(ITEM_BYTES[dtype], 8)),
    ),
    "no part preambles": ("D4", patched("_io.verification._check_part_preamble", lambda *args: [])),
    "no path check": ("P1", patched("_format.graph.rules.check_paths")),
    "no cycle check": ("Y1", patched("_format.graph.ordering.build_order")),
    "no expression check": ("X9", patched("_format.graph.expressions.check_lambda")),
    "depth limit one short": ("Z7", patched("_format.limits.DEPTH", 999)),
    "no size limit": ("Z8", patched("_format.graph.rules._check_size")),
    "reads what it does not declare": ("E1", claiming(read=[])),
    "skips what it declares": (
        "E1",
        patched("_io.checkpoint.STORAGE_FEATURES", ("parts", "planes", "shards")),
    ),
    **{name: (rule, misreading(change)) for name, (rule, change) in VALUE_BUGS.items()},
}


def shards_of(manifest):
    return [shard for array in manifest["arrays"] for shard in array["shards"]]


def one_blob_for_all(body, manifest):
    for shard in shards_of(manifest):
        shard["offset"] = 64


def other_hash(body, manifest):
    for shard in shards_of(manifest):
        block = shard["blocks"][0]
        block["xxh3"] = xxhash.xxh64_hexdigest(body[shard["offset"] :][: block["size"]])


def dirty_padding(body, manifest):
    body[16:64] = b" " * len(body[16:64])


def dotted_paths(body, manifest):
    for array in manifest["arrays"]:
        array["path"] = array["path"].replace('["', ".").replace('"]', "")


def html_paths(body, manifest):
    for array in manifest["arrays"]:
        array["path"] = array["path"].replace("&", "\\u0026")


def opens_the_parts_beside(request):
    path = request.get("path", "").removesuffix("/manifest.jaxckpt")
    return adapter.answer(request | {"path": path})


READERS["reads the parts beside a lone manifest"] = ("D2", opens_the_parts_beside)


def only_says_ok(request):
    return adapter.answer(request) if request["op"] == "hello" else {"ok": True}


WRITERS = {
    "rejects everything": ("V1", replying(lambda reply: {"error": "feature"})),
    "writes nothing": ("V1", only_says_ok),
    "overlapping blobs": ("A1", rewriting(one_blob_for_all)),
    "XXH64 for XXH3": ("A12", rewriting(other_hash)),
    "padding of spaces": ("L4", rewriting(dirty_padding)),
    "aligned on 16": ("L1", patched("_format.container.ALIGNMENT", 16)),
    "paths without brackets": ("P1", rewriting(dotted_paths)),
    "paths escaped for HTML": ("P1", rewriting(html_paths)),
    "a member of its own": ("M2", rewriting(lambda body, manifest: manifest.update(time=0))),
    "lists no features": ("N1", rewriting(lambda body, manifest: manifest.update(features={}))),
    "compresses and does not declare it": ("E1", claiming(write=[])),
    **{name: (rule, miswriting(change)) for name, (rule, change) in VALUE_BUGS.items()},
}


@pytest.mark.parametrize(
    ("level", "name"), [*(("read", name) for name in READERS), *(("write", n) for n in WRITERS)]
)
def test_a_faulty_implementation_is_caught(level, name, suite, tmp_path):
    rule, ask = (READERS if level == "read" else WRITERS)[name]
    claims = checks.greet(ask)
    owed = (
        c for c in checks.checks_for(suite, claims) if c.level == level and rule in c.case.rules
    )
    caught = next((c for c in owed if checks.problem(c, claims, ask, tmp_path / "faulty")), None)
    assert caught
    # It is the bug that fails this case, for the reference passes it.
    assert not checks.problem(caught, checks.greet(adapter.answer), adapter.answer, tmp_path)


def owed_by_id(suite, name):
    claims = checks.greet(adapter.answer)
    return next(check for check in checks.checks_for(suite, claims) if check.id == name), claims


def test_a_writer_that_repeats_its_first_block_is_caught(suite, tmp_path):
    def repeated(array):
        return {"hex": (array["hex"][: 4 << 20] * 2)[: len(array["hex"])]}

    check, claims = owed_by_id(suite, "write/valid/bulk/incompressible-over-2-mib")
    found = checks.problem(check, claims, miswriting(each_array(repeated)), tmp_path)
    assert "hex, from character 419430" in found and len(found) < 200


def test_a_writer_with_one_block_for_each_array_is_caught_by_default(suite, tmp_path):
    check, claims = owed_by_id(suite, "write/valid/bulk/one-row-of-65-mib")
    found = checks.problem(check, claims, patched("_io.writer.BLOCK_BYTES", 1 << 40), tmp_path)
    assert not check.case.large and "the size of a block" in found


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda arrays: arrays[1:], "the array layers.0.weight is absent"),
        (lambda arrays: arrays + arrays[:1], "same path"),
        (lambda arrays: [a | {"shape": a["shape"][::-1]} for a in arrays], "shape[0] is 2, not 1"),
        (lambda arrays: [a | swapped(a) for a in arrays], "hex is"),
        (lambda arrays: [{"path": ""}], "each array needs"),
    ],
)
def test_a_faulty_reader_of_arrays_is_caught(change, said, suite, tmp_path):
    check, claims = owed_by_id(suite, "arrays/valid/libraries/mlp")
    ask = replying(lambda reply: {"arrays": change(reply["arrays"])})
    assert said in checks.problem(check, claims, ask, tmp_path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "said"),
    [
        ('"relu"', '"silu"', "computes"),
        ('"use_bias": true', '"use_bias": false', "other classes, static fields or arrays"),
        ('"hex": "........', '"hex": "00000000', "layers[0].weight is not the JAX array"),
    ],
)
def test_a_model_that_is_not_the_one_described_is_caught(
    pattern, replacement, said, suite, tmp_path
):
    def ask(request):
        return adapter.answer(in_the_json(pattern, replacement)(request))

    check, claims = owed_by_id(suite, "build/valid/mlp/one-hidden-layer")
    assert said in checks.problem(check, claims, ask, tmp_path)


def test_nothing_is_asked_about_an_undeclared_feature_but_to_refuse_its_name(suite):
    claims = checks.greet(claiming(read=["objects", "text"], write=["objects"], read_arrays=[]))
    beyond = [check for check in checks.checks_for(suite, claims) if check.undeclared(claims)]
    assert {check.level for check in beyond} == {"arrays", "read"}
    assert all(
        check.case.expected and "text" not in check.case.features
        for check in beyond
        if check.case.file
    )


def test_an_honest_core_implementation_passes(suite, tmp_path):
    def ask(request):
        if request["op"] == "hello":
            return {"name": "core", "read": [], "write": None}
        with mock.patch.multiple(
            "pyjaxckpt._io.checkpoint", STORAGE_FEATURES=(), GRAPH_FEATURES=()
        ):
            return adapter.answer(request)

    claims = checks.greet(ask)
    owed = [c for c in checks.checks_for(suite, claims) if c.case.features and not c.case.large]
    assert owed and [c.id for c in owed if checks.problem(c, claims, ask, tmp_path)] == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (each_array(lambda array: {"hex": array["hex"].replace("0000e040", "00000000")}), None),
        (in_the_json("jax.nn:relu", "jax.nn:sigmoid"), "computes"),
        (in_the_json('"width_size"', '"width"'), "cannot be loaded"),
    ],
    ids=["a weight that the ReLU hides", "another activation", "another field"],
)
def test_the_object_level_uses_what_was_written(change, said, suite, tmp_path):
    (case,) = (case for case in suite.cases if case.id == "valid/libraries/mlp")
    path = tmp_path / "mlp.jaxckpt"
    assert adapter.answer({"op": "write", "value": change(case.value()), "path": str(path)})["ok"]
    found = objects.problem(case.id, path)
    assert said in found if said else found is None


def test_spelling_and_numbering_do_not_matter():
    def text(root, found, arrays, **members):
        return {"jaxckpt": 1, "graph": {"root": root, "nodes": found}, "arrays": arrays, **members}

    def array(digits, **members):
        return {"kind": "jax", "dtype": "uint8", "shape": [], "hex": digits, **members}

    def closure(cell):
        return {
            "kind": "closure",
            "site": "a:f",
            "alone": True,
            "unset": ["c"],
            "shared": [["c", cell]],
        }

    cpu, gpu = ({"platform": platform, "devices": [0]} for platform in ("cpu", "gpu"))
    name = {"name": "a:g"}
    first = text(
        {"node": 0},
        [
            {
                "kind": "list",
                "items": [{"array": 0}, {"array": 1}, {"float": "0.5"}, {"node": 1}, name],
            },
            closure(1),
        ],
        [array("ab", path="0"), array("01", sharding=0)],
        shardings=[cpu],
        names=["a:f", "a:g"],
        metadata={"a": 1.0, "b": 2},
    )
    second = text(
        {"node": 1},
        [
            closure(9) | {"cells": []},
            {
                "items": [{"array": 1}, {"array": 0}, {"float": "5E-1"}, {"node": 0}, name],
                "kind": "list",
            },
        ],
        [array("01", sharding=1), array("AB", weak=False)],
        shardings=[gpu, cpu],
        names=["a:g", "a:f"],
        metadata={"b": 2, "a": 1},
    )
    assert meaning.difference(first, second) is None
    assert meaning.difference(first, second | {"shardings": [cpu, gpu]}) == (
        'at 1: sharding.platform is "gpu", not "cpu"'
    )
    assert "true, not 1" in meaning.difference(first, second | {"metadata": {"a": True, "b": 2}})
    for nonsense in (None, [], {"jaxckpt": 1}, second | {"arrays": []}, second | {"shardings": []}):
        assert "not a valid text form" in meaning.difference(first, nonsense)
