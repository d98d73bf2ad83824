"""A query's text in; the index's terms that match each of its words out.

Double quotes are the only syntax. Every other character is text, or is ignored.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slidewise.core.errors import InputError

from ...text.analyser import (
    QueryWord,
    analyse_query,
    analyse_text,
    extract_terms,
    get_stop_terms,
    stem_word,
)
from ..index import compute_idf
from ..storage.postings import Postings
from .vocabulary import SiteVocabulary

MAX_SEARCH_CHARACTERS = 1000  # of a query
MAX_SEARCH_WORDS = 32  # a longer query is matched on its rarest words

_PHRASE = re.compile(r"[\"“”„«»「]([^\"“”„«»」]+)[\"“”«»」]")
_COMPOUNDING_LANGUAGES = frozenset(
    ["danish", "dutch", "estonian", "finnish", "german", "hungarian", "norwegian", "swedish"]
)
_MAX_CORRECTED_WORDS = 6
_MAX_COMPLETIONS = 6
_COMPLETION_WEIGHT = 0.3  # if the last word is also a word as it stands
_COMPLETION_FREQUENCY_RATIO = 4  # how much more frequent than that word a completion must be
_COMPOUND_WEIGHT = 0.4
_EXPANSION_BOOST = 0.3  # the first stage sums a word's expansions, rather than pooling their counts
_FIRST_UNSPACED_CHARACTER = "\u0e00"  # Thai


@dataclass(frozen=True, slots=True)
class Word:
    spelling: str  # case-folded, and corrected or completed if the site lacks it
    term_weights: dict[str, float]  # 1 for a full match; only terms that the index has
    page_count: int  # the document frequency of its main term
    is_stop_word: bool = False
    compounds: tuple[str, ...] = ()  # the terms of the identifiers that it is typed as a part of


@dataclass(frozen=True, slots=True)
class SiteQuery:
    text: str  # with corrections
    words: list[Word]
    phrases: list[set[str]]  # for `Postings.search`
    term_boosts: dict[str, float]  # the terms to retrieve and highlight


class QueryParser:
    """`languages` are the site's frequent ones, most frequent first."""

    def __init__(
        self, postings: Postings, languages: Sequence[str], rare_languages: Sequence[str]
    ) -> None:
        self._postings, self._vocabulary = postings, SiteVocabulary(postings)
        self._languages, self._rare_languages = languages, rare_languages
        self._has_compounds = languages[0] in _COMPOUNDING_LANGUAGES

    def parse_query(self, text: str) -> SiteQuery:
        if not isinstance(text, str):
            raise InputError(f"query must be a string, got {type(text).__name__}")
        if len(text) > MAX_SEARCH_CHARACTERS:
            raise InputError(f"the query exceeds {MAX_SEARCH_CHARACTERS:,} characters; shorten it")
        text = text.encode(errors="ignore").decode()  # drops lone surrogates
        all_languages = [*self._languages, *self._rare_languages]
        phrases = [
            {" ".join(extract_terms(phrase, language)) for language in all_languages}
            for phrase in _PHRASE.findall(text)
        ]
        analyses = [analyse_query(text, language) for language in self._languages]
        words: list[Word] = []
        corrections: dict[str, str] = {}
        for index, forms in enumerate(zip(*analyses, strict=True)):
            is_open = index == len(analyses[0]) - 1 and text[-1].isalnum()
            word = self._look_up_word(forms)
            if word.term_weights:
                words.append(self._expand_word(word, forms[0].term, is_open))
            elif _is_character_pair(word.spelling):
                continue  # a pair of characters that straddles two words
            elif len(corrections) < _MAX_CORRECTED_WORDS:
                replacements = self._replace_word(word, is_open)
                corrections[word.spelling] = " ".join(each.spelling for each in replacements)
                words += replacements
            else:
                words.append(word)
        for spelling, correction in corrections.items():
            text = re.sub(rf"(?i)(?<![^\W_]){re.escape(spelling)}(?![^\W_])", correction, text)
        if len(words) > MAX_SEARCH_WORDS:
            order = sorted(range(len(words)), key=lambda i: words[i].page_count or float("inf"))
            words = [words[index] for index in sorted(order[:MAX_SEARCH_WORDS])]
        phrases = [phrase for phrase in phrases if all(phrase)]
        return SiteQuery(text, words, phrases, self._compute_boosts(words))

    def has_only_site_words(self, text: str) -> bool:
        """Whether some page has each word of `text`, without any correction.

        In a script without spaces, each character must be in a pair that some page has.
        """
        count_pages = self._postings.count_pages
        offsets, known_offsets = set[int](), set[int]()
        for language in [*self._languages, *self._rare_languages]:
            tokens = [t for t in analyse_text(text, language) if t.term and not t.is_alias]
            pairs = [token for token in tokens if _is_character_pair(token.word)]
            paired_offsets = {offset for pair in pairs for offset in (pair.start, pair.end - 1)}
            for token in tokens:
                offsets.update(range(token.start, token.end))
                is_half_of_pair = len(token.word) == 1 and token.start in paired_offsets
                if count_pages(token.term) and not is_half_of_pair:
                    known_offsets.update(range(token.start, token.end))
        return offsets == known_offsets

    def _compute_boosts(self, words: Sequence[Word]) -> dict[str, float]:
        """A rare expansion gets its word's IDF. Stop words count only if nothing else does."""
        boosts: dict[str, float] = {}
        for word in [word for word in words if not word.is_stop_word] or words:
            counts = [word.page_count, *map(self._postings.count_pages, word.term_weights)]
            word_idf, *term_idfs = compute_idf(np.array(counts), self._postings.page_count).tolist()
            for (term, weight), idf in zip(word.term_weights.items(), term_idfs, strict=True):
                boost = weight * min(word_idf / idf, 1) * (1 if weight == 1 else _EXPANSION_BOOST)
                boosts[term] = max(boost, boosts.get(term, 0), term in word.compounds)
        return boosts

    def _look_up_word(self, forms: Sequence[QueryWord]) -> Word:
        """`forms` holds one word as each frequent language analyses it."""
        count_pages, spelling = self._postings.count_pages, forms[0].word
        terms = [form.term for form in forms]
        if not any(map(count_pages, terms)):
            terms = [stem_word(spelling, language) for language in self._rare_languages]
        weights = dict.fromkeys(filter(count_pages, terms), 1.0)
        page_count = max(map(count_pages, weights), default=0)
        for form in forms:
            for term in filter(count_pages, form.variants):
                weights.setdefault(term, 1.0)
            if form.parts and all(map(count_pages, form.parts)):
                weight = (0.5 if page_count else 1) / len(form.parts)
                weights = dict.fromkeys(form.parts, weight) | weights
        page_count = page_count or min(map(count_pages, weights), default=0)
        variants = forms[0].variants
        is_stop_word = forms[0].term in get_stop_terms(self._languages[0])
        return Word(spelling, weights, page_count, is_stop_word and not variants, variants)

    def _expand_word(self, word: Word, term: str, is_open: bool) -> Word:
        """Add the compounds that contain a known word and, if it is the last, its completions."""
        weights: dict[str, float] = {}
        if self._has_compounds and not word.is_stop_word:
            compounds = self._vocabulary.find_compounds(term)
            weights |= self._weigh_terms((each, _COMPOUND_WEIGHT) for each, _ in compounds)
        if is_open:
            weights |= self._weigh_terms(
                (completion, _COMPLETION_WEIGHT)
                for completion, count in self._complete_word(word.spelling)
                if count >= _COMPLETION_FREQUENCY_RATIO * word.page_count
            )
        return replace(word, term_weights=weights | word.term_weights)

    def _replace_word(self, word: Word, is_open: bool) -> list[Word]:
        """The completions, corrections or parts of a word that no page has."""
        spelling = word.spelling
        candidates = self._complete_word(spelling) if is_open else []
        if not (candidates or spelling.isdigit()) or (candidates and len(spelling) > 3):
            candidates += self._vocabulary.correct_word(spelling)
        if not candidates and self._has_compounds:
            candidates = self._vocabulary.find_compounds(stem_word(spelling, self._languages[0]))
        if candidates:
            best, page_count = max(candidates, key=lambda each: each[1])
            weights = self._weigh_terms(
                (candidate, (count / page_count) ** 0.25) for candidate, count in candidates
            )
            is_stop_word = stem_word(best, self._languages[0]) in get_stop_terms(self._languages[0])
            return [Word(best, weights, page_count, is_stop_word)]
        parts = self._vocabulary.split_compound(spelling)
        return [
            Word(part, weights, max(map(self._postings.count_pages, weights), default=0))
            for part in parts
            for weights in [self._weigh_terms([(part, 1.0)])]
        ] or [word]

    def _complete_word(self, prefix: str) -> list[tuple[str, int]]:
        return self._vocabulary.complete_word(prefix, _MAX_COMPLETIONS)

    def _weigh_terms(self, weighted_words: Iterable[tuple[str, float]]) -> dict[str, float]:
        weights: dict[str, float] = {}
        for word, weight in weighted_words:
            for language in self._languages:
                if self._postings.count_pages(term := stem_word(word, language)):
                    weights[term] = max(weight, weights.get(term, 0))
        return weights


def _is_character_pair(word: str) -> bool:
    return len(word) == 2 and word >= _FIRST_UNSPACED_CHARACTER
