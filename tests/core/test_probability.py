import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from slidewise import core
from slidewise.core.errors import InputError

SCORES = np.array([3.0, 1.0, 0.2])


@pytest.mark.parametrize(
    ("factor", "expected"),
    [
        (1, [0.8360188, 0.11314284, 0.05083836]),
        (10, [9.99999998e-01, 2.06115362e-09, 6.91440009e-13]),
        (0.1, [0.38842275, 0.31801365, 0.2935636]),
    ],
)
def test_softmax_of_known_scores(factor, expected):
    np.testing.assert_allclose(core.softmax(list(SCORES * factor)), expected, rtol=1e-7)
    np.testing.assert_allclose(core.softmax(SCORES, temperature=1 / factor), expected, rtol=1e-7)


def test_softmax_normalises_along_axis_0():
    x = np.arange(-2.0, 6.0, 0.1)
    scores = np.vstack([x, np.ones_like(x), 0.2 * np.ones_like(x)])
    curves = core.softmax(scores, axis=0)
    np.testing.assert_allclose(curves, np.exp(scores) / np.exp(scores).sum(axis=0))
    np.testing.assert_allclose(curves[:, 50], core.softmax(SCORES))
    assert (np.diff(curves[0]) > 0).all()
    assert (np.diff(curves[1:]) < 0).all()


def test_two_class_softmax_is_the_sigmoid():
    y = np.linspace(-700, 700, 201)
    pairs = np.column_stack([y + 3, np.full_like(y, 3)])
    np.testing.assert_allclose(core.softmax(pairs)[:, 0], core.sigmoid(y), rtol=1e-12)
    assert core.sigmoid(2) == pytest.approx(1 / (1 + np.exp(-2)))


@given(arrays(np.float32, array_shapes(), elements=st.floats(-1e6, 1e6, width=32)))
def test_softmax_is_a_distribution_in_the_order_of_the_scores(scores):
    p = core.softmax(scores)
    assert p.dtype == np.float32
    np.testing.assert_allclose(p.sum(axis=-1), 1, rtol=1e-5)
    assert (np.diff(np.take_along_axis(p, scores.argsort(), -1)) >= -1e-7).all()
    np.testing.assert_allclose(np.exp(core.log_softmax(scores)), p, atol=1e-6)


def test_one_hot_encodes_labels():
    assert core.one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert core.one_hot([True], 3).tolist() == [[0, 1, 0]]
    assert core.one_hot([], 3).shape == (0, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: core.one_hot([-1]),
        lambda: core.one_hot([0.5]),
        lambda: core.one_hot([3], 3),
        lambda: core.softmax([1], temperature=0),
    ],
)
def test_invalid_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()
