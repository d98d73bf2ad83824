"""Fine-tuning a model's word vectors and matcher on a user's judgments."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.training import Settings, train

from ..scoring.model import Model
from ..signals.matcher import MatcherInput
from ..signals.matches import Matches
from ..text.passages import PreparedPage
from ..text.query import Query, encode_query
from .examples import Example
from .matcher import MatcherData, MatcherTask, build_compact_input, match_best_passages
from .measurement import Measurer
from .vectors import BagList, VectorOffsets, VectorTask

MIN_TUNING_QUERIES = 300  # training queries; with fewer, only the classifier is trained
_MAX_TUNING_QUERIES = 20_000
_NEGATIVES = 8  # mined, for each query
_VECTOR_EPOCHS, _MATCHER_EPOCHS = 4, 4
_VECTOR_SETTINGS = Settings(learning_rate=0.3, weight_decay=0.02, batch_size=32, validations=8)
_MATCHER_SETTINGS = Settings(learning_rate=1e-3, batch_size=32, clip=2, validations=8)

type _List = tuple[Query, list[PreparedPage], Array]


def fine_tune(model: Model, examples: Sequence[Example], seed: int) -> Model | None:
    """`model` with tuned vectors and matcher; None if too few examples are in English.

    A tenth of the examples decides when each stops.
    """
    lists = list(_select_lists(Measurer(model), examples[:_MAX_TUNING_QUERIES]))
    if model.matcher is None or len(lists) < MIN_TUNING_QUERIES // 2:
        return None
    indices = np.arange(len(lists))
    training, validation = indices[indices % 10 > 0], indices[::10]

    def create_settings(settings: Settings, epochs: int) -> Settings:
        return settings.updated(steps=epochs * len(training) // settings.batch_size, seed=seed)

    bags = [each for matches in _match_lists(lists) for each in _extract_bags(matches)]
    bag_lists = [BagList(*each, grades) for each, (*_, grades) in zip(bags, lists, strict=True)]
    offsets = VectorOffsets.for_frequent_words(model.vocabulary, bag_lists)
    settings = create_settings(_VECTOR_SETTINGS, _VECTOR_EPOCHS)
    splits = ([bag_lists[index] for index in split] for split in (training, validation))
    train(offsets, VectorTask(offsets, next(splits), next(splits), settings), settings)
    tuned = replace(model, vocabulary=offsets.build_vocabulary())

    lists = list(_select_lists(Measurer(tuned), examples[:_MAX_TUNING_QUERIES]))
    parts = list(map(build_compact_input, _match_lists(lists)))
    targets = np.concatenate([model.matcher.forward(part)[:, 0] for part in parts])
    grades = np.concatenate([grades for *_, grades in lists])
    data = MatcherData(MatcherInput.concatenate(parts), targets, grades, np.minimum(grades, 1))
    matcher, settings = deepcopy(model.matcher), create_settings(_MATCHER_SETTINGS, _MATCHER_EPOCHS)
    train(matcher, MatcherTask(matcher, data, training, validation, settings), settings)
    return replace(tuned, matcher=matcher)


def _select_lists(measurer: Measurer, examples: Sequence[Example]) -> Iterator[_List]:
    """Each query with its retrieved pages that have word vectors, if their grades differ."""
    for example in (each.limit_negatives(_NEGATIVES) for each in examples):
        pages = measurer.prepare(example)
        rows = [
            i for i, p in enumerate(pages) if p.encoder.uses_vectors and example.is_retrieved[i]
        ]
        if rows and np.ptp(grades := example.grades[rows].astype(np.float32)) > 0:
            query = encode_query(example.query, pages[rows[0]].encoder)
            if query.words:
                yield query, [pages[row] for row in rows], grades


def _match_lists(lists: Sequence[_List]) -> Iterator[Matches]:
    return match_best_passages((query, pages) for query, pages, _ in lists)


def _extract_bags(matches: Matches) -> Iterator[tuple[Array, list[Array]]]:
    batch, passages = matches.batch, np.split(matches.rows, matches.ends[:-1])
    for query, is_word in enumerate(batch.is_word):
        indices = np.flatnonzero(matches.queries == query)
        yield batch.query_rows[query, is_word], [passages[index] for index in indices]
