from functools import partial

import numpy as np
import pytest

from slidewise.core import losses, one_hot, softmax
from slidewise.core.errors import InputError

RNG = np.random.default_rng(0)
SCORES, SOFT = RNG.normal(0, 2, (5, 4)), softmax(RNG.normal(size=(5, 4)))
LOSSES = [
    losses.cross_entropy,
    losses.binary_cross_entropy,
    losses.focal_cross_entropy,
    losses.listwise_cross_entropy,
    losses.mean_squared_error,
    losses.mean_absolute_error,
]


@pytest.mark.parametrize("weights", [None, np.array([1, 0, 2, 0.5, 3])])
@pytest.mark.parametrize(
    "loss",
    [
        *LOSSES,
        partial(losses.focal_cross_entropy, gamma=1.5, total=3),
        partial(losses.listwise_cross_entropy, mask=SOFT > 0.15),
    ],
)
def test_gradient_matches_finite_differences(loss, weights):
    nudges = 1e-6 * np.eye(SCORES.size).reshape(-1, *SCORES.shape)
    rises = [
        loss(SCORES + d, SOFT, weights)[0] - loss(SCORES - d, SOFT, weights)[0] for d in nudges
    ]
    gradient = loss(SCORES, SOFT, weights)[1]
    np.testing.assert_allclose(gradient.ravel(), np.array(rises) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_weight_counts_an_example_that_many_times(loss):
    counts = np.array([1, 0, 2, 1, 3])
    repeated = loss(SCORES.repeat(counts, 0), SOFT.repeat(counts, 0))[0]
    assert loss(SCORES, SOFT, counts)[0] == pytest.approx(repeated)
    nothing, gradient = loss(SCORES, SOFT, np.zeros(5))
    assert nothing == 0
    assert not gradient.any()


@pytest.mark.parametrize("loss", LOSSES)
def test_huge_float32_scores_stay_finite_and_float32(loss):
    value, gradient = loss((SCORES * 1e4).astype(np.float32), SOFT, np.ones(5))
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()
    assert gradient.dtype == np.float32


def test_losses_match_known_values():
    scores, label = np.array([[3.0, 1.0, 0.2]]), np.array([0])
    assert losses.cross_entropy(scores, label)[0] == pytest.approx(-np.log(0.8360188))
    assert losses.cross_entropy(scores, one_hot(label, 3))[0] == pytest.approx(-np.log(0.8360188))
    assert losses.binary_cross_entropy(np.zeros(2), np.ones(2))[0] == pytest.approx(np.log(2))
    assert losses.focal_cross_entropy(np.zeros(2), np.ones(2))[0] == pytest.approx(np.log(2) / 4)
    assert losses.mean_squared_error(np.array([1.0, 3.0]), np.zeros(2))[0] == 5
    assert losses.mean_absolute_error(np.array([1.0, -3.0]), np.zeros(2))[0] == 2


def test_a_column_of_scores_pairs_with_a_vector_of_targets():
    loss, gradient = losses.mean_squared_error(np.arange(3.0)[:, None], np.arange(3.0))
    assert (loss, gradient.shape) == (0, (3, 1))
    with pytest.raises(InputError, match="shape"):
        losses.mean_squared_error(np.zeros((3, 2)), np.zeros((2, 3)))


def test_padding_and_lists_without_gain_have_no_gradient():
    scores = np.array([[1.0, 0.0, 99.0], [5.0, 1.0, 2.0], [1.0, 1.0, 1.0]], np.float32)
    gains = np.array([[3, 1, 7], [0, 0, 0], [1, 1, 1]])
    mask = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0]], bool)
    loss, gradient = losses.listwise_cross_entropy(scores, gains, mask=mask)
    assert loss == pytest.approx(losses.cross_entropy(scores[:1, :2], np.array([[0.75, 0.25]]))[0])
    assert np.flatnonzero(gradient).tolist() == [0, 1]


@pytest.mark.parametrize("convert", [list, np.array])
def test_integers_and_lists_give_the_float_result(convert):
    actual = losses.cross_entropy(convert([[3, 1, 0]]), convert([[0.5, 0.5, 0]]), convert([2]))
    assert actual[0] == pytest.approx(1.170, abs=1e-3)
    actual = losses.binary_cross_entropy(convert([2]), convert([0.5]))
    assert actual[0] == pytest.approx(1.127, abs=1e-3)
    for loss in (
        losses.focal_cross_entropy,
        losses.listwise_cross_entropy,
        losses.mean_squared_error,
        losses.mean_absolute_error,
    ):
        value, gradient = loss(convert([[3, 1]]), convert([[0.25, 0.75]]), convert([2]))
        expected = loss(np.array([[3.0, 1.0]]), np.array([[0.25, 0.75]]))
        assert (value, gradient.tolist()) == (expected[0], expected[1].tolist())
