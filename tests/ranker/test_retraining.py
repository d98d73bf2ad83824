import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import DivergenceError, InputError, TrainingError
from slidewise.ranker import Model, Page, Plan, Ranker, read_judgments, read_pages, retrain
from slidewise.ranker.cli import main
from slidewise.ranker.evaluation.measures import measure_queries
from slidewise.ranker.formats.judgments import FeatureJudgments, Judgments
from slidewise.ranker.scoring.classifier import PairClassifier
from slidewise.ranker.training import fine_tuning
from slidewise.ranker.training.adaptation import adapt_classifier
from slidewise.ranker.training.examples import Example, split_examples
from slidewise.ranker.training.lists import compute_ndcg, compute_ranking_loss
from slidewise.ranker.training.measurement import Measurer
from slidewise.ranker.training.task import ClassifierStages, RankingTask

TOPICS = [
    *("apples", "bridges", "candles", "drums", "engines", "ferries", "gardens", "helmets"),
    *("islands", "jackets", "kettles", "ladders", "mirrors", "needles", "ovens", "pianos"),
    *("quilts", "rivers", "saddles", "tents"),
]
SHORT_RUN = {"steps": 60, "learning_rate": 0.1}


def write_table(path, rows, header=("query", "text", "clicks", "label")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def generate_click_rows():
    """The relevant page is the much-clicked one, though another matches the query better."""
    for topic in TOPICS:
        yield f"{topic} guide", f"A guide to {topic}.", 2, 0
        yield f"{topic} guide", f"We sell {topic} and much else besides.", 900, 1
        yield f"{topic} guide", "A guide to the weather.", 5, 0


@pytest.fixture
def clicks(tmp_path):
    return write_table(tmp_path / "clicks.csv", generate_click_rows())


@pytest.fixture(scope="module")
def lite():
    return Model.load()


def create_features(rule=lambda x: x[:, 0] > x[:, 1]):
    x = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    return FeatureJudgments(
        "rows", x, rule(x).astype(int), np.repeat(np.arange(60), 10).astype(str)
    )


def test_the_verdict_tells_random_labels_from_a_model_that_is_too_small():
    def get_verdict(rule):
        x = np.random.default_rng(0).normal(size=(1500, 3)).astype(np.float32)
        queries = np.repeat(np.arange(150), 10).astype(str)
        data = FeatureJudgments("rows", x, rule(x).astype(int), queries)
        return retrain([data], Plan(overrides={"steps": 150})).diagnosis

    assert get_verdict(lambda x: np.arange(len(x)) % 3 == 0).trouble in ("no signal", "undecided")
    diagnosis = get_verdict(lambda x: x[:, 0] * x[:, 1] > 0)
    assert diagnosis.trouble == "model bias"
    assert "--hidden 32" in diagnosis.remedy


def run_train(*words):
    return CliRunner().invoke(main, ["train", *map(str, words)])


@pytest.mark.parametrize("start", ["lite", "deep", "scratch"])
def test_the_command_learns_a_users_signal(tiny_encoders, clicks, tmp_path, start):
    output = tmp_path / "mine.safetensors"
    options = "--signal", "clicks", "--steps", 60, "--learning-rate", 0.1, "--hidden", 4
    result = run_train(clicks, "--output", output, "--from", start, *options)
    assert result.exit_code == 0, result.output
    assert all(word in result.stdout for word in ("BM25", "After", "Verdict"))
    assert ("Before" in result.stdout) == (start != "scratch")
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [
        "clicks.csv",
        "mine.safetensors",
    ]
    ranker = Ranker.load(output)
    pages = [
        Page("A guide to violins.", signals={"clicks": 2}),
        Page("We sell violins and much else besides.", signals={"clicks": 900}),
    ]
    assert [hit.relevant for hit in ranker.rank("violins guide", pages)] == [True, False]
    assert ranker.rank("violins guide", pages)[0].index == 1
    assert 0 < ranker.score([("violins guide", "Violins, with no clicks known.")])[0] < 1
    with pytest.raises(InputError, match="clicks"):
        ranker.rank("violins", [Page("Violins.", signals={"clicks": float("nan")})])


def test_negatives_are_mined_and_term_statistics_learnt(tmp_path, lite):
    rows = [(f"acme {topic}", f"Acme makes fine {topic}.") for topic in TOPICS]
    data = read_judgments(
        write_table(tmp_path / "a.csv", [(*r, 1) for r in rows], ("query", "text", "label"))
    )
    outcome = retrain([data], Plan(lite, overrides=SHORT_RUN))
    assert "380 mined" in outcome.summary
    everywhere, once = outcome.model.statistics.compute_idf(["acm", "kettl"], np.array([9.0, 9.0]))
    assert everywhere < once - 2


def test_the_language_is_stored(tmp_path, clicks):
    outcome = retrain([read_judgments(clicks)], Plan(language="german", overrides=SHORT_RUN))
    outcome.model.save(tmp_path / "m.safetensors")
    assert Ranker.load(tmp_path / "m.safetensors").rank("Haus", ["Häuser"])[0].matches == [(0, 6)]


def test_guard_returns_the_start_when_the_trained_model_is_worse(monkeypatch):
    start = retrain([create_features()], Plan(overrides=SHORT_RUN)).model
    monkeypatch.setattr(RankingTask, "validate", lambda self: None)  # keeps the last step
    monkeypatch.setattr(ClassifierStages, "calibrate", lambda self, groups: None)
    reversed_labels = create_features(lambda x: x[:, 0] < x[:, 1])
    plan = Plan(start, overrides={"steps": 60, "learning_rate": 2}, validation=[create_features()])
    outcome = retrain([reversed_labels], plan)
    assert not outcome.improved
    assert outcome.model is start
    assert outcome.after == outcome.before
    assert "starting model was kept" in "\n".join(outcome.format_lines())


def test_flag_stays_useful_after_training_on_positives_only(lite):
    pages = {
        f"{t} {n}": Page(f"Model {n} of our {t} is in stock.") for t in TOPICS for n in range(6)
    }
    labels = {topic: {f"{topic} 3": 1} for topic in TOPICS}
    queries = {topic: f"{topic} model 3" for topic in TOPICS}
    outcome = retrain([Judgments("site", queries, pages, labels)], Plan(lite, overrides=SHORT_RUN))
    assert min(outcome.after.precision, outcome.after.recall) >= 0.75
    assert "searching 120 pages" in outcome.summary


def test_validation_searches_the_whole_collection():
    pages = {f"{t} {n}": Page(f"All about {t}, part {n}.") for t in TOPICS for n in range(6)}
    labels = {topic: {f"{topic} 0": 1, f"{topic} 1": 0} for topic in TOPICS}
    data = Judgments("site", {topic: topic for topic in TOPICS}, pages, labels)
    _, validation = split_examples([data], [], "auto", 0)
    assert {len(example.pages) for example in validation} == {6}


def test_vectors_and_matcher_learn_a_sites_own_synonyms(lite, monkeypatch):
    monkeypatch.setattr(fine_tuning, "MIN_TUNING_QUERIES", 20)
    pages = [Page(f"A guide to {topic}.") for topic in TOPICS[:4]]
    examples = [
        Example(
            f"{TOPICS[4 + n % 4]} guide", np.eye(4)[n % 4], np.zeros(4), np.ones(4, bool), pages
        )
        for n in range(200)
    ]
    tuned = fine_tuning.fine_tune(lite, examples, seed=0)
    before, after = (Measurer(model).compute_figures(examples[:4]).ndcg for model in (lite, tuned))
    assert before < 0.9 < after


def test_a_deeper_classifier_learns_what_a_logistic_one_cannot():
    data = [create_features(lambda x: x[:, 0] * x[:, 1] > 0)]
    plan = Plan(overrides={"steps": 200, "learning_rate": 0.03})
    logistic, deeper = retrain(data, plan), retrain(data, replace(plan, hidden=[16]))
    assert logistic.after.accuracy < 0.7 < 0.85 < deeper.after.accuracy
    assert Ranker(deeper.model).score_features([[2, 2, 0], [2, -2, 0]]).round().tolist() == [1, 0]


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path):
    def raise_interrupt(progress):
        if progress.step >= 20:
            raise KeyboardInterrupt

    plan = Plan(hidden=[4], overrides=SHORT_RUN, checkpoint=tmp_path / "checkpoint")
    assert retrain([create_features()], plan, raise_interrupt).history.interrupted
    resumed = retrain([create_features()], replace(plan, resume=True))
    whole = retrain([create_features()], replace(plan, checkpoint=None))
    x = create_features().features
    assert (Ranker(resumed.model).score_features(x) == Ranker(whole.model).score_features(x)).all()


def test_a_huge_rate_and_a_nan_feature_are_different_errors():
    diverging = {"steps": 60, "learning_rate": 1e30, "optimiser": "sgd"}
    with pytest.raises(DivergenceError, match="step"):
        retrain([create_features()], Plan(hidden=[4], overrides=diverging))
    data = create_features()
    data.features[41, 2] = np.nan
    with pytest.raises(InputError, match="row 42"):
        retrain([data], Plan())


def test_a_failed_run_leaves_the_last_model(clicks, tmp_path):
    output = tmp_path / "mine.safetensors"
    output.write_bytes(b"the last good model")
    result = run_train(
        clicks, "--output", output, "--hidden", 4, "--learning-rate", 1e30, "--overwrite"
    )
    assert (result.exit_code, output.read_bytes()) == (1, b"the last good model")
    assert "step" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("label", [False, True])
def test_labels_of_one_class_are_refused(label):
    with pytest.raises(TrainingError, match="one class"):
        retrain([create_features(lambda x: np.full(len(x), label))], Plan())


def test_one_query_is_too_few(tmp_path):
    with pytest.raises(TrainingError, match="at least 2"):
        retrain(
            [read_judgments(write_table(tmp_path / "a.csv", list(generate_click_rows())[:3]))],
            Plan(),
        )


def test_text_and_features_do_not_mix(lite):
    with pytest.raises(InputError, match="scratch"):
        retrain([create_features()], Plan(lite))
    with pytest.raises(InputError, match="LETOR"):
        Ranker(retrain([create_features()], Plan(overrides=SHORT_RUN)).model).rank("a", ["a"])
    with pytest.raises(InputError, match="LETOR"):
        Ranker(lite).score_features([[1.0]])


def test_the_output_may_not_replace_the_data(clicks):
    before = clicks.read_bytes()
    assert run_train(clicks, "--output", clicks).exit_code == 1
    assert clicks.read_bytes() == before


def test_report_contains_the_diagnosis_and_the_metrics(tmp_path):
    retrain([create_features()], Plan(overrides=SHORT_RUN)).write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(word in page for word in ("Verdict", "nDCG@10", "Calibration"))


@pytest.mark.parametrize(("before", "after"), [((), ()), ((), (5,)), ((5,), (5,))])
def test_adapted_classifier_initially_gives_the_same_logits(before, after):
    rng = np.random.default_rng(0)
    old = PairClassifier(["a", "b"], before, rng)
    for parameter in old.parameters().values():
        parameter.value[:] = rng.normal(size=parameter.value.shape)
    x = rng.normal(1, 2, (50, 3))
    new = adapt_classifier(old, ["b", "new", "a"], x, after, rng)
    assert new.forward(x) == pytest.approx(old.forward(x[:, [2, 0]]), abs=1e-4)


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=15), min_size=1, max_size=4))
def test_training_ndcg_agrees_with_trec_eval(lists):
    grades = np.concatenate(lists).astype(float)
    scores = np.random.default_rng(0).permutation(len(grades)).astype(float)
    sizes = np.array([len(each) for each in lists])
    data = FeatureJudgments("", scores, grades, np.repeat(np.arange(len(lists)), sizes).astype(str))
    expected = measure_queries(
        data.group_by_query(grades), data.group_by_query(scores), ["nDCG@10"]
    )["nDCG@10"]
    assert compute_ndcg(scores, grades, sizes) == pytest.approx(expected)


def test_the_ranking_loss_has_the_gradient_that_it_reports():
    rng = np.random.default_rng(0)
    sizes = np.array([30, 1, 4])
    scores, grades = rng.normal(size=35), rng.integers(0, 3, 35).astype(float)
    step = 1e-7 * rng.normal(size=35)
    losses, gradient = compute_ranking_loss(scores, grades, sizes)
    change = compute_ranking_loss(scores + step, grades, sizes)[0].sum() - losses.sum()
    assert change == pytest.approx(gradient @ step, 1e-4)
    assert compute_ranking_loss(20 * grades, grades, sizes)[0].sum() < 1e-6 < losses.sum()


def test_signal_column_without_a_label_column_is_refused(tmp_path):
    rows = [row[:3] for row in generate_click_rows()]
    path = write_table(tmp_path / "a.csv", rows, ("query", "text", "clicks"))
    result = run_train(path, "--signal", "clicks", "--output", tmp_path / "m.safetensors")
    assert result.exit_code == 1
    assert "label" in result.stderr


def test_a_few_queries_do_not_undo_the_starting_model(lite):
    samples = Path(__file__).parents[2] / "data/samples"
    outcome = retrain([read_judgments(samples / "pairs.csv")], Plan(lite, overrides={"steps": 200}))
    entries = read_pages([samples / "pages"])
    best = Ranker(outcome.model).rank("flat bike tyre", [entry.page for entry in entries])[0]
    assert entries[best.index].id.endswith("puncture.html")
