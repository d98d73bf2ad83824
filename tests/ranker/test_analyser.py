import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.ranker import Page
from slidewise.ranker.text import languages, token_codes
from slidewise.ranker.text.analyser import analyse_query, analyse_text, extract_terms
from slidewise.ranker.text.languages import detect_page_language, resolve_language
from slidewise.ranker.text.passages import extract_excerpt, format_passage, prepare_page
from slidewise.ranker.text.statistics import TermStatistics, get_language_idf
from slidewise.ranker.text.token_codes import ALIAS_ROW, CODE, LINE_BREAK_ROW, TokenEncoder
from slidewise.ranker.text.vocabulary import SPECIAL, Vocabulary, pack_vectors

MIXED_TEXT = st.text("abC1 .,:#+()$%/=_-\n'éÄжß\u0301猫犬。がカー한स्ते\u00ad", max_size=90)

CODE_PIECES = [*"aC1 .,:#+()$%/=_-'![]<*é’", "get", "User", "URLs", ",000", "__", "::"]
CODE_TEXT = st.lists(st.sampled_from(CODE_PIECES), max_size=30).map("".join)


def create_encoder():
    return TokenEncoder(Vocabulary.create_empty(), "english")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Running, RUNS; ran", ["run", "run", "ran"]),
        ("C++ and C#, not C", ["c++", "and", "c#", "not", "c"]),
        ("Cafés cafe\u0301 ＣＡＦＥ", ["cafe"] * 3),
        ("hy\u00adphen", ["hyphen"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("東京タワー", ["東", "東京", "京", "タワ", "ワー"]),
        ("???", []),
    ],
)
def test_extract_terms(text, expected):
    assert extract_terms(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,000,000 or 3,5", {"1000000"}),
        ("parseHTTPHeader", {"pars", "http", "header"}),
        ("check-in", {"checkin"}),
        ("ipv6", {"ipv", "6"}),
        ("3.5 1-2 URLs", set()),
    ],
)
def test_compounds_and_identifiers_have_aliases(text, expected):
    assert {token.term for token in analyse_text(text) if token.is_alias} == expected


def test_query_words_carry_variants_and_parts():
    check, _, size = analyse_query("check-in 32gb")
    assert (check.variants, size.parts) == (("checkin",), ("32", "gb"))


def test_language_selects_the_stemmer():
    assert extract_terms("Häuser", "german") == extract_terms("Haus", "de-AT")
    assert extract_terms("houses", "none") == ["houses"]
    with pytest.raises(InputError, match="german"):
        resolve_language("klingon")


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (Page("Short text", language="de-ch"), "german"),
        (Page("Der Zug kommt nicht, und das ist ein Problem.", language="en"), "german"),
        (Page("北京是中国的首都。"), "chinese"),
        (Page("東京は日本の首都です。"), "japanese"),
        (Page("Москва является столицей России и её крупнейшим городом."), "russian"),
    ],
)
def test_page_language_is_declared_or_detected(page, expected):
    assert detect_page_language(page) == expected


@pytest.mark.parametrize(
    "text",
    ["Send your résumé today.", "USB-C cable, 2 m", "Flights to Los Angeles", "", "“Hi” — 5 €"],
)
def test_english_never_loads_the_language_identifier(monkeypatch, text):
    monkeypatch.delattr(languages, "_load_identifier")
    assert detect_page_language(Page(text)) == "english"


def test_language_tables_rate_function_words_as_common():
    common, rare, unknown = get_language_idf(extract_terms("und Fahrrad qqzx", "german"), "german")
    assert common < 1 < 4 < rare < unknown


def test_collection_statistics_lower_the_idf_of_frequent_terms():
    statistics = TermStatistics.from_frequencies(1000, {"acme": 900, "kettle": 2})
    frequent, rare = statistics.compute_idf(["acme", "kettle"], np.array([9.0, 9.0]))
    assert frequent < 0.2 < 6 < rare


@given(MIXED_TEXT)
def test_composed_and_decomposed_text_give_the_same_terms(text):
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert extract_terms(composed) == extract_terms(decomposed)


@given(MIXED_TEXT | CODE_TEXT)
def test_cached_codes_agree_with_the_analyser(text):
    codes = np.frombuffer(create_encoder().encode(text), CODE)
    codes = codes[codes["row"] != LINE_BREAK_ROW]
    actual = list(zip(codes["term"].tolist(), codes["row"] == ALIAS_ROW, strict=True))
    assert actual == [(hash(token.term), token.is_alias) for token in analyse_text(text)]


@given(CODE_TEXT)
def test_simple_and_complex_token_patterns_agree(text):
    assert analyse_text(f"{text} 猫")[:-1] == analyse_text(text)


@given(MIXED_TEXT, st.data())
def test_excerpt_is_part_of_the_text_and_holds_its_tokens(text, data):
    if tokens := [token for token in analyse_text(text) if not token.is_alias]:
        start = data.draw(st.integers(0, len(tokens) - 1))
        stop = data.draw(st.integers(start + 1, len(tokens)))
        excerpt, _ = extract_excerpt(prepare_page(Page(text), create_encoder()), start, stop)
        assert excerpt in " ".join(text.split())
        assert all(text[token.start : token.end] in excerpt for token in tokens[start:stop])


def test_encoder_input_has_the_title_and_the_sections_heading():
    page = Page.from_markdown("# Bikes\n\nIntro\n\n## Tyres\n\nOne two\n\nThree four")
    prepared = prepare_page(page, create_encoder())
    assert format_passage(prepared, 5, 7, with_heading=True) == "Bikes Tyres Three four"


def test_chunk_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(token_codes, "_MAX_CACHED_CHUNKS", 50)
    encoder = create_encoder()
    assert len(encoder.encode(" ".join(map(str, range(500))))) == 500 * CODE.itemsize
    assert len(encoder._chunks) <= 50


def test_int4_quantisation_preserves_vector_direction():
    vectors, unused = np.random.default_rng(0).normal(size=(40, 256)), np.zeros(40)
    rows = np.arange(len(SPECIAL), 40)
    unpacked = Vocabulary([""] * 40, pack_vectors(vectors), *[unused] * 3).unpack_vectors(rows)
    norms = np.linalg.norm(unpacked, axis=1) * np.linalg.norm(vectors[rows], axis=1)
    assert (np.einsum("ij,ij->i", unpacked, vectors[rows]) / norms).min() > 0.98


@pytest.mark.parametrize("use_hash_table", [False, True])
def test_find_row(use_hash_table):
    vocabulary = Vocabulary([*SPECIAL, "bike", "tyre"], *[np.zeros(0)] * 4)
    expected = {"bike": "bike", "tyre": "tyre", ".": ".", "1999": "<year>", "zz": "<unknown>"}
    rows = [vocabulary.find_row(word, use_hash_table) for word in expected]
    assert [vocabulary.stems[row] for row in rows] == list(expected.values())
