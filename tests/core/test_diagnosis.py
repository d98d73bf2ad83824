import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes

from slidewise.core import Classifier, Regressor
from slidewise.core.diagnosis import (
    Change,
    Evidence,
    Experiment,
    Measurement,
    Trial,
    Trouble,
    compute_shift_auc,
    diagnose,
    gather,
    run_experiments,
)
from slidewise.core.errors import DivergenceError
from slidewise.core.layers import Dense, ReLU, Sequential
from slidewise.core.losses import cross_entropy
from slidewise.core.reports.training import training_report
from slidewise.core.training import ArrayTask, Examples, History, Settings, train


def create_history(losses, validations):
    steps = len(losses)
    points = tuple(
        zip(np.linspace(0, steps, len(validations), dtype=int), validations, strict=True)
    )
    best_step = min(points, key=lambda point: point[1])[0]
    return History(
        Settings(steps=steps), steps, tuple(enumerate(losses, 1)), points, best_step, 1.0
    )


def create_trial(change, training, held_out, error=0.01):
    return Trial(change, {"option": change.name}, training, held_out, error, guess_error=0.02)


CONVERGED = create_history(np.linspace(1, 0.2, 100), [1, 0.31, 0.3])
LARGER, OPTIMISER, REGULARISED = Change.LARGER, Change.OPTIMISER, Change.MORE_REGULARISATION
RELAXED = Change.LESS_REGULARISATION


@pytest.mark.parametrize(
    ("losses", "trials", "expected", "remedy"),
    [
        ((0.6, 0.62), [(LARGER, 0.2, 0.25), (OPTIMISER, 0.6, 0.6)], "model bias", LARGER),
        ((0.6, 0.62), [(LARGER, 0.2, 0.25), (OPTIMISER, 0.3, 0.3)], "poor optimisation", OPTIMISER),
        ((0.6, 0.62), [(LARGER, 0.2, 0.9), (OPTIMISER, 0.6, 0.6)], "healthy", None),  # label noise
        ((0.6, 0.62), [(Change.SHALLOWER, 0.3, 0.3), (RELAXED, 0.1, 0.1)], "model bias", RELAXED),
        ((0.1, 0.9), [(REGULARISED, 0.4, 0.5)], "overfitting", REGULARISED),
        ((0.05, 0.5), [(REGULARISED, 0.4, 0.5)], "overfitting", None),
        ((0.05, 2.0), [(REGULARISED, 0.9, 1.0)], "no signal", None),
        ((0.05, 2.0), [(REGULARISED, 0.6, 0.97)], "overfitting", REGULARISED),
        ((1.0, 1.0), [(LARGER, 0.5, 1.3)], "no signal", None),
        ((1.0, 1.0), [(OPTIMISER, 1.0, 1.0)], "undecided", None),
        ((0.8, 0.8), [(OPTIMISER, 0.3, 0.55, 0.15)], "poor optimisation", OPTIMISER),
        ((0.3, 0.35), [(LARGER, 0.1, 0.2, 0.1)], "undecided", LARGER),
        ((0.3, 0.35), [(OPTIMISER, 0.3, 0.35), (LARGER, math.nan, None)], "undecided", LARGER),
        ((0.3, 0.35), [], "undecided", None),
        ((0.1, None), [(OPTIMISER, 0.1, None)], "undecided", None),
    ],
)
def test_trials_determine_the_diagnosis(losses, trials, expected, remedy):
    evidence = Evidence(*losses, 1.0, tuple(create_trial(*trial) for trial in trials), 0.02)
    diagnosis = diagnose(CONVERGED, evidence)
    assert diagnosis.trouble == expected
    assert diagnosis.options == ({"option": remedy.name} if remedy else {})


def test_healthy_needs_enough_held_out_items():
    evidence = Evidence(0.3, 0.3, 1.0, (create_trial(LARGER, 0.3, 0.3),), item_count=20)
    assert diagnose(CONVERGED, evidence).trouble == Trouble.HEALTHY
    assert diagnose(CONVERGED, replace(evidence, item_count=19)).trouble == Trouble.UNDECIDED


def test_two_held_out_items_cannot_show_that_a_trial_is_better():
    evidence = Evidence(0.6, 0.6, 1.0, (create_trial(LARGER, 0.2, 0.2),), item_count=10)
    assert diagnose(CONVERGED, evidence).trouble == Trouble.MODEL_BIAS
    assert diagnose(CONVERGED, replace(evidence, item_count=2)).trouble == Trouble.UNDECIDED


def test_a_gain_from_regularisation_on_a_sample_is_scaled_to_all_rows():
    evidence = Evidence(0.4, 0.5, 1.0, (create_trial(REGULARISED, 0.42, 0.43),))
    assert diagnose(CONVERGED, evidence).trouble == Trouble.OVERFITTING
    assert diagnose(CONVERGED, replace(evidence, sample_fraction=0.4)).trouble == Trouble.HEALTHY


def test_a_large_run_that_held_nothing_out_is_repeated_on_a_sample():
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    model = Classifier((), epochs=1, validation_fraction=0, diagnose=True)
    diagnosis = model.fit(x, np.hypot(*x.T) < 1).diagnosis_
    assert diagnosis.trouble == Trouble.MODEL_BIAS
    assert "a repetition on 8,000 rows" in str(diagnosis)


def test_a_remedy_is_in_the_callers_options_and_states_its_gain():
    trial = Trial(LARGER, {"hidden": (8, 4), "weight_decay": 0.5}, 0.2, 0.25, score=0.9)
    evidence = Evidence(0.6, 0.62, 1.0, (trial,), score=0.7, score_name="nDCG")
    assert diagnose(CONVERGED, evidence, flags=True).remedy == (
        "Use --hidden 8,4 --weight-decay 0.5. In its trial, that took held-out loss "
        "from 0.62 to 0.25, and nDCG from 0.700 to 0.900."
    )


def test_an_early_best_state_is_overfitting_and_a_rising_loss_is_poor_optimisation():
    overshot = create_history(np.linspace(0.8, 0.05, 100), [0.8, 1.0, 1.5])
    evidence = Evidence(0.8, 0.8, 1.0, (create_trial(OPTIMISER, 0.3, 0.6),))
    assert diagnose(overshot, evidence).trouble == Trouble.OVERFITTING
    spiking = create_history(np.linspace(9, 0.9, 100), [0.8, 5, 1.5])
    assert diagnose(spiking, evidence).trouble == Trouble.POOR_OPTIMISATION
    unstable = create_history(np.linspace(0.1, 5, 100), [0.1, 2, 5])
    assert diagnose(unstable, Evidence(0.1, 0.1, 1.0)).trouble == Trouble.POOR_OPTIMISATION


def test_noise_around_a_good_starting_model_is_healthy():
    history = create_history(np.linspace(0.1, 0.3, 100), [0.05, 0.06, 0.06])
    evidence = Evidence(0.03, 0.03, 1.0, (create_trial(OPTIMISER, 0.03, 0.03),))
    assert diagnose(history, evidence).trouble == Trouble.HEALTHY


def test_an_experiment_over_budget_is_skipped_and_a_divergent_one_is_recorded():
    def raise_divergence():
        raise DivergenceError("training diverged")

    experiments = [
        Experiment(LARGER, {}, pytest.fail, seconds=100),
        Experiment(OPTIMISER, {}, raise_divergence),
        Experiment(Change.LONGER, {}, lambda: Measurement(0.1, [0.0, 0.4])),
    ]
    evidence = run_experiments(Measurement(0.2, [0.2, 0.4]), 1.0, experiments, seconds=50)
    skipped, diverged, completed = evidence.trials
    assert skipped.is_skipped
    assert diverged.training == math.inf
    assert (completed.held_out, completed.error) == pytest.approx((0.2, 0.1))


@pytest.mark.parametrize(("rate", "expected"), [(3e-4, "poor optimisation"), (0.1, "healthy")])
def test_continuations_diagnose_a_custom_task_and_restore_its_model(digits, rate, expected):
    layer, settings = Dense(64, 10), Settings(steps=400, learning_rate=rate)
    training, held_out = (
        Examples((x / 8 - 1).astype(np.float32), y) for x, y in (digits[:2], digits[2:])
    )
    task = ArrayTask(layer, cross_entropy, training, settings, held_out)
    history = train(layer, task, settings)
    weights = layer.weight.value.copy()
    evidence = gather(
        layer,
        task,
        history,
        training_loss=lambda: task.compute_loss(training),
        held_out=history.best_validation,
        guess=2.3,
    )
    assert diagnose(history, evidence).trouble == expected
    assert (layer.weight.value == weights).all()


@pytest.mark.parametrize(
    ("expected", "parameters"),
    [
        (Trouble.MODEL_BIAS, {"hidden": (2,), "epochs": 60}),
        (
            Trouble.MODEL_BIAS,
            {"network": Sequential(Dense(64, 2), ReLU(), Dense(2, 10)), "epochs": 60},
        ),
        (Trouble.POOR_OPTIMISATION, {"learning_rate": 1e-5, "epochs": 30}),
    ],
)
def test_applying_the_remedy_improves_the_test_score(digits, expected, parameters):
    model = Classifier(diagnose=True, **parameters).fit(*digits[:2], validation=digits[2:])
    assert model.diagnosis_.trouble == expected
    before = model.score(*digits[2:])
    model.set_params(diagnose=False, **model.diagnosis_.options).fit(*digits[:2])
    assert model.score(*digits[2:]) > before + 0.1


def test_mirrored_validation_images_are_a_mismatch(digits):
    mirrored = digits[2].reshape(-1, 8, 8)[:, :, ::-1].reshape(-1, 64)
    model = Classifier(epochs=5, diagnose=True).fit(*digits[:2], validation=(mirrored, digits[3]))
    assert model.diagnosis_.trouble == Trouble.MISMATCH


def test_memorised_shuffled_labels_have_no_signal():
    x, y = load_breast_cancer(return_X_y=True)
    shuffled = np.random.default_rng(0).permutation(y)[:150]
    model = Classifier(epochs=150, diagnose=True).fit(x[:150], shuffled)
    assert model.score(x[:150], shuffled) > 0.95
    assert model.diagnosis_.trouble == Trouble.NO_SIGNAL


def test_an_unpenalised_small_table_overfits():
    x, y = load_diabetes(return_X_y=True)
    diagnosis = Regressor(epochs=400, diagnose=True).fit(x[:150], y[:150]).diagnosis_
    assert diagnosis.trouble == Trouble.OVERFITTING
    assert "cross-validated" in str(diagnosis)


@pytest.mark.parametrize("feature_count", [5, 300])
def test_the_shift_test_detects_a_change_of_mean_or_variance(feature_count):
    a, b = np.random.default_rng(0).normal(size=(2, 1000, feature_count))
    assert compute_shift_auc(a, b) < 0.55
    assert compute_shift_auc(a, b + 1) > 0.8
    assert compute_shift_auc(a, b * 3) > 0.8
    assert compute_shift_auc(a, b[:3]) is None


def test_converged_run_is_healthy_and_its_report_has_the_diagnosis_and_both_plots(digits):
    model = Classifier(epochs=20, diagnose=True).fit(*digits[:2], validation=digits[2:])
    assert model.diagnosis_.trouble == Trouble.HEALTHY
    page = training_report("<b>", model.history_, model.diagnosis_, model.reliability_)
    html = page.render_html()
    assert model.diagnosis_.summary in html
    assert html.count('src="data:image/png') == 2
    assert "<b>" not in html
