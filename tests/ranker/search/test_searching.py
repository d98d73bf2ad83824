import csv
import io
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.ranker import Index, Page, Ranker, SearchIndex, build_index
from slidewise.ranker.cli import main


def get_marked_words(hit):
    return [hit.passage[start:end] for start, end in hit.matches]


def test_hit_has_title_url_section_and_marked_passage(shared_index):
    hit = shared_index.search("patch an inner tube")[0]
    assert (hit.id, hit.url, hit.title) == ("guide/tyres.html", "guide/tyres.html", "Tyres")
    assert (hit.heading, hit.anchor) == ("Repairing a puncture", "puncture")
    assert get_marked_words(hit) == ["patch", "inner", "tube"]
    assert hit.relevant


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("hydrualic", "guide/brakes.html"),
        ("ydraulic brakes", "guide/brakes.html"),
        ("lubbricant ", "guide/chain.html"),
        ("punct", "guide/tyres.html"),
        ("worn pa", "guide/brakes.html"),
        ("SCHRADER", "guide/tyres.html"),
        ("gear.shift_up()", "guide/chain.html"),
        ("c++", "guide/chain.html"),
        ("tariff costs", "prices.html"),
    ],
)
def test_typos_prefixes_and_identifiers_find_the_page(shared_index, query, expected):
    assert shared_index.search(query)[0].id == expected


def test_link_text_retrieves_the_page_that_it_points_to(shared_index):
    assert "guide/tyres.html" in shared_index.retrieve("walkthrough")


@pytest.mark.parametrize("query", ['"inner tube"', "“inner tubes”", "wheel „inner tube“"])
def test_quoted_phrase_must_occur(shared_index, query):
    assert len(shared_index.search("inner tube")) == 2
    assert [hit.id for hit in shared_index.search(query)] == ["guide/tyres.html"]
    assert shared_index.search('"tube inner"') == []


@pytest.mark.parametrize("query", ["newsletter", "velodrome", "copyright workshop"])
def test_boilerplate_is_not_matched(shared_index, query):
    assert shared_index.search(query) == []


def test_query_without_a_relevant_page_is_flagged(shared_index):
    arguments = ["search", str(shared_index.directory)]
    assert (
        "No page matches the query." in CliRunner().invoke(main, [*arguments, "xylophone"]).stderr
    )
    result = CliRunner().invoke(main, [*arguments, "quarterly corporate taxation law every decade"])
    assert "No page matches the query well" in result.stderr
    assert CliRunner().invoke(main, [*arguments, "puncture"]).stderr == ""


@pytest.mark.parametrize(
    "template",
    ["{} AND", "-{}", "title:{}", "{}^2~1 *", '"{}', "({} OR", "[{} TO]", "{}\\", "/{}/"],
)
def test_operators_in_a_query_are_text(shared_index, template):
    assert shared_index.search(template.format("puncture"))[0].id == "guide/tyres.html"


@given(
    st.lists(st.text(max_size=6) | st.sampled_from(['"', " ", "the", "wheel", "轮"]), max_size=8)
)
@example(["\ud800"])
@example(["\0", '""'])
def test_any_query_gives_ordered_hits_with_valid_offsets(shared_index, pieces):
    hits = shared_index.search("".join(pieces))
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    for hit in hits:
        offsets = [0, *(offset for match in hit.matches for offset in match), len(hit.passage)]
        assert offsets == sorted(offsets)


def test_invalid_arguments_are_refused(shared_index):
    with pytest.raises(InputError, match="exceeds 1,000 characters"):
        shared_index.search("a " * 501)
    with pytest.raises(InputError, match="top must be at least 0"):
        shared_index.search("wheel", top=-1)
    with pytest.raises(InputError, match="is not an index"):
        SearchIndex.open(shared_index.directory.parent)


def test_each_page_is_matched_in_its_language(site, output, write_page):
    german = "<p>🚲 İİ ﬁne Die Straßen und Häuser der Stadt. Die Tabellenzeile ist leer.</p>"
    write_page(site / "de.html", "Stadt", german, language="de")
    write_page(site / "zh.html", "修理", "<p>😀我们修理自行车的轮胎。</p>", language="zh")
    build_index(site, output)
    index = SearchIndex.open(output)
    for query, expected in [
        ("strasse haus", ["Straßen", "Häuser"]),
        ("自行车", ["自行车"]),
        ('"自行车的轮胎"', ["自行车的轮胎"]),
    ]:
        assert get_marked_words(index.search(query)[0]) == expected


def test_german_compounds_match_their_parts(tmp_path, output, write_page, search_ids):
    write_page(tmp_path / "de/a.html", "A", "<p>Die Tabellenzeile ist leer.</p>", language="de")
    write_page(tmp_path / "de/b.html", "B", "<p>Der Rahmen hat eine Farbe.</p>", language="de")
    write_page(tmp_path / "de/c.html", "C", "<p>Jede Zeile zählt.</p>", language="de")
    build_index(tmp_path / "de", output)
    assert search_ids(output, "Zeile") == ["c.html", "a.html"]
    assert search_ids(output, "Rahmenfarbe") == ["b.html"]


def test_match_deep_in_a_long_paragraph_is_shown(site, output):
    (site / "long.txt").write_text("filler words here " * 2000 + "zeppelin " + "more text " * 500)
    (site / "title.html").write_text("<title>Gondola</title>")
    build_index(site, output)
    index = SearchIndex.open(output)
    [hit] = index.search("zeppelin")
    assert get_marked_words(hit) == ["zeppelin"] and len(hit.passage) < 260
    assert get_marked_words(index.search("gondola")[0]) == ["Gondola"]


def test_terms_with_equal_checksums_do_not_match(site, output, search_ids):
    (site / "crc.txt").write_text("buckeroo")
    build_index(site, output)
    assert search_ids(output, "plumless") == []


def test_rank_has_the_order_of_search_at_any_depth(tmp_path, output, lite_ranker):
    rows = [{"id": n, "text": f"wheel {'spoke ' * (n % 7)} {'rim ' * (n % 11)}"} for n in range(70)]
    (tmp_path / "pages.jsonl").write_text("\n".join(map(json.dumps, rows)))
    build_index(tmp_path / "pages.jsonl", output)
    index = SearchIndex.open(output, lite_ranker)
    ranking = list(index.rank("wheel spoke", top=100))
    assert len(ranking) == 70
    assert [hit.id for hit in index.search("wheel spoke")] == ranking[:10]
    assert list(index.rank("spoke", ["0", "missing", "6"])) == ["6", "0"]
    assert list(index.rank("xylophone", ["0", "6"])) == ["0", "6"]


def test_deep_orders_the_same_index(shared_index, tiny_encoders):
    deep_hits = shared_index.search("wheel", ranker=Ranker.load("deep"))
    assert {hit.id for hit in deep_hits} == {"guide/tyres.html", "prices.html"}
    assert deep_hits != shared_index.search("wheel")


def test_index_is_thread_safe_and_picklable(shared_index):
    expected = shared_index.search("wheel")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shared_index.search, ["wheel"] * 12)) == [expected] * 12
    assert pickle.loads(pickle.dumps(shared_index)).search("wheel") == expected


def test_command_writes_each_format(shared_index):
    def run_search(format):
        arguments = ["search", str(shared_index.directory), "presta", "--format", format]
        return CliRunner().invoke(main, arguments).stdout

    assert "guide/tyres.html#valves" in run_search("table")
    assert json.loads(run_search("jsonl"))["heading"] == "Valves"
    assert [row["anchor"] for row in csv.DictReader(io.StringIO(run_search("csv")))] == ["valves"]


def test_in_memory_index_computes_bm25():
    index = Index({"a": Page("tyre tyre wheel"), "b": Page("wheel"), "c": Page("the bell")})
    idf = 0.9808  # log(1 + (3 - 1 + 0.5) / (1 + 0.5))
    expected = idf * 2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2))
    assert index.search("the tyres") == {"a": pytest.approx(expected, abs=1e-4)}
    assert list(index.search("the")) == ["c"]
    pages = {"a": Page("join the path to the os"), "b": Page("call os.path.join on it and go")}
    assert list(Index(pages).search("os.path.join")) == ["b", "a"]
    assert Index({}).search("tyre") == {}


def test_german_sentence_is_relevant_to_the_page_that_paraphrases_it(tmp_path, output, lite_ranker):
    texts = {
        "Helligkeit des Bildschirms": "Sie können die Helligkeit ändern, damit Sie den Bildschirm "
        "auch bei hellem Licht gut lesen können oder um Energie zu sparen.",
        "Drucker einrichten": "Schließen Sie den Drucker an und wählen Sie das Papierformat.",
        "Passwort ändern": "Ein sicheres Passwort schützt das Konto vor fremdem Zugriff.",
    }
    (site := tmp_path / "german").mkdir()
    for number, (title, text) in enumerate(texts.items()):
        (site / f"{number}.md").write_text(f"# {title}\n\n{text}", "utf-8")
    build_index(site, output, language="german")
    index = SearchIndex.open(output, lite_ranker)
    hit = index.search("Die Bildschirmhelligkeit anpassen, um bei hellem Licht besser zu lesen")[0]
    assert hit.id == "0.md" and hit.relevant
    assert not index.search("Zinsen für das Darlehen berechnen und ändern")[0].relevant
