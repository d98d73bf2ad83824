"""Minimum scores of the shipped rankers on a frozen set, so that a worse model fails CI.

In help_centre.md, each "# " starts a page and each "? " is a query for it. The pages and the
queries are model-written, and no model is trained on them.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from slidewise.core.errors import ModelError
from slidewise.ranker import Index, Page, Ranker

DOCUMENTS = re.split(
    r"(?m)^(?=# )", (Path(__file__).parent / "fixtures/help_centre.md").read_text("utf-8")
)[1:]
PAGES = [Page.from_markdown(re.sub(r"(?m)^\? .*\n", "", document)) for document in DOCUMENTS]
TARGETS = {
    query: index
    for index, document in enumerate(DOCUMENTS)
    for query in re.findall(r"(?m)^\? (.*)", document)
}


def compute_mean_ndcg(rank_pages):
    rankings = [(rank_pages(query)[:10], target) for query, target in TARGETS.items()]
    return np.mean([1 / np.log2(r.index(t) + 2) if t in r else 0 for r, t in rankings])


@pytest.mark.parametrize(("model", "min_ndcg"), [("lite", 0.92), ("deep", 0.92)])
def test_shipped_model_reaches_its_minimum_ndcg(model, min_ndcg):
    try:
        ranker = Ranker.load(model, shortlist=4)
    except ModelError as error:
        if "could not download" not in str(error):
            raise
        pytest.skip(str(error))
    pages = ranker.prepare(PAGES)
    assert compute_mean_ndcg(lambda q: [hit.index for hit in ranker.rank(q, pages)]) >= min_ndcg


def test_lexical_matching_alone_scores_below_the_minimum():
    index = Index({str(number): page for number, page in enumerate(PAGES)})
    assert compute_mean_ndcg(lambda query: list(map(int, index.search(query)))) < 0.8
