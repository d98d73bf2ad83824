"""A stored page and the links to it in; its terms and its forward index out."""

import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...text.analyser import analyse_text
from ..storage import forward_index as layout
from ..storage.pages import Analysis, PageRow
from ..storage.postings import PageTerms
from .profile import SiteProfile, detect_row_language, get_link_key

_MAX_LINK_TEXTS = 100  # the most frequent ones, of the links to one page
_MAX_LINE_CHARACTERS = 600  # a longer paragraph is divided
_MAX_TERM_CHARACTERS = 100
_PASSAGE_WORDS = 60
_MIN_DETECTION_CHARACTERS = 400  # a shorter page that declares none has the site's language
_CACHED_CHUNKS = 150_000
_CACHED_CHUNK_CHARACTERS = 60
_SEPARATOR = "\0"
# No token, and no compound, spans one of these characters.
_PIECE = re.compile(r"""[^][(){}<>,;!?"'`=*/|“”‘’„«»，。、；：（）「」！？]+""")

type LinkedPage = tuple[PageRow, Sequence[tuple[str, int]]]  # with each link text and its count
type AnalysedPage = tuple[Analysis, PageTerms]


class _Chunk(NamedTuple):
    """The analysis of a text without white space. Each term and word ends with a space."""

    codes: bytes
    terms: str
    aliases: str
    words: str


_EMPTY_CHUNK = _Chunk(b"", "", "", "")


class _ChunkCache(dict[str, _Chunk]):
    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, text: str) -> _Chunk:
        pieces = [text] if text.isalnum() else _PIECE.findall(text.rstrip(".:"))
        if pieces == [text]:
            chunk = self._analyse_piece(text)
        elif len(pieces) == 1:
            chunk = self[pieces[0]]
        else:  # each piece recurs far more often than the whole
            codes, *fields = zip(_EMPTY_CHUNK, *map(self.__getitem__, pieces), strict=True)
            chunk = _Chunk(b"".join(codes), *map("".join, fields))
        if len(text) <= _CACHED_CHUNK_CHARACTERS:
            if len(self) >= _CACHED_CHUNKS:
                self.clear()
            self[text] = chunk
        return chunk

    def _analyse_piece(self, text: str) -> _Chunk:
        if text == _SEPARATOR:
            return _Chunk(struct.pack("<I", layout.SEPARATOR_CODE), "\n", "", "")
        codes, terms, aliases, words = [], "", "", ""
        for term, word, _, _, is_alias in analyse_text(text, self._language):
            if 0 < len(term) <= _MAX_TERM_CHARACTERS:
                term_bits = layout.hash_term(term) << layout.TERM_SHIFT
                codes.append(term_bits | layout.hash_spelling(word) | is_alias)
                if is_alias:
                    aliases += f"{term} "
                else:
                    terms += f"{term} "
                if len(word) > 2:
                    words += f"{word} "
        return _Chunk(struct.pack(f"<{len(codes)}I", *codes), terms, aliases, words)


class _Line(NamedTuple):
    text: str
    kind: int
    weight: int = 1
    start: int = 0
    end: int = 0
    section: int = 0


@dataclass(frozen=True)
class AnalysisJob:
    """Analyses batches of pages, for `core.batch`."""

    profile: SiteProfile

    def start(self) -> Callable[[Sequence[LinkedPage]], list[AnalysedPage]]:
        caches: dict[str, _ChunkCache] = {}

        def analyse_batch(pages: Sequence[LinkedPage]) -> list[AnalysedPage]:
            results = []
            for page, link_texts in pages:
                language = _select_language(page, self.profile)
                if language not in caches:
                    caches[language] = _ChunkCache(language)
                results.append(
                    _analyse_page(page, link_texts, self.profile, language, caches[language])
                )
            return results

        return analyse_batch


def _select_language(page: PageRow, profile: SiteProfile) -> str:
    is_undecidable = len(page.text) < _MIN_DETECTION_CHARACTERS and page.language[:2] in ("", "en")
    if profile.is_language_forced or is_undecidable:
        return profile.language
    return detect_row_language(page)


def _analyse_page(
    page: PageRow,
    link_texts: Sequence[tuple[str, int]],
    profile: SiteProfile,
    language: str,
    cache: _ChunkCache,
) -> AnalysedPage:
    outgoing_texts = [text for _, text in page.parse_links()]
    text_lines = list(_split_lines(page, profile, set(outgoing_texts)))
    headings = [line.text for line in text_lines if line.kind == layout.HEADING]
    title = profile.clean_title(page.title) or next(iter(headings), "")
    link_texts = [each for each in link_texts if each[0] not in profile.boilerplate_link_texts]
    links = [
        _Line(text, layout.INCOMING_LINK, min(count, 2**16 - 1))
        for text, count in link_texts[:_MAX_LINK_TEXTS]
    ]
    file_name = get_link_key(page.url).rpartition("/")[2]
    lines = [_Line(title, layout.TITLE), _Line(file_name, layout.URL), *links, *text_lines]
    texts, kinds, weights, starts, ends, sections = zip(*lines, strict=True)

    text = f" {_SEPARATOR} ".join([text.replace(_SEPARATOR, " ") for text in (*texts, "")])
    chunks = list(map(cache.__getitem__, text.split()))
    code_bytes = b"".join(map(attrgetter("codes"), chunks))
    codes = np.frombuffer(code_bytes, layout.CODE)
    separators = np.flatnonzero(codes == layout.SEPARATOR_CODE)

    table = np.zeros(len(lines), layout.LINE)
    table["kind"], table["weight"], table["section"] = kinds, weights, sections
    table["start"], table["end"] = starts, ends
    first_tokens = np.concatenate([[0], separators[:-1] + 1])
    table["token_count"] = separators + 1 - first_tokens
    table["word_count"] = np.add.reduceat(~codes & layout.ALIAS_FLAG, first_tokens) - 1
    table["passage"] = list(_number_passages(sections, table["word_count"].tolist()))
    link_density = min(sum(map(len, outgoing_texts)) / max(len(page.text), 1), 1)
    summary = np.array(
        (
            np.bincount(kinds, table["word_count"], layout.KIND_COUNT),
            sum(count for _, count in link_texts),
            link_density,
        ),
        layout.SUMMARY,
    )

    def extract_field(texts: Sequence[str]) -> str:
        field_chunks = map(cache.__getitem__, " ".join(texts).split())
        return "".join([chunk.terms + chunk.aliases for chunk in field_chunks])

    terms = PageTerms(
        # Aliases come last, so that they do not interrupt phrases.
        "".join([*map(attrgetter("terms"), chunks), *map(attrgetter("aliases"), chunks)]),
        extract_field([title]),
        extract_field(headings),
        extract_field([link.text for link in links for _ in range(link.weight.bit_length())]),
        "".join(dict.fromkeys(map(attrgetter("words"), chunks))),
    )
    displayed_title = title or page.title
    return Analysis(
        language, displayed_title, summary.tobytes(), table.tobytes(), code_bytes
    ), terms


def _split_lines(page: PageRow, profile: SiteProfile, link_texts: set[str]) -> Iterator[_Line]:
    """The lines of the text that are not boilerplate."""
    levels = {start: level for start, level, _ in json.loads(page.sections)}
    offset = section = 0
    for text in page.text.split("\n"):
        start, offset = offset, offset + len(text) + 1
        section += start in levels
        if not text or text in profile.boilerplate_lines:
            continue
        level = levels.get(start, 0)
        is_link = text in link_texts
        kind = layout.HEADING if level else layout.OUTGOING_LINK if is_link else layout.BODY
        while offset - start > _MAX_LINE_CHARACTERS:
            end = _find_break(page.text, start)
            yield _Line(page.text[start:end], kind, level, start, end, section)
            start, kind = end, layout.BODY
            text = ""
        yield _Line(text or page.text[start : offset - 1], kind, level, start, offset - 1, section)


def _find_break(text: str, start: int) -> int:
    """Where to divide a long paragraph: after a sentence if possible, else after a word."""
    end = start + _MAX_LINE_CHARACTERS - 1
    for separator in (". ", "。", " ", "，"):
        if (position := text.rfind(separator, start + _MAX_LINE_CHARACTERS // 3, end)) >= 0:
            return position + len(separator)
    return end


def _number_passages(sections: Sequence[int], word_counts: Sequence[int]) -> Iterator[int]:
    """Each line's passage: consecutive lines of one section, up to about _PASSAGE_WORDS."""
    passage = current_section = passage_words = 0
    for section, word_count in zip(sections, word_counts, strict=True):
        if section != current_section or (section and passage_words >= _PASSAGE_WORDS):
            passage, current_section, passage_words = passage + 1, section, 0
        passage_words += word_count
        yield passage
