import numpy as np
import pytest

from slidewise.core.bootstrap import compute_interval, compute_mean_interval


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(0).normal(size=400)
    interval = compute_mean_interval(values)
    assert interval.value == pytest.approx(values.mean())
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert not interval.excludes_zero
    assert compute_mean_interval(values + 1).excludes_zero


def test_resamples_with_an_undefined_statistic_are_left_out():
    interval = compute_interval(lambda counts: counts[0] or np.nan, 3)
    assert (interval.value, interval.low, interval.high) == (1, 1, 3)
    assert np.isnan(compute_mean_interval([]).value)
