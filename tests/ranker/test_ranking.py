import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.ranker import Page, Ranker
from slidewise.ranker.text.query import MAX_QUERY_CHARACTERS

QUERY = "how to fix a flat bike tyre"
ANSWER = (
    "To fix a flat tyre, take the wheel off the bike, lever the tyre from the rim, "
    "find the hole in the tube and patch it."
)
OTHERS = [
    "The committee met on Tuesday to discuss the budget, and put off a decision on the library.",
    "Rain is expected over the hills by evening, with light winds from the west.",
    "She had never seen so many birds in one place before that morning on the marsh.",
    "Knead the dough for ten minutes and leave it to rise somewhere warm.",
    "The violin has four strings, which are tuned in perfect fifths.",
]
FILLER = " ".join(OTHERS * 40)
PAGE_BY_QUERY = {
    "to be or not to be": "To be, or not to be, that is the question.",
    "C++": "C++ is a compiled language with classes and templates.",
    "C#": "C# is a compiled language with classes and properties.",
    "C language": "The C language is small, and close to the machine.",
    "R": "R is a language for statistics.",
    "vitamin D": "Vitamin D comes from sunlight and oily fish.",
    "vitamin A": "Vitamin A comes from carrots and liver.",
    "日本の首都": "東京は日本の首都であり、人口が最も多い。",
    "中国的首都": "北京是中国的首都，也是文化中心。",
    "猫": "我家的猫喜欢晒太阳。",
    "서울": "서울은 한국에서 가장 큰 도시이다.",
    "caf\u00e9": "The cafe\u0301 on the corner opens at eight.",
    "xq7zk driver": "The xq7zk needs a new driver after the update.",
}
TEXTS = st.lists(st.sampled_from([*ANSWER.split(), "猫", "?", "\n", "zzqx", "1999"])).map(" ".join)


@pytest.fixture(scope="module")
def ranker():
    return Ranker.load(threads=1)


def get_order(hits):
    return [hit.index for hit in hits]


def test_matching_page_ranks_first_with_its_single_pair_score(ranker):
    first, second = ranker.rank(QUERY, [OTHERS[0], ANSWER], top=10)
    assert (first.index, first.relevant, second.relevant) == (1, True, False)
    assert first.score == ranker.rank(QUERY, [ANSWER])[0].score
    assert first.score == ranker.score([("bread", OTHERS[3]), (QUERY, ANSWER)])[1]


@given(TEXTS.filter(str.strip), st.lists(st.builds(Page, TEXTS, TEXTS), max_size=5))
def test_a_score_never_depends_on_the_other_pages(ranker, query, pages):
    hits = ranker.rank(query, pages)
    assert hits == sorted(hits, key=lambda hit: (-hit.logit, hit.index))
    for hit in hits:
        alone = ranker.rank(query, [pages[hit.index]])[0]
        assert hit.logit == pytest.approx(alone.logit, abs=2e-6)
        assert 0 <= hit.score <= 1
        assert all(hit.passage[start:end].strip() for start, end in hit.matches)


@pytest.mark.parametrize("query", PAGE_BY_QUERY)
def test_each_query_finds_its_page(ranker, query):
    pages = [*OTHERS, *PAGE_BY_QUERY.values()]
    best = ranker.rank(query, pages)[0]
    assert pages[best.index] == PAGE_BY_QUERY[query]
    assert best.matches


def test_similar_words_raise_the_score(ranker):
    pages = [*OTHERS, "Mending a punctured bicycle wheel takes ten minutes."]
    assert ranker.rank("repair bike puncture", pages)[0].index == 5
    assert ranker.rank("automobile", [*OTHERS, "My car would not start."])[0].index == 5


@pytest.mark.parametrize(
    ("query", "pages"), [("???", OTHERS), ("zxqvk blorftq", OTHERS), (QUERY, ["", " ", "..."])]
)
@pytest.mark.parametrize("model", ["lite", "deep"])
def test_nothing_to_compare_gives_low_scores_in_input_order(tiny_encoders, model, query, pages):
    hits = Ranker.load(model).rank(query, pages)
    assert get_order(hits) == list(range(len(pages)))
    assert all(0 < hit.score < 0.01 for hit in hits)


def test_irrelevant_pages_are_all_below_a_half(ranker):
    assert not any(hit.relevant for hit in ranker.rank(QUERY, OTHERS))


@pytest.mark.parametrize("before", [0, 1, 30])
def test_an_answer_anywhere_in_a_long_page_is_found_and_shown(ranker, before):
    page = " ".join([*[FILLER] * before, ANSWER, FILLER])
    best = ranker.rank(QUERY, [FILLER, *OTHERS, page])[0]
    assert best.index == 6
    assert ANSWER in best.passage
    assert len(best.passage.split()) < 100
    assert {best.passage[a:b] for a, b in best.matches} >= {"fix", "flat", "tyre", "bike"}


def test_a_long_page_without_spaces_shows_a_short_passage(ranker):
    filler = "今天的天气很好，我们去公园散步。" * 100
    (hit,) = ranker.rank("中国的首都", [filler + PAGE_BY_QUERY["中国的首都"] + filler])
    assert "中国的首都" in hit.passage
    assert len(hit.passage) < 100


def test_a_page_with_only_a_title_is_found(ranker):
    best = ranker.rank(QUERY, [*OTHERS, Page("", "Fixing a flat bike tyre")])[0]
    assert (best.index, best.passage) == (5, "Fixing a flat bike tyre")


@pytest.mark.parametrize("query", [QUERY, "tyre"])
@pytest.mark.parametrize("separator", [" ", ". ", ", buy now, "])
@pytest.mark.parametrize("around", ["", FILLER])
def test_repeating_the_query_does_not_outrank_the_answer(ranker, query, separator, around):
    stuffed = f"{around} {separator.join([query] * 50)} {around}"
    assert get_order(ranker.rank(query, [Page(stuffed, query), ANSWER])) == [1, 0]


def test_varied_keyword_stuffing_is_demoted_but_a_price_list_is_not(ranker):
    varied = " ".join(f"{QUERY} in district {n}." for n in range(50))
    assert get_order(ranker.rank(QUERY, [varied, ANSWER])) == [1, 0]
    prices = " ".join(f"Acme bike tyre, size {n}, ${n + 9}." for n in range(60))
    assert ranker.rank("bike tyre", [*OTHERS, prices])[0].index == 5


def test_equal_pages_keep_their_order_across_batches(ranker):
    hits = ranker.rank(QUERY, [ANSWER, OTHERS[0]] * 600)
    assert get_order(hits) == [*range(0, 1200, 2), *range(1, 1200, 2)]


def test_pages_with_saturated_scores_stay_ordered():
    confident = Ranker.load()
    confident.model.classifiers["lite"].calibrate(1, 60)
    hits = confident.rank(QUERY, ["A bike has two tyres.", ANSWER])
    assert (get_order(hits), [hit.score for hit in hits]) == ([1, 0], [1, 1])


def test_prepared_pages_rank_alike_in_any_ranker_and_thread(ranker):
    pages = [*OTHERS, ANSWER, FILLER]
    expected, prepared = ranker.rank(QUERY, pages), ranker.prepare(pages)
    assert Ranker.load().rank(QUERY, prepared) == expected
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda p: ranker.rank(QUERY, p), [prepared, pages] * 4)) == [expected] * 8
        )


def test_a_pickled_hit_excludes_the_model(ranker):
    saved = pickle.dumps(ranker.rank(QUERY, [ANSWER])[0])
    assert len(saved) < 5000
    assert pickle.loads(saved).passage == ANSWER


def test_explain_puts_the_strongest_signal_first(ranker):
    good, bad = (ranker.explain(QUERY, page) for page in (ANSWER, OTHERS[0]))
    assert good[0].effect > 0 > bad[0].effect
    assert np.all(np.diff([abs(effect.effect) for effect in good]) <= 0)


def test_a_long_query_is_matched_on_its_rare_words(ranker):
    assert ranker.rank(f"{'the of and it is ' * 200} violin", OTHERS)[0].index == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((" \n", OTHERS), "blank"),
        (("a" * (MAX_QUERY_CHARACTERS + 1), OTHERS), "shorten"),
        ((QUERY, ANSWER), "list"),
        ((QUERY, [b"<p>bytes</p>"]), "from_html"),
        ((QUERY, OTHERS, -1), "top"),
    ],
)
def test_bad_arguments_are_named(ranker, arguments, message):
    with pytest.raises(InputError, match=message):
        ranker.rank(*arguments)


def test_string_that_starts_as_html_is_read_as_html(ranker):
    html = f"<html><nav>{ANSWER}</nav><p>{OTHERS[0]}</p></html>"
    pages = [html, Page.from_html(html), Page(html)]
    from_string, parsed, plain = ranker.score((QUERY, page) for page in pages)
    assert from_string == parsed < plain


def test_no_pages_give_no_hits(ranker):
    assert ranker.rank(QUERY, []) == []
    assert ranker.score([]).shape == (0,)


@pytest.mark.parametrize("junk", ["a" * 100_000, "- " * 50_000])
def test_irrelevant_text_before_the_answer_does_not_fill_the_passage(ranker, junk):
    (hit,) = ranker.rank(QUERY, [f"{junk} {ANSWER}"])
    assert ANSWER in hit.passage
    assert len(hit.passage) < 1000


@pytest.mark.parametrize(
    ("query", "variant", "control"),
    [
        ("checkin", "Online check-in opens a day early.", "Online checkin opens a day early."),
        ("check-in", "Online checkin opens a day early.", "Online check-in opens a day early."),
        ("ipv6", "The router supports IPv-6 as well.", "The router supports ipv6 as well."),
        ("32gb card", "A card that holds 32 GB of film.", "A card that holds 32GB of film."),
        ("naive", "It was a naïve plan from the start.", "It was a naive plan from the start."),
        ("Wroclaw", "The train goes to Wrocław today.", "The train goes to Wroclaw today."),
        ("مدرسة", "هَذِهِ مَدْرَسَةٌ كَبِيرَةٌ", "هذه مدرسة كبيرة"),
        ("order total", "Call getOrderTotal at the end.", "Call get_order_total at the end."),
    ],
)
def test_other_spellings_score_about_as_the_control(ranker, query, variant, control):
    hits = {hit.index: hit for hit in ranker.rank(query, [variant, control, *OTHERS])}
    assert set(list(hits)[:2]) == {0, 1}
    assert hits[0].matches
    assert hits[0].logit > hits[1].logit - 2.5


@pytest.mark.parametrize(
    ("query", "exact", "loose"),
    [
        ("os.path.join", "Use os.path.join for this.", "Use os path join for this."),
        ("__init__", "Define __init__ in the class.", "Define init in the class."),
    ],
)
def test_exact_form_matches_best(ranker, query, exact, loose):
    assert get_order(ranker.rank(query, [loose, exact])) == [1, 0]


def test_each_page_is_read_in_its_own_language(ranker):
    german = Page("Die Häuser stehen am See.", language="de")
    assert ranker.rank("Haus", [OTHERS[0], german])[0].matches == [(4, 10)]
    poison = Page("Das Gift wirkt schnell.", language="de")
    assert ranker.explain("present", poison)[0].name == "nothing in common"


def test_short_substrings_do_not_make_a_page_comparable(ranker):
    page = Page("Das Fahrrad ist rot.", language="de")
    assert ranker.explain("is a", page)[0].name == "nothing in common"
    assert ranker.explain("Rad", page)[0].name != "nothing in common"


def test_answer_outranks_the_echo_but_a_title_that_is_the_query_wins(ranker):
    pages = [QUERY, "tyre flat fix bike", ANSWER, Page(ANSWER, QUERY), OTHERS[0]]
    order = get_order(ranker.rank(QUERY, pages))
    assert order[:2] == [3, 2]


def test_short_answer_and_exact_product_name_are_not_echoes(ranker):
    assert ranker.rank("what is the capital of Peru", ["Lima is the capital of Peru."])[0].relevant
    assert ranker.rank("red trail shoes", ["Blue trail shoes", "Red trail shoes"])[0].index == 1


@pytest.mark.parametrize("field", [{"title": "Tyre repair"}, {"headings": ("Tyre repair",)}])
def test_title_and_headings_raise_the_score(ranker, field):
    plain = {"title": "Workshop", "headings": ("Notes",)}
    pages = [Page(ANSWER, **plain), Page(ANSWER, **plain | field)]
    assert get_order(ranker.rank("tyre repair", pages)) == [1, 0]


def test_hit_names_the_section_of_its_passage(ranker):
    page = Page.from_markdown(f"# Notes\n\n{FILLER}\n\n## Tyres\n\n{' '.join([ANSWER, *OTHERS])}")
    assert ranker.rank(QUERY, [page])[0].section.heading == "Tyres"


def test_effects_sum_to_the_difference_between_two_logits(ranker):
    first, second = ranker.rank(QUERY, [ANSWER, OTHERS[0]])
    first_sum, second_sum = (sum(e.effect for e in hit.explanation) for hit in (first, second))
    assert first_sum - second_sum == pytest.approx(first.logit - second.logit, abs=1e-3)
    assert all(effect.description != effect.name for effect in first.explanation)


def test_pairs_with_different_queries_score_as_they_do_alone(ranker):
    pairs = [*PAGE_BY_QUERY.items(), (QUERY, FILLER), ("???", ANSWER), (QUERY, ANSWER)]
    alone = [ranker.logits([pair])[0] for pair in pairs]
    assert ranker.logits(pairs) == pytest.approx(alone, abs=1e-5)
