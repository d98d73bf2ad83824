"""Deep's two later classifiers: lite's, plus the encoders' logits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from slidewise.ranker.pages.page import Page
from slidewise.ranker.scoring.cascade import Scorer
from slidewise.ranker.scoring.classifier import PairClassifier
from slidewise.ranker.scoring.model import ENCODER_SIGNALS
from slidewise.ranker.text.passages import format_passage
from slidewise.ranker.training.adaptation import adapt_classifier

from .combine import add_weights, calibrate_classifier, compute_logits
from .tables import COLUMNS, Table
from .teachers import Teacher

SHORTLIST = 6  # lite's best pages of each list, which both encoders score
PASSAGE_LISTS, SITE_LISTS = 40, 20  # per source and kind; twice as many for validation
PASSAGE_KINDS, SITE_KINDS = ("judged", "question"), ("index", "summary")
ENCODER_WEIGHTS = {
    "screen": {"small encoder": 0.12},
    "full": {"small encoder": 0.05, "large encoder": 0.4},
}
"""Relative to lite's logit; chosen on the held-out sources. Fitting them on the training lists
would overweight lite, which has seen those lists."""


def score_shortlists(
    tables: Sequence[Table], lite: PairClassifier, scorer: Scorer, teachers: Sequence[Teacher]
) -> list[Table]:
    """A sample of the English tables, cut to lite's best pages, with the encoders' columns."""
    counts: Counter[tuple[str, str]] = Counter()
    shortlists, prepare = [], cache(scorer.prepare)
    for table in tables:
        each = table.query_list
        limit = SITE_LISTS if each.is_site else PASSAGE_LISTS
        limit *= 2 if each.split == "validation" else 1
        if (
            each.kind not in (SITE_KINDS if each.is_site else PASSAGE_KINDS)
            or table.is_lexical.any()
            or not each.is_retrieved
        ):
            continue
        logits = np.where(table.ranks < 0, -np.inf, compute_logits(lite, table))
        rows = np.argsort(-logits, kind="stable")[:SHORTLIST]
        counts[each.source, each.kind] += 1
        if counts[each.source, each.kind] > limit or not table.labels[rows].any():
            continue
        pages = [table.pages[row] for row in rows]
        passages = [
            Page(format_passage(prepare(page), *window, with_heading=True))
            for page, window in zip(pages, table.windows[rows], strict=True)
        ]
        x = table.x[rows]
        for name, teacher in zip(ENCODER_SIGNALS, teachers, strict=True):
            x[:, COLUMNS.index(name)] = teacher.score_pages(each.query, passages)
        columns = {n: getattr(table, n)[rows] for n in ("labels", "ranks", "windows", "is_lexical")}
        shortlists.append(replace(table, pages=pages, x=x, **columns))
    return shortlists


def build_encoder_stage(
    stage: str, lite: PairClassifier, tables: Sequence[Table]
) -> PairClassifier:
    """Adds the encoders' weighted logits to lite's, and calibrates the sum."""
    tables = [table for table in tables if table.query_list.split == "classifier"]
    weights = ENCODER_WEIGHTS[stage]
    signals = [*lite.signals, *weights]
    x = np.concatenate([table.x for table in tables])[:, [COLUMNS.index(n) for n in signals]]
    classifier = adapt_classifier(lite, signals, x, lite.hidden, np.random.default_rng(0))
    add_weights(classifier, weights)
    calibrate_classifier(classifier, tables)
    return classifier
