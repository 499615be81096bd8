"""The text form loses nothing, and takes text as people and editors leave it."""

import collections
import io
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import pyjaxckpt as ckpt
from pyjaxckpt._format import dtypes
from pyjaxckpt._io import checkpoint, text_form
from pyjaxckpt._storage.locate import locate
from pyjaxckpt._storage.streams import BytesPlace, StreamPlace

pytestmark = pytest.mark.core

Point = collections.namedtuple("Point", "x y")


def to_text(data, **options):
    pieces = []
    checkpoint.read(
        BytesPlace(data), lambda opened: text_form.to_text(opened, pieces.extend, **options)
    )
    return b"".join(pieces)


def from_text(form, level=None):
    stream = io.BytesIO()
    encoded = form if isinstance(form, bytes) else json.dumps(form).encode()
    text_form.from_text(encoded, StreamPlace(stream), level)
    return stream.getvalue()


def one_array(dtype, shape, **members):
    return {
        "jaxckpt": 1,
        "arrays": [{"kind": "numpy", "dtype": dtype, "shape": shape, **members}],
        "graph": {
            "root": {"node": 0},
            "nodes": [{"kind": "dict", "items": [["w", {"array": 0}]]}],
        },
    }


@pytest.fixture(scope="module")
def saved():
    shared = jnp.arange(6.0).reshape(2, 3) / 10
    tree = {
        "größe 😀": [shared, shared, jnp.asarray(2.0), jax.random.key(3)],
        (1, b"x"): Point(np.float64("nan"), np.arange(3, dtype=">i4")),
        "placed": jax.device_put(jnp.ones(2, jnp.bfloat16), jax.devices()[0]),
        "empty": np.zeros((0, 3)),
        "other": (2**80, -0.0, "\ud800\r\n", {1, 2}, range(3), jax.nn.relu),
    }
    return ckpt.dumps(tree, metadata={"note": "é\u2028", "rate": 1.0, "big": 2**70, "tiny": 1e-300})


@pytest.mark.parametrize("hex_only", [False, True])
def test_a_round_trip_gives_the_same_file(saved, hex_only):
    form = to_text(saved, hex_only=hex_only)
    assert (b'"values"' in form) != hex_only
    assert from_text(form) == saved


def test_a_step_and_its_metrics_survive():
    form = one_array("int8", [], path="w", values=[1])
    form["step"] = {"number": 0, "metrics": {"loss": "nan:7ff8000000000001"}}
    assert json.loads(to_text(from_text(form))) == form


@pytest.mark.parametrize("dtype", dtypes.ITEM_BYTES)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_bits_of_any_dtype_survive(dtype, data):
    count = data.draw(st.integers(0, 3))
    size = count * dtypes.ITEM_BYTES[dtype]
    raw = data.draw(st.binary(min_size=size, max_size=size))
    original = from_text(one_array(dtype, [count], hex=raw.hex()))
    form = to_text(original)
    assert from_text(form) == original
    assert json.loads(to_text(original, hex_only=True))["arrays"][0]["hex"] == raw.hex()


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32([0.1, 3e38, 1e-45]), [0.1, 3e38, 1e-45]),
        (np.array([0.1], jnp.bfloat16), [0.10009765625]),
        (np.array([-8, 7], jnp.int4), [-8, 7]),
        (np.array([[True], [False]]), [True, False]),
        (np.uint64([2**53 - 1]), [2**53 - 1]),
        (np.uint64([2**53]), None),
        (np.float32([-0.0]), None),
        (np.float32([np.inf]), None),
        (np.complex64([1]), None),
        (np.uint8([2]).view(bool), None),
        (np.zeros(text_form.MAX_VALUES + 1), None),
    ],
)
def test_values_are_written_only_where_any_json_library_keeps_them(array, expected):
    assert json.loads(to_text(ckpt.dumps(array)))["arrays"][0].get("values") == expected


def test_large_compressed_arrays_stream(tmp_path):
    tree = [np.arange(16 << 20, dtype="float32").reshape(4, -1), np.int8([5])]
    ckpt.save(tmp_path / "a", tree, compress=True)
    sizes = []
    with locate(tmp_path / "a.json").create() as write:

        def record(buffers):
            sizes.extend(map(len, buffers))
            write(buffers)

        checkpoint.read(locate(tmp_path / "a"), lambda opened: text_form.to_text(opened, record))
    assert max(sizes) < 8 << 20 and sum(sizes) > 128 << 20
    text_form.from_text((tmp_path / "a.json").read_bytes(), locate(tmp_path / "b"), level=1)
    assert (tmp_path / "b").stat().st_size < 32 << 20
    for before, after in zip(tree, ckpt.load(tmp_path / "b"), strict=True):
        np.testing.assert_array_equal(after, before, strict=True)


RESAVED = {
    "bom": lambda form: form.encode("utf-8-sig"),
    "utf-16": lambda form: form.encode("utf-16"),
    "utf-16-le": lambda form: form.encode("utf-16-le"),
    "utf-16-be": lambda form: ("\ufeff" + form).encode("utf-16-be"),
    "utf-32": lambda form: form.encode("utf-32"),
    "crlf": lambda form: ("\n" + form).replace("\n", "\r\n").encode(),
    "escaped": lambda form: json.dumps(json.loads(form), indent="\t").encode(),
    "sorted": lambda form: json.dumps(json.loads(form), sort_keys=True).encode(),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_resaved_text_converts_like_the_clean_form(saved, resave):
    clean = to_text(saved)
    assert json.loads(to_text(from_text(resave(clean.decode())))) == json.loads(clean)


def test_paths_follow_an_edited_key():
    form = one_array("int8", [1], path="old", hex="FF")
    assert ckpt.load_arrays(io.BytesIO(from_text(form)))["w"].tolist() == [-1]


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", 0.1, np.float32(0.1)),
        ("bfloat16", 0.1, 0.10009765625),
        ("float32", 3, 3.0),
        ("float64", -0.0, -0.0),
        ("int32", 2.0, 2),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int64", -(2**63), -(2**63)),
    ],
)
def test_values_that_fit(dtype, value, expected):
    loaded = ckpt.load_arrays(io.BytesIO(from_text(one_array(dtype, [], values=[value]))))["w"]
    assert loaded.tobytes() == np.array(expected, dtypes.numpy_dtype(dtype)).tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "advice"),
    [
        ("uint8", 256, "from 0 to 255"),
        ("uint64", -1, "from 0 to"),
        ("int4", 8, "from -8 to 7"),
        ("int32", 1.5, "an integer"),
        ("int64", 1e18, "an integer"),
        ("int64", 10**30, "an integer"),
        ("int8", True, "a number"),
        ("bool", 1, "true or false"),
        ("float16", 1e5, "within its range"),
        ("float32", 1e-60, "0.0"),
        ("float32", 16777217, "16777216.0"),
        ("float4_e2m1fn", 7, "6.0"),
        ("complex64", 1, "Use `hex`"),
    ],
)
def test_values_that_do_not_fit(dtype, value, advice):
    with pytest.raises(ckpt.FormatError, match=f"array at w .*{dtype}.*{advice}") as caught:
        from_text(one_array(dtype, [], values=[value]))
    assert caught.value.code == "array"


GOOD = one_array("int8", [1], values=[1])


@pytest.mark.parametrize(
    ("form", "code", "cause"),
    [
        (b"", "json", "empty"),
        (b'{"jaxckpt": 1,\n // note\n}', "json", "line 2.*no comments"),
        (b'{"jaxckpt": 1,\n"names": ["\xe9"]}', "json", "line 2 of the text is not valid UTF-8"),
        ('{"jaxckpt": 1}'.encode("utf-16")[:-1], "json", "UTF-16"),
        (b'{"jaxckpt": 1, "jaxckpt": 1}', "json", "twice"),
        (b"[" * 100_000, "limit", "nesting"),
        (one_array("float32", [], values=[float("nan")]), "json", "NaN"),
        ([GOOD], "magic", "jaxckpt"),
        (GOOD | {"jaxckpt": 2}, "version", "version 2"),
        (GOOD | {"jaxckpt": True}, "schema", "jaxckpt"),
        (GOOD | {"features": {}}, "schema", "features"),
        (GOOD | {"arrays": []}, "graph", "does not exist"),
        (GOOD | {"names": ["a:b"]}, "graph", "a:b"),
        (one_array("int8", [1]), "schema", "exactly one"),
        (one_array("int8", [1], hex="01", values=[1]), "schema", "exactly one"),
        (one_array("int8", [1, 1], values=[[1]]), "schema", r"values\[0\]"),
        (one_array("int8", [1], hex="0x"), "schema", "hex"),
        (one_array("int8", [2], values=[1]), "array", r"1 values, and int8\[2\] needs 2"),
        (one_array("int16", [1], hex="010"), "array", "3 hex digits"),
        (one_array("int8", [1], values=[1], weak=True), "array", "kind numpy"),
        (one_array("int8", [2**40, 2**40], hex=""), "limit", "size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_name_their_cause_and_write_nothing(tmp_path, form, code, cause):
    data = form if isinstance(form, bytes) else json.dumps(form).encode()
    with pytest.raises(ckpt.FormatError, match=cause) as caught:
        text_form.from_text(data, locate(tmp_path / "out"))
    assert caught.value.code == code
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_array_is_not_written_as_text():
    data = bytearray(from_text(GOOD))
    data[64] ^= 1
    with pytest.raises(ckpt.FormatError, match="damaged array at w"):
        to_text(data)
