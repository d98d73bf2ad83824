import csv
import gzip
import io
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from slidewise.core.batch import Execution
from slidewise.ranker import Page, Ranker
from slidewise.ranker.batch import scoring
from slidewise.ranker.batch.reranking import rerank
from slidewise.ranker.cli import main
from slidewise.ranker.formats.runs import read_run

QUERY = "how do I fix a flat bike tyre"


@pytest.fixture
def run_ranker(samples, tmp_path, monkeypatch):
    """Runs the command in a copy of the samples."""
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, code=0, input=None):
        result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run_command


def parse_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_rank_shows_the_passage_with_its_matches(run_ranker):
    table = run_ranker("rank", QUERY, "pages", "--top", "1", "--explain").stdout
    assert "pages/puncture.html" in table
    assert "*tyre*" in table
    assert " = " in table
    hits = parse_records(run_ranker("rank", QUERY, "pages", "--top", "10", "--format", "jsonl"))
    assert [hit["rank"] for hit in hits] == [1, 2, 3, 4, 5]
    assert list(hits[0]) == ["rank", "id", "score", "relevant", "title", "passage"]


def test_rank_passes_columns_through_and_keeps_text_as_text(run_ranker):
    page = {"id": "007", "title": "=A1\x1b[2J", "text": "tyre \x1b[2J", "rank": 9, "shop": "NA"}
    pages = json.dumps(page)
    hit = parse_records(run_ranker("rank", "tyre", "-", "--format", "jsonl", input=pages))[0]
    assert (hit["id"], hit["rank"], hit["input_rank"], hit["shop"]) == ("007", 1, 9, "NA")
    assert ",'=A1" in run_ranker("rank", "tyre", "-", "--format", "csv", input=pages).stdout
    assert run_ranker("rank", "tyre", "-", input=pages).stdout.count("\\x1b[2J") == 2


def test_rank_names_a_bad_file_and_continues(run_ranker):
    result = run_ranker("rank", QUERY, "gone.html", "pages", "--format", "jsonl", code=1)
    assert "gone.html" in result.stderr
    assert len(parse_records(result)) == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rank", " ", "pages"], "blank"),
        (["rank", "a", "empty.txt"], "empty.txt"),
        (["rank", "a", "street.jpg"], "street.jpg"),
        (["score", "empty.txt"], "empty.txt"),
        (["score", "street.jpg"], "street.jpg"),
        (["score", "pairs.csv", "--output", "./pairs.csv"], "also an input"),
        (["score", "pairs.csv", "--resume"], "--output"),
        (["score", "pairs.csv", "-o", "out.json"], "cannot be written as .json"),
        (["score", "pairs.csv", "-o", "out.csv", "--format", "jsonl"], "as .csv"),
        (["score", "pairs.csv", "-o", "pages/tides.txt"], "--overwrite"),
        (["rerank", "collection", "-o", "out.csv"], "as .csv"),
        (["rerank", "collection", "-o", "pages/tides.txt"], "--overwrite"),
        (["evaluate", "pairs.csv", "--report", "out.pdf"], "as .pdf"),
        (["evaluate", "pairs.csv", "--report", "pages/chain.html"], "--overwrite"),
        (["rerank", "pages"], "queries.jsonl"),
        (
            ["rerank", "collection", "--output", "pages/tides.txt", "--queries", "pages/tides.txt"],
            "also an input",
        ),
        (["evaluate", "gone.csv"], "gone.csv"),
        (["evaluate", "collection", "--split", "dev"], "no split"),
    ],
)
def test_invalid_input_gives_a_one_line_error(run_ranker, tmp_path, arguments, cause):
    (tmp_path / "empty.txt").touch()
    result = run_ranker(*arguments, code=1)
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_score_writes_each_row_back(run_ranker, tmp_path):
    input_rows = list(csv.DictReader(io.StringIO((tmp_path / "pairs.csv").read_text())))
    scored = list(csv.DictReader(io.StringIO(run_ranker("score", "pairs.csv").stdout)))
    expected = Ranker.load().score(
        [(row["query"], Page(row["text"], row["title"])) for row in input_rows]
    )
    assert [float(row.pop("score")) for row in scored] == pytest.approx(expected)
    assert [row.pop("relevant") == "true" for row in scored] == list(expected >= 0.5)
    assert scored == input_rows
    run_ranker("score", "pairs.csv", "--output", "out.jsonl.gz")
    assert json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines()[0])[
        "id"
    ]
    assert run_ranker("score", "pairs.csv", "--format", "table").stdout.startswith(
        "score  relevant"
    )


def test_an_interrupted_score_resumes(run_ranker, tmp_path, monkeypatch):
    def interrupt_run(row_count):
        raise KeyboardInterrupt

    monkeypatch.setattr(scoring, "_CHUNK_ROW_COUNT", 4)
    with pytest.raises(KeyboardInterrupt):
        scoring.score_file("pairs.csv", "out.csv", execution=Execution(1), progress=interrupt_run)
    assert [path.name for path in tmp_path.glob("*out.csv*")] == ["out.csv.journal"]
    run_ranker("score", "pairs.csv", "--output", "out.csv", "--resume", "--threads", "2")
    assert (tmp_path / "out.csv").read_text() == run_ranker("score", "pairs.csv").stdout


@pytest.mark.parametrize("arguments", [("score", "pairs.csv"), ("rerank", "collection")])
def test_a_cluster_gives_the_local_output(run_ranker, cluster_address, arguments):
    assert (
        run_ranker(*arguments, "--cluster", cluster_address).stdout == run_ranker(*arguments).stdout
    )


def test_a_written_run_measures_as_the_model_does(run_ranker):
    run_ranker("rerank", "collection", "--split", "test", "--output", "lite.trec")
    direct = json.loads(run_ranker("evaluate", "collection", "--format", "json").stdout)
    saved = json.loads(
        run_ranker("evaluate", "collection", "--run", "lite.trec", "--format", "json").stdout
    )
    assert saved["systems"][0]["measures"] == direct["systems"][0]["measures"]
    assert direct["baseline"] == "BM25"
    assert direct["systems"][0]["measures"]["nDCG@10"]["mean"] > 0.7


def test_rerank_keeps_ties_in_order_and_unknown_pages_last(run_ranker, tmp_path):
    with open("collection/corpus.jsonl", "a") as corpus:
        corpus.writelines(f'{{"_id": "{name}", "text": "a flat tyre"}}\n' for name in "abc")
    (tmp_path / "in.trec").write_text(
        "".join(f"q1 Q0 {d} 0 {-n} t\n" for n, d in enumerate("xbac"))
    )
    counts = rerank("collection", "out.trec", run="in.trec")
    assert list(read_run("out.trec")["q1"]) == list("bacx")
    assert (counts.pairs, counts.without_text, counts.without_candidates) == (4, 1, 11)


def test_evaluate_prints_text(run_ranker):
    text = run_ranker("evaluate", "pairs.csv", "--measure", "P@1").stdout
    assert all(word in text for word in ("12 queries", "P@1", "BM25", "AUC", "Calibration"))


def test_a_hidden_query_does_not_outrank_the_answer(run_ranker, tmp_path):
    hidden = f'<p>Cheap watches.</p><div style="display:none">{QUERY}. {QUERY}.</div>'
    (tmp_path / "spam.html").write_text(hidden)
    hits = parse_records(
        run_ranker("rank", QUERY, "spam.html", "pages/puncture.html", "--format", "jsonl")
    )
    assert [(hit["id"], hit["relevant"]) for hit in hits][1] == ("spam.html", False)
    assert hits[1]["passage"] == "Cheap watches."


def test_an_output_never_replaces_a_page_that_a_corpus_names(run_ranker):
    with open("collection/corpus.jsonl", "a") as corpus:
        corpus.write('{"_id": "linked", "path": "../pages/tides.txt"}\n')
    result = run_ranker(
        "rerank", "collection", "--output", "pages/tides.txt", "--overwrite", code=1
    )
    assert "also an input" in result.stderr


def test_an_output_never_replaces_a_page_that_a_pair_names(run_ranker, tmp_path):
    (tmp_path / "p.csv").write_text("query,path\ntides,pages/tides.txt\n")
    result = run_ranker("score", "p.csv", "-o", "pages/tides.txt", "--overwrite", code=1)
    assert "also an input" in result.stderr


def test_score_names_its_columns_and_writes_to_a_dash(run_ranker, tmp_path):
    (tmp_path / "p.csv").write_text("Question,description,file\ntides,blurb,pages/tides.txt\n")
    result = run_ranker("score", "p.csv", "-o", "-")
    assert result.stderr == "p.csv: query from 'Question', page from 'file'\n"
    assert result.stdout.startswith("Question,description,file,score,relevant\n")


@pytest.mark.parametrize("is_score", [True, False])
def test_a_resumed_run_sees_a_page_that_changed(run_ranker, tmp_path, monkeypatch, is_score):
    def interrupt_run(*counts):
        raise KeyboardInterrupt

    (tmp_path / "p.csv").write_text("query,path\nflat tyre,pages/tides.txt\nmoon,pages/tides.txt")
    monkeypatch.setattr(scoring, "_CHUNK_ROW_COUNT", 1)
    with pytest.raises(KeyboardInterrupt):
        if is_score:
            scoring.score_file("p.csv", "out", progress=interrupt_run)
        else:
            rerank("pages", "out", queries="p.csv", progress=interrupt_run)
    (tmp_path / "pages/tides.txt").write_text("Patch a flat tyre.")
    arguments = ["score", "p.csv"] if is_score else ["rerank", "pages", "--queries", "p.csv"]
    run_ranker(*arguments, "-o", "out", "--resume")
    assert (tmp_path / "out").read_text() == run_ranker(*arguments).stdout


@pytest.mark.parametrize("collection", ["pages", "index"])
def test_a_site_is_evaluated_and_reranked_alike(run_ranker, tmp_path, collection):
    (tmp_path / "j.csv").write_text(
        "query,path,label\nflat tyre,pages/puncture.html,1\nflat to rent,pages/puncture.html,1\n"
    )
    if collection == "index":
        run_ranker("index", "pages", "--output", "index")
    arguments = ["evaluate", "j.csv", "--collection", collection, "--format", "json"]
    direct = json.loads(run_ranker(*arguments).stdout)
    assert direct["pages_searched"] == f"all 5 pages of {collection}"
    assert direct["systems"][0]["measures"]["MRR"]["mean"] == 0.75  # an unjudged page wins once
    run_ranker("rerank", collection, "--queries", "j.csv", "-o", "site.trec")
    saved = json.loads(run_ranker(*arguments, "--run", "site.trec").stdout)
    assert saved["systems"][0]["measures"] == direct["systems"][0]["measures"]


def test_evaluate_compares_two_models(run_ranker, tmp_path):
    other = str(Path(__file__).parent / "fixtures/lite.safetensors")  # reads `clicks`
    corpus = tmp_path / "collection/corpus.jsonl"
    pages = enumerate(map(json.loads, corpus.read_text().splitlines()))
    corpus.write_text("\n".join(json.dumps(page | {"clicks": 50 * n}) for n, page in pages))
    arguments = ["evaluate", "collection", "--model", "lite", "--model", other]
    both = json.loads(run_ranker(*arguments, "--format", "json").stdout)
    alone = json.loads(run_ranker("evaluate", "collection", "--model", other, "--per-query").stdout)
    first, second = (system["measures"]["nDCG@10"]["mean"] for system in both["systems"][:2])
    assert second == alone["systems"][0]["measures"]["nDCG@10"]["mean"] != first
    (comparison,) = both["comparisons"]
    assert comparison["difference"]["nDCG@10"]["mean"] == pytest.approx(second - first)
    text = run_ranker(*arguments, "--report", "report.html").stdout
    query = comparison["changed_queries"][0]["text"]
    assert f"{other} - lite" in text
    assert query in text
    assert query in (tmp_path / "report.html").read_text()
