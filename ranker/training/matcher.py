"""Training the matcher: toward a teacher's scores, and toward judgments where there are any."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.losses import binary_cross_entropy, mean_squared_error
from slidewise.core.training import Epochs, Settings

from ..signals.matcher import Matcher, MatcherInput
from ..signals.matches import Matches
from ..signals.pair_batch import PairBatch, concatenate_ranges
from ..signals.windows import Windowing, select_windows
from ..text.passages import PreparedPage
from ..text.query import Query
from ..text.statistics import TermStatistics
from .lists import compute_listwise_loss

_SCALE_WEIGHT, _LABEL_WEIGHT = 0.1, 0.5  # of the squared error and of the binary loss
_PAGES_PER_BATCH = 100
_VALIDATION_BATCH = 100


class MatcherData(NamedTuple):
    inputs: MatcherInput
    targets: Array  # (pairs,): the teacher's logits
    gains: Array  # (pairs,): the listwise loss's target is each query's gains, normalised
    labels: Array  # (pairs,): 0 or 1; NaN where there is no judgment

    def select_queries(self, queries: Array) -> MatcherData:
        counts = self.inputs.pair_counts
        rows = concatenate_ranges((np.cumsum(counts) - counts)[queries], counts[queries])
        inputs = self.inputs.select_queries(queries)
        return MatcherData(inputs, self.targets[rows], self.gains[rows], self.labels[rows])


def match_best_passages(
    groups: Iterable[tuple[Query, Sequence[PreparedPage]]],
) -> Iterator[Matches]:
    """Each query's matches in the best passage of each of its pages, a few queries at a time."""

    def match_batch() -> Matches:
        batch = PairBatch(queries, pages, page_counts, TermStatistics())
        return Matches(batch, select_windows(batch, Windowing(count=1)))

    queries: list[Query] = []
    pages: list[PreparedPage] = []
    page_counts: list[int] = []
    for query, group in groups:
        queries.append(query)
        pages += group
        page_counts.append(len(group))
        if len(pages) >= _PAGES_PER_BATCH:
            yield match_batch()
            queries, pages, page_counts = [], [], []
    if queries:
        yield match_batch()


def build_compact_input(matches: Matches) -> MatcherInput:
    """The matcher's input in a third of the memory."""
    inputs = matches.build_matcher_input()
    return inputs._replace(
        vectors=inputs.vectors.astype(np.int8),
        cells=inputs.cells.astype(np.float16),
        contents=np.minimum(inputs.contents, 255).astype(np.uint8),
    )


class MatcherTask:
    """The order of the best pages matters most; the squared error keeps the teacher's scale.

    `rows` are the indices of the training queries, and may repeat.
    """

    def __init__(
        self,
        matcher: Matcher,
        data: MatcherData,
        rows: Array,
        validation_rows: Array,
        settings: Settings,
    ) -> None:
        self.matcher, self.data, self.rows = matcher, data, rows
        self._validation = [
            data.select_queries(validation_rows[start : start + _VALIDATION_BATCH])
            for start in range(0, len(validation_rows), _VALIDATION_BATCH)
        ]
        self._epochs = Epochs(len(rows), settings.batch_size, settings.seed)

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        batch = self.data.select_queries(self.rows[self._epochs.get_rows(step)])
        loss, gradient = self._compute_loss(batch, training=True)
        self.matcher.backward(gradient)
        return loss

    def validate(self) -> float:
        return float(np.mean([self._compute_loss(each, False)[0] for each in self._validation]))

    def _compute_loss(self, batch: MatcherData, training: bool) -> tuple[float, Array]:
        match, answer = self.matcher.forward(batch.inputs, training).T
        order, order_grad = compute_listwise_loss(match, batch.gains, batch.inputs.pair_counts)
        scale, scale_grad = mean_squared_error(match, batch.targets)
        is_judged = ~np.isnan(batch.labels)
        label, label_grad = binary_cross_entropy(answer, np.nan_to_num(batch.labels), is_judged)
        gradients = [order_grad + _SCALE_WEIGHT * scale_grad, _LABEL_WEIGHT * label_grad]
        return order + _SCALE_WEIGHT * scale + _LABEL_WEIGHT * label, np.column_stack(gradients)
