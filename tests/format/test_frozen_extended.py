"""Files that use `extended_objects` and `extended_codecs`. They are never regenerated."""

import logging
import re

import jax
import numpy as np
import pytest
from support import frozen_extended_values as values, frozen_files

import pyjaxckpt as ckpt

FROZEN = frozen_files.ROOT / "format-1-extended"
FILES = sorted(FROZEN.iterdir())


def load(name):
    return ckpt.load(FROZEN / f"{name}.jaxckpt", trust=[values])


@pytest.mark.core
def test_the_files_are_as_they_were_released():
    expected = "eba9e7f201f5752851a5e07aaa35e88bcfd05c76cfb854131ad26b5d841a58c9"
    assert frozen_files.digest_of(FROZEN) == expected


@pytest.mark.core
def test_the_files_are_valid_and_use_both_features():
    for path in FILES:
        ckpt.verify(path)
    used = {feature for path in FILES for feature in ckpt.info(path).features}
    assert used >= {"extended_codecs", "extended_objects"}


@pytest.mark.core
def test_state_hooks():
    got = load("objects")
    assert vars(got["by_name"]) == {"size": 3, "squares": [0, 1, 4]}
    assert (got["versioned"].version, got["versioned"].weight.tolist()) == (2, [0, 1, 2])
    assert list(ckpt.load_arrays(FROZEN / "objects.jaxckpt")) == ["versioned.weight"]


@pytest.mark.core
def test_holders_overrides_and_derived_classes():
    got = load("objects")
    assert got["default"] is values.Net.DEFAULT
    assert got["overriding"].act(-1) == 1
    assert type(got["derived"]) is values.Sized[5]


@pytest.mark.core
def test_a_lambda_shares_a_cell_with_a_closure():
    advance, count = load("objects")["counter"]
    advance()
    assert count() == 3


@pytest.mark.core
def test_a_changed_global_is_noticed(monkeypatch):
    monkeypatch.setattr(values, "RATE", 4)
    with pytest.warns(ckpt.CheckpointWarning, match="RATE was 3, and is 4"):
        load("objects")


@pytest.mark.core
def test_standard_codecs():
    got = load("codecs")
    assert got["pattern"] == re.compile("a+", re.IGNORECASE)
    assert got["logger"] is logging.getLogger("frozen.values")
    assert got["attrgetter"](values.Options(7)) == 7
    assert (got["cached"](-2), got["cached"].cache_parameters()["maxsize"]) == (2, 8)
    assert got["weak"]() is got["target"] and got["target"] == values.Options(1)


@pytest.mark.core
def test_array_codecs():
    got = load("codecs")
    assert (got["float0"].dtype, got["float0"].shape) == (jax.dtypes.float0, (2, 3))
    masked, tagged = got["masked"], got["tagged"]
    assert (masked.data.tolist(), masked.filled().tolist()) == ([1, 2], [1, -1])
    assert (type(tagged), tagged.tolist(), tagged.unit) == (values.Tagged, [0, 1], "m")


def test_a_pandas_frame():
    import pandas  # here, since the core tests of this file run without it

    pandas.testing.assert_frame_equal(load("frame"), values.frame())


def test_a_lifted_linen_module():
    module = load("lifted")
    assert type(module).__name__ == type(values.lifted()).__name__
    variables = {"params": {"kernel": np.array([[2.0, 3.0]], "float32")}}
    assert module.apply(variables, np.ones(1, "float32")).tolist() == [2, 3]
