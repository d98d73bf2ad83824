"""Fitting, saving and scikit-learn's conventions. Input formats are in test_estimator_inputs."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from slidewise.core import Classifier, Regressor, sigmoid
from slidewise.core import layers as L
from slidewise.core.calibration import expected_calibration_error
from slidewise.core.errors import DivergenceError, InputError, ModelError, TrainingError
from slidewise.core.estimators import widen_network
from slidewise.core.estimators.kernel import accelerate_loss, create_perceptron_kernel
from slidewise.core.estimators.networks import build_perceptron
from slidewise.core.inference.export import to_onnx
from slidewise.core.inference.runtime import Session
from slidewise.core.losses import binary_cross_entropy, cross_entropy
from slidewise.core.training import loop

X = np.random.default_rng(0).normal(size=(300, 3))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
BOTH = pytest.mark.parametrize("kind", [Classifier, Regressor])


@BOTH
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks_pass(kind):
    results = check_estimator(kind((8,), epochs=12, learning_rate=0.05), on_fail=None)
    assert len(results) > 50
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@BOTH
def test_grid_search_over_a_pipeline(kind):
    pipeline = make_pipeline(MinMaxScaler(), kind(epochs=20))
    name = f"{kind.kind}__hidden"
    xor = (X[:, 0] * X[:, 1] > 0).astype(int)
    search = GridSearchCV(pipeline, {name: [(), (32,)]}, cv=2).fit(X, xor)
    assert search.best_params_ == {name: (32,)}


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"hidden": ()},
        {"hidden": (32, 32), "activation": "sigmoid", "batch_norm": True},
        {"optimiser": "sgd", "batch_size": None, "epochs": 60, "learning_rate": "auto"},
        {"optimiser": "adagrad", "batch_size": 1, "epochs": 1},
        {"optimiser": "muon", "hidden": 32},
    ],
)
def test_digits_are_learnt(digits, parameters):
    model = Classifier(**{"epochs": 20, **parameters}).fit(*digits[:2])
    assert model.score(*digits[2:]) > 0.92


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_a_sum_of_units_fits_a_piecewise_linear_curve(activation):
    x = np.linspace(0, 4, 200)[:, None]
    y = np.interp(x[:, 0], [0, 1, 2, 3, 4], [0, 2, 0.5, 0.5, 3])
    model = Regressor((32,), activation=activation, learning_rate=0.1, epochs=700).fit(x, y)
    assert model.score(x, y) > 0.995


def test_defaults_regularise_a_small_table_and_train_on_every_row():
    x, y = load_diabetes(return_X_y=True)
    reports = []
    model = Regressor().fit(x[:150], y[:150], progress=reports.append)
    unpenalised = Regressor(epochs=400).fit(x[:150], y[:150])
    assert model.score(x[150:], y[150:]) > 0.42 > 0.3 > unpenalised.score(x[150:], y[150:])
    assert (reports[0].phase, reports[-1].phase) == ("selection", "training")
    assert model.history_.best_validation < model.history_.first_validation
    options = {"l2": model.l2_, "validation_fraction": 0}
    assert (Regressor(**options).fit(x[:150], y[:150]).predict(x) == model.predict(x)).all()


def test_defaults_find_a_signal_that_a_strong_penalty_hides():
    x = np.random.default_rng(0).uniform(-1, 1, (700, 2))
    y = np.sin(4 * x[:, 0]) * np.sin(4 * x[:, 1]) > 0
    assert Classifier().fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.8


@pytest.mark.parametrize("row_count", [4, 12])
def test_a_linear_model_gives_w_and_b_in_the_units_of_the_data(row_count):
    x = np.linspace(10, 50, row_count)[:, None]
    model = Regressor(()).fit(x, 3 * x[:, 0] - 1)
    assert [*model.coef_, model.intercept_] == pytest.approx([3, -1], abs=1e-3)
    assert not hasattr(Regressor(epochs=1).fit(x, x), "coef_")


def test_logistic_coefficients_reproduce_the_calibrated_probabilities():
    x = np.tile(X, (4, 1)) * [1, 10, 100] + 5
    model = Classifier((), epochs=2).fit(x, np.tile(Y, 4))
    assert model.calibration_.scale > 2
    expected = model.predict_proba(x)[:, 1:]
    np.testing.assert_allclose(sigmoid(x @ model.coef_.T + model.intercept_), expected, atol=1e-4)


def test_linear_regression_is_exact_whatever_the_units():
    x = X * [1e-6, 1, 30] + [0, 0, 1.7e9]
    y = np.column_stack([X @ [1e5, 2e5, 3e5] + 1e9, np.full(len(X), 7)])
    model = Regressor((), epochs=200).fit(x, y)
    np.testing.assert_allclose(model.predict(x), y, rtol=1e-6)
    assert model.score(x, y) == pytest.approx(1)


def test_absolute_error_is_robust_to_outliers():
    y = X[:, 0] + 100 * (np.arange(len(X)) % 20 == 0)
    squared, absolute = (
        np.abs(Regressor((), loss=loss, epochs=200).fit(X, y).predict(X) - X[:, 0]).mean()
        for loss in ("squared", "absolute")
    )
    assert absolute < 0.1 < 2 < squared


@pytest.mark.parametrize("batch_size", [1, 64])
def test_sample_weights_count_in_batches_of_any_size(batch_size):
    model = Classifier((), batch_size=batch_size, learning_rate=0.03, validation_fraction=0)
    model.fit(np.zeros((100, 1)), np.arange(100) % 2, 1 + 3 * (np.arange(100) % 2))
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(("class_weight", "expected"), [("balanced", 0.5), ({1: 36}, 0.8)])
def test_class_weights_set_the_prior_and_are_saved(tmp_path, class_weight, expected):
    model = Classifier((), class_weight=class_weight, learning_rate=0.03, validation_fraction=0)
    model.fit(np.zeros((100, 1)), (np.arange(100) < 10).astype(int)).save(tmp_path / "model")
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(expected, abs=0.02)
    assert Classifier.load(tmp_path / "model").class_weight in ("balanced", {0: 1, 1: 36})
    with pytest.raises(InputError, match="class_weight has the key 'yes'"):
        Classifier(class_weight={"yes": 2}).fit(X, Y)


def test_calibration_corrects_an_underconfident_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_000, 1))
    y = rng.random(len(x)) < sigmoid(3 * x[:, 0] - 1)
    models = (Classifier((), epochs=1, calibrate=on).fit(x, y) for on in (False, True))
    raw, calibrated = (expected_calibration_error(m.predict_proba(x)[:, 1], y) for m in models)
    assert calibrated < 0.03 < 0.1 < raw


@BOTH
def test_a_seed_gives_one_model_which_saves_loads_and_exports(kind, tmp_path):
    y = np.array(["no", "yes"])[Y] if kind is Classifier else Y
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        model = kind((8,), batch_norm=True, epochs=3, seed=seed).fit(X + 5, y)
        model.save(tmp_path / name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c
    loaded = kind.load(tmp_path / "c")
    assert loaded.get_params() == model.get_params()
    assert loaded.predict(X + 5).tolist() == model.predict(X + 5).tolist()
    (scores,) = Session(to_onnx(loaded.network_, [None, 3]), 1).run(X.astype(np.float32))
    np.testing.assert_allclose(scores, model.network_.forward(X), atol=1e-4)
    loaded.export(tmp_path / "model.onnx")
    (actual,) = Session(tmp_path / "model.onnx").run(loaded.encode_features(X + 5))
    expected = model.predict_proba(X + 5) if kind is Classifier else model.predict(X + 5)[:, None]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    with pytest.raises(ModelError, match=f"is a {kind.kind} model"):
        (Regressor if kind is Classifier else Classifier).load(tmp_path / "c")


def test_without_a_seed_one_is_drawn_and_recorded():
    first, second = (Regressor(epochs=1, seed=None).fit(X, Y) for _ in range(2))
    repeated = Regressor(epochs=1, seed=first.history_.settings.seed).fit(X, Y)
    assert first.predict(X).tolist() == repeated.predict(X).tolist() != second.predict(X).tolist()


def create_convolutional_network(output_count):
    features = L.Conv(1, 8), L.ReLU(), L.MaxPool(), L.Flatten(), L.Dropout(0.1)
    return L.Sequential(*features, L.Dense(128, output_count))


def test_a_custom_network_trains_with_augmentation_and_saves_and_exports(digits, tmp_path):
    images, test_images = (x.reshape(-1, 8, 8, 1).astype(np.uint8) for x in digits[::2])
    network, maxima = create_convolutional_network(10), []

    def add_noise(batch, rng):
        maxima.append(batch.max())
        return batch + rng.normal(0, 0.5, batch.shape)

    model = Classifier(network=network, augment=add_noise, epochs=6).fit(images, digits[1])
    assert model.score(test_images, digits[3]) > 0.92
    assert maxima[0] == pytest.approx(16)  # the data's units
    assert not network.layers[0].weight.value.any()
    model.save(tmp_path / "model")
    Classifier.load(tmp_path / "model").export(tmp_path / "model.onnx")
    (actual,) = Session(tmp_path / "model.onnx").run(test_images.astype(np.float32))
    np.testing.assert_allclose(actual, model.predict_proba(test_images), atol=1e-4)
    assert widen_network(network, 2).parameters()["5.weight"].value.shape == (256, 10)
    with pytest.raises(InputError, match="network has 3 outputs, but y has 10 classes"):
        Classifier(network=create_convolutional_network(3)).fit(images, digits[1])
    with pytest.raises(InputError, match=r"does not accept rows of shape \(64,\)"):
        Classifier(network=network).fit(*digits[:2])


@pytest.mark.parametrize("widths", [[3, 4], [3, 7, 4], [3, 7, 5, 4]])
@pytest.mark.parametrize("scale", [1, 1000])
def test_the_kernel_agrees_with_the_plain_layers(widths, scale):
    plain, accelerated = (build_perceptron(widths, np.random.default_rng(0)) for _ in range(2))
    passes = [
        (plain, cross_entropy),
        (create_perceptron_kernel(accelerated), accelerate_loss(cross_entropy, 4)),
    ]
    for x in np.split(scale * X[:16].astype(np.float32), [9]):
        results = []
        for network, loss in passes:
            value, gradient = loss(network.forward(x, True), np.arange(len(x)) % 4, None)
            network.backward(gradient, False)
            results.append([value, *(p.grad for p in network.parameters().values())])
        for expected, actual in zip(*results, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5 * scale)


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_the_fast_binary_loss_agrees_with_the_plain_one(scale):
    scores, y = scale * X[:, :1].astype(np.float32), Y[:, None].astype(np.float32)
    actual = accelerate_loss(binary_cross_entropy, 1)(scores, y, None)
    for value, expected in zip(actual, binary_cross_entropy(scores, y), strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-4, atol=1e-7)


def test_ctrl_c_stops_a_fit_which_then_resumes(tmp_path, monkeypatch):
    def raise_interrupt(progress):
        if progress.step >= 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0)
    model, path = Classifier(epochs=10), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, checkpoint=path, progress=raise_interrupt)
    assert model.score(X, Y) > 0.8
    with pytest.raises(TrainingError, match="data has changed"):
        model.fit(X, 1 - Y, checkpoint=path, resume=True)
    model.fit(X, Y, checkpoint=path, resume=True)
    assert (model.predict_proba(X) == Classifier(epochs=10).fit(X, Y).predict_proba(X)).all()


@pytest.mark.parametrize("phase", ["selection", "diagnosis"])
def test_ctrl_c_in_an_auxiliary_run_leaves_a_usable_model(phase):
    def raise_interrupt(progress):
        if progress.phase == phase and progress.step >= 50:
            raise KeyboardInterrupt

    model = Classifier(diagnose=True, epochs=10 if phase == "diagnosis" else None)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, progress=raise_interrupt)
    assert model.score(X, Y) > 0.9


@BOTH
def test_divergence_is_named_and_the_earlier_fit_survives(kind):
    model = kind(epochs=5).fit(X, Y)
    expected = model.predict(X)
    with pytest.raises(DivergenceError, match=r"at step \d+.*learning rate"):
        model.set_params(learning_rate=1e6).fit(X, Y)
    assert (model.predict(X) == expected).all()


@pytest.mark.parametrize(
    "invalid",
    [
        {"hidden": (0,)},
        {"activation": "tanh"},
        {"epochs": 0},
        {"learning_rate": "fast"},
        {"optimiser": "adam"},
        {"batch_size": 0},
        {"batch_size": 1, "batch_norm": True},
        {"validation_fraction": 1},
        {"l2": -1},
        {"loss": "huber"},
        {"layers": 2},
    ],
)
def test_invalid_parameters_are_named(invalid):
    with pytest.raises(InputError, match=next(iter(invalid))):
        Regressor().set_params(**invalid).fit(X, Y)


def test_concurrent_fits_restore_the_blas_thread_count():
    with threadpool_limits(2, "blas"):
        expected = [library["num_threads"] for library in threadpool_info()]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda epochs: Regressor(epochs=epochs).fit(X, Y), [5, 20, 10]))
        assert [library["num_threads"] for library in threadpool_info()] == expected


def test_targets_of_many_classes_are_not_stored_one_hot():
    row_count, class_count = 20_000, 1000
    x, y = np.zeros((row_count, 1), np.float32), np.arange(row_count) % class_count
    tracemalloc.start()
    try:
        Classifier((), epochs=1, validation_fraction=0).fit(x, y).predict(x[:4000])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * row_count * class_count / 2
