import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from slidewise.core.errors import InputError
from slidewise.ranker import Page, Ranker
from slidewise.ranker.evaluation.comparison import evaluate
from slidewise.ranker.evaluation.decision import measure_decision
from slidewise.ranker.evaluation.measures import measure_queries
from slidewise.ranker.evaluation.report import write_report
from slidewise.ranker.evaluation.results import Comparison, System
from slidewise.ranker.formats.judgments import FeatureJudgments, Judgments
from slidewise.ranker.formats.letor import compute_feature_baseline


def test_measures_follow_trec_eval():
    labels = {"graded": {"a": 3, "b": 1}, "tied": {"é": 1}, "missing": {"a": 1}, "none": {"a": 0}}
    run = {"graded": {"b": 2, "x": 1, "a": 0}, "tied": {"z": 1, "é": 1}, "none": {"a": 1}}
    values = measure_queries(labels, run)
    assert values["nDCG@10"] == pytest.approx([(1 + 3 / 2) / (3 + 1 / math.log2(3)), 1, 0, 0])
    assert values["MAP"] == pytest.approx([(1 + 2 / 3) / 2, 1, 0, 0])
    assert values["P@10"] == pytest.approx([0.2, 0.1, 0, 0])


@pytest.mark.parametrize("name", ["nDGC@10", "P", "nDCG@", "P@0", "ERR@10"])
def test_an_unknown_measure_is_refused(name):
    with pytest.raises(InputError, match="measure"):
        measure_queries({"q": {"a": 1}}, {"q": {"a": 1}}, [name])


TREC_EVAL_NAMES = {
    "nDCG": "ndcg", "nDCG@3": "ndcg_cut_3", "MRR": "recip_rank", "MAP": "map", "AP@3": "map_cut_3",
    "P@3": "P_3", "R@3": "recall_3", "Success@1": "success_1", "Rprec": "Rprec", "Bpref": "bpref",
}  # fmt: skip
PAGE_IDS = st.sampled_from("abcdefgh")


@given(
    st.dictionaries(PAGE_IDS, st.integers(0, 3), min_size=1),
    st.dictionaries(PAGE_IDS, st.sampled_from([0.0, 1.0, 2.5]), min_size=1),
    st.sampled_from([1, 2]),
)
def test_measures_agree_with_trec_eval(grades, scores, min_grade):
    pytrec_eval = pytest.importorskip("pytrec_eval")  # has no wheel for Linux on ARM
    evaluator = pytrec_eval.RelevanceEvaluator({"q": grades}, TREC_EVAL_NAMES.values(), min_grade)
    expected = evaluator.evaluate({"q": scores})["q"]
    for name, trec_name in TREC_EVAL_NAMES.items():
        if not name.startswith("nDCG"):
            name = "{}(rel={}){}{}".format(
                name.partition("@")[0], min_grade, *name.partition("@")[1:]
            )
        actual = measure_queries({"q": grades}, {"q": scores}, [name])[name][0]
        assert actual == pytest.approx(expected[trec_name]), name


def test_every_measure_breaks_ties_in_the_same_order():
    names = ["MRR", "MRR@10", "P@1", "Judged@1"]
    values = measure_queries({"q": {"a": 1}}, {"q": {"a": 1, "b": 1}}, names)
    assert [values[name][0] for name in names] == [0.5, 0.5, 0, 0]


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.5, 0.9]), st.booleans()), min_size=1))
def test_the_decision_agrees_with_scikit_learn(pairs):
    scores, relevant = map(np.array, zip(*pairs, strict=True))
    decision = measure_decision(scores, relevant)
    assert decision.accuracy == pytest.approx(np.mean([(s >= 0.5) == r for s, r in pairs]))
    both = 0 < relevant.sum() < len(pairs)
    assert decision.auc == (pytest.approx(roc_auc_score(relevant, scores)) if both else None)


@pytest.fixture
def judgments():
    pages = {"a": Page("Patch the tyre.", "<script>alert(1)</script>"), "b": Page("Knead dough.")}
    labels = {"1": {"a": 1}, "2": {"b": 1, "lost": 2}}
    run = {"1": {"b": 2.0, "a": 1.0}, "2": {"lost": 3.0, "a": 2.0, "b": 1.0}}
    return Judgments(
        "mine", {"1": "patch a tyre", "2": "<b>dough</b>"}, pages, labels, run, "corpus"
    )


def test_run_is_evaluated_unchanged_beside_bm25(judgments):
    evaluation = evaluate(judgments, measures=["MRR"])
    means = {system.name: system.estimates["MRR"].mean for system in evaluation.systems}
    assert means == {"run": 0.75, "BM25": 1}
    assert evaluation.gains["MRR"].mean == -0.25
    assert evaluation.decision is None
    assert judgments.list_notes()[0] == "Note: relevant pages not in the corpus: 1, such as 'lost'"
    worst = evaluation.worst_queries(1)
    assert [(q.query, q.first, q.best, q.best_rank) for q in worst] == [("1", "b", "a", 2)]


def test_a_model_reranks_and_its_report_keeps_text_as_text(judgments, tmp_path):
    evaluation = evaluate(judgments, Ranker.load(), run_name="first stage")
    assert [system.name for system in evaluation.systems] == ["model", "first stage", "BM25"]
    assert list(evaluation.systems[0].run["2"]) == ["b", "a", "lost"]
    assert (evaluation.decision.pairs, evaluation.decision.auc) == (4, 1)
    write_report(evaluation, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert" in html
    assert "<script>" not in html
    assert "<b>" not in html


def test_features_are_compared_with_the_closest_one():
    features = np.array([[5, 0.1], [1, 0.9], [3, 0.2]], np.float32)
    name, run = compute_feature_baseline(
        FeatureJudgments("f", features, np.array([0, 2, 0]), np.array(["q"] * 3))
    )
    assert name.startswith("feature 2")
    assert max(run["q"], key=run["q"].get) == "1"


def test_a_comparison_lists_the_largest_changes_first_gains_then_losses():
    labels = {query: {"a": 1} for query in ("same", "loss", "small", "gain")}

    def create_system(ranks):
        runs = ({"a": 0, **{f"x{n}": 1 for n in range(rank - 1)}} for rank in ranks)
        run = dict(zip(labels, runs, strict=True))
        return System("", run, measure_queries(labels, run, ["MRR"]))

    comparison = Comparison(create_system([1, 4, 4, 1]), create_system([1, 1, 5, 2]), labels)
    assert comparison.find_changed_queries(2) == [("gain", 0.5, 1, 2, 1), ("loss", 1, 0.25, 1, 4)]
    assert len(comparison.find_changed_queries()) == 3
    difference = comparison.differences["MRR"]
    assert difference.mean == pytest.approx((0.5 - 0.75 + 0.05) / 4)
    assert difference.low < 0 < difference.high


@pytest.mark.parametrize("run", [None, {"1": {"1": 2.0, "2": 1.0}}])
def test_a_query_in_the_corpus_is_not_its_own_result(run):
    def rank_ids(first_page):
        pages = {"1": Page(first_page), "2": Page("Taxes on sugar hurt the poor.")}
        judgments = Judgments("", {"1": "Tax sugar."}, pages, {"1": {"2": 1}}, run)
        return [set(system.run["1"]) for system in evaluate(judgments, Ranker.load()).systems]

    assert rank_ids("Tax sugar.") == [{"2"}] * 2
    assert rank_ids("Another page on sugar, numbered as the query is.") == [{"1", "2"}] * 2


def test_a_baseline_with_other_ids_is_refused(judgments):
    with pytest.raises(InputError, match="the baseline ranks no page"):
        evaluate(judgments, baseline={"1": {"A": 1.0}})
