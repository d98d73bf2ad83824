"""Training a site classifier on lists of candidates."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from slidewise.core.arrays import Array
from slidewise.core.layers import Module, Parameter
from slidewise.core.losses import listwise_cross_entropy
from slidewise.core.training import Epochs, Settings

from ...scoring.classifier import PairClassifier
from ...search.querying.site_model import COLUMNS

_OFFSET_RATE_SCALE = 8  # an offset's prior is about this much wider than a signal's


class CandidateLists(NamedTuple):
    """Each query's candidates, padded to one length."""

    values: Array  # (queries, candidates, COLUMNS)
    gains: Array  # (queries, candidates), from 0 to 1
    mask: Array  # False on padding, and where the gain is unknown

    @classmethod
    def stack(cls, lists: Sequence[tuple[Array, Array, Array]]) -> Self:
        """From each query's values, gains and mask."""
        return cls(*map(pad_rows, zip(*lists, strict=True)))


class SiteTask(Module):
    """A softmax loss over each list.

    `prior_precision` pulls every weight back to its starting value, as a Gaussian prior does, so
    that a few queries cannot undo what the classifier has learnt. `offsets` are added to the
    logits. `features` has a row for each element of `lists.mask`; their weights are learnt too,
    under a standard normal prior.
    """

    def __init__(
        self,
        classifier: PairClassifier,
        lists: CandidateLists,
        settings: Settings,
        prior_precision: float,
        offsets: Array | None = None,
        features: csr_array | None = None,
    ) -> None:
        columns = [COLUMNS.index(name) for name in classifier.signals]
        self.classifier, self._lists = classifier, lists._replace(values=lists.values[..., columns])
        self._offsets = np.zeros_like(lists.gains) if offsets is None else offsets
        self._features = csr_array((lists.mask.size, 1)) if features is None else features
        weights = np.zeros(self._features.shape[1], np.float32)
        self.feature_weights = Parameter(weights, rate_scale=_OFFSET_RATE_SCALE)
        self._epochs = Epochs(len(lists.gains), settings.batch_size, settings.seed)
        self._prior_precision = prior_precision
        self._start = {name: p.value.copy() for name, p in classifier.parameters().items()}

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        rows, query_count = self._epochs.get_rows(step), len(self._lists.gains)
        values, gains, mask = (array[rows] for array in self._lists)
        features = self._features[(rows[:, None] * mask.shape[1] + np.arange(mask.shape[1]))[mask]]
        logits, weights = self._offsets[rows], self.feature_weights
        logits[mask] += self.classifier.forward(values[mask], True) + features @ weights.value
        # A list whose gains are only stray clicks counts for little.
        list_weights = np.minimum(gains.sum(axis=1), 1)
        loss, gradient = listwise_cross_entropy(logits, gains, list_weights, mask=mask)
        gradient = gradient[mask] * list_weights.mean()
        self.classifier.backward(gradient)
        weights.grad[:] = features.T @ gradient + weights.value / query_count
        prior_weight = self._prior_precision / query_count
        for name, parameter in self.classifier.parameters().items():
            parameter.grad += prior_weight * (parameter.value - self._start[name])
        return loss

    def validate(self) -> None:
        return None


def pad_rows(arrays: Sequence[Array]) -> Array:
    """Stack arrays of different lengths, padded with zeros."""
    shape = len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]
    stacked: Array = np.zeros(shape, np.bool_ if arrays[0].dtype == np.bool_ else np.float32)
    for row, array in enumerate(arrays):
        stacked[row, : len(array)] = array
    return stacked
