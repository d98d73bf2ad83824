"""Where a query's terms occur in a passage."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ...text.analyser import analyse_text

_IDEOGRAPHIC_START, _IDEOGRAPHIC_END = "\u3000", "\ua000"  # kana and Han, which have no stems
_CHUNK = re.compile(rf"[^\s{_IDEOGRAPHIC_START}-{_IDEOGRAPHIC_END}]+")


class Highlighter:
    def __init__(self, terms: Iterable[str]) -> None:
        self._terms = frozenset(terms)
        self._literals = [t for t in self._terms if _IDEOGRAPHIC_START <= t < _IDEOGRAPHIC_END]
        # Analysis is slow, so it is skipped for ASCII chunks without the start of a term.
        prefixes = {term[: min(max(len(term) - 2, 1), 3)] for term in self._terms}
        patterns = ["-?".join(map(re.escape, prefix)) for prefix in sorted(prefixes)]
        hints = "|".join([r"[^\0-\x7f]", *patterns])
        self._candidate = re.compile(rf"(?<!\S)\S*?(?:{hints})\S*", re.IGNORECASE | re.ASCII)

    def find_matches(self, text: str, language: str) -> list[tuple[int, int]]:
        """Sorted, disjoint character offsets."""
        spans = [m.span() for term in self._literals for m in re.finditer(re.escape(term), text)]
        for candidate in self._candidate.finditer(text):
            for chunk in _CHUNK.finditer(text, *candidate.span()):
                offset = chunk.start()
                for term, start, end in _analyse_chunk(chunk[0], language):
                    if term in self._terms:
                        spans.append((offset + start, offset + end))
        merged: list[tuple[int, int]] = []
        for start, end in sorted(spans):  # aliases and character pairs overlap their neighbours
            if merged and start <= merged[-1][1]:
                start, end = merged[-1][0], max(merged.pop()[1], end)
            merged.append((start, end))
        return merged


@lru_cache(20_000)
def _analyse_chunk(chunk: str, language: str) -> list[tuple[str, int, int]]:
    return [(token.term, token.start, token.end) for token in analyse_text(chunk, language)]
