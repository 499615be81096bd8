"""What sits beside a model in a training state."""

import logging
import operator
import re
import types

import jax
import numpy as np
import pandas as pd
import pytest
from support.trips import trip

import pyjaxckpt as ckpt


@pytest.mark.parametrize("pattern", [re.compile(r"layer_(\d+)", re.I | re.M), re.compile(b"\xff+")])
def test_compiled_patterns(pattern):
    loaded = trip(pattern)
    assert (type(loaded), loaded.pattern, loaded.flags) == (
        re.Pattern,
        pattern.pattern,
        pattern.flags,
    )


def test_attrgetters():
    model = types.SimpleNamespace(step=3, head=types.SimpleNamespace(bias=0.5))
    one, two = trip(trip([operator.attrgetter("step"), operator.attrgetter("head.bias", "step")]))
    assert (one(model), two(model)) == (3, (0.5, 3))


def test_an_attrgetter_of_a_special_attribute_is_refused():
    with pytest.raises(ckpt.UnsupportedError, match="cannot save getter"):
        ckpt.dumps({"getter": operator.attrgetter("f.__globals__")})


@pytest.mark.parametrize("name", ["training.metrics", None])
def test_loggers_come_back_by_name(name):
    assert trip(logging.getLogger(name)) is logging.getLogger(name)


MASKED = {
    "some": np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0]),
    "no mask": np.ma.array([[1, 2]], np.int8),
    "none masked": np.ma.array([1, 2], mask=[0, 0]),
    "hard": np.ma.array([1, 2], mask=[1, 0], fill_value=-1, hard_mask=True),
    "scalar": np.ma.array(1.5, mask=True),
    "empty": np.ma.array(np.zeros((0, 2)), mask=np.zeros((0, 2), bool)),
}


@pytest.mark.parametrize("live", MASKED.values(), ids=MASKED)
def test_masked_arrays(live):
    loaded = trip(live)
    assert type(loaded) is np.ma.MaskedArray
    np.testing.assert_array_equal(loaded.data, live.data, strict=True)
    np.testing.assert_array_equal(loaded.mask, live.mask, strict=True)
    assert (loaded.fill_value, loaded.hardmask) == (live.fill_value, live.hardmask)


def test_the_masked_constant():
    assert trip(np.ma.masked) is np.ma.masked


class Quantity(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)


def test_an_array_subclass_keeps_its_attributes():
    live = np.arange(3, dtype=np.int16).view(Quantity)
    live.unit = "m"
    loaded = trip(live, trust=[Quantity])
    assert (type(loaded), loaded.dtype, loaded.tolist()) == (Quantity, np.int16, [0, 1, 2])
    assert loaded.unit == loaded[1:].unit == "m"


@pytest.mark.parametrize("shape", [(), (2, 3), (0,)])
def test_float0_gradients(shape):
    loaded = trip(np.zeros(shape, jax.dtypes.float0))
    assert (type(loaded), loaded.dtype, loaded.shape) == (np.ndarray, jax.dtypes.float0, shape)


INDEXES = {
    "range": pd.RangeIndex(10, 40, 10, name="step"),
    "repeated": pd.Index([3, 3, 1]),
    "text": pd.Index(["a", "b", "c"]),
    "days": pd.date_range("2020-01-01", periods=3),
    "zoned": pd.date_range("2020-01-01", periods=3, freq="h", tz="UTC"),
    "durations": pd.to_timedelta([1, 2, 4], unit="s"),
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "intervals": pd.interval_range(0, 3, closed="left"),
    "categories": pd.CategoricalIndex(["b", "a", "b"]),
    "levels": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["run", None]),
}
COLUMNS = {
    "float32": np.float32([0.5, np.nan, -np.inf]),
    "int64": np.int64([2**62 + 1, 0, -1]),
    "bool": [True, False, True],
    "text": ["a", None, "é"],
    "string": pd.array(["a", None, ""], "string"),
    "objects": np.array([1, "a", (2, None)], object),
    "nullable int": pd.array([1, None, 3], "Int16"),
    "nullable bool": pd.array([True, None, False], "boolean"),
    "ordered": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
    "times": pd.to_datetime(["2020-01-01", None, "1960-05-06"]),
}
STRICT = {"check_exact": True, "check_index_type": True}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_frames_with_each_index(index):
    live = pd.DataFrame(np.arange(9.0).reshape(3, 3), index, index)
    loaded = trip(live)
    pd.testing.assert_frame_equal(loaded, live, check_column_type=True, **STRICT)


@pytest.mark.parametrize("column", COLUMNS)
def test_series_of_each_type(column):
    live = pd.Series(COLUMNS[column], INDEXES["text"], name=column)
    pd.testing.assert_series_equal(trip(live), live, **STRICT)


@pytest.mark.parametrize("rows", [3, 0])
def test_a_frame_of_mixed_columns(rows):
    live = pd.DataFrame(COLUMNS).head(rows)
    live.attrs["run"] = 7
    loaded = trip(live)
    pd.testing.assert_frame_equal(loaded, live, **STRICT)
    assert loaded.attrs == {"run": 7}


def test_a_loaded_frame_can_be_written_to():
    loaded = trip(pd.DataFrame({"loss": [1.0, 2.0]}))
    loaded.loc[0, "loss"] = 5.0
    assert loaded["loss"].tolist() == [5, 2]
