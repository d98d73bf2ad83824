"""The analyser: text and a language in, the terms that queries and pages are matched on out.

No token spans white space, so callers may cache results by white-space-delimited chunk.

Besides its words, a text has *aliases*: other spellings that occupy no position of their own.
"sign-off" has the alias "signoff", "getUserProfile" has "get", "user" and "profile", and
"covid19" has "covid" and "19". "1,000" has "1000".
"""

import operator
import re
import threading
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import Stemmer

from .languages import ENGLISH, UNSTEMMED, resolve_language
from .stop_words import STOP_WORDS

ANALYSER = "slidewise-2"
"""Saved in each index. Change it whenever any text would give different terms."""

PUNCTUATION = frozenset(".,:?($%")
"""Punctuation that is kept as tokens: it marks sentence starts and the kind of a number."""

_FOREIGN_PUNCTUATION = dict(zip("。．।۔，、،：？؟（％", "....,,,:??(%", strict=True))
# Scripts that are written without spaces, or (Hangul) with particles joined to their words.
_UNSPACED_SCRIPTS = ("Han", "Katakana", "Hiragana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
_CONNECTORS = frozenset(["-", "\u2010", "\u2011", "_", "__", ".", "::"])
_MAX_ALIASED_LENGTH = 64  # characters; anything longer is encoded data, not an identifier
SUBWORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
# Outside Latin, Greek, Cyrillic and general punctuation; or a combining mark.
_COMPLEX_CHARACTER = re.compile("[^\x00-\u02e9\u0370-\u0482\u2000-\u208e\u20a0-\u20bf]")
_LATIN_1_WORD = re.compile("[a-zA-ZÀ-ÿ]+")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_UNACCENTED_LETTERS = str.maketrans(
    {"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
# Removes what writers may omit: joiners, stress accents, and Hebrew and Arabic vowel marks.
_OPTIONAL_MARKS = str.maketrans("ёأإآٱάέήίόύώ", "еاااا" + "αεηιουω") | dict.fromkeys(
    [
        *(0xAD, 0x200C, 0x200D, 0x301, 0x307, 0x640, 0x670),
        *range(0x591, 0x5C8),
        *range(0x64B, 0x660),
    ]
)

_stemmers = threading.local()  # a Stemmer must not be shared between threads


class Token(NamedTuple):
    term: str  # the stem, without accents; empty for punctuation
    word: str  # case-folded but not stemmed; or a member of PUNCTUATION
    start: int  # character offsets in the text
    end: int
    is_alias: bool = False  # if so, it follows the first word that it covers


class QueryWord(NamedTuple):
    """A word of a query. It matches its `term`, any of its `variants`, or its `parts` in a row."""

    term: str
    word: str
    variants: tuple[str, ...] = ()  # "sign" in "sign-off" has "signoff"
    parts: tuple[str, ...] = ()  # "16gb" has "16" and "gb"


def analyse_text(text: str, language: str = ENGLISH) -> list[Token]:
    """The words, aliases and punctuation of `text`, in order.

    A run of an unspaced script gives each pair of adjacent characters, and each Han character
    alone too, since one may be a word.
    """
    tokens: list[Token] = []
    compound: list[Token] = []
    compound_index = 0
    for match in _get_token_pattern(text).finditer(text):
        spelling, (start, end) = match[0], match.span()
        if match.lastgroup != "word":
            if match.lastgroup == "run":
                tokens += _split_run(spelling, start)
            else:
                tokens.append(Token("", _FOREIGN_PUNCTUATION.get(spelling, spelling), start, end))
            continue
        word = fold_word(spelling)
        if not word:
            continue
        token = Token(stem_word(word, language), word, start, end)
        if not (compound and _is_connected(text, compound[-1], token)):
            _insert_compound(tokens, compound_index, compound, language)
            compound, compound_index = [], len(tokens) + 1
        compound.append(token)
        tokens.append(token)
        if not (word.isascii() and word.isalpha() and spelling[1:] == word[1:]):
            tokens += _find_aliases(spelling, token, language)
    _insert_compound(tokens, compound_index, compound, language)
    return tokens


def analyse_query(text: str, language: str = ENGLISH) -> list[QueryWord]:
    """The words of a query, in order, each with the other spellings that match it."""
    words: list[QueryWord] = []
    stem = get_stemmer(language)
    for chunk in text.split():
        if _is_plain_word(chunk):
            words.append(QueryWord(stem(chunk.lower()), chunk.lower()))
            continue
        tokens = [token for token in analyse_text(chunk, language) if token.term]
        aliases = [token for token in tokens if token.is_alias]
        for token in tokens:
            if not token.is_alias:
                variants, parts = [], []
                for alias in aliases:
                    if alias.start <= token.start and token.end <= alias.end:
                        variants.append(alias.term)
                    elif token.start <= alias.start and alias.end <= token.end:
                        parts.append(alias.term)
                words.append(QueryWord(token.term, token.word, tuple(variants), tuple(parts)))
    return words


def extract_terms(text: str, language: str = ENGLISH, *, aliases: bool = False) -> list[str]:
    """The terms of `text`, in order, stop words included. Index a page with `aliases`."""
    terms: list[str] = []
    stem = get_stemmer(language)
    for chunk in text.split():
        if _is_plain_word(chunk):
            terms.append(stem(chunk.lower()))
        else:
            tokens = analyse_text(chunk, language)
            terms += [each.term for each in tokens if each.term and (aliases or not each.is_alias)]
    return terms


@cache
def get_stop_terms(language: str) -> frozenset[str]:
    """The terms of the language's stop words; empty if it has no list."""
    return frozenset(extract_terms(" ".join(STOP_WORDS.get(language, ())), language))


def fold_word(word: str) -> str:
    """`word` in NFKC, case-folded, without optional marks. Latin accents stay."""
    if word.isascii():
        return word.lower()
    if _LATIN_1_WORD.fullmatch(word):
        return word.casefold()  # these Latin letters are normalised already
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", word).casefold())
    return folded.translate(_OPTIONAL_MARKS)


def strip_accents(word: str) -> str:
    if word.isascii():
        return word
    if (unaccented := word.translate(_UNACCENTED_LATIN)).isascii():
        return unaccented
    return _strip_any_accents(word)


def _strip_any_accents(word: str) -> str:
    unaccented = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", unaccented).translate(_UNACCENTED_LETTERS)


_UNACCENTED_LATIN = [_strip_any_accents(chr(code)) for code in range(0x180)]  # a faster table


def stem_word(word: str, language: str = ENGLISH) -> str:
    """The term of a folded word. Only the English stemmer is given it without accents."""
    if language == ENGLISH:
        word = strip_accents(word)
    stem = get_stemmer(language)(word)
    return (stem if stem.isascii() else strip_accents(stem)) or word


def find_unaccented_term(word: str, term: str, language: str) -> str:
    """The term of `word` as typed without accents, if the stemmer makes that differ from `term`."""
    if language == ENGLISH or (unaccented := strip_accents(word)) == word:
        return ""
    unaccented_term = stem_word(unaccented, language)
    return "" if unaccented_term == term else unaccented_term


def get_stemmer(language: str) -> Callable[[str], str]:
    """This thread's stemming function for `language`."""
    stemmers: dict[str, Callable[[str], str]] = _stemmers.__dict__
    if language not in stemmers:
        name = resolve_language(language)
        if name == "none":
            stemmers[language] = str
        else:  # Latin words in Chinese, Japanese and Korean text are mostly English
            algorithm = ENGLISH if name in (*UNSTEMMED, "auto") else name
            stemmers[language] = Stemmer.Stemmer(algorithm, 0).stemWord  # its cache is slower
    return stemmers[language]


@cache
def compile_unicode_pattern(pattern: str) -> Any:
    """Compile with `regex`, which knows Unicode scripts. English text never needs its import."""
    import regex

    return regex.compile(pattern, regex.VERSION1)


def _get_token_pattern(text: str) -> re.Pattern[str]:
    return _compile_token_pattern(not text.isascii() and bool(_COMPLEX_CHARACTER.search(text)))


@cache
def _compile_token_pattern(is_complex: bool) -> re.Pattern[str]:
    """Matches a group "word", a group "run" of an unspaced script, or punctuation.

    Without `is_complex`, it is valid for text without a `_COMPLEX_CHARACTER`, and uses `re`.
    """
    letter, mark, runs = r"[^\W_]", "", "(?!)"
    if is_complex:
        unspaced = "".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS)
        letter, mark = rf"[a-zA-Z0-9[[\p{{L}}\p{{N}}]--[{unspaced}]]]", r"\p{M}"
        runs = "|".join(map(format_run_pattern, _UNSPACED_SCRIPTS))
    pattern = (
        rf"(?P<word>(?<!{letter}|[{mark}_])[a-zA-Z]#(?!{letter}|_)"  # C#
        rf"|{letter}++(?:[{mark}\u00ad\u200c\u200d]{letter}*+)*+"  # a word
        rf"(?:\+\+(?!{letter}))?)"  # C++
        rf"|[.,:?](?!{letter}|_)|[($%{''.join(_FOREIGN_PUNCTUATION) if is_complex else ''}]"
        rf"|(?P<run>{runs})"
    )
    return compile_unicode_pattern(pattern) if is_complex else re.compile(pattern)


def format_run_pattern(script: str) -> str:
    """The pattern of a run of one unspaced script, for `compile_unicode_pattern`."""
    return rf"[\p{{{script}}}&&[\p{{L}}\p{{M}}]][[\p{{{script}}}&&\p{{L}}]\p{{M}}ーｰﾞﾟ]*"


def _is_plain_word(chunk: str) -> bool:
    """True for most chunks: an ASCII word that has no aliases and needs no pattern."""
    return (
        chunk.isascii()
        and chunk.isalpha()
        and (chunk[1:].islower() or chunk.isupper() or len(chunk) == 1)
    )


def _is_connected(text: str, left: Token, right: Token) -> bool:
    """Whether two words are parts of one compound. "1,000" is; "3.5" and "1-2" are not."""
    if right.start - left.end > 2:
        return False
    separator = text[left.end : right.start]
    if left.word[-1].isdigit() and right.word[0].isdigit():
        is_group = left.word.isdigit() and right.word.isdigit() and len(right.word) == 3
        return separator == "," and is_group
    return separator in _CONNECTORS


def _insert_compound(tokens: list[Token], index: int, parts: list[Token], language: str) -> None:
    if len(parts) > 1 and parts[-1].end - parts[0].start <= _MAX_ALIASED_LENGTH:
        word = "".join(part.word for part in parts)
        alias = Token(stem_word(word, language), word, parts[0].start, parts[-1].end, True)
        tokens.insert(index, alias)


def _find_aliases(spelling: str, token: Token, language: str) -> Iterator[Token]:
    if not spelling.isascii():
        if term := find_unaccented_term(token.word, token.term, language):
            yield Token(term, strip_accents(token.word), token.start, token.end, True)
    elif len(spelling) <= _MAX_ALIASED_LENGTH:
        subwords = list(SUBWORD.finditer(spelling))
        for match in subwords if len(subwords) > 1 else ():
            word, start = match[0].lower(), token.start + match.start()
            yield Token(stem_word(word, language), word, start, start + len(word), True)


def _split_run(run: str, offset: int) -> list[Token]:
    characters: Sequence[str]
    if run.isalpha() and unicodedata.is_normalized("NFKC", run):  # no marks, and nothing to fold
        characters, edges = run, list(range(offset, offset + len(run) + 1))
    else:
        clusters = compile_unicode_pattern(r"\X").findall(run)
        characters = list(map(fold_word, clusters))
        edges = list(accumulate(map(len, clusters), initial=offset))
    pairs = list(map(operator.add, characters, characters[1:], strict=False))
    bigrams = list(map(Token, pairs, pairs, edges, edges[2:], strict=False))
    if bigrams and not compile_unicode_pattern(r"\p{Han}").match(run):
        return bigrams
    tokens = list(map(Token, characters, characters, edges, edges[1:], strict=False)) + bigrams
    tokens[::2], tokens[1::2] = tokens[: len(characters)], bigrams
    return tokens
