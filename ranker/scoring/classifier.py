"""The pair classifier: named signals in, the logit that the page is relevant out."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers import Dense, Layer, ReLU, Sequential, Standardise

RELEVANCE_THRESHOLD = 0.5  # the probability from which a page is flagged as relevant
_MAX_DEVIATIONS = 12.0  # an outlier must not swamp every other signal


class PairClassifier(Layer):
    """Wx + b over standardised signals, plus a ReLU network beside it if there are `hidden` sizes.

    A signal that is NaN counts as its mean.
    """

    arguments = ("signals", "hidden")

    def __init__(
        self,
        signals: Sequence[str],
        hidden: Sequence[int] = (),
        rng: np.random.Generator | None = None,
    ) -> None:
        self.signals, self.hidden = list(signals), list(hidden)
        self.standardise = Standardise(len(signals))
        self.linear = Dense(len(signals), 1)
        self.linear.weight.decays = False  # it holds what an earlier training learnt
        layers: list[Layer] = []
        sizes = [len(signals), *hidden]
        for inputs, outputs in pairwise(sizes):
            layers += [Dense(inputs, outputs, rng), ReLU()]
        # The last layer starts at zero, so adding the network changes nothing until it is trained.
        self.network = Sequential(*layers, Dense(sizes[-1], 1)) if hidden else None

    def forward(self, x: Array, training: bool = False) -> Array:
        z = self.standardise.forward(x).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        z[np.isnan(z)] = 0
        logits = self.linear.forward(z, training)
        if self.network is not None:
            logits += self.network.forward(z, training)
        return logits[:, 0]

    def backward(self, grad: Array, need_input: bool = True) -> Array:
        if self.network is not None:
            self.network.backward(grad[:, None], need_input=False)
        return self.linear.backward(grad[:, None], need_input=False)

    def compute_effects(self, row: Array) -> Array:
        """Each signal's contribution to this pair's logit, relative to that of mean signals.

        They are integrated gradients (Sundararajan et al.), so they sum to that difference.
        """
        z = np.nan_to_num(self.standardise.forward(row[None]))[0]
        offsets = np.clip(z, -_MAX_DEVIATIONS, _MAX_DEVIATIONS) * self.standardise.deviation
        step_count = 64 if self.hidden else 1
        # Walk from the mean to the row in small steps, moving one signal at a time.
        moved = np.tri(len(row) + 1, len(row), -1)
        fractions = (np.arange(step_count)[:, None, None] + moved) / step_count
        points = self.standardise.mean + fractions * offsets
        logits = self.forward(points.reshape(-1, len(row))).reshape(step_count, -1)
        return np.asarray(np.diff(logits, axis=1).sum(axis=0))

    def calibrate(self, scale: float, shift: float) -> None:
        """Fold a calibration, scale * logit + shift, into the last layers."""
        for layer in [self.linear, *self.get_network_layers()[-1:]]:
            layer.weight.value *= scale
            layer.bias.value *= scale
        self.linear.bias.value += shift

    def get_network_layers(self) -> list[Dense]:
        layers = self.network.layers if self.network else ()
        return [layer for layer in layers if isinstance(layer, Dense)]
