"""The text around a page's best line: for the pair classifier, and for display."""

import json
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array

from ...pages.page import Page
from ..storage import forward_index as layout
from ..storage.pages import Analysis, PageRow
from .highlighting import Highlighter

_CLASSIFIED_CHARACTERS = 600
_SNIPPET_CHARACTERS = 220
_LEADING_CHARACTERS = 80  # before the first match, at most
_MAX_LINES = 24
_ELLIPSIS = "…"
_LINE_SEPARATOR = " ·"


class Snippet(NamedTuple):
    heading: str
    anchor: str
    passage: str
    matches: list[tuple[int, int]]


class Excerpt:
    """`best_line` indexes the page's forward index; it is -1 if the text has no match."""

    def __init__(self, page: PageRow, analysis: Analysis, best_line: int) -> None:
        self.page, self.analysis = page, analysis
        self._lines = lines = np.frombuffer(analysis.lines, layout.LINE)
        self._has_match = best_line >= 0
        self._best_line = best_line if best_line >= 0 else int(lines["passage"].searchsorted(1))

    def to_page(self) -> Page:
        """The passage that holds the best line, as a page with the whole page's other fields."""
        passages, text, heading = self._lines["passage"], "", ""
        if self._best_line < len(passages):
            first_line = int(passages.searchsorted(passages[self._best_line]))
            text = "\n".join(self._read_lines(first_line, _CLASSIFIED_CHARACTERS))
            heading = self._find_heading()
        signals = json.loads(self.page.signals) if self.page.signals != "{}" else {}
        headings = (heading,) if heading else ()
        language = self.analysis.language
        return Page(text, self.analysis.title, self.page.url, headings, signals, language)

    def select_snippet(self, highlighter: Highlighter) -> Snippet:
        """The best line and what follows it, with the offsets of the matches."""
        language = self.analysis.language
        if self._best_line == len(self._lines):  # the page has only a title
            title = self.analysis.title
            return Snippet("", "", title, highlighter.find_matches(title, language))
        line, heading = self._lines[self._best_line], self._find_heading()
        anchor = json.loads(self.page.sections)[line["section"] - 1][2] if self._has_match else ""
        texts = self._read_lines(self._best_line, _SNIPPET_CHARACTERS + 2 * _LEADING_CHARACTERS)
        for index, (current, following) in enumerate(pairwise(texts)):
            if current[-1:].isalnum() and not following[:1].islower():  # a row, item or heading
                texts[index] += _LINE_SEPARATOR
        text = " ".join(" ".join(texts).split())
        matches = highlighter.find_matches(text, language)
        # The heading is shown apart, so it is repeated only if the passage has no other match.
        start = (
            len(" ".join(texts[0].split())) + 1
            if line["kind"] == layout.HEADING and len(texts) > 1
            else 0
        )
        later = [match for match in matches if match[0] >= start]
        start = start if later or not matches else 0
        prefix = ""
        if later and later[0][0] - start > _LEADING_CHARACTERS:
            start, prefix = _find_boundary(text, later[0][0] - _LEADING_CHARACTERS), _ELLIPSIS
        end = _find_boundary(text, start + _SNIPPET_CHARACTERS)
        passage = prefix + text[start:end].rstrip()
        passage += _ELLIPSIS * (end < len(text) and not passage.endswith("."))
        shift = len(prefix) - start
        shown = [(a + shift, b + shift) for a, b in matches if a >= start and b <= end]
        return Snippet(heading, anchor, passage, shown)

    def _find_heading(self) -> str:
        sections = self._lines["section"]
        first_line = self._lines[sections.searchsorted(sections[self._best_line])]
        is_heading = first_line["kind"] == layout.HEADING
        return self.page.text[first_line["start"] : first_line["end"]] if is_heading else ""

    def _read_lines(self, first_line: int, min_characters: int) -> list[str]:
        """Lines of one section from `first_line`, until they have `min_characters`."""
        lines: Array = self._lines[first_line : first_line + _MAX_LINES]
        texts, sections = [], lines["section"].tolist()
        offsets = zip(lines["start"].tolist(), lines["end"].tolist(), sections, strict=True)
        for start, end, section in offsets:
            if min_characters <= 0 or section != sections[0]:
                break
            texts.append(self.page.text[start:end])
            min_characters -= end - start
        return texts


def _find_boundary(text: str, offset: int) -> int:
    """The start of the next word or, in a script without spaces, `offset` itself."""
    space = text.find(" ", offset, offset + 20)
    return space + 1 if space >= 0 else len(text) if len(text) < offset + 20 else offset
