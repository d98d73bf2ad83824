import gzip
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.ranker.evaluation.datasets import read_judgments
from slidewise.ranker.formats.page_ids import match_page_ids
from slidewise.ranker.formats.queries import read_queries
from slidewise.ranker.formats.runs import break_ties, format_run_lines, read_run
from slidewise.ranker.pages.page import Page
from slidewise.ranker.search.index import Index


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_file


def test_pairs_with_text_html_and_paths(write_file):
    write_file("tea.md", "# Tea\nSteep it.")
    path = write_file(
        "pairs.csv",
        "Query,id,text,html,path,Page Rank,Relevant\n"
        "tea,007,Plain,,,1,yes\ntea ,NA,,<h1>Big</h1>,,2,no\ncoffee,c,,,tea.md,3,no\n",
    )
    judgments = read_judgments(path, signals=["pagerank"])
    assert judgments.labels == {"tea": {"007": 1, "NA": 0}, "coffee": {"c": 0}}
    assert (judgments.pages["NA"].headings, judgments.pages["NA"].signals) == (
        ("Big",),
        {"pagerank": 2},
    )
    assert judgments.pages["c"].text == "Tea\nSteep it."
    assert judgments.candidates["coffee"] == {"c": 0}
    assert judgments.notes[0].endswith(
        "query from 'Query', page from 'text', label from 'Relevant'"
    )


def test_rows_that_share_an_id_but_differ_are_all_kept(write_file):
    text = "query,url,text,clicks,label\na,u,t,1,1\nb,u,t,9,0\nb,u,t,9,2\nc,u,t,1,1\n"
    judgments = read_judgments(write_file("pairs.csv", text), signals=["clicks"])
    clicks = [
        judgments.pages[n].signals["clicks"] for ids in judgments.labels.values() for n in ids
    ]
    assert clicks == [1, 9, 9, 1]
    assert len(judgments.pages) == 3


def test_a_table_with_no_labels_lists_relevant_pairs(write_file):
    judgments = read_judgments(write_file("pairs.tsv", "question\tanswer\na\tb\nc\td\n"))
    assert [list(judged.values()) for judged in judgments.labels.values()] == [[1], [1]]
    assert judgments.candidates is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("query,text,clicked\na,b,0\n", "'clicked'"),
        ("query,text,label\na,b,1\nTotal,,1\nc,d,0\n", "line 3: this is a row of totals"),
        ("query,text,label\na,b,1\n,c,1\n", "line 3: the query is blank"),
        ("query,text,label\na,b,\n", "line 2: in 'label'"),
        ("query,path,label\na,gone.html,1\n", "line 2: no page file 'gone.html'"),
        ("query,text,label\na,b,1\na,c,5\n", "from 1 to 5.*subtract 1"),
        ("query,text,label\n", "no pairs"),
        ('{"query": "a", "text": "b"}\n{"query": "a", "text": "c", "label": 0}\n', "label"),
        ("1 0 d1 1\n", "--collection"),
        ("1 qid:1 1:nan\n", "line 1: feature 1"),
        ("1 qid:1 99999999999:1\n", "from 1 to"),
        ("1 qid:1 1:1\n0 1:2\n", "line 2: .* no qid"),
    ],
)
def test_ambiguous_judgments_are_refused(write_file, text, cause):
    with pytest.raises(InputError, match=cause):
        read_judgments(write_file("data", text))


def test_a_collection_reads_the_same_gzipped_or_through_its_qrels(samples, tmp_path):
    plain = read_judgments(samples / "collection")
    directory = shutil.copytree(samples / "collection", tmp_path / "gzipped")
    for path in [*directory.glob("*.jsonl"), *directory.glob("qrels/*")]:
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    for copy in (
        read_judgments(directory, "test"),
        read_judgments(directory / "qrels/test.tsv.gz"),
    ):
        assert (copy.queries, copy.pages, copy.labels) == (plain.queries, plain.pages, plain.labels)
    with pytest.raises(InputError, match=r"no split 'dev'.*test"):
        read_judgments(directory, "dev")


@pytest.mark.parametrize(
    "text",
    [
        "1 0 007 2\n1 0 NA -1\n",
        "1\tQ0\t007\t2.0\r\n\r\n1\tQ0\tNA\t0",
        "1,0,007,2\n1,0,NA,0\n,,,\n",
        "1\t007\t2\n1\tNA\t0\n",
        "Judged today\nScore;Corpus ID;Query ID\n2;007;1\n0;NA;1\n",
        "topic iteration docno relevance\n1 0 007 2\n1 0 NA 0\n",
    ],
)
def test_qrels_variants_are_parsed(write_file, text):
    judgments = read_judgments(
        write_file("qrels", text), run=write_file("run", "1 Q0 NA 1 0.5 t\n")
    )
    assert judgments.labels == {"1": {"007": 2, "NA": 0}}


@pytest.mark.parametrize(
    ("qrels", "run", "cause"),
    [
        ("1 0 a 1\n1 0 a 0\n", "1 Q0 a 1 1 t\n", "line 2: .* two grades"),
        ("1 0 a 1\n1 0 b\n", "1 Q0 a 1 1 t\n", "line 2: .* not a judgment"),
        ("1 0 a 1\n1 0 b 5\n", "1 Q0 a 1 1 t\n", "from 1 to 5"),
        ("1 0 a 1\n", "2 Q0 a 1 1 t\n", "none of the judged queries"),
        ("1 0 a 1\n", "1 Q0 a 1 1 t\n1 Q0 a 2 0 t\n", "line 2: .* twice"),
        ("1 0 a 1\n", "1 Q0 doc-a 1 1 t\n", "no page of .*'doc-a'.*'a'"),
        ("1 0 a 1\n", "1 a 1\n1 b 1\n", "not a rank"),
        ("1 0 a 1\n", "1 0 a 1\n", "line 1: .* not part of a run"),
    ],
)
def test_ambiguous_qrels_and_runs_are_refused(write_file, qrels, run, cause):
    with pytest.raises(InputError, match=cause):
        read_judgments(write_file("qrels", qrels), run=write_file("run", run))


@pytest.mark.parametrize("title", ["", "BM25 run\nExported on 3 May 2024\n\n"])
@pytest.mark.parametrize("total", ["", "Total\t\t\t３\n"])
def test_titles_and_totals_around_qrels_and_runs_are_skipped(write_file, title, total):
    qrels = write_file("qrels", f"{title}a\t0\td1\t２\nb\t0\td2\t1\nc\t0\td2\t0\n{total}")
    rows = "".join(f"{query}\tQ0\td1\t1\t２．５\tt\n" for query in "abc")
    judgments = read_judgments(qrels, run=write_file("run", title + rows + total))
    assert judgments.labels == {"a": {"d1": 2}, "b": {"d2": 1}, "c": {"d2": 0}}
    assert judgments.candidates == {query: {"d1": 2.5} for query in "abc"}


@pytest.mark.parametrize("first", ["a Q0 d1", "q1 d1 1 2.5 t u v", "b d0 1 2.5"])
def test_a_corrupt_first_line_of_a_run_is_not_a_title(write_file, first):
    with pytest.raises(InputError, match=r"line [12]"):
        read_run(write_file("run", f"{first}\nb Q0 d1 1 2.5 t\nb Q0 d2 2 1.5 t\n"))


def test_a_last_row_of_totals_is_skipped_and_a_query_for_total_is_kept(write_file):
    judgments = read_judgments(write_file("p.csv", "query,text,label\ntotal,sum it,1\nTotal,,1\n"))
    assert [list(grades.values()) for grades in judgments.labels.values()] == [[1]]


def test_letor_rows_are_parsed(write_file):
    judgments = read_judgments(
        write_file("f.txt", "A title\n# note\n2 qid:a 1:0.5 3:2 # doc 7\n\n0 qid:b 2:1e-1\n")
    )
    np.testing.assert_allclose(judgments.features, [[0.5, 0, 2], [0, 0.1, 0]])
    assert judgments.group_by_query(judgments.labels) == {"a": {"0": 2}, "b": {"1": 0}}


def test_a_run_is_ordered_as_trec_eval_orders_it(write_file):
    run = read_run(write_file("run", "1 Q0 a 1 1.00000001 t\n1 Q0 b 2 1 t\n1 Q0 c 3 5 t\n"))
    assert list(run["1"]) == ["c", "b", "a"]


@given(st.lists(st.sampled_from([0.0, 1e-9, 1.0, -30.0]) | st.floats(-50, 50), min_size=1))
def test_a_written_run_reads_back_in_the_order_shown(write_file, scores):
    ranked = [(f"d{n}", score) for n, score in enumerate(sorted(scores, reverse=True))]
    run = read_run(write_file("run", format_run_lines("q", break_ties(ranked), "t")))
    assert list(run["q"]) == [name for name, _ in ranked]


def test_ids_with_spaces_survive_a_run(write_file):
    run = write_file("run", format_run_lines("a query", {"a b.html": 1.0}, "t"))
    judgments = read_judgments(write_file("j.csv", "query,path\na query,a b.html"), run=run)
    assert judgments.candidates == {"a query": {"a b.html": 1}}


@pytest.mark.parametrize("rows", ["a,b,9\na,c,2", "a,b,0"])
def test_a_signal_is_not_taken_for_a_missing_label(write_file, rows):
    with pytest.raises(InputError, match="no label column"):
        read_judgments(write_file("p.csv", f"query,text,views\n{rows}"), signals=["views"])


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("q.tsv", "q1\ttea, hot\nq2\tsearch\n", ["q1", "q2"]),
        ("q.csv", 'My queries\n1,"tea, hot"\n2,search\n', ["1", "2"]),
        ("q.csv", "ID;Question\n1;tea, hot\n2;search\n", ["1", "2"]),
        ("q.csv", 'query\n"tea, hot"\nsearch\n', None),
        ("q.txt", "tea, hot\n\nsearch\n", None),
        ("q.tsv", "query\tpath\ntea, hot\ta\ntea, hot\tb\nsearch\ta\n", None),
    ],
)
def test_query_file_variants_are_parsed(write_file, name, text, ids):
    texts = ["tea, hot", "search"]
    assert read_queries([write_file(name, text)]) == dict(zip(ids or texts, texts, strict=True))


def test_ms_marco_files_are_parsed(write_file, tmp_path):
    write_file("collection.tsv", "0\tFirst passage\n1\tSecond passage\n")
    write_file("queries.dev.small.tsv", "7\twhich, topic, text\n8\tsearch\n")
    write_file("queries.train.tsv", "9\tother\n")
    qrels = write_file("qrels.dev.small.tsv", "8\t0\t1\t1\n7\t0\t0\t1\n")
    run = write_file("run.tsv", "8\t1\t2\n8\t0\t1\n7\t1\t1\n")
    for path in (qrels, tmp_path):
        judgments = read_judgments(path, run=run)
        assert judgments.queries == {"8": "search", "7": "which, topic, text"}
        assert list(judgments.candidates["8"]) == ["0", "1"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.html", "./d/index.html#top", "d\\é f.html"], ["a.html", "d/index.html", "d/é f.html"]),
        (["/srv/www/a.html", "/srv/www/old/a.html"], ["a.html", None]),
        (["a.html", "d/index.html", "old/a.html"], ["a.html", "d/index.html", None]),
        (
            ["https://x.org/v1/", "https://x.org/v1/d/", "https://x.org/v1/d/e%CC%81%20f?x=1"],
            ["index.html", "d/index.html", "d/é f.html"],
        ),
        (["a.html", "gone"], ["a.html", None]),
        (["gone"], [None]),
        (["old/index.html"], ["index.html"]),
    ],
)
def test_paths_and_urls_match_a_sites_ids(names, expected):
    matches = match_page_ids(names, ["index.html", "a.html", "d/index.html", "d/é f.html"])
    assert [matches.get(name) for name in names] == expected


def test_a_site_is_the_collection_of_a_table_or_of_qrels(write_file, tmp_path):
    for name in ("a", "b", "c"):
        write_file(f"site/{name}.html", f"<p>{name}")
    site = tmp_path / "site"
    table = write_file("j.csv", "id,query,path,label\n1,tea,site/a.html,1\n2,tea,site/b.html,0")
    judgments = read_judgments(table, collection=site)
    assert (judgments.labels, judgments.candidates) == ({"tea": {"a.html": 1, "b.html": 0}}, None)
    assert judgments.describe_pages() == f"all 3 pages of {site}"
    assert "--collection" in read_judgments(table).describe_pages()
    qrels, queries = write_file("qrels", "1 0 c.html 1"), write_file("q.tsv", "1\ttea")
    assert read_judgments(qrels, collection=site, queries=queries).queries == {"1": "tea"}
    with pytest.raises(InputError, match="--queries"):
        read_judgments(qrels, collection=site)
    with pytest.raises(InputError, match=r"lacks 1 of the relevant pages.*'d\.html'"):
        read_judgments(write_file("j.csv", "query,path\ntea,d.html\ntea,a.html"), collection=site)


def test_first_stage_retrieves_candidates():
    texts = {"a": "to be or not to be", "b": "mending tyres", "c": "the tyre of the tyres", "d": ""}
    index = Index({name: Page(text) for name, text in texts.items()})
    assert list(index.search("the tyre")) == ["c", "b"]
    assert list(index.search("tyre", top=1)) == ["c"]
    assert list(index.search("to be or not to be")) == ["a"]
    assert index.search("???") == {}
    assert index.score("mend", ["a", "unknown"]) == {"a": 0}
    assert Index({"d": Page("")}).search("tyre") == {}
