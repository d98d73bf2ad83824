"""Regression: a linear model, or a network with one on top."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..training import Examples
from .estimator import Estimator
from .inputs import read_weights
from .targets import NumericTargets


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(Estimator[NumericTargets]):
    """Predicts a number, or a row of them. `hidden=()` is linear regression.

    Targets are standardised for training, so losses are in units of their standard deviation.
    """

    kind: ClassVar[str] = "regressor"
    loss: str = "squared"  # or "absolute", which is less sensitive to outliers

    def predict(self, x: Any) -> Array:
        """Predictions, shaped like the `y` that was fitted."""
        scores = np.concatenate(list(self._iterate_scores(x)))
        return self._targets.decode(scores)

    def score(self, x: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R^2, averaged over the outputs: 1 is perfect, and 0 is as good as the mean."""
        scores = np.concatenate(list(self._iterate_scores(x)))
        actual = self._targets.encode(y, len(scores))
        weights = read_weights(sample_weight, len(scores))
        return self._targets.compute_score(scores, Examples(scores, actual, weights))

    def _compute_linear_terms(self) -> tuple[Array, Array]:
        weight, bias = super()._compute_linear_terms()
        return (weight, bias) if self._targets.mean.ndim else (weight[0], bias[0])

    def _fit_targets(
        self, y: ArrayLike, row_count: int, weights: Array | None
    ) -> tuple[NumericTargets, Array | None]:
        return NumericTargets.fit(y, row_count, weights, self.loss), weights

    def _load_targets(self, values: dict[str, Any], output_count: int) -> NumericTargets:
        mean, deviation = (np.array(values[key], np.float64) for key in ("mean", "deviation"))
        targets = NumericTargets(mean, deviation.reshape(mean.shape), self.loss)
        targets.set_output_count(output_count)
        return targets
