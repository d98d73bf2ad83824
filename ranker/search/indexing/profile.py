"""What only the whole site shows: its boilerplate, its languages and where its links point."""

import heapq
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote
from zlib import crc32

from ...pages.page import Page
from ...text.languages import detect_page_language
from ..storage.pages import PageRow

_SAMPLE_SIZE = 100
_MIN_BOILERPLATE_PAGES = 3
_MIN_BOILERPLATE_FRACTION = 0.8  # of the sample; a home page or a PDF often lacks the template
_MIN_LANGUAGE_FRACTION = 0.05
_MIN_PREFIX_FRACTION = 0.1  # of the sample's internal links
_TITLE_SEPARATOR = re.compile(r"(\s+[-|–—·•»]+\s+|\s*:+\s+|\s+(?=\()|｜)")
_PAGE_NAME_ENDING = re.compile(r"(?:(?:^|/)(?:_?index|readme))?(?:\.(?:[xs]?html?|mdx?))?/?$", re.I)


@dataclass(frozen=True)
class SiteProfile:
    """Every page's analysis depends on it, so a change in it re-analyses them all."""

    boilerplate_lines: frozenset[str]
    boilerplate_title_parts: frozenset[str]
    boilerplate_link_texts: frozenset[str]
    link_prefixes: frozenset[str]  # links may prepend one to a page's key, as in "docs/"
    language: str  # the most frequent one
    is_language_forced: bool

    def to_json(self) -> dict[str, Any]:
        return {k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(self).items()}

    def clean_title(self, title: str) -> str:
        """`title` without the site's name; empty if nothing else is in it."""
        pieces = ["", *_TITLE_SEPARATOR.split(title)]
        kept = [
            piece
            for separator, part in zip(pieces[::2], pieces[1::2], strict=True)
            if part not in self.boilerplate_title_parts
            for piece in (separator, part)
        ]
        return "".join(kept[1:])

    def list_link_targets(self, url: str) -> list[str]:
        """The keys under which links may point to the page at `url`."""
        key = get_link_key(url)
        return [(prefix + key).rstrip("/") for prefix in self.link_prefixes] if url else []


def select_sample(numbers_by_id: Mapping[str, int]) -> list[int]:
    """The pages with the lowest hashes: the same ones however the index was built."""
    ids = heapq.nsmallest(_SAMPLE_SIZE, numbers_by_id, key=lambda name: crc32(name.encode()))
    return [numbers_by_id[page_id] for page_id in ids]


def compute_profile(
    sample: Sequence[PageRow], page_keys: Container[str], base_url: str, forced_language: str
) -> SiteProfile:
    """`page_keys` holds the link key of every page."""
    links = [page.parse_links() for page in sample]
    prefixes = {"", *_find_link_prefixes({url for each in links for url, _ in each}, page_keys)}
    if base_key := get_link_key(base_url):
        prefixes |= {f"{base_key}/", f"{base_key}/".partition("/")[2]}
    return SiteProfile(
        _find_repeated_texts([page.text.split("\n") for page in sample]),
        _find_repeated_texts([_TITLE_SEPARATOR.split(page.title)[::2] for page in sample]),
        _find_repeated_texts([[text for _, text in each] for each in links]),
        frozenset(prefixes),
        forced_language or list_frequent_languages(map(detect_row_language, sample))[0],
        bool(forced_language),
    )


def detect_row_language(page: PageRow) -> str:
    return detect_page_language(Page(page.text, page.title, language=page.language))


def list_frequent_languages(languages: Iterable[str]) -> list[str]:
    """The languages of at least a twentieth of the pages, most frequent first."""
    counts = Counter(languages)
    min_count = min(_MIN_LANGUAGE_FRACTION * counts.total(), max(counts.values()))
    return [language for language, count in counts.most_common() if count >= min_count]


@lru_cache(20_000)
def get_link_key(url: str) -> str:
    """What the spellings of one page's URL share: "a/b" for "a/b.html", "a/b/" and "a/b.md"."""
    path, separator, query = url.partition("?")
    scheme, _, location = path.partition("://")
    path = unicodedata.normalize("NFC", unquote(location or scheme)).removeprefix("./")
    directory, slash, name = path.rpartition("/")
    key = (directory + _PAGE_NAME_ENDING.sub("", slash + name)).strip("/")
    return key + separator + query if location else key


def _find_repeated_texts(texts_by_page: Sequence[Iterable[str]]) -> frozenset[str]:
    counts: Counter[str] = Counter()
    for texts in texts_by_page:
        counts.update(set(texts))
    min_count = max(_MIN_BOILERPLATE_PAGES, _MIN_BOILERPLATE_FRACTION * len(texts_by_page))
    return frozenset(text for text, count in counts.items() if count >= min_count and text)


def _find_link_prefixes(urls: Iterable[str], page_keys: Container[str]) -> list[str]:
    """For a directory that is published below the root of its site, its path there."""
    counts: Counter[str] = Counter()
    for key in set(map(get_link_key, urls)):
        remainder = key
        while remainder and remainder not in page_keys:
            remainder = remainder.partition("/")[2]
        if remainder:
            counts[key.removesuffix(remainder)] += 1
    min_count = max(2, _MIN_PREFIX_FRACTION * counts.total())
    return [prefix for prefix, count in counts.items() if count >= min_count]
