"""Figures on the whole sites and sources that nothing is trained on. Choices rest on these."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from slidewise.core.arrays import Array
from slidewise.ranker.training.lists import compute_ndcg

from .combine import find_flag_rows
from .tables import Table


def measure_sources(
    tables: Sequence[Table], score_table: Callable[[Table], Array]
) -> dict[str, dict[str, float]]:
    """By source: nDCG@10, the flag's precision and recall, and how often answers beat echoes."""
    by_source = defaultdict(list)
    for table in tables:
        if table.query_list.split == "validation":
            by_source[table.query_list.source].append((table, score_table(table)))
    figures = {}
    for source, results in by_source.items():
        ranked = [(t.labels[t.ranks >= 0], logits[t.ranks >= 0]) for t, logits in results]
        labels, scores = map(np.concatenate, zip(*ranked, strict=True))
        ndcg = compute_ndcg(scores, labels, np.array([len(each) for each, _ in ranked]))
        flags = [(t.labels[rows := find_flag_rows(t)], logits[rows] >= 0) for t, logits in results]
        relevant, flagged = map(np.concatenate, zip(*flags, strict=True))
        wins = [
            s[t.labels > 0].max() > s[t.ranks < 0].max() for t, s in results if min(t.ranks) < 0
        ]
        figures[source] = {
            "nDCG@10": float(ndcg.mean()),
            "precision": float(relevant @ flagged / max(flagged.sum(), 1)),
            "recall": float(relevant @ flagged / relevant.sum()),
            "beats echoes": float(np.mean(wins)) if wins else np.nan,
        }
    return figures


def print_figures(title: str, figures: dict[str, dict[str, float]]) -> None:
    print(title)
    for source, values in figures.items():
        print(
            f"  {source:14}", *(f"{name} {value:.3f}" for name, value in values.items()), sep="  "
        )
