"""All that a file holds is loaded, reported or refused."""

import collections
import functools
import io

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import pyjaxckpt as ckpt


def into(saved, like, **options):
    return ckpt.load_into(io.BytesIO(ckpt.dumps(saved)), like, **options)


def test_missing_extra_and_the_report():
    saved = {"body": np.ones(2), "old": [np.ones(1), 3], "step": 7}
    like = {"body": np.zeros(2), "new": np.zeros(1), "step": 0}
    for options, problem in [
        ({"missing": "keep"}, "extra: old.0"),
        ({"extra": "ignore"}, "missing: new"),
    ]:
        with pytest.raises(ckpt.MismatchError, match=problem):
            into(saved, like, **options)
    reports = []
    got = into(saved, like, missing="keep", extra="ignore", report=reports.append)
    assert (got["body"].tolist(), got["new"] is like["new"], got["step"]) == ([1, 1], True, 7)
    assert reports == [ckpt.LoadReport(("body", "step"), ("new",), ("old.0", "old.1"))]
    assert "Kept 1 of the template's:\n  - new" in str(reports[0])


def test_lenient_options_still_refuse_a_wrong_shape_and_a_useless_file():
    lenient = {"missing": "keep", "extra": "ignore"}
    with pytest.raises(ckpt.MismatchError, match="reshaped: w"):
        into({"w": np.ones(2)}, {"w": np.ones(3)}, **lenient)
    with pytest.raises(
        ckpt.MismatchError, match="fills nothing. The template has w, and the file has m.w"
    ):
        into({"m": {"w": np.ones(2)}, "p": 0.1}, {"w": np.ones(2), "p": 0.5}, **lenient)
    with pytest.raises(ValueError, match="missing is"):
        into(1, 1, missing="ignore")


def test_skip_takes_patterns_from_both_sides():
    saved = {"l": [{"w": np.ones(1), "old": np.ones(1)}]}
    like = {"l": [{"w": np.zeros(1), "new": np.zeros(1)}]}
    assert into(saved, like, skip=["**.old", "l.*.new"])["l"][0]["w"] == 1


class Schedule:
    def __init__(self, count):
        self.count = count

    def __call__(self):
        return self.count


def test_an_object_that_can_be_called_is_filled_like_any_other():
    assert into([Schedule(500)], [Schedule(0)])[0]() == 500


@pytest.mark.parametrize("in_template", [{}, {"x": None}, {"x": abs}])
@pytest.mark.parametrize(
    "value", [3, np.random.default_rng(1), collections.deque([1]), {1, 2}, np.array(["a"])]
)
def test_whatever_only_the_file_has_is_extra(value, in_template):
    with pytest.raises(ckpt.MismatchError, match="extra: x"):
        into({"w": np.ones(2), "x": value}, {"w": np.zeros(2), **in_template})


def test_arrays_in_functions_are_loaded_and_other_settings_are_reported():
    def tree(value):
        return {
            "f": functools.partial(jnp.add, jnp.full(1, value)),
            "l": eqx.nn.LayerNorm(2, eps=value),
        }

    with pytest.warns(ckpt.CheckpointWarning, match="l.eps is 2.0 in the template, and 1.0"):
        assert into(tree(1.0), tree(2.0))["f"](0).tolist() == [1]
    reports = []
    into(tree(1.0), tree(2.0), report=reports.append)
    assert (reports[0].kept, reports[0].ignored) == (("l.eps",), ())


class Pair(nnx.Module):
    def __init__(self, first, second=None):
        self.a = nnx.Linear(2, 2, rngs=nnx.Rngs(first))
        self.b = self.a if second is None else nnx.Linear(2, 2, rngs=nnx.Rngs(second))


def test_a_tied_template_stays_tied_or_is_refused():
    ckpt.save_arrays("once.safetensors", Pair(0))
    ckpt.save_arrays("twice.safetensors", Pair(0, 0))
    ckpt.save("equal", Pair(0, 0))
    ckpt.save("tied", Pair(0))
    for name in ("once.safetensors", "twice.safetensors", "equal", "tied"):
        got = ckpt.load_into(name, Pair(1))
        assert got.a is got.b and (got.a.kernel[...] == Pair(0).a.kernel[...]).all()
    with pytest.raises(ckpt.MismatchError, match="tied: b.kernel .it is a.kernel in the template"):
        into(Pair(0, 5), Pair(1))


def test_a_template_with_a_cycle_is_filled_by_name():
    def family(value):
        parent, child = Schedule(np.full(1, value)), Schedule(np.full(2, value))
        parent.child, child.parent = child, parent
        return parent

    ckpt.save_arrays("f.npz", family(1.0))
    got = ckpt.load_into("f.npz", family(0.0))
    assert (got.child.parent is got, got.child.count.tolist()) == (True, [1, 1])


def test_a_format_of_arrays_leaves_scalars_alone_and_gives_keys_back():
    def tree(seed):
        return {"key": jax.random.key(seed, impl="rbg"), "dropout": eqx.nn.Dropout(seed / 10)}

    ckpt.save_arrays("f.safetensors", tree(1))
    got = ckpt.load_into("f.safetensors", tree(2))
    assert (got["key"] == tree(1)["key"], got["dropout"].p) == (True, 0.2)


def test_training_the_result_leaves_what_was_kept_of_the_template_alone():
    like = Pair(1, 2)
    got = into(Pair(0, 0), like, skip=["b"])
    got.b.bias[...] += 1
    assert (like.b.bias[...].tolist(), got.b.kernel[...] is like.b.kernel[...]) == ([0, 0], True)


@pytest.mark.parametrize("options", [{}, {"missing": "keep", "extra": "ignore"}])
def test_a_forgotten_select_is_named(options):
    saved, like = (nnx.Linear(2, 3, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    weights = nnx.to_pure_dict(nnx.state(saved))
    state = {"default": {"adam": {"mu": jax.tree.map(jnp.zeros_like, weights)}, "net": weights}}
    for outer in ({}, {"select": "default"}):
        with pytest.raises(ckpt.MismatchError, match=r"Pass select='default\.net'"):
            into(state, like, **options, **outer)
    filled = into(state, like, select="default.net", **options)
    np.testing.assert_array_equal(filled.kernel[...], saved.kernel[...])


def test_select_is_advised_only_where_it_works():
    with pytest.raises(ckpt.MismatchError, match="Match moved paths"):
        into({"net": {"v": np.ones(1)}}, {"w": np.zeros(1)})
    with pytest.raises(ckpt.MismatchError, match="Pass select='net'"):
        into({"net.w": np.ones(1)}, {"w": np.zeros(1)})
    assert into({"net.w": np.ones(1)}, {"w": np.zeros(1)}, select="net")["w"] == 1


@pytest.mark.parametrize("name", ["weights.npz", "weights.safetensors"])
def test_exported_arrays_of_a_function_are_loaded(tmp_path, name):
    def model(value):
        return {"w": jnp.full(2, value), "f": functools.partial(jnp.add, jnp.full(2, value))}

    ckpt.save_arrays(tmp_path / name, model(1.0))
    filled = ckpt.load_into(tmp_path / name, model(0.0))
    assert (filled["w"].tolist(), filled["f"](0).tolist()) == ([1, 1], [1, 1])
    with pytest.raises(ckpt.MismatchError, match=r"extra: f\.args\.0"):
        ckpt.load_into(tmp_path / name, {"w": jnp.zeros(2), "fn": jnp.add})


def test_state_that_has_grown_points_to_load():
    with pytest.raises(ckpt.MismatchError, match="list that has grown, use load"):
        into({"losses": [1.0, 2.0]}, {"losses": []})
