"""What differs between classification and regression: the targets, the loss and the score."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..calibration import Calibration, Reliability, fit_calibration, fit_temperature, reliability
from ..errors import InputError
from ..losses import (
    Loss,
    binary_cross_entropy,
    compute_binary_losses,
    cross_entropy,
    mean_absolute_error,
    mean_squared_error,
)
from ..probability import log_softmax, softmax
from ..training import Examples
from .inputs import read_labels, read_numbers

# Below these counts of held-out rows, a calibration would mostly fit noise.
_MIN_CALIBRATION_ROWS, _MIN_CALIBRATION_CLASS_ROWS = 100, 10
_REGRESSION_LOSSES: dict[str, Loss] = {
    "squared": mean_squared_error,
    "absolute": mean_absolute_error,
}

type Targets = ClassTargets | NumericTargets


@dataclass
class ClassTargets:
    """Class indices. Two classes have one sigmoid output, unless a custom network has two."""

    score_name: ClassVar[str] = "accuracy"
    classes: Array
    output_count: int
    calibration: Calibration = field(default_factory=Calibration)
    reliability: Reliability | None = None
    is_calibrated: bool = True

    @classmethod
    def fit(cls, labels: Array, weights: Array | None) -> Self:
        classes = np.unique(labels)
        if len(present := classes if weights is None else np.unique(labels[weights > 0])) < 2:
            raise InputError(f"y holds one class only ({present[0]}); add examples of another")
        return cls(classes, 1 if len(classes) == 2 else len(classes))

    @property
    def loss(self) -> Loss:
        return binary_cross_entropy if self.output_count == 1 else cross_entropy

    def set_output_count(self, count: int) -> None:
        if count not in (self.output_count, len(self.classes)):
            raise InputError(f"network has {count} outputs, but y has {len(self.classes)} classes")
        self.output_count = count

    def get_output_affine(self) -> tuple[Array, Array]:
        """The scale and shift from the network's outputs to logits."""
        return np.array([self.calibration.scale]), np.array([self.calibration.shift])

    def encode(self, y: ArrayLike, row_count: int) -> Array:
        labels = read_labels(y, row_count)
        if not (is_known := np.isin(labels, self.classes)).all():
            raise InputError(f"the validation class {labels[~is_known][0]} is not in y")
        indices = np.searchsorted(self.classes, labels)
        return indices[:, None].astype(np.float32) if self.output_count == 1 else indices

    def get_strata(self, y: Array) -> Array:
        return y.ravel().astype(np.intp)

    def compute_constant_scores(self, data: Examples) -> Array:
        """The best outputs that ignore the features, smoothed by half a row for each class."""
        weights = None if data.weights is None else data.weights / data.weights.mean()
        logits = np.log(np.bincount(self.get_strata(data.y), weights, len(self.classes)) + 0.5)
        return np.diff(logits) if self.output_count == 1 else np.asarray(logits)

    def compute_row_losses(self, scores: Array, y: Array) -> Array:
        if self.output_count == 1:
            return compute_binary_losses(scores, y).ravel()
        return -np.take_along_axis(log_softmax(scores), y[:, None], 1).ravel()

    def compute_score(self, scores: Array, data: Examples) -> float:
        predicted = scores[:, 0] > 0 if self.output_count == 1 else scores.argmax(axis=1)
        return float(np.average(predicted == self.get_strata(data.y), weights=data.weights))

    def compute_probabilities(self, scores: Array) -> Array:
        logits = self.calibration.logits(scores)
        if self.output_count == 1:  # a sigmoid is a softmax whose other score is 0
            logits = np.column_stack([np.zeros(len(logits)), logits])
        return softmax(logits)

    def calibrate(self, scores: Array, held_out: Examples) -> None:
        """Measure the reliability of held-out scores, after fitting a calibration if enabled."""
        actual, weights = self.get_strata(held_out.y), held_out.weights
        if self.is_calibrated and len(actual) >= _MIN_CALIBRATION_ROWS:
            if self.output_count > 1:
                self.calibration = fit_temperature(scores, actual, weights)
            elif np.bincount(actual, minlength=2).min() >= _MIN_CALIBRATION_CLASS_ROWS:
                self.calibration = fit_calibration(scores, actual, weights)
        p = self.compute_probabilities(scores)
        # With two classes, assess the probability of the second; with more, of the likeliest.
        assessed = np.ones_like(actual) if len(self.classes) == 2 else p.argmax(axis=1)
        self.reliability = reliability(p[np.arange(len(p)), assessed], assessed == actual, weights)

    def to_json(self) -> dict[str, Any]:
        kind, classes = self.classes.dtype.kind, self.classes.tolist()
        if kind not in "biufU":  # Latin-1 maps each byte to one character
            classes = [c.decode("latin-1") if kind == "S" else str(c) for c in classes]
        calibration = asdict(self.calibration)
        return {"classes": classes, "calibration": calibration, "are_bytes": kind == "S"}

    @classmethod
    def from_json(cls, values: dict[str, Any], output_count: int) -> Self:
        classes = [c.encode("latin-1") if values.get("are_bytes") else c for c in values["classes"]]
        if len(classes) != max(output_count, 2):
            raise ValueError(f"{len(classes)} classes for {output_count} outputs")
        scale, shift = (float(values["calibration"][key]) for key in ("scale", "shift"))
        return cls(np.array(classes), output_count, Calibration(scale, shift))


@dataclass
class NumericTargets:
    """Standardised numbers, so losses are in units of the targets' standard deviation."""

    score_name: ClassVar[str] = "R²"
    mean: Array  # in the shape of one row of y
    deviation: Array
    loss_name: str

    @classmethod
    def fit(cls, y: ArrayLike, row_count: int, weights: Array | None, loss_name: str) -> Self:
        if loss_name not in _REGRESSION_LOSSES:
            raise InputError(f"loss must be {' or '.join(_REGRESSION_LOSSES)}, got {loss_name!r}")
        values = read_numbers(y, row_count, "y")
        mean = np.asarray(np.average(values, 0, weights))
        return cls(mean, np.sqrt(np.average((values - mean) ** 2, 0, weights)), loss_name)

    @property
    def loss(self) -> Loss:
        return _REGRESSION_LOSSES[self.loss_name]

    @property
    def output_count(self) -> int:
        return self.mean.size

    def set_output_count(self, count: int) -> None:
        if count != self.output_count:
            raise InputError(f"network has {count} outputs, but y has {self.output_count} columns")

    def get_output_affine(self) -> tuple[Array, Array]:
        """The scale and shift from the network's outputs to predictions."""
        return np.ravel(self.deviation), np.ravel(self.mean)

    def encode(self, y: ArrayLike, row_count: int) -> Array:
        values = read_numbers(y, row_count, "y").reshape(row_count, -1)
        if values.shape[1] != self.output_count:
            raise InputError(f"y has {values.shape[1]} columns, expected {self.output_count}")
        unit = np.where(self.deviation > 0, self.deviation, 1).ravel()
        return np.asarray((values - self.mean.ravel()) / unit, np.float32)

    def decode(self, scores: Array) -> Array:
        return np.asarray(scores.reshape(-1, *self.mean.shape) * self.deviation + self.mean)

    def get_strata(self, y: Array) -> Array:
        return np.zeros(len(y), np.intp)

    def compute_constant_scores(self, data: Examples) -> Array:
        """The best outputs that ignore the features."""
        if self.loss_name == "absolute":
            return np.asarray(np.median(data.y, axis=0))
        return np.asarray(np.average(data.y, 0, data.weights))

    def compute_row_losses(self, scores: Array, y: Array) -> Array:
        return np.asarray((np.abs(scores - y) ** (2 if self.loss_name == "squared" else 1)).mean(1))

    def compute_score(self, scores: Array, data: Examples) -> float:
        """R², averaged over the outputs."""
        y, weights = data.y.astype(np.float64), data.weights
        scores = scores * (self.deviation > 0).ravel()  # `decode` reproduces a constant exactly
        error = np.average((y - scores) ** 2, 0, weights)
        variance = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
        return float(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0).mean())

    def to_json(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "deviation": self.deviation.tolist()}
