"""The classifiers' task: call each pair relevant or not, and order the pages of each query."""

from collections.abc import Mapping, Sequence

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.calibration import fit_calibration
from slidewise.core.layers import Module, Parameter
from slidewise.core.training import Epochs, Settings

from ..scoring.classifier import PairClassifier
from ..scoring.model import LEXICAL
from .lists import QueryGroups, compute_ndcg, compute_pair_loss

# 1 / variance of a weight around its starting value: a new linear weight, and a trained one
_NEW_PRECISION, _TRAINED_PRECISION = 2.0, 8.0
_NDCG_PENALTY = 20.0  # validation loss for each unit of nDCG lost


class ClassifierStages(Module):
    """A model's classifiers, over rows whose columns are named by `columns`.

    Every stage scores the English rows, and the lexical classifier the others.
    """

    def __init__(self, classifiers: Mapping[str, PairClassifier], columns: Sequence[str]) -> None:
        self.classifiers = dict(classifiers)
        self.stages = [stage for stage in classifiers if stage != LEXICAL]
        self._columns = {
            stage: np.array([columns.index(name) for name in classifier.signals])
            for stage, classifier in classifiers.items()
        }

    def children(self) -> dict[str, Module]:
        return dict(self.classifiers)

    def forward(self, groups: QueryGroups, stage: str = "", training: bool = False) -> Array:
        """The logits of `stage`, by default the last."""
        logits = np.zeros(len(groups.x), groups.x.dtype)
        for name, rows in self._split_rows(groups, stage):
            x = groups.x[rows].take(self._columns[name], axis=1)
            logits[rows] = self.classifiers[name].forward(x, training)
        return logits

    def backward(self, groups: QueryGroups, stage: str, gradient: Array) -> None:
        for name, rows in self._split_rows(groups, stage):
            self.classifiers[name].backward(gradient[rows])

    def calibrate(self, groups: QueryGroups) -> None:
        """Fit each classifier's probabilities to its rows, if those hold both classes."""
        for stage in self.stages:
            logits = self.forward(groups, stage)
            for name, rows in self._split_rows(groups, stage):
                labels, weights = groups.relevant[rows], groups.weights[rows]
                if 0 < weights @ labels < weights.sum():
                    fitted = fit_calibration(logits[rows], labels, weights)
                    self.classifiers[name].calibrate(fitted.scale, fitted.shift)

    def balance_flag(self, groups: QueryGroups) -> None:
        """Shift the logits until as many pairs are flagged as are relevant.

        Precision then equals recall. No order changes.
        """
        is_counted = groups.weights > 0
        for stage in self.stages:
            logits = np.sort(self.forward(groups, stage)[is_counted])[::-1]
            count = round(float(groups.relevant[is_counted].sum()))
            if 0 < count < len(logits):
                shift = -float(logits[count - 1 : count + 1].mean())
                names = [stage, LEXICAL] if stage == self.stages[-1] else [stage]
                for name in self.classifiers.keys() & names:
                    self.classifiers[name].calibrate(1, shift)

    def _split_rows(self, groups: QueryGroups, stage: str) -> list[tuple[str, Array | slice]]:
        stage = stage or self.stages[-1]
        if LEXICAL not in self.classifiers:
            return [(stage, slice(None))]
        return [(stage, ~groups.is_lexical), (LEXICAL, groups.is_lexical)]


class RankingTask:
    """Trains all of a model's stages together. A batch is of whole queries.

    The linear weights are pulled back toward their starting values, as by a Gaussian prior. With
    `is_warm_start`, the pull is stronger on every weight that is already trained, and replaces
    weight decay there. It fades as queries are added, so a few cannot undo what a model has learnt.
    """

    def __init__(
        self,
        model: ClassifierStages,
        training: QueryGroups,
        validation: QueryGroups | None,
        settings: Settings,
        is_warm_start: bool = False,
    ) -> None:
        self.model, self.training, self.validation = model, training, validation
        self._priors: list[tuple[Parameter, Array, Array | float]] = []  # mean and precision
        for classifier in model.classifiers.values():
            weight, layers = classifier.linear.weight, classifier.get_network_layers()
            is_trained = is_warm_start & (weight.value != 0)
            precisions = np.where(is_trained, _TRAINED_PRECISION, _NEW_PRECISION)
            self._priors.append((weight, weight.value.copy(), precisions))
            if is_warm_start and layers and layers[-1].weight.value.any():
                for parameter in (p for layer in layers for p in (layer.weight, layer.bias)):
                    parameter.decays = False
                    self._priors.append((parameter, parameter.value.copy(), _TRAINED_PRECISION))
        self._epochs = Epochs(len(training.sizes), settings.batch_size, settings.seed)
        self._initial_ndcg = self.compute_ndcg(validation) if validation else 0.0

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        batch = self.training.select_queries(self._epochs.get_rows(step))
        for stage in self.model.stages:
            losses, gradient = compute_pair_loss(self.model.forward(batch, stage, True), batch)
            self.model.backward(batch, stage, gradient)
        for parameter, mean, precision in self._priors:
            parameter.grad += precision / len(self.training.sizes) * (parameter.value - mean)
        return float(losses.mean())

    def validate(self) -> float | None:
        """The validation loss, plus a penalty for ranking worse than at the start."""
        if not self.validation:
            return None
        deficit = max(self._initial_ndcg - self.compute_ndcg(self.validation), 0)
        return float(self.compute_losses(self.validation).mean()) + _NDCG_PENALTY * deficit

    def compute_losses(self, groups: QueryGroups) -> Array:
        return compute_pair_loss(self.model.forward(groups), groups)[0]

    def compute_ndcg(self, groups: QueryGroups) -> float:
        return float(compute_ndcg(self.model.forward(groups), groups.gains, groups.sizes).mean())
