"""Language names, stop words and detection.

A language is named as its Snowball stemmer is, such as "german". "none" disables stemming.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import filterfalse, islice
from typing import Any

import Stemmer

from slidewise.core.errors import InputError

from ..pages.page import Page
from .stop_words import STOP_WORDS

AUTO = "auto"
"""In place of a language: each page is read in its declared or detected language."""
ENGLISH = "english"
UNSTEMMED = ("chinese", "japanese", "korean", "none")
"""Languages without a Snowball stemmer."""

LANGUAGE_BY_TAG = {
    **{"ar": "arabic", "ca": "catalan", "cs": "czech", "da": "danish", "de": "german"},
    **{"el": "greek", "en": ENGLISH, "eo": "esperanto", "es": "spanish", "et": "estonian"},
    **{"eu": "basque", "fa": "persian", "fi": "finnish", "fr": "french", "ga": "irish"},
    **{"hi": "hindi", "hu": "hungarian", "hy": "armenian", "id": "indonesian", "it": "italian"},
    **{"ja": "japanese", "ko": "korean", "lt": "lithuanian", "nb": "norwegian", "ne": "nepali"},
    **{"nl": "dutch", "nn": "norwegian", "no": "norwegian", "pl": "polish", "pt": "portuguese"},
    **{"ro": "romanian", "ru": "russian", "sr": "serbian", "sv": "swedish", "ta": "tamil"},
    **{"tr": "turkish", "st": "sesotho", "uk": "ukrainian", "yi": "yiddish", "zh": "chinese"},
}

_SAMPLE_CHARACTERS = 600  # from each of the start and the middle of a text
_IDENTIFIED_CHARACTERS = 300  # py3langid loops over bytes in Python
_SAMPLE_PAGES = 200
_MIN_VOTES = 3  # distinct stop words that identify a language without py3langid
# In order of precedence, since Japanese also uses Han. Not precompiled: wide ranges take 1 ms each.
_SCRIPTS = {
    "japanese": "[\u3041-\u30ff]",
    "korean": "[\uac00-\ud7a3]",
    "chinese": "[\u4e00-\u9fff]",
}
_FIRST_SCRIPT_CHARACTER = "\u3041"


@cache
def list_languages() -> tuple[str, ...]:
    return tuple(sorted([*Stemmer.algorithms(), *UNSTEMMED]))


def resolve_language(name: str) -> str:
    """The language for a user's name or BCP 47 tag, such as "German" or "de-AT"; or `AUTO`."""
    language = name.strip().lower()
    if language != AUTO and language not in list_languages():
        language = LANGUAGE_BY_TAG.get(_get_primary_subtag(language), "")
        if language not in list_languages():
            raise InputError(
                f"unknown language {name!r}; expected {AUTO} or one of "
                + ", ".join(list_languages())
            )
    return language


def convert_language_tag(tag: str) -> str:
    """The language for a page's BCP 47 tag; "none" if it has no stemmer."""
    language = LANGUAGE_BY_TAG.get(_get_primary_subtag(tag), tag.lower())
    return language if language in list_languages() else "none"


def detect_page_language(page: Page) -> str:
    """The declared language, or else the detected one.

    A declaration of English is verified, because it is the default of most site templates.
    """
    declared = convert_language_tag(page.language) if page.language else ENGLISH
    if declared not in (ENGLISH, "none"):
        return declared
    text = page.text
    if len(text) < _SAMPLE_CHARACTERS and page.title:
        text = f"{page.title} {text}"
    return detect_language(text)


def detect_collection_language(pages: Iterable[Page]) -> str:
    """The most frequent language among the first 200 pages."""
    counts = Counter(map(detect_page_language, islice(pages, _SAMPLE_PAGES)))
    return counts.most_common(1)[0][0] if counts else ENGLISH


def detect_language(text: str) -> str:
    """The language of `text`; English unless there is evidence of another.

    Scripts and stop words decide most texts, because py3langid's model is slow to load.
    """
    if len(text) > 2 * _SAMPLE_CHARACTERS:
        middle = len(text) // 2
        text = f"{text[:_SAMPLE_CHARACTERS]} {text[middle : middle + _SAMPLE_CHARACTERS]}"
    if text.count(" the ") * 400 > len(text) and (text.isascii() or text.count(" the ") > 2):
        return ENGLISH
    words = text.lower().split()
    english_votes = len(STOP_WORDS[ENGLISH].intersection(words))
    accented_count = 0
    if not text.isascii():
        for language, pattern in _SCRIPTS.items() if max(text) >= _FIRST_SCRIPT_CHARACTER else ():
            if len(re.findall(pattern, text)) * 12 > len(text):
                return language
        accented_count = sum(word[-1].isalnum() for word in filterfalse(str.isascii, words))
    # Case-sensitive, so that "Los Angeles" and "MIT" do not vote.
    foreign_words = _get_foreign_stop_words().intersection(text.split())
    if len(foreign_words) >= max(english_votes + 1, 1 if accented_count else 2):
        votes = Counter({name: len(foreign_words & each) for name, each in STOP_WORDS.items()})
        (best, best_votes), (_, second_votes) = votes.most_common(2)
        if best_votes >= max(_MIN_VOTES, second_votes + 2):
            return best
    elif accented_count * 6 <= len(words) or english_votes >= min(accented_count, _MIN_VOTES):
        return ENGLISH
    language = convert_language_tag(_load_identifier().classify(text[-_IDENTIFIED_CHARACTERS:])[0])
    return ENGLISH if language == "none" and text.isascii() else language


def _get_primary_subtag(tag: str) -> str:
    return tag.strip().lower().replace("_", "-").partition("-")[0]


@cache
def _get_foreign_stop_words() -> frozenset[str]:
    """Stop words of other languages that are not also common in English text."""
    ambiguous = "ale am care die do e er es im man me meg mint no o os per pro s so son u v van y z"
    return frozenset().union(*STOP_WORDS.values()) - STOP_WORDS[ENGLISH] - {*ambiguous.split()}


@cache
def _load_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
