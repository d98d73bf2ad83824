"""Fine-tuning word vectors, so that a query's vector is nearest to its relevant passages'."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers import Module, Parameter
from slidewise.core.training import Epochs, Settings

from ..signals.pair_batch import count_cells
from ..text.vocabulary import SPECIAL, Vocabulary, compute_norms, pack_vectors
from .lists import compute_listwise_loss

_MAX_TUNED_WORDS = 4000  # the most frequent in the data; the optimiser's update is dense
_COSINE_SCALE = 10.0


class BagList(NamedTuple):
    """The vocabulary rows of a query's tokens and of its passages' tokens."""

    query: Array
    passages: Sequence[Array]
    gains: Array


def backpropagate_normalisation(grad: Array, vectors: Array) -> Array:
    """The gradient before scaling `vectors` to unit norm: its radial component is dropped."""
    norms = compute_norms(vectors)[:, None]
    radial = np.einsum("ij,ij->i", grad, vectors)[:, None] / norms**2
    return np.asarray((grad - radial * vectors) / norms)


class VectorOffsets(Module):
    """A trainable offset for the vector of each of `rows`, which are sorted."""

    def __init__(self, vocabulary: Vocabulary, rows: Array) -> None:
        self.vocabulary, self.rows = vocabulary, rows
        self.offsets = Parameter(np.zeros((len(rows), 2 * vocabulary.packed.shape[1]), np.float32))

    @classmethod
    def for_frequent_words(cls, vocabulary: Vocabulary, lists: Sequence[BagList]) -> VectorOffsets:
        rows = np.concatenate([bag for each in lists for bag in (each.query, *each.passages)])
        rows, counts = np.unique(rows[rows >= len(SPECIAL)], return_counts=True)
        return cls(vocabulary, np.sort(rows[np.argsort(-counts, kind="stable")[:_MAX_TUNED_WORDS]]))

    def build_vocabulary(self) -> Vocabulary:
        packed = self.vocabulary.packed.copy()
        vectors = self.vocabulary.unpack_vectors(self.rows) + self.offsets.value
        packed[self.rows] = pack_vectors(vectors)
        return replace(self.vocabulary, packed=packed)


class VectorTask:
    """A listwise loss over the cosines of the weighted sums of word vectors."""

    def __init__(
        self,
        model: VectorOffsets,
        training: Sequence[BagList],
        validation: Sequence[BagList],
        settings: Settings,
    ) -> None:
        self.model, self.training, self.validation = model, training, validation
        self._epochs = Epochs(len(training), settings.batch_size, settings.seed)

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        return self._compute_loss([self.training[i] for i in self._epochs.get_rows(step)], True)

    def validate(self) -> float:
        size = self._epochs.batch_size
        starts = range(0, len(self.validation), size)
        losses = [self._compute_loss(self.validation[i : i + size], False) for i in starts]
        return float(np.mean(losses))

    def _compute_loss(self, lists: Sequence[BagList], training: bool) -> float:
        model = self.model
        bags = [each.query for each in lists] + [bag for each in lists for bag in each.passages]
        rows, columns = np.unique(np.concatenate(bags), return_inverse=True)
        texts = np.repeat(np.arange(len(bags)), [len(bag) for bag in bags])
        counts = np.sqrt(count_cells(texts, columns, len(bags), len(rows)))
        counts *= model.vocabulary.weights[rows]
        vectors = model.vocabulary.unpack_vectors(rows)
        _, tuned_columns, tuned = np.intersect1d(rows, model.rows, True, return_indices=True)
        vectors[tuned_columns] += model.offsets.value[tuned]

        sums = counts @ vectors
        queries, passages = np.split(sums / compute_norms(sums)[:, None], [len(lists)])
        sizes = np.array([len(each.passages) for each in lists])
        queries = np.repeat(queries, sizes, axis=0)
        scores = _COSINE_SCALE * np.einsum("ij,ij->i", queries, passages)
        gains = np.concatenate([each.gains for each in lists])
        loss, score_grad = compute_listwise_loss(scores, gains, sizes)
        if training:
            score_grad = _COSINE_SCALE * score_grad[:, None]
            query_grad = np.add.reduceat(score_grad * passages, np.cumsum(sizes) - sizes)
            grad = backpropagate_normalisation(np.vstack([query_grad, score_grad * queries]), sums)
            model.offsets.grad[:] = 0
            model.offsets.grad[tuned] = counts[:, tuned_columns].T @ grad
        return loss
