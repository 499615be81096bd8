import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from pyjaxckpt._inspect.statistics import BINS, Statistics


def measure(*runs):
    found = Statistics(runs[0].dtype.name)
    for run in runs:
        found.add(run)
    return found


def test_agrees_with_numpy():
    values = np.random.default_rng(0).normal(1000, 2, 200_000).astype(np.float32)
    values[-1] = 1100
    found, wide = measure(values), values.astype(np.float64)
    assert (found.low, found.high) == (values.min(), 1100)
    assert (found.mean, found.std) == pytest.approx((wide.mean(), wide.std()), rel=1e-12)
    edges = (found.first + np.arange(len(found.histogram) + 1)) * 2.0**found.exponent
    assert found.histogram == np.histogram(wide, edges)[0].tolist()
    assert BINS // 2 <= len(found.histogram) <= BINS


def test_integers_get_a_bin_each_and_complex_numbers_go_by_magnitude():
    assert measure(np.array([3, 3, 5])).histogram == [2, 0, 1]
    assert measure(np.array([3 + 4j], np.complex64)).mean == 5


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.lists(st.floats(), min_size=1, max_size=5), min_size=1, max_size=5))
def test_any_floats_in_any_order(runs):
    found = measure(*map(np.array, runs))
    values = [value for run in runs for value in run]
    finite = list(filter(math.isfinite, values))
    assert (found.nan, found.inf) == (sum(map(math.isnan, values)), sum(map(math.isinf, values)))
    assert found.count == sum(found.histogram) == len(finite)
    assert found.zeros == finite.count(0)
    if finite:
        mean = float(sum(map(Fraction, finite)) / len(finite))
        assert abs(found.mean - mean) <= 1e-12 * max(map(abs, finite)) + 1e-320
        assert math.isfinite(found.std)
