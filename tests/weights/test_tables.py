import jax.numpy as jnp
import numpy as np
import pytest

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


def numbers(*shape, start=0):
    return np.arange(start, start + np.prod(shape), dtype="f").reshape(shape)


def zeros_like(tree):
    if isinstance(tree, dict):
        return {key: zeros_like(value) for key, value in tree.items()}
    return list(map(zeros_like, tree)) if isinstance(tree, list) else np.zeros_like(tree)


def flip(source):
    return ckpt.Mapped(source, to_model=np.transpose, to_file=np.transpose)


A, B, C = (numbers(2, 3, start=start) for start in (0, 10, 20))
LAYERS = {f"h.{i}.w": numbers(2, 3, start=i) for i in range(12)}
# What the file has, what the model has, and the table between them.
CASES = {
    "renamed": ({"fc.weight": A, "b": B}, {"dense": {"w": A}, "b": B}, {"dense.w": "fc.weight"}),
    "swapped": ({"a": A, "b": B}, {"a": B, "b": A}, {"a": "b", "b": "a"}),
    "subtree": ({"m.a.w": A, "m.b": B}, {"base": {"a": {"w": A}, "b": B}}, {"base": "m"}),
    "root": ({"m.a": A, "x": B}, {"a": A, "b": B}, {"": "m", "b": "x"}),
    "inside a step": ({"h/0/w": A}, {"Dense_0": {"k": A.T}}, {"Dense_{i}.k": flip("h/{i}/w")}),
    "flat keys": ({"h.0.w": A}, {"l.0": A}, {"l.{i}": "h.{i}.w"}),
    "stacked": (LAYERS, {"w": np.stack([w.T for w in LAYERS.values()])}, {"w": flip("h.{i}.w")}),
    "stacked subtree": (LAYERS, {"l": {"w": np.stack([*LAYERS.values()])}}, {"l": "h.{i}"}),
    "two axes": (
        {"0.0": A, "0.1": B, "1.0": C, "1.1": A + 1},
        {"w": np.array([[A, B], [C, A + 1]])},
        {"w": "{layer}.{expert}"},
    ),
    "unstacked": ({"w": np.stack([A, B])}, {"l": [A.T, B.T]}, {"l.{i}": flip("w")}),
    "fused": (
        {"q": A, "k": B},
        {"qk": np.concatenate([A, B])},
        {
            "qk": ckpt.Mapped(
                ["q", "k"], to_model=lambda *x: np.concatenate(x), to_file=lambda x: np.split(x, 2)
            )
        },
    ),
    "split": (
        {"qk": np.concatenate([A, B])},
        {"q": A, "k": B},
        {
            "q, k": ckpt.Mapped(
                "qk", to_model=lambda x: np.split(x, 2), to_file=lambda *x: np.concatenate(x)
            )
        },
    ),
    "padded": (
        {"e": A},
        {"e": np.pad(A, ((0, 2), (0, 0)))},
        {
            "e": ckpt.Mapped(
                "e", to_model=lambda x: np.pad(x, ((0, 2), (0, 0))), to_file=lambda x: x[:-2]
            )
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_one_table_serves_both_directions(case):
    stored, model, table = CASES[case]
    np.savez("in.npz", **stored)
    ckpt.save("in.jaxckpt", stored)
    for name in ("in.npz", "in.jaxckpt"):
        np.testing.assert_equal(ckpt.load_into(name, zeros_like(model), paths=table), model)
    ckpt.save_arrays("out.safetensors", model, paths=table)
    np.testing.assert_equal(ckpt.load_arrays("out.safetensors"), stored)


def fail(values):
    raise RuntimeError("no")


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"typo.{i}": "h.{i}.w"}, r"match nothing in the model:\n  - 'typo.{i}'"),
        ({"w": "h.0.x"}, r"'w' .* matches nothing in the file, which has no h.0.x. It has h.0.w"),
        ({"w": "h.0.w", "{any}": "h.1.w"}, r"'w' .* and the rule '{any}' both cover w"),
        ({"s": "h.{i}.w"}, r"'s' .* gap in its stack: there is no h.2.w"),
        ({"s": "late.{i}"}, r"'s' .* gap in its stack: there is no late.0"),
        ({"s": "odd.{i}"}, r"'s' .* cannot stack odd.0 .* with odd.1"),
        ({"w": ["h.0.w"]}, r"'w' must give a name or a Mapped"),
        ({"*": "h.0.w"}, r"Write {name} for one step"),
        ({"w": ckpt.Mapped(["h.0.w", "h.1.w"])}, r"'w' .* has no to_model"),
        (
            {"w": ckpt.Mapped(["h.0.w", "x"], to_model=np.add)},
            r"'w' .* needs x, which the file lacks",
        ),
        (
            {"w": flip("h.0.w")},
            r"'w' .* gave float32\[3, 2\] from h.0.w .* w needs float32\[2, 3\]",
        ),
        ({"w": ckpt.Mapped("h.0.w", to_model=np.float64)}, r"'w' .* gave float64.*dtype="),
        (
            {"w": ckpt.Mapped("h.0.w", to_model=fail)},
            r"'w' .* failed in to_model.*RuntimeError: no",
        ),
        ({"w": ckpt.Mapped("h.0.w", to_model=lambda x: None)}, r"'w' .* got 0 arrays"),
        ({"s": "h.0.w"}, r"reshaped: s"),
    ],
)
def test_errors_on_the_way_in_name_the_rule(table, problem):
    np.savez("f.npz", **{"h.0.w": A, "h.1.w": A, "h.3.w": A, "late.1": A, "odd.0": A, "odd.1": A.T})
    like = {"w": np.zeros((2, 3), "f"), "s": np.zeros((3, 2, 3), "f")}
    with pytest.raises((ckpt.MismatchError, TypeError), match=problem):
        ckpt.load_into("f.npz", like, paths=table, missing="keep", extra="ignore")


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"a": ckpt.Mapped("x", to_model=np.transpose)}, r"'a' .* has no to_file"),
        ({"a": "b"}, r"'a' .* would both be written as b"),
        ({"a": "x", "b": "x"}, r"'b' .* a and b would both be written as x"),
        ({"c": "x"}, r"match nothing in the model:\n  - 'c'"),
        ({"l.{i}": "x"}, r"gap in its stack: there is no l.1"),
        (
            {"a": ckpt.Mapped(["x", "y"], to_file=np.transpose)},
            r"got 1 arrays from to_file, and needs 2",
        ),
    ],
)
def test_errors_on_the_way_out_name_the_rule_and_write_nothing(table, problem, tmp_path):
    with pytest.raises(ckpt.MismatchError, match=problem):
        ckpt.save_arrays("f.npz", {"a": A, "b": B, "l": {0: C, 2: C + 1}}, paths=table)
    assert not list(tmp_path.iterdir())


def test_a_table_may_cover_more_than_is_selected_or_loaded():
    table = {"body": flip("fc"), "head": flip("out")}
    ckpt.save_arrays("body.npz", {"body": A, "head": B}, paths=table, select="body")
    assert list(np.load("body.npz")) == ["fc"]
    ckpt.save_arrays("all.npz", {"body": A, "head": B}, paths=table)
    reports, like = [], {"body": 0 * A, "head": np.zeros(7)}
    got = ckpt.load_into("all.npz", like, paths=table, skip=["head"], report=reports.append)
    np.testing.assert_equal(got, {"body": A, "head": np.zeros(7)})
    assert reports == [ckpt.LoadReport(("body",), ("head",), ("out",))]


def test_layers_that_no_path_takes_are_extra():
    np.savez("f.npz", w=np.stack([A, B, C]))
    with pytest.raises(ckpt.MismatchError, match=r"extra: w\[2\]"):
        ckpt.load_into("f.npz", [0 * A, 0 * A], paths={"{i}": "w"})


def test_a_tied_array_is_written_once_unless_rules_name_both_paths():
    tied = {"embed": A, "head": A}
    for table, names in [
        (None, ["embed"]),
        ({"head": "h"}, ["h"]),
        ({"embed": "e", "head": "h"}, ["e", "h"]),
    ]:
        ckpt.save_arrays("f.npz", tied, paths=table)
        assert list(np.load("f.npz")) == names


def test_scalars_follow_a_renamed_subtree_and_casts_follow_the_function():
    ckpt.save("f", {"model": {"fc": {"w": A, "count": 3}}})
    like = {"base": {"w": jnp.zeros((3, 2)), "count": 0}}
    table = {"base": "fc", "base.w": flip("fc.w")}
    got = ckpt.load_into("f", like, select="model", paths=table, dtype=jnp.bfloat16)["base"]
    assert (got["count"], got["w"].dtype, got["w"].tolist()) == (3, jnp.bfloat16, A.T.tolist())


def test_a_function_cannot_change_the_live_model():
    def double(values):
        values *= 2
        return values

    model = {"w": A.copy()}
    ckpt.save_arrays("f.npz", model, paths={"w": ckpt.Mapped("w", to_file=double)})
    np.testing.assert_equal((model["w"], np.load("f.npz")["w"]), (A, 2 * A))


def test_what_is_skipped_by_its_name_in_the_file_is_hidden_from_rules():
    np.savez("f.npz", **{"h.0": A, "h.1": B, "h.2": C})
    got = ckpt.load_into("f.npz", {"l": [0 * A] * 3}, paths={"l": "h"}, skip=["h.1"])
    np.testing.assert_equal(got["l"], [A, 0 * A, C])
    got = ckpt.load_into(
        "f.npz", {"l": np.zeros((2, 2, 3), "f")}, paths={"l": "h.{i}"}, skip=["h.2"]
    )
    np.testing.assert_equal(got["l"], np.stack([A, B]))


@pytest.mark.parametrize("rule", ["h.{i}.w", ckpt.Mapped("h.{i}.w", to_model=np.copy)])
def test_a_stack_closes_up_around_skipped_layers(rule):
    np.savez("f.npz", **LAYERS)
    like, skip = {"w": np.zeros((9, 2, 3), "f")}, ["h.0", "h.3", "h.10"]
    got = ckpt.load_into("f.npz", like, paths={"w": rule}, skip=skip)
    kept = [LAYERS[f"h.{i}.w"] for i in (1, 2, 4, 5, 6, 7, 8, 9, 11)]
    np.testing.assert_equal(got["w"], np.stack(kept))
    np.savez("gap.npz", **{name: w for name, w in LAYERS.items() if name != "h.5.w"})
    with pytest.raises(ckpt.MismatchError, match=r"there is no h\.5\.w"):
        ckpt.load_into("gap.npz", like, paths={"w": rule}, skip=skip)


@pytest.mark.parametrize("rule", ["misspelt", ckpt.Mapped("log_scale", to_model=np.exp)])
def test_a_rule_that_cannot_fill_its_scalar_is_an_error(rule):
    np.savez("f.npz", w=A, log_scale=np.float32(2))
    like = {"w": 0 * A, "scale": 1.0}
    assert ckpt.load_into("f.npz", like, paths={"scale": "log_scale"})["scale"] == 2
    with pytest.raises(ckpt.MismatchError, match="'scale' of `paths` fills nothing"):
        ckpt.load_into("f.npz", like, paths={"scale": rule}, extra="ignore")


def test_a_function_that_gives_floats_for_integers_is_told_to_cast_them():
    np.savez("f.npz", w=A)
    with pytest.raises(ckpt.MismatchError, match="Cast it in to_model"):
        ckpt.load_into("f.npz", {"w": np.zeros((3, 2), "int8")}, paths={"w": flip("w")})
