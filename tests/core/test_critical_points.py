import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.critical_points import (
    Kind,
    classify_point,
    escape_saddle,
    extreme_eigenpairs,
    hessian_vector_product,
    taylor_estimate,
)
from slidewise.core.layers import BatchNorm, Dense, Layer, Parameter, Sequential, Sigmoid
from slidewise.core.losses import mean_squared_error
from slidewise.core.training import ArrayTask, Examples, Settings, flat_weights, objective_of, train


def compute_product_loss(w):
    """(1 - w1 * w2)^2: a saddle at 0, and a valley of minima along w1 * w2 = 1."""
    miss = 1 - w[0] * w[1]
    return miss**2, -2 * miss * w[::-1]


def create_quadratic(hessian):
    return lambda w: (w @ hessian @ w / 2, hessian @ w)


class TwoWeights(Layer):
    def __init__(self):
        self.w = Parameter(np.zeros(2))

    def gradient(self, step, rng):
        loss, self.w.grad[:] = compute_product_loss(self.w.value)
        return loss

    def validate(self):
        return compute_product_loss(self.w.value)[0]


def test_descent_stays_at_the_saddle_and_the_eigenvector_step_leaves_it():
    settings = Settings(optimiser="sgd", learning_rate=0.05, steps=200)
    stuck, freed = TwoWeights(), TwoWeights()
    assert train(stuck, stuck, settings).losses[-1][1] == 1
    assert stuck.w.value.tolist() == [0, 0]

    history = train(freed, freed, settings.updated(escape_saddles=True))
    assert history.escapes == (20,)
    assert freed.w.value.prod() == pytest.approx(1, abs=1e-4)


def test_product_loss_has_a_saddle_point():
    actual = classify_point(compute_product_loss, [0, 0])
    assert actual.kind == Kind.SADDLE
    assert (actual.lowest.value, actual.highest.value) == pytest.approx((-2, 2))
    w1, w2 = escape_saddle(compute_product_loss, [0, 0])
    assert w1 == pytest.approx(w2)
    assert compute_product_loss(np.array([w1, w2]))[0] <= 0.25 + 1e-9


@pytest.mark.parametrize(
    ("curvatures", "point", "kind"),
    [
        ([1, 2, 3], [0, 0, 0], Kind.MINIMUM),
        ([2, 2, 2], [0, 0, 0], Kind.MINIMUM),
        ([-1, -2, -3], [0, 0, 0], Kind.MAXIMUM),
        ([-1, 0, 3], [0, 0, 0], Kind.SADDLE),
        ([0, 2, 3], [0, 0, 0], Kind.FLAT),
        ([0, 0, 0], [0, 0, 0], Kind.FLAT),
        ([1, 2, 3], [1, 0, 0], Kind.NOT_CRITICAL),
    ],
)
def test_each_kind_of_critical_point_is_classified(curvatures, point, kind):
    assert classify_point(create_quadratic(np.diag(curvatures)), point).kind == kind


def test_minimum_has_no_direction_of_negative_curvature():
    assert escape_saddle(create_quadratic(np.eye(2)), [0, 0]) is None


@given(st.integers(1, 8), st.integers(0, 1000))
def test_eigenvalues_match_those_of_the_formed_hessian(size, seed):
    half = np.random.default_rng(seed).integers(-2, 3, (size, size))
    lowest, highest = extreme_eigenpairs(create_quadratic(half + half.T), np.zeros(size))
    expected = np.linalg.eigvalsh(half + half.T)[[0, -1]]
    np.testing.assert_allclose([lowest.value, highest.value], expected, atol=1e-6)


def test_eigenvalues_are_found_without_forming_a_large_hessian():
    curvatures = np.linspace(0, 1, 100_000)
    curvatures[[7, 11]] = -1, 3
    lowest, highest = extreme_eigenpairs(
        lambda w: (curvatures @ w**2 / 2, curvatures * w), np.zeros(100_000), iterations=15
    )
    assert (lowest.value, highest.value) == pytest.approx((-1, 3))
    assert np.abs([lowest.vector[7], highest.vector[11]]) == pytest.approx(1)


def test_taylor_estimate_of_a_network_has_third_order_error():
    rng = np.random.default_rng(0)
    network = Sequential(Dense(3, 4, rng), BatchNorm(4), Sigmoid(), Dense(4, 1, rng))
    network.astype(np.float64)
    data = Examples(rng.normal(size=(30, 3)), rng.normal(size=30))
    objective = objective_of(network, ArrayTask(network, mean_squared_error, data, Settings()))
    before = {name: array.tolist() for name, array in network.state().items()}
    w = flat_weights(network)
    u, v = rng.normal(size=(2, len(w)))
    far, near = (
        taylor_estimate(objective, w, h * v) - objective(w + h * v)[0] for h in (2e-3, 1e-3)
    )
    assert far / near == pytest.approx(8, rel=0.05)
    symmetric = v @ hessian_vector_product(objective, w, u)
    assert u @ hessian_vector_product(objective, w, v) == pytest.approx(symmetric)
    assert before == {name: array.tolist() for name, array in network.state().items()}
