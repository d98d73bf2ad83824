"""Running a model over examples: tables of signals to train on, and figures to compare."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.calibration import reliability
from slidewise.core.errors import TrainingError
from slidewise.core.probability import sigmoid

from ..scoring.cascade import BLANK_LOGIT, PassageReader, Scorer
from ..scoring.classifier import RELEVANCE_THRESHOLD
from ..scoring.model import LEXICAL, Model
from ..text.passages import PreparedPage
from .examples import Example
from .lists import QueryGroups, compute_ndcg
from .result import Figures

_QUERIES_PER_CALL = 32
_MAX_CACHED_PAGES = 20_000


class CachedEncoder:
    """Remembers an encoder's scores, so that comparing models reads no passage twice."""

    def __init__(self, encoder: PassageReader) -> None:
        self._encoder = encoder
        self._scores: dict[int, float] = {}

    def read(self, query: str, passages: Sequence[str]) -> Array:
        keys = [hash((query, passage)) for passage in passages]
        new = {
            key: text for key, text in zip(keys, passages, strict=True) if key not in self._scores
        }
        if new:
            scores = self._encoder.read(query, list(new.values()))
            self._scores.update(zip(new, scores.tolist(), strict=True))
        return np.array([self._scores[key] for key in keys])


class Measurer:
    def __init__(self, model: Model, encoders: Sequence[PassageReader] = ()) -> None:
        self.model, self.scorer = model, Scorer(model, encoders)
        self._prepared: dict[int, PreparedPage] = {}  # by the id of the Page, which it keeps alive

    def prepare(self, example: Example) -> list[PreparedPage]:
        if len(self._prepared) > _MAX_CACHED_PAGES:
            self._prepared.clear()
        for page in example.pages:
            if id(page) not in self._prepared:
                self._prepared[id(page)] = self.scorer.prepare(page)
        return [self._prepared[id(page)] for page in example.pages]

    def build_groups(
        self, examples: Sequence[Example], progress: Callable[[int], None] | None = None
    ) -> QueryGroups:
        """The rows that a classifier would be asked about. `progress` gets the queries done."""
        parts = []
        for count, (example, logits, values, stages) in enumerate(
            self._score_examples(examples), 1
        ):
            rows = np.flatnonzero((logits != BLANK_LOGIT) & example.is_retrieved)
            if len(rows):
                grades = example.grades[rows].astype(np.float32)
                x, weights = values[rows].astype(np.float32), example.flag_weights[rows]
                sizes = np.array([len(rows)])
                parts.append(
                    QueryGroups(
                        x, np.minimum(grades, 1), grades, weights, stages[rows] == LEXICAL, sizes
                    )
                )
            if progress:
                progress(count)
        if not parts:
            raise TrainingError("no query has a word in common with its pages; check the columns")
        return QueryGroups.concatenate(parts)

    def compute_figures(self, examples: Sequence[Example]) -> Figures:
        logits = [each for _, each, _, _ in self._score_examples(examples)]
        is_counted = np.concatenate([example.flag_weights for example in examples]) > 0
        probabilities = sigmoid(np.concatenate(logits))[is_counted]
        is_relevant = np.concatenate([example.grades > 0 for example in examples])[is_counted]
        is_flagged = probabilities >= RELEVANCE_THRESHOLD
        true_positives = int((is_flagged & is_relevant).sum())
        return Figures(
            compute_example_ndcg(logits, examples),
            float(np.mean(is_flagged == is_relevant)),
            reliability(probabilities, is_relevant),
            precision=true_positives / max(int(is_flagged.sum()), 1),
            recall=true_positives / max(int(is_relevant.sum()), 1),
        )

    def _score_examples(
        self, examples: Sequence[Example]
    ) -> Iterator[tuple[Example, Array, Array, Array]]:
        """Each example with its pages' logits, signals and stages."""
        for chunk in batched(examples, _QUERIES_PER_CALL, strict=False):
            if self.model.kind == "features":
                yield from map(self._score_features, chunk)
                continue
            scored = self.scorer.score([(each.query, self.prepare(each)) for each in chunk])
            edges = np.cumsum([len(each.pages) for each in chunk])[:-1]
            columns = (np.split(a, edges) for a in (scored.logits, scored.values, scored.stages))
            yield from zip(chunk, *columns, strict=True)

    def _score_features(self, example: Example) -> tuple[Example, Array, Array, Array]:
        assert example.features is not None
        rows = np.zeros((len(example.features), len(self.model.columns)), np.float32)
        rows[:, : example.features.shape[1]] = example.features[:, : rows.shape[1]]
        return example, self.scorer.classify("features", rows), rows, np.full(len(rows), "features")


def compute_example_ndcg(scores: Sequence[Array], examples: Sequence[Example]) -> float:
    """Mean nDCG@10. A judged page that was not retrieved comes last."""
    grades = np.concatenate([example.grades for example in examples]).astype(np.float64)
    is_retrieved = np.concatenate([example.is_retrieved for example in examples])
    sizes = np.array([len(each) for each in scores])
    keys = np.where(is_retrieved, np.concatenate(scores), -np.inf)
    return float(compute_ndcg(keys, grades, sizes, grades * is_retrieved).mean())
