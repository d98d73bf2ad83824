"""Classification: a logistic classifier, or a network with one on top."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..calibration import Calibration, Reliability
from ..errors import InputError
from .estimator import Estimator
from .inputs import read_labels, read_weights
from .targets import ClassTargets


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(Estimator[ClassTargets]):
    """Predicts classes and their probabilities. `hidden=()` is the logistic classifier Wx + b.

    Two classes share one sigmoid output; more get a softmax. With `calibrate`, the probabilities
    are fitted to the held-out rows, if there are 100 or more.
    """

    kind: ClassVar[str] = "classifier"
    calibrate: bool = True
    class_weight: Mapping[Any, float] | str | None = None  # by label, or "balanced"

    @property
    def classes_(self) -> Array:
        return self._targets.classes

    @property
    def calibration_(self) -> Calibration:
        return self._targets.calibration

    @property
    def reliability_(self) -> Reliability | None:
        return self._targets.reliability

    def predict_proba(self, x: Any) -> Array:
        """Probabilities as (rows, classes), in the order of `classes_`."""
        return np.concatenate(
            [self._targets.compute_probabilities(scores) for scores in self._iterate_scores(x)]
        )

    def predict(self, x: Any) -> Array:
        """The likeliest class of each row."""
        indices = [
            self._targets.compute_probabilities(scores).argmax(axis=1)
            for scores in self._iterate_scores(x)
        ]
        return self.classes_.take(np.concatenate(indices))

    def score(self, x: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy."""
        predicted = self.predict(x)
        is_correct = predicted == read_labels(y, len(predicted))
        return float(np.average(is_correct, weights=read_weights(sample_weight, len(predicted))))

    def _fit_targets(
        self, y: ArrayLike, row_count: int, weights: Array | None
    ) -> tuple[ClassTargets, Array | None]:
        labels = read_labels(y, row_count)
        if self.class_weight is not None:
            classes, indices = np.unique(labels, return_inverse=True)
            factors = self._compute_class_weights(classes, np.bincount(indices, weights))[indices]
            weights = factors if weights is None else factors * weights
        targets = ClassTargets.fit(labels, weights)
        targets.is_calibrated = self.calibrate
        return targets, weights

    def _compute_class_weights(self, classes: Array, totals: Array) -> Array:
        if self.class_weight == "balanced":
            return np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        if not isinstance(self.class_weight, Mapping):
            raise InputError(
                f"class_weight must be 'balanced' or a dict, got {self.class_weight!r}"
            )
        labels = classes.tolist()
        # A fold of a cross-validation may lack a class, so an extra key alone is no error.
        unknown = self.class_weight.keys() - set(labels)
        if unknown and set(labels) - self.class_weight.keys():
            raise InputError(f"class_weight has the key {unknown.pop()!r}, which is not in y")
        factors = np.array([self.class_weight.get(label, 1) for label in labels], np.float64)
        if not (np.isfinite(factors) & (factors >= 0)).all() or not factors.any():
            raise InputError(
                f"class_weight must be finite and non-negative, got {factors.tolist()}"
            )
        return factors

    def _serialise_parameters(self) -> dict[str, Any]:
        parameters = super()._serialise_parameters()
        if isinstance(self.class_weight, Mapping):  # JSON keys are strings, so store it by index
            labels = self.classes_.tolist()
            parameters["class_weight"] = [self.class_weight.get(label, 1) for label in labels]
        return parameters

    def _load_targets(self, values: dict[str, Any], output_count: int) -> ClassTargets:
        targets, class_weight = ClassTargets.from_json(values, output_count), self.class_weight
        if not isinstance(class_weight, str | None):
            self.class_weight = dict(zip(targets.classes.tolist(), class_weight, strict=True))
        return targets
