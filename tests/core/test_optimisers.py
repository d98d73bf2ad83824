import numpy as np
import pytest

from slidewise.core.layers import Parameter
from slidewise.core.optimisers import OPTIMISERS, SGD, Adagrad, AdamW, Muon
from slidewise.core.schedules import DECAYS, rate_factor


def compute_updates(kind, gradients, **options):
    weight = Parameter(np.zeros(len(gradients[0])))
    optimiser, path = kind([weight], **options), [weight.value.copy()]
    for gradient in gradients:
        weight.grad[...] = gradient
        optimiser.step(0.1)
        path.append(weight.value.copy())
    return np.diff(path, axis=0)


def test_momentum_continues_after_the_gradient_vanishes():
    np.testing.assert_allclose(
        compute_updates(SGD, [[1], [0], [1]], momentum=0.5).T, [[-0.1, -0.05, -0.125]]
    )


def test_adagrad_adapts_each_rate_and_has_no_momentum():
    expected = [[-0.1, -0.1], [-0.08, -0.1 / np.sqrt(2)], [0, 0]]
    np.testing.assert_allclose(compute_updates(Adagrad, [[3, 500], [4, 500], [0, 0]]), expected)


def test_adamw_moves_by_the_rate_under_a_steady_gradient_of_any_size():
    np.testing.assert_allclose(
        compute_updates(AdamW, [[0.01, -900]] * 4), [[-0.1, 0.1]] * 4, rtol=1e-5
    )


def test_muon_orthogonalises_matrix_updates_and_uses_adamw_for_vectors():
    matrix = Parameter(np.zeros((16, 25)))
    matrix.grad[...] = np.eye(16, 25) * np.geomspace(1, 50, 25)
    Muon([matrix]).step(1.0)
    assert (np.abs(-np.diag(matrix.value) - 1) < 0.35).all()
    gradients = [[1, -2], [3, 5]]
    np.testing.assert_allclose(compute_updates(Muon, gradients), compute_updates(AdamW, gradients))


def test_clipping_scales_only_gradients_above_the_max_norm():
    steps = compute_updates(SGD, [[30, 40], [0.3, 0.4]], momentum=0, clip=1)
    np.testing.assert_allclose(steps, [[-0.06, -0.08], [-0.03, -0.04]])


@pytest.mark.parametrize("kind", OPTIMISERS.values())
def test_weight_decay_skips_biases_and_reaches_every_weight(kind):
    weights, bias = Parameter(np.ones((300, 300)).T), Parameter(np.ones(3), decays=False)
    kind([weights, bias], weight_decay=1.0).step(0.1)
    np.testing.assert_allclose(weights.value, 0.9)
    assert (bias.value == 1).all()


def test_a_dead_units_momentum_never_becomes_denormal():
    weight = Parameter(np.ones(1, np.float32))
    optimiser = AdamW([weight])
    for step in range(1000):
        weight.grad[...] = step == 0
        optimiser.step(0.01)
        assert not 0 < optimiser.slots.min() < np.finfo(np.float32).tiny


@pytest.mark.parametrize("decay", DECAYS)
def test_learning_rate_warms_up_then_decays_and_is_never_zero(decay):
    rates = np.array([rate_factor(step, 100, decay, warmup=0.1) for step in range(100)])
    assert rates.min() > 0
    assert rates[10] == rate_factor(0, 1, decay, warmup=0.9) == 1
    assert (np.diff(rates[:11]) > 0).all()
    assert (np.diff(rates[10:]) <= 0).all()
    assert rates[-1] < 0.02 or decay == "constant"


def test_sgd_equals_classical_momentum_at_a_constant_rate():
    parameter, weight, movement = Parameter(np.ones(1)), 1.0, 0.0
    optimiser = OPTIMISERS["sgd"]([parameter], momentum=0.8)
    for _ in range(20):
        parameter.grad[...] = 2 * parameter.value
        optimiser.step(0.1)
        movement = 0.8 * movement - 0.1 * 2 * weight
        weight += movement
    assert parameter.value[0] == pytest.approx(weight)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_l2_converges_to_the_ridge_solution(name):
    weight, bias = Parameter(np.zeros(1)), Parameter(np.zeros(1), decays=False)
    optimiser = OPTIMISERS[name]([weight, bias], l2=3)
    for rate in np.linspace(0.2, 0, 400):
        weight.grad[...], bias.grad[...] = weight.value - 1, bias.value - 1
        optimiser.step(rate)
    assert [weight.value[0], bias.value[0]] == pytest.approx([0.25, 1], abs=0.01)
