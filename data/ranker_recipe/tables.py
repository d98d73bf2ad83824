"""Tables of every signal, for the lists that the classifiers are trained and validated on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import numpy as np

from slidewise.core.arrays import Array
from slidewise.ranker.pages.page import Page
from slidewise.ranker.scoring.cascade import Scorer
from slidewise.ranker.scoring.classifier import PairClassifier
from slidewise.ranker.scoring.model import ENCODER_SIGNALS, LEXICAL, Model
from slidewise.ranker.signals.table import SIGNALS

from .lists import QueryList, extract_keywords

COLUMNS = [*SIGNALS, *ENCODER_SIGNALS]
LEXICAL_SIGNALS = [name for name, signal in SIGNALS.items() if not signal.needs_vectors]
MAX_LISTS = 450  # per source and kind
RANDOM_NEGATIVES = 2
RANDOM_RANK = 1000
ECHO_PERIOD = 4  # every fourth training question gets echoes as negatives


@dataclass(frozen=True)
class Table:
    """One list's pages, then the negatives that were added to it, less any blank pairs."""

    query_list: QueryList
    pages: list[Page]
    x: Array  # (pages, COLUMNS); the encoders' columns are NaN until they are scored
    labels: Array
    ranks: Array  # BM25's; -1 for an echo, and RANDOM_RANK for a random page
    windows: Array
    is_lexical: Array


def create_echoes(query: str, rng: Random) -> list[Page]:
    """The query itself, and its keywords shuffled."""
    keywords = extract_keywords(query).split() or query.split()
    return [Page(query), Page(" ".join(rng.sample(keywords, len(keywords))))]


def create_probe_scorer(model: Model) -> Scorer:
    """It measures every signal, in the window that the matcher or BM25 rates best."""
    classifiers = {}
    for stage, names, key in (
        ("lite", list(SIGNALS), "learned match"),
        (LEXICAL, LEXICAL_SIGNALS, "passage BM25"),
    ):
        classifiers[stage] = PairClassifier(names)
        classifiers[stage].linear.weight.value[names.index(key)] = 1
    return Scorer(replace(model, classifiers=classifiers))


def build_tables(model: Model, lists: Sequence[QueryList]) -> list[Table]:
    by_source: dict[str, list[QueryList]] = defaultdict(list)
    counts: Counter[tuple[str, str]] = Counter()
    for each in lists:
        if each.split != "matcher" and any(each.labels or ()):
            counts[each.source, each.kind] += 1
            if counts[each.source, each.kind] <= MAX_LISTS:
                by_source[each.source].append(each)
    scorer = create_probe_scorer(model)
    return [table for group in by_source.values() for table in _build_source_tables(scorer, group)]


def _build_source_tables(scorer: Scorer, lists: list[QueryList]) -> list[Table]:
    rng, prepare = Random(lists[0].source), cache(scorer.prepare)
    candidates = []
    for number, each in enumerate(lists):
        ranks = dict(zip(each.pages, each.ranks, strict=True))
        if each.split != "validation":
            for _ in range(RANDOM_NEGATIVES):
                ranks.setdefault(rng.choice(rng.choice(lists).pages), RANDOM_RANK)
        if each.kind == "question" and (each.split == "validation" or number % ECHO_PERIOD == 0):
            ranks |= dict.fromkeys(create_echoes(each.query, rng), -1)
        candidates.append(ranks)
    groups = [(e.query, list(map(prepare, c))) for e, c in zip(lists, candidates, strict=True)]
    scored, tables, offset = scorer.score(groups), [], 0
    for each, ranks in zip(lists, candidates, strict=True):
        rows = np.flatnonzero(scored.stages[offset : offset + len(ranks)] != "")
        selected, pages = scored.select(offset + rows), list(ranks)
        offset += len(ranks)
        grades = dict(zip(each.pages, each.labels or (), strict=True))
        labels = np.array([min(grades.get(pages[row], 0), 1) for row in rows], np.float32)
        if labels.any():
            padding = [(0, 0), (0, len(ENCODER_SIGNALS))]
            x = np.pad(selected.values.astype(np.float32), padding, constant_values=np.nan)
            tables.append(
                Table(
                    each,
                    [pages[row] for row in rows],
                    x,
                    labels,
                    np.array(list(ranks.values()))[rows],
                    selected.windows,
                    selected.stages == LEXICAL,
                )
            )
    return tables
