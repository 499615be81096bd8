"""SPEC.md's examples run, and its tables agree with the code."""

import inspect
import io
import json
import re
from pathlib import Path

import ml_dtypes
import msgspec
import numpy as np
import pytest
import zstandard

import pyjaxckpt as ckpt
from pyjaxckpt._format import dtypes, features, manifest, text_records
from pyjaxckpt._format.encodings import Coder
from pyjaxckpt._format.graph import expressions, leaf_codecs, nodes
from pyjaxckpt._format.text_values import pack_values
from pyjaxckpt._io import checkpoint, text_form
from pyjaxckpt._objects.libraries import pandas
from pyjaxckpt._storage.streams import BytesPlace, StreamPlace

pytestmark = pytest.mark.core

ROOT = Path(__file__).parents[2]
SPEC = (ROOT / "SPEC.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.+)\n((?s:.*?))(?=^## |\Z)", SPEC, re.M))
RULE = re.compile(r"- \*\*([A-Z])([0-9]+)\*\* `([a-z]+)`: .*MUST.*")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", SPEC, re.M | re.S)


EXAMPLES = dict(
    zip(("paths", "plain", "object", "function", "source"), blocks("json"), strict=True)
)


def rows(section, heading):
    """The cells of the table whose first column has this heading, as lists of quoted words."""
    table = f"\n{SECTIONS[section]}".split(f"\n\n| {heading} |")[1].split("\n\n")[0]
    cells = [line.strip("|").split("|") for line in table.splitlines()[2:]]
    return [[re.findall(r"`([^`]+)`", cell) or cell.split() for cell in row] for row in cells]


def whole_file():
    (listing,) = blocks("hex")
    return bytes.fromhex(re.sub("#.*", "", listing))


def converted(example):
    stream = io.BytesIO()
    text_form.from_text(example.encode(), StreamPlace(stream))
    return stream.getvalue()


def test_the_whole_file_is_what_its_text_form_gives():
    assert converted(EXAMPLES["plain"]) == whole_file()


def test_the_whole_file_loads():
    tree = ckpt.loads(whole_file())
    assert list(tree) == ["w", "step"] and tree["step"] == 3
    np.testing.assert_array_equal(tree["w"], np.array([1, -2], "int16"), strict=True)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_text_examples_are_valid_and_their_paths_are_right(example):
    data, pieces = converted(example), []
    ckpt.verify(io.BytesIO(data))
    checkpoint.read(BytesPlace(data), lambda opened: text_form.to_text(opened, pieces.extend))
    assert json.loads(b"".join(pieces)) == json.loads(example)


def test_the_paths_example_loads_with_its_sharing():
    tree = ckpt.loads(converted(EXAMPLES["paths"]))
    assert list(tree) == ["a/b", (1, "x"), 0.5, 1j, "again"]
    assert tree["a/b"][0] is tree["again"] and tree["a/b"][1] is tree["a/b"]


def test_the_function_example_computes():
    function = ckpt.loads(converted(EXAMPLES["function"]))
    assert function(np.array([-1.0, 3.0])).tolist() == [0.0, 9.0]


def test_the_python_reader_runs(tmp_path, monkeypatch):
    (code,) = blocks("python")
    monkeypatch.chdir(tmp_path)
    Path("example.jaxckpt").write_bytes(whole_file())
    scope = {}
    exec(code, scope)  # noqa: S102
    assert scope["read_weights"]("example.jaxckpt")["w"].tolist() == [1, -2]
    for case in ("shards/uneven-grid", "shards/box-of-rank-0", "blocks/uneven", "libraries/mlp"):
        path = ROOT / f"conformance/cases/valid/{case}.jaxckpt"
        np.testing.assert_equal(scope["read_weights"](path), ckpt.load_arrays(path))


def test_the_contents_list_every_section_in_order():
    assert re.findall(r"\[([^]]+)\]\(#", SECTIONS["Contents"]) == list(SECTIONS)[1:]


def test_the_table_of_paths():
    for (tree,), (path,) in rows("Paths", "Tree"):
        saved = ckpt.dumps(eval(tree, {"w": np.ones(1)}))  # noqa: S307
        assert list(ckpt.load_arrays(io.BytesIO(saved))) == [path]


def test_the_shards_example():
    whole = np.full((2, 3), 0)
    for (start,), (shape,), _, (digits,) in rows("Arrays", "`box.start`"):
        (row, column), (height, width) = json.loads(start), json.loads(shape)
        elements = np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(height, width)
        whole[row : row + height, column : column + width] = elements
    assert whole.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_the_table_of_numbers_that_fit():
    for (number,), (dtype,), (fits,), _ in rows("Text form", "Number"):
        try:
            pack_values([json.loads(number)], dtype)
        except ValueError:
            assert fits == "no", number
        else:
            assert fits == "yes", number


def test_the_small_floats_are_those_of_ml_dtypes():
    def patterns(cell):
        spans = [span.split("-") for span in cell if span != "none"]
        return {n for span in spans for n in range(int(span[0], 16), int(span[-1], 16) + 1)}

    table = rows("Element types", "Small float")
    small = {name for name, size in dtypes.ITEM_BYTES.items() if size == 1 and "float" in name}
    assert {row[0][0] for row in table} == small
    for (name,), (bias,), (largest,), infinities, nans in table:
        if not hasattr(ml_dtypes, name):  # older releases lack the newest types
            continue
        exponent_bits, mantissa_bits = map(int, re.search(r"e(\d)m(\d)", name).groups())
        every = np.arange(2 ** (exponent_bits + mantissa_bits + (not name.endswith("fnu"))))
        sign, rest = np.divmod(every, 2 ** (exponent_bits + mantissa_bits))
        exponent, mantissa = np.divmod(rest, 2**mantissa_bits)
        is_normal = (exponent > 0) | (name == "float8_e8m0fnu")
        fraction = (-1) ** sign * (is_normal + mantissa / 2**mantissa_bits)
        described = fraction * 2.0 ** (exponent + ~is_normal - int(bias))
        described[list(patterns(infinities))] *= np.inf
        described[list(patterns(nans))] = np.nan
        real = every.astype(np.uint8).view(getattr(ml_dtypes, name)).astype(np.float64)
        np.testing.assert_array_equal(described, real, name)
        assert real[np.isfinite(real)].max() == (2**127 if largest == "2^127" else float(largest))


def test_the_planes_example_decodes():
    plain, planes = re.findall(r"`([0-9a-f ]{17,})`", SECTIONS["Encodings"])
    out = np.empty(8, np.uint8)
    Coder().decode("planes", zstandard.compress(bytes.fromhex(planes)), "float32", out)
    assert out.tobytes() == bytes.fromhex(plain) == np.array([1, -2], "<f4").tobytes()


def test_every_must_is_a_numbered_rule_with_a_known_code():
    codes = {code for row in rows("Errors and their order", "Stage") for code in row[2]}
    last = {}
    for line in SPEC.splitlines():
        if "MUST" in line or line.startswith("- **"):
            rule = RULE.fullmatch(line)
            assert rule, line
            letter, number, code = rule.groups()
            assert int(number) == last.get(letter, 0) + 1 and code in codes, line
            last[letter] = int(number)
    assert sum(last.values()) > 100


def test_sections_that_modules_quote_exist():
    quoted = {
        title
        for path in (ROOT / "pyjaxckpt").rglob("*.py")
        for mention in re.findall(r'SPEC\.md, ("[^"]+"(?: and "[^"]+")*)', path.read_text("utf-8"))
        for title in re.findall(r'"([^"]+)"', mention)
    }
    assert "Container" in quoted
    assert quoted - set(SECTIONS) == set()


def test_element_types():
    listed = {
        name: int(size) for (size,), names in rows("Element types", "Bytes") for name in names
    }
    assert listed == dtypes.ITEM_BYTES


def test_features():
    assert sorted((group, name) for (group,), (name,), _ in rows("Features", "List")) == [
        *(("graph", name) for name in sorted(features.GRAPH_FEATURES)),
        *(("storage", name) for name in sorted(features.STORAGE_FEATURES)),
    ]


@pytest.mark.parametrize(
    ("section", "heading", "model"),
    [
        ("Manifest", "Member", manifest.Manifest),
        ("Arrays", "Array", manifest.Array),
        ("Arrays", "Shard", manifest.Shard),
        ("Arrays", "Block", manifest.Block),
        ("Shardings", "Member", manifest.Sharding),
        ("Programs", "Program", nodes.Program),
        ("Programs", "Slot", nodes.Slot),
        ("Text form", "Member", text_records.TextForm),
    ],
)
def test_members(section, heading, model):
    listed = {name for row in rows(section, heading) for name in row[0]}
    assert listed == set(model.__struct_encode_fields__)


def test_node_kinds():
    listed = {
        kind: ("".join(name for (name,) in features), set(members))
        for section in ("Graph", "Objects")
        for kinds, *features, members, _ in rows(section, "`kind`")
        for kind in kinds
    }
    for kind in ("object", "closure"):
        listed[kind][1].update(name for row in rows("Objects", f"`{kind}`") for name in row[0])
    for (kind,), members, *_ in rows("Objects", "Kind"):
        listed[kind][1].update(members)
    assert listed == {
        kind.__struct_config__.tag: (
            "".join(kind.kind_traits.features),
            {field.encode_name for field in msgspec.structs.fields(kind)},
        )
        for kind in nodes.KINDS
    }


def test_leaf_codecs():
    tables = {"`codec`": ("codecs",), "Extended `codec`": ("codecs", "extended_codecs")}
    tables |= {"Jaxpr `codec`": ("codecs", "jaxprs"), "Exported `codec`": ("codecs", "exported")}
    tables |= {"Behaviour `codec`": ("codecs", "extended_behaviour")}
    listed = {
        name: (tuple(fields), used)
        for heading, used in tables.items()
        for (name,), fields, _ in rows("Leaf codecs", heading)
    }
    assert listed == {
        name: (leaf_codecs.FIELDS[name], record.traits.features)
        for name, record in leaf_codecs.RECORDS.items()
    }


def test_codecs_that_may_lie_on_a_cycle():
    (listed,) = re.findall(r"\*\*Y2\*\*.* other than (.*)", SPEC)
    assert set(re.findall(r"`(\w+)`", listed)) == {
        name for name, record in leaf_codecs.RECORDS.items() if record.traits.on_cycle == "allowed"
    }


def test_pandas_types():
    table = rows("Leaf codecs", "pandas `type`")
    assert {name: parts for names, parts, _ in table for name in names} == {
        name: list(inspect.signature(form.make).parameters)[1:]
        for name, form in pandas._FORMS.items()
    }


def test_operators_and_methods():
    assert {op for row in rows("Expressions", "`op`") for op in row[0]} == {*expressions.OPERATORS}
    assert [set(names) for _, names in rows("Expressions", "Receiver")] == [
        expressions.ARRAY_ATTRIBUTES,
        expressions.ARRAY_METHODS,
        expressions.INDEX_UPDATE_METHODS,
        expressions.DICT_METHODS,
    ]
