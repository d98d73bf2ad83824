import numpy as np
import pytest

from slidewise.core import sigmoid, softmax
from slidewise.core.calibration import (
    expected_calibration_error,
    fit_calibration,
    fit_temperature,
    reliability,
)
from slidewise.core.errors import InputError


def test_recovers_a_known_distortion():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 20, 20_000)
    labels = rng.random(len(scores)) < sigmoid(0.1 * scores - 1)
    calibration = fit_calibration(scores, labels)
    assert (calibration.scale, calibration.shift) == pytest.approx((0.1, -1), rel=0.05)
    assert expected_calibration_error(sigmoid(scores), labels) > 0.15
    assert expected_calibration_error(calibration.probabilities(scores), labels) < 0.015


def test_recovers_a_known_temperature():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 6, (5000, 4))
    labels = (softmax(scores, temperature=3).cumsum(1) < rng.random((5000, 1))).sum(1)
    assert fit_temperature(scores, labels).scale == pytest.approx(1 / 3, rel=0.05)


def test_weights_set_the_base_rate():
    labels = np.arange(2000) % 2
    calibration = fit_calibration(np.zeros(2000), labels, np.where(labels, 1, 4))
    assert calibration.probabilities(0) == pytest.approx(0.2, abs=0.002)


def test_few_separable_examples_give_no_extreme_probability():
    assert 0.6 < fit_calibration([-9, -8, 8, 9], [0, 0, 1, 1]).probabilities(9) < 0.9


def test_the_order_of_scores_is_never_reversed():
    calibration = fit_calibration([1, 2, 3, 4], [1, 1, 0, 0])
    assert calibration.scale > 0
    assert calibration.probabilities(2.5) == pytest.approx(0.5)


def test_reliability_bins_have_the_expected_values():
    table = reliability([0.0, 0.05, 0.9, 1.0], [0, 1, 1, 1])
    assert table.observed.tolist() == [0.5, 1]
    assert table.error == pytest.approx((0.475 + 0.05) / 2)


@pytest.mark.parametrize(
    ("scores", "labels"), [([1, 2], [1, 1]), ([], []), ([1, np.nan], [0, 1]), ([1, 2], [0, 2])]
)
def test_unusable_examples_are_refused(scores, labels):
    with pytest.raises(InputError):
        fit_calibration(scores, labels)
