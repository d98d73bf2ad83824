import json
from random import Random

import numpy as np
import pytest
from scipy.sparse import csr_array

from slidewise.core.errors import InputError
from slidewise.core.training import Settings
from slidewise.ranker import Ranker, SearchIndex, adapt_to_site, build_index
from slidewise.ranker.scoring.classifier import PairClassifier
from slidewise.ranker.search.click_log import LoggedSearch
from slidewise.ranker.search.querying.site_model import COLUMNS
from slidewise.ranker.training.site.clicks import estimate_gains
from slidewise.ranker.training.site.task import CandidateLists, SiteTask
from slidewise.ranker.training.site.vectors import VectorTask, collect_site_text

TOPICS = [
    f"{first}{second}ox" for first in "bcdfg" for second in ("al", "em", "ir", "un", "yt", "op")
]


@pytest.fixture(scope="module")
def index(tmp_path_factory, lite_ranker):
    """Each topic has a reference page, which matches better, and a guide, which users prefer."""
    directory, rng = tmp_path_factory.mktemp("training"), Random(0)
    for kind, repeats in ("reference", 3), ("guide", 2):
        (directory / "site" / kind).mkdir(parents=True)
        for topic in TOPICS:
            filler = " ".join(rng.choices(["red", "green", "blue", "small", "large"], k=9))
            text = f"# About {topic}\n\n{filler} {f'{topic} ' * repeats}"
            (directory / "site" / kind / f"{topic}.md").write_text(text)
    build_index(directory / "site", directory / "index")
    return SearchIndex.open(directory / "index", lite_ranker)


def count_guides_first(index, ranker=None):
    hits = [index.search(topic, ranker=ranker)[0] for topic in TOPICS[20:]]
    return sum(hit.id.startswith("guide") for hit in hits)


def test_position_bias_is_corrected():
    """Rank 5 gets fewer clicks than rank 1, but more for each time that it is examined."""
    shown = list("abcde")
    clicks = ["a"] * 30 + ["e"] * 18 + [""] * 52
    gains = estimate_gains(LoggedSearch("query", shown, set(page)) for page in clicks)["query"]
    assert gains["e"] == 1 and 0 < gains["a"] < 0.2 and gains["b"] == 0


def test_clicks_improve_new_queries_and_the_model_saves(index, tmp_path):
    log = tmp_path / "clicks.jsonl"
    records = [
        {"query": topic, "shown": list(index.rank(topic)), "clicked": [f"guide/{topic}.md"]}
        for topic in TOPICS[:20]
    ]
    log.write_text("\n".join(map(json.dumps, records * 5)) + '\n{"search_id": "0123')
    outcome = adapt_to_site(index, click_log=log)
    outcome.model.save(tmp_path / "site.safetensors")
    outcome.write_report(tmp_path / "report.html")
    ranker = Ranker.load(tmp_path / "site.safetensors")
    assert count_guides_first(index) <= 2 and count_guides_first(index, ranker) >= 9
    assert index.rank(TOPICS[0], ranker=ranker) == pytest.approx(
        index.rank(TOPICS[0], ranker=Ranker(outcome.model))
    )
    assert "cross-validated" in (tmp_path / "report.html").read_text()


def test_judgments_improve_new_queries(index):
    judgments = {topic: {f"guide/{topic}.md": 2} for topic in TOPICS[:20]}
    outcome = adapt_to_site(index, judgments=judgments)
    assert outcome.steps[1].ndcg_after > outcome.steps[1].ndcg_before
    assert count_guides_first(index, Ranker(outcome.model)) >= 9


def test_training_without_labels_changes_scores_reproducibly(index):
    query = f"{TOPICS[0]} {TOPICS[1]} red"
    first, second = (index.rank(query, ranker=Ranker(adapt_to_site(index).model)) for _ in "12")
    assert first == second != index.rank(query)


def test_site_with_too_few_labels_keeps_the_starting_model(shared_index):
    outcome = adapt_to_site(shared_index)
    assert not outcome.improved and not outcome.model.site
    assert "starting model was kept" in outcome.format_lines()[-1]


def test_vector_gradient_matches_finite_differences(index):
    store = index.get_snapshot().store
    text = collect_site_text(store.get_analyses(list(store.get_numbers().values())))
    task, rng = VectorTask(text, 16, np.random.default_rng(0)), np.random.default_rng(1)
    start = rng.standard_normal(task.table.value.shape, np.float32)

    def compute_loss(table):
        task.table.value[:] = table
        return task.gradient(0, np.random.default_rng(2))

    compute_loss(start)
    step = task.table.grad * 0.01 / np.linalg.norm(task.table.grad)
    expected = 2 * np.vdot(task.table.grad, step)
    assert compute_loss(start + step) - compute_loss(start - step) == pytest.approx(expected, 0.03)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,clicked\nwheel,a.html", r"clicks.jsonl:1: expected JSON Lines"),
        ('{"query": "wheel", "clicked": ["a"]}', r"clicks.jsonl:1: expected"),
        ('{"query": "wheel", "shown": ["a"], "clicked": []}', "has no click"),
        ('{"query": "wheel", "shown": ["a"], "clicked": ["a"]}', "none of the pages clicked"),
    ],
)
def test_invalid_click_log_is_refused(shared_index, tmp_path, content, message):
    (tmp_path / "clicks.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        adapt_to_site(shared_index, click_log=tmp_path / "clicks.jsonl")


def test_one_logged_query_is_enough_for_its_own_results(index, tmp_path):
    query, page_id = TOPICS[0], f"guide/{TOPICS[0]}.md"
    record = {"query": query, "shown": list(index.rank(query)), "clicked": [page_id]}
    (tmp_path / "clicks.jsonl").write_text(f"{json.dumps(record)}\n" * 5)
    outcome = adapt_to_site(index, click_log=tmp_path / "clicks.jsonl")
    assert [step.is_kept for step in outcome.steps] == [True, False, True]
    assert index.search(query)[0].id != page_id
    assert index.search(query.upper(), ranker=Ranker(outcome.model))[0].id == page_id


def test_offset_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    gains, mask = rng.random((4, 3), np.float32) / 2, np.ones((4, 3), bool)
    lists = CandidateLists(rng.standard_normal((4, 3, len(COLUMNS)), np.float32), gains, mask)
    features = csr_array(rng.random((12, 5), np.float32))
    task = SiteTask(PairClassifier(COLUMNS), lists, Settings(batch_size=4), 1, features=features)

    def compute_objective(weights):
        task.feature_weights.value[:] = weights
        list_weight = np.minimum(gains.sum(axis=1), 1).mean()
        return task.gradient(0, rng) * list_weight + weights @ weights / 2 / len(gains)

    start, step = rng.standard_normal(5), rng.standard_normal(5) / 100
    difference = compute_objective(start + step) - compute_objective(start - step)
    compute_objective(start)
    assert difference == pytest.approx(2 * task.feature_weights.grad @ step, 0.01)
