import dataclasses
import enum
import tracemalloc

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from support import written_graphs as written

import pyjaxckpt as ckpt
from pyjaxckpt._format.dtypes import ITEM_BYTES
from pyjaxckpt._inspect import structure
from pyjaxckpt._io import array_source


@dataclasses.dataclass
class Old:
    size: int


@dataclasses.dataclass
class New:
    size: int


Colour = enum.Enum("Colour", "RED", module=__name__)
Light = enum.Enum("Light", "RED", module=__name__)


@pytest.fixture
def diff(cli):
    def run(old, new, *options):
        ckpt.save("old", old)
        ckpt.save("new", new, compress=True)
        result = cli("diff", "old", "new", "--json", *options)
        assert result.code == cli("diff", "old", "new", *options).code == (not result.json["same"])
        return result.json

    return run


def ring(length):
    first = last = []
    for _ in range(length - 1):
        last.append(last := [])
    last.append(first)
    return first


def test_the_same_tree_stored_another_way(diff):
    tree = {"w": np.zeros(9000), "nan": np.full(2, np.nan), "empty": np.ones((0, 2))}
    tree |= {"rest": [Old(1), {1, 2}, float("nan"), jnp.tanh, lambda x: x + 1], "ring": ring(3)}
    assert diff(tree, tree) == {"same": True, "structure": [], "arrays_compared": 3, "arrays": []}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": 1}, {"b": 1}, [("a", "removed", "1", None), ("b", "added", None, "1")]),
        ([1], [True], [("0", "changed", "1", "True")]),
        ([0.0], [-0.0], [("0", "changed", "0.0", "-0.0")]),
        ([1], (1,), [("", "changed", "list", "tuple")]),
        (Old(1), Old(2), [("size", "changed", "1", "2")]),
        (Old(1), New(1), [("", "changed", f"{__name__}:Old", f"{__name__}:New")]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, [("", "order", "a, b", "b, a")]),
        (jnp.ones(2), jnp.ones(3), [("", "changed", "float32[2]", "float32[3]")]),
        (jnp.ones(2), None, [("", "changed", "float32[2]", "None")]),
        ({Colour.RED: 1}, {Light.RED: 1}, [("[.RED][key]", "changed", "Colour.RED", "Light.RED")]),
        ([jnp.ones(2)] * 2, [jnp.ones(2), jnp.ones(2)], [("1", "sharing", "same as 0", "its own")]),
    ],
)
def test_structure(diff, old, new, expected):
    assert [tuple(entry.values()) for entry in diff(old, new)["structure"]] == expected


def test_differences_that_a_summary_would_hide(diff):
    old = ["x" * 500, b"x" * 500, 1 << 900, ring(2)]
    new = ["x" * 499 + "y", b"x" * 499 + b"y", (1 << 900) + 1, ring(3)]
    assert {entry["path"][0] for entry in diff(old, new)["structure"]} == set("0123")


def test_metadata(cli):
    ckpt.save("old", 1, metadata={"epoch": 1, "same": {"a": 1, "b": 2}})
    ckpt.save("new", 1, metadata={"same": {"b": 2, "a": 1}, "epoch": 2})
    assert cli("diff", "old", "new").out.split("\n\n")[0] == "metadata  epoch  1 -> 2"


def test_the_largest_difference_and_where_it_is(diff, cli, monkeypatch):
    monkeypatch.setattr(array_source, "CHUNK_BYTES", 400_000)
    old = np.zeros((300, 1000), np.float32)
    new = old.astype(ml_dtypes.bfloat16)
    new[0, 0], new[299, 7], new[150, 3] = 0.5, -2, np.inf
    (entry,) = diff({"w": old, "same": np.ones(2)}, {"w": new, "same": np.ones(2)})["arrays"]
    assert list(entry.values()) == ["w", 300_000, 3, 1, 2.0, [299, 7]]
    assert "[299, 7]  3 of 300,000 (1 NaN or inf)" in cli("diff", "old", "new").out


@pytest.mark.parametrize(
    ("dtype", "old", "new", "largest"),
    [
        ("int64", -(2**63), 2**63 - 1, 2**64 - 1),
        ("uint64", 2**64 - 1, 2**64 - 2, 1),
        ("int8", 127, -128, 255),
        ("complex64", 3, 4j, 5),
        ("float64", -1e308, 1e308, "inf"),
        ("float32", 0.0, -0.0, 0),
    ],
)
def test_extremes(diff, dtype, old, new, largest):
    (entry,) = diff(np.array(old, dtype), np.array(new, dtype))["arrays"]
    assert (entry["largest"], entry["differing"]) == (largest, 1)


def test_every_dtype(diff, cli):
    kinds = {n: getattr(ml_dtypes, n, None) or getattr(np, n, None) for n in ITEM_BYTES}
    kinds = {name: kind for name, kind in kinds.items() if kind}
    old = {n: np.full(3, -1 if n == "int1" else 1).astype(kind) for n, kind in kinds.items()}
    new = {n: np.full(3, 2 if "float" in n else 0).astype(kind) for n, kind in kinds.items()}
    assert {e["path"]: e["largest"] for e in diff(old, new)["arrays"]} == dict.fromkeys(kinds, 1)
    assert cli("show", "old", "--html").code == 0


def test_tolerances(diff):
    old, new = np.array([100.0, 0.0, np.nan, np.inf]), np.array([101.0, 0.001, np.nan, np.inf])
    assert diff(old, new, "--atol", "0.01")["arrays"][0]["differing"] == 1
    assert diff(old, new, "--atol", "0.01", "--rtol", "0.01")["same"]
    assert not diff(np.array(np.nan), np.array(1.0), "--atol", "9")["same"]


def test_damage_names_the_right_file(cli, tmp_path, damage):
    for name in ["old", "new"]:
        ckpt.save(name, {"w": np.ones(3)})
    damage(tmp_path / "new", "w")
    result = cli("diff", "old", "new")
    assert result.code == 1 and result.err.startswith(f"pyjaxckpt: {tmp_path / 'new'}: damaged")


def test_a_graph_that_is_too_new_is_compared_by_its_arrays(cli, tmp_path):
    for name, value in [("old", 1.0), ("new", 3.0)]:
        ckpt.save(name, {"w": np.full(2, value)})
        written.edit_manifest(tmp_path / name, written.add_unknown_graph_feature)
    assert cli("diff", "old", "old").code == 0
    assert cli("diff", "old", "new", "--json").json["arrays"][0]["largest"] == 2


def test_too_many_differences_are_said_to_be_cut_off(diff, monkeypatch):
    monkeypatch.setattr(structure, "MAX_DIFFERENCES", 5)
    kinds = [entry["kind"] for entry in diff([0] * 20, [1] * 20)["structure"]]
    assert kinds == ["changed"] * 5 + ["stopped"]


def test_arrays_are_streamed(cli):
    ckpt.save("big", np.broadcast_to(np.float64(1), (1 << 25,)), compress=True)
    tracemalloc.start()
    try:
        assert cli("diff", "big", "big").code == cli("show", "big", "--html").code == 0
        assert tracemalloc.get_traced_memory()[1] < 240 << 20  # of 2 x 256 MiB
    finally:
        tracemalloc.stop()


def test_a_directory_of_parts_equals_its_file(cli, tmp_path):
    tree = {"w": jnp.arange(1000.0)}
    ckpt.save("file", tree)
    ckpt.save("parts", tree, collective=True)
    assert (tmp_path / "parts").is_dir()
    assert cli("diff", "file", "parts")[:2] == (0, "No differences (1 array).\n")
    assert cli("verify", "parts").code == cli("show", "parts", "--html").code == 0


def test_select_narrows_the_comparison(diff):
    old = {"a": {"w": np.ones(1), "n": 1}, "b": {"w": np.ones(1)}}
    new = {"a": {"w": np.zeros(1), "n": 2}, "c": {"w": np.ones(1)}}
    found = diff(old, new, "--select", "*.w")
    assert [(d["path"], d["kind"]) for d in found["structure"]] == [
        ("b.w", "removed"),
        ("c.w", "added"),
    ]
    assert [array["path"] for array in found["arrays"]] == ["a.w"]


def test_steps_and_metrics_are_printed_as_words(cli):
    with ckpt.Manager("run") as manager:
        manager.save(100, 1, metrics={"loss": 0.5, "same": 1})
        manager.save(200, 1, metrics={"loss": 0.25, "same": 1, "new": 2})
    lines = cli("diff", manager.path(100), manager.path(200)).out.splitlines()
    assert [" ".join(line.split()) for line in lines[:4]] == [
        *("step 100 -> 200", "metric loss 0.5 -> 0.25", "metric new (none) -> 2.0", ""),
    ]
