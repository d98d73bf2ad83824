"""Runs whose correct verdict follows from how each is constructed."""
# ruff: noqa: E501  (one run a line)

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import datasets

from benchmarks.core.tables import load_table
from slidewise.core import Classifier, Regressor
from slidewise.core.arrays import Array
from slidewise.core.diagnosis import Trouble

type Data = tuple[Any, Array]


@dataclass(frozen=True)
class StagedRun:
    expected: Trouble
    name: str
    estimator: type
    data: Data
    parameters: dict[str, Any] = field(default_factory=dict)
    validation: Data | None = None


class Tables:
    """Public and synthetic tables, sampled with one seed."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)

    def sample_public(self, name: str, row_count: int | None = None) -> Data:
        table = load_table(name)
        rows = self.rng.permutation(len(table.y))[:row_count]
        return table.x.iloc[rows], table.y[rows]

    def create_linear(self, row_count: int, feature_count: int, noise: float) -> Data:
        """A linear signal of variance 1, plus noise of standard deviation `noise`."""
        x, weights = (self.rng.normal(size=(n, feature_count)) for n in (row_count, 1))
        return x, x @ weights[0] / np.linalg.norm(weights) + self.rng.normal(0, noise, row_count)

    def create_moons(self, row_count: int, noise: float) -> Data:
        return datasets.make_moons(row_count, noise=noise, random_state=self.seed)

    def create_friedman(self, row_count: int, noise: float) -> Data:
        return datasets.make_friedman1(row_count, noise=noise, random_state=self.seed)

    def apply_function(self, function: Callable[[Array], Array], *shape: int) -> Data:
        x = self.rng.normal(size=shape)
        return x, function(x)

    def shuffle_labels(self, data: Data, fraction: float = 1.0) -> Data:
        x, y = data[0], data[1].copy()
        rows = self.rng.permutation(len(y))[: round(fraction * len(y))]
        y[rows] = self.rng.permutation(y[rows])
        return x, y


def binarise_targets(data: Data) -> Data:
    return data[0], data[1] > 0


def stage_mismatch(
    name: str, estimator: type, data: Data, shift: Callable[[Any, Array], Data]
) -> StagedRun:
    """Train on three quarters of the rows, and validate on the rest after `shift`."""
    (x, y), cut = data, 3 * len(data[1]) // 4
    return StagedRun(
        Trouble.MISMATCH, name, estimator, (x[:cut], y[:cut]), {}, shift(x[cut:], y[cut:])
    )


def list_development_runs(seed: int) -> Iterator[StagedRun]:
    """The runs on which the rules were developed."""
    t, c, r = Tables(seed), Classifier, Regressor
    sample = t.sample_public
    wide = {"hidden": (128, 128), "epochs": 300, "validation_fraction": 0}
    runs = {
        Trouble.HEALTHY: [
            ("diabetes, 150 rows", r, sample("diabetes", 150), {}),
            ("breast cancer, 150 rows", c, sample("breast_cancer", 150), {}),
            ("digits", c, sample("digits"), {}),
            ("digits, 20 epochs", c, sample("digits"), {"epochs": 20}),
            ("penguins", c, sample("palmerpenguins/penguins"), {}),
            ("orange juice, logistic", c, sample("ISLR/OJ"), {"hidden": ()}),
            ("house prices", r, sample("AER/HousePrices"), {}),
            ("moons, 40% of labels shuffled", c, t.shuffle_labels(t.create_moons(1000, 0.1), 0.4), {}),
            ("noisy line, linear", r, t.create_linear(100, 3, 1.0), {"hidden": ()}),
            ("Friedman, 3,000 rows", r, t.create_friedman(3000, 1.0), {}),
            ("noisy plane, 20,000 rows", c, binarise_targets(t.create_linear(20_000, 20, 1.0)), {}),
        ],
        Trouble.MODEL_BIAS: [
            ("digits, two units", c, sample("digits"), {"hidden": (2,)}),
            ("digits, 300 rows, three units", c, sample("digits", 300), {"hidden": (3,)}),
            ("circle, logistic", c, t.apply_function(lambda x: np.hypot(*x.T) < 1, 200, 2), {"hidden": ()}),
            ("moons, logistic", c, t.create_moons(300, 0.15), {"hidden": ()}),
            ("Friedman, linear", r, t.create_friedman(1000, 1.0), {"hidden": ()}),
            ("XOR, 20,000 rows, one unit", c, t.apply_function(lambda x: x[:, 0] * x[:, 1] > 0, 20_000, 8), {"hidden": (1,)}),
            ("digits, weight decay 30", c, sample("digits", 800), {"weight_decay": 30}),
        ],
        Trouble.POOR_OPTIMISATION: [
            ("digits, rate 0.00001", c, sample("digits"), {"learning_rate": 1e-5}),
            ("digits, two layers, rate 1", c, sample("digits"), {"hidden": (32, 32), "learning_rate": 1.0}),
            ("digits, six sigmoid layers, SGD", c, sample("digits", 900), {"hidden": (32,) * 6, "activation": "sigmoid", "optimiser": "sgd", "sigma": 0.1}),
            ("diabetes, 150 rows, rate 0.000001", r, sample("diabetes", 150), {"learning_rate": 1e-6, "epochs": 100}),
            ("wine, one epoch", c, sample("wine"), {"epochs": 1}),
            ("Friedman, zero initial weights", r, t.create_friedman(500, 1.0), {"sigma": 0}),
            ("breast cancer, unscaled, SGD", c, sample("breast_cancer"), {"standardise": False, "optimiser": "sgd", "learning_rate": 1e-3, "epochs": 30}),
            ("plane, 20,000 rows, rate 0.000001", r, t.create_linear(20_000, 10, 0.5), {"learning_rate": 1e-6}),
        ],
        Trouble.OVERFITTING: [
            ("diabetes, 150 rows, wide and long", r, sample("diabetes", 150), wide),
            ("diabetes, 150 rows, no penalty", r, sample("diabetes", 150), {"l2": 0}),
            ("digits, 100 rows", c, sample("digits", 100), {"epochs": 200}),
            ("cancer, 40% of labels shuffled, long", c, t.shuffle_labels(sample("breast_cancer", 400), 0.4), {"epochs": 400}),
            ("80 features, 120 rows, linear", r, t.create_linear(120, 80, 0.7), {"hidden": (), "epochs": 500}),
            ("cells, wide and long", c, sample("modeldata/cells", 600), wide | {"epochs": 60}),
        ],
        Trouble.NO_SIGNAL: [
            ("cancer, 150 rows, shuffled", c, t.shuffle_labels(sample("breast_cancer", 150)), {}),
            ("cancer, 150 rows, shuffled, memorised", c, t.shuffle_labels(sample("breast_cancer", 150)), {"epochs": 300}),
            ("digits, shuffled", c, t.shuffle_labels(sample("digits", 800)), {}),
            ("noise, 10,000 rows", r, t.shuffle_labels(t.create_linear(10_000, 10, 1.0)), {}),
        ],
    }  # fmt: skip
    for expected, arguments in runs.items():
        yield from (StagedRun(expected, *each) for each in arguments)
    yield stage_mismatch("digits, inverted", c, sample("digits"), lambda x, y: (16 - x, y))
    yield stage_mismatch(
        "cancer, 30% larger", c, sample("breast_cancer"), lambda x, y: (1.3 * x, y)
    )
    yield stage_mismatch(
        "plane, labels offset", r, t.create_linear(400, 5, 0.5), lambda x, y: (x, y + 1)
    )
    x, y = sample("ISLR/College")
    yield StagedRun(
        Trouble.HEALTHY, "colleges, validation set", c, (x[:600], y[:600]), {}, (x[600:], y[600:])
    )


def list_held_out_runs(seed: int) -> Iterator[StagedRun]:
    """Runs that were written after the rules were fixed."""
    t, c, r = Tables(seed + 100), Classifier, Regressor
    sample = t.sample_public
    long = {"epochs": 400, "validation_fraction": 0}
    blobs = datasets.make_blobs(100, 4, centers=3, cluster_std=3, random_state=t.seed)
    rings = datasets.make_circles(500, noise=0.08, factor=0.5, random_state=t.seed)
    clusters = datasets.make_classification(2000, n_informative=8, n_classes=4, random_state=t.seed)
    runs = {
        Trouble.HEALTHY: [
            ("iris", c, sample("iris"), {}),
            ("three blobs, logistic", c, blobs, {"hidden": ()}),
            ("Pima diabetes", c, sample("MASS/Pima.te"), {}),
            ("fuel economy", r, sample("ISLR/Auto"), {}),
            ("labour force, balanced weights", c, sample("carData/Mroz"), {"class_weight": "balanced"}),
            ("credit, with gaps and categories", c, sample("modeldata/credit_data"), {}),
            ("wages, SGD", r, sample("ISLR/Wage"), {"optimiser": "sgd"}),
            ("rings, two layers, 60 epochs", c, rings, {"hidden": (32, 32), "epochs": 60}),
            ("four clusters", c, clusters, {}),
            ("digits, 25% of labels shuffled", c, t.shuffle_labels(sample("digits"), 0.25), {}),
            ("plane, absolute loss, linear", r, t.create_linear(800, 12, 0.3), {"hidden": (), "loss": "absolute"}),
            ("diamonds, 20,000 rows", r, sample("ggplot2/diamonds", 20_000), {}),
        ],
        Trouble.MODEL_BIAS: [
            ("rings, one unit", c, rings, {"hidden": (1,)}),
            ("parabola, 120 rows, linear", r, t.apply_function(lambda x: x[:, 0] ** 2 + x[:, 1], 120, 3), {"hidden": ()}),
            ("concrete, linear", r, sample("modeldata/concrete"), {"hidden": ()}),
            ("four clusters, two units, 40 epochs", c, clusters, {"hidden": (2,), "epochs": 40}),
            ("digits, bottleneck of one", c, sample("digits", 1000), {"hidden": (32, 1)}),
            ("churn, logistic", c, sample("modeldata/mlc_churn"), {"hidden": ()}),
            ("sine, 15,000 rows, linear", r, t.apply_function(lambda x: np.sin(2 * x[:, 0]) + x[:, 1], 15_000, 4), {"hidden": (), "epochs": 10}),
            ("fuel economy, l2=3", r, sample("ISLR/Auto"), {"l2": 3.0}),
        ],
        Trouble.POOR_OPTIMISATION: [
            ("iris, rate 0.00002", c, sample("iris"), {"learning_rate": 2e-5}),
            ("rings, SGD at 0.0001, no momentum", c, rings, {"optimiser": "sgd", "learning_rate": 1e-4, "momentum": 0}),
            ("concrete, two full-batch steps", r, sample("modeldata/concrete"), {"batch_size": None, "epochs": 2}),
            ("four clusters, constant rate 2", c, clusters, {"learning_rate": 2.0, "decay": "constant", "epochs": 20}),
            ("fuel economy, eight tiny-weight layers", r, sample("ISLR/Auto"), {"hidden": (16,) * 8, "sigma": 0.001, "optimiser": "sgd", "epochs": 50}),
            ("wine, Adagrad at 0.0001, logistic", c, sample("wine"), {"hidden": (), "optimiser": "adagrad", "learning_rate": 1e-4}),
            ("digits, initial deviation 30", c, sample("digits", 700), {"sigma": 30, "epochs": 30}),
            ("diamonds, 12,000 rows, rate 0.000003", r, sample("ggplot2/diamonds", 12_000), {"learning_rate": 3e-6, "epochs": 10}),
        ],
        Trouble.OVERFITTING: [
            ("Pima diabetes, long", c, sample("MASS/Pima.te"), long),
            ("wages, 200 rows, two layers", r, sample("ISLR/Wage", 200), long | {"hidden": (64, 64)}),
            ("labour force, no penalty, two layers", c, sample("carData/Mroz", 300), {"hidden": (64, 64), "l2": 0}),
            ("moons, 30% shuffled, 150 rows, wide", c, t.shuffle_labels(t.create_moons(150, 0.2), 0.3), {"hidden": (96, 96), "epochs": 700}),
            ("60 features, 100 rows, logistic", c, binarise_targets(t.create_linear(100, 60, 0.5)), long | {"hidden": ()}),
            ("credit, 2,000 rows, long", c, sample("modeldata/credit_data", 2000), long | {"epochs": 120}),
        ],
        Trouble.NO_SIGNAL: [
            ("iris, shuffled", c, t.shuffle_labels(sample("iris")), {}),
            ("fuel economy, shuffled, long", r, t.shuffle_labels(sample("ISLR/Auto")), long),
            ("credit, shuffled, logistic", c, t.shuffle_labels(sample("modeldata/credit_data")), {"hidden": ()}),
            ("coin flips, 20,000 rows", c, t.apply_function(lambda x: t.rng.random(len(x)) < 0.3, 20_000, 15), {}),
        ],
    }  # fmt: skip
    for expected, arguments in runs.items():
        yield from (StagedRun(expected, *each) for each in arguments)
    mismatches = [
        ("rings, moved", c, rings, lambda x, y: (x + 0.4, y)),
        ("concrete, other units", r, sample("modeldata/concrete"), lambda x, y: (x / 2.2, y)),
        ("four clusters, columns reversed", c, clusters, lambda x, y: (x[:, ::-1], y)),
        ("wine, 44 rows, classes renamed", c, sample("wine"), lambda x, y: (x, (y + 1) % 3)),
        ("digits, noisy pixels", c, sample("digits"), lambda x, y: (x + t.rng.normal(0, 6, x.shape), y)),
    ]  # fmt: skip
    yield from (stage_mismatch(*each) for each in mismatches)
    x, y = sample("modeldata/concrete")
    yield StagedRun(
        Trouble.HEALTHY, "concrete, validation set", r, (x[:800], y[:800]), {}, (x[800:], y[800:])
    )


def list_milder_runs(seed: int) -> Iterator[StagedRun]:
    """Runs on other tables, with milder faults, and short or unvalidated runs on large tables."""
    t, c, r = Tables(seed + 200), Classifier, Regressor
    sample = t.sample_public
    unvalidated = {"validation_fraction": 0}
    plane = binarise_targets(t.create_linear(20_000, 40, 1.0))
    ring = t.apply_function(lambda x: np.hypot(x[:, 0], x[:, 1]) < 1.2, 20_000, 6)
    runs = {
        Trouble.HEALTHY: [
            ("car seats", r, sample("ISLR/Carseats"), {}),
            ("biopsy, 200 rows", c, sample("MASS/biopsy", 200), {}),
            ("election survey, logistic", c, sample("carData/BEPS"), {"hidden": ()}),
            ("earthquakes, 30 epochs", r, sample("datasets/quakes"), {"epochs": 30}),
            ("Swiss labour, Adagrad", c, sample("AER/SwissLabor"), {"optimiser": "adagrad"}),
            ("prestige, 102 rows", r, sample("carData/Prestige"), {}),
            ("plane, 20,000 rows, 10 epochs, none held out", c, plane, unvalidated | {"epochs": 10}),
            ("ring, 20,000 rows, 5 epochs", c, ring, {"epochs": 5}),
        ],
        Trouble.MODEL_BIAS: [
            ("digits, four units", c, sample("digits", 1200), {"hidden": (4,), "epochs": 80}),
            ("credit balance, l2=1", r, sample("ISLR/Credit"), {"l2": 1.0}),
            ("car classes, one unit", c, sample("ggplot2/mpg"), {"hidden": (1,)}),
            ("Friedman, 20,000 rows, two units, none held out", r, t.create_friedman(20_000, 1.0), unvalidated | {"hidden": (2,)}),
            ("ring, 20,000 rows, logistic, 3 epochs", c, ring, {"hidden": (), "epochs": 3}),
        ],
        Trouble.POOR_OPTIMISATION: [
            ("crabs, 3 epochs", c, sample("MASS/crabs"), {"epochs": 3}),
            ("car seats, rate 0.0001, 30 epochs", r, sample("ISLR/Carseats"), {"learning_rate": 1e-4, "epochs": 30}),
            ("credit balance, unscaled, 20 epochs", r, sample("ISLR/Credit"), {"standardise": False, "epochs": 20}),
            ("ring, 20,000 rows, rate 0.00003, none held out", c, ring, unvalidated | {"learning_rate": 3e-5, "epochs": 10}),
            ("ring, 20,000 rows, 20 full-batch steps", c, ring, {"batch_size": None, "epochs": 20}),
        ],
        Trouble.OVERFITTING: [
            ("election survey, 400 rows, 150 epochs", c, sample("carData/BEPS", 400), unvalidated | {"epochs": 150}),
            ("wages (1985), 200 epochs", r, sample("AER/CPS1985"), unvalidated | {"epochs": 200}),
            ("Alzheimer's markers, no penalty", c, sample("modeldata/ad_data"), {"l2": 0}),
            ("plane, 20,000 rows, two layers, none held out", c, plane, unvalidated | {"hidden": (64, 64), "epochs": 30}),
        ],
        Trouble.NO_SIGNAL: [
            ("car seats, shuffled", r, t.shuffle_labels(sample("ISLR/Carseats")), {}),
            ("biopsy, shuffled, 40 epochs", c, t.shuffle_labels(sample("MASS/biopsy")), {"epochs": 40}),
            ("plane, 20,000 rows, shuffled, 5 epochs", c, t.shuffle_labels(plane), {"epochs": 5}),
        ],
    }  # fmt: skip
    for expected, arguments in runs.items():
        yield from (StagedRun(expected, *each) for each in arguments)
    yield stage_mismatch("earthquakes, other scale", r, sample("datasets/quakes"), lambda x, y: (x, 1.1 * y))  # fmt: skip
    yield stage_mismatch("biopsy, scores raised by 2", c, sample("MASS/biopsy"), lambda x, y: (x + 2, y))  # fmt: skip
