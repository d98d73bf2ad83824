"""Judgments as examples to learn from: each query with its pages or rows, and their grades."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError, TrainingError
from slidewise.core.training import split_by_group

from ..formats.judgments import FeatureJudgments, Judgments
from ..formats.letor import compute_feature_baseline
from ..pages.page import Page
from ..search.index import DEPTH, Index

type Data = Sequence[Judgments | FeatureJudgments]

_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.2, 2000  # of the queries
TRAINING_NEGATIVES = 30  # mined for a training query; a validation query keeps all `DEPTH`
FLAG_NEGATIVES = 4  # the mined negatives that a probability is calibrated against


@dataclass(frozen=True, eq=False)
class Example:
    """A query's listed pages, then the negatives that BM25 mined, best first."""

    query: str  # its text, or its id among LETOR rows
    grades: Array
    bm25: Array
    is_retrieved: Array  # False for a judged page that searching the collection does not return
    pages: Sequence[Page] = ()
    features: Array | None = None
    mined_count: int = 0

    @property
    def flag_weights(self) -> Array:
        """1 for the pairs on which the `relevant` flag is fitted and measured, else 0.

        Counting every mined negative would make relevance so rare that no page is ever flagged.
        """
        listed_count = len(self.grades) - self.mined_count
        return (np.arange(len(self.grades)) < listed_count + FLAG_NEGATIVES).astype(np.float32)

    def limit_negatives(self, count: int) -> Example:
        if (excess := self.mined_count - count) <= 0:
            return self
        grades, bm25, is_retrieved = (
            a[:-excess] for a in (self.grades, self.bm25, self.is_retrieved)
        )
        return Example(self.query, grades, bm25, is_retrieved, self.pages[:-excess], None, count)


def split_examples(
    data: Data, validation_data: Data, language: str, seed: int
) -> tuple[list[Example], list[Example]]:
    """The training and the validation examples. No query is in both."""
    examples = _build_examples(data, language)
    if validation_data:
        training, validation = examples, _build_examples(validation_data, language)
        if bool(validation[0].pages) != bool(training[0].pages):
            raise InputError("data and validation must both be text, or both LETOR features")
    else:
        training, validation = _hold_out_examples(examples, _get_name(data), seed)
    return [example.limit_negatives(TRAINING_NEGATIVES) for example in training], validation


def _hold_out_examples(
    examples: list[Example], name: str, seed: int
) -> tuple[list[Example], list[Example]]:
    # Only a query with two grades can tell a better model from a worse, so each side gets some.
    keys = [" ".join(example.query.casefold().split()) for example in examples]
    mixed = {key for key, each in zip(keys, examples, strict=True) if np.ptp(each.grades) > 0}
    if len(mixed) < 2:
        raise TrainingError(
            f"{name} has {len(mixed)} queries with pages of different grades; "
            "at least 2 are needed, to hold one out, and 50 or more to learn much"
        )
    held_out_keys: set[str] = set()
    for stratum in filter(None, (sorted(mixed), sorted(set(keys) - mixed))):
        rows = split_by_group(stratum, _HELD_OUT_FRACTION, seed, _MAX_HELD_OUT)[1]
        held_out_keys.update(stratum[row] for row in rows)
    pairs = list(zip(keys, examples, strict=True))
    return (
        [example for key, example in pairs if key not in held_out_keys],
        [example for key, example in pairs if key in held_out_keys],
    )


def _get_name(data: Data) -> str:
    return ", ".join(each.name for each in data) or "the data"


def _build_examples(data: Data, language: str) -> list[Example]:
    features = [each for each in data if isinstance(each, FeatureJudgments)]
    texts = [each for each in data if isinstance(each, Judgments)]
    if features and texts:
        raise InputError(
            f"{features[0].name} holds LETOR features and {texts[0].name} text; train on one kind"
        )
    examples = [example for each in features for example in _build_feature_examples(each)]
    examples += [example for each in texts for example in _build_text_examples(each, language)]
    relevant_count = sum(int((example.grades > 0).sum()) for example in examples)
    if relevant_count in (0, sum(len(example.grades) for example in examples)):
        actual, missing = ("relevant", "irrelevant")[:: 1 if relevant_count else -1]
        raise TrainingError(
            f"{_get_name(data)} has labels of one class only: every pair is {actual}; "
            f"add some {missing} pages"
        )
    return examples


def _build_feature_examples(data: FeatureJudgments) -> Iterator[Example]:
    if len(invalid := np.argwhere(~np.isfinite(data.features))):
        row, feature = invalid[0] + 1
        raise InputError(f"{data.name}, row {row}: feature {feature} is NaN or infinite")
    for query, bm25 in compute_feature_baseline(data)[1].items():
        rows, scores = np.array(list(bm25), np.intp), np.array(list(bm25.values()))
        grades = np.maximum(data.labels[rows], 0)
        yield Example(query, grades, scores, np.ones(len(rows), np.bool_), (), data.features[rows])


def _build_text_examples(data: Judgments, language: str) -> Iterator[Example]:
    """Without a list of candidates, each query is searched for in the whole collection."""
    if not data.pages:
        raise InputError(f"{data.name} holds ids only; name their texts with --collection")
    pages = dict(data.pages)  # an index's mapping would read a page again on each access
    index = Index(pages, language)
    listed = {}
    for query, judged in data.labels.items():
        ids = [*judged, *islice((data.candidates or {}).get(query, ()), DEPTH)]
        listed[query] = {each: max(judged.get(each, 0), 0) for each in ids if each in pages}
    is_searched = data.candidates is None or all(all(each.values()) for each in listed.values())
    for query, grades in listed.items():
        if not grades:
            continue
        text, listed_count, retrieved = data.queries[query], len(grades), grades
        if is_searched:
            retrieved = dict.fromkeys(index.search(text, DEPTH), 0)
            if len(pages) <= DEPTH:  # a collection this small is ranked whole
                retrieved |= dict.fromkeys(pages, 0)
            judged_pages = {pages[each] for each in grades}  # a duplicate is no negative
            grades |= {each: 0 for each in retrieved if pages[each] not in judged_pages}
        yield Example(
            text,
            np.array(list(grades.values())),
            np.array(list(index.score(text, grades).values())),
            np.array([each in retrieved for each in grades]),
            [pages[each] for each in grades],
            mined_count=len(grades) - listed_count,
        )
