"""The passage that is shown for a hit, and the query's words in it."""

import numpy as np

from ..text.analyser import analyse_text
from ..text.passages import PreparedPage, extract_excerpt
from ..text.query import Query
from ..text.statistics import TermStatistics
from .pair_batch import PairBatch
from .windows import Windowing, Windows, find_best_windows

SNIPPET_TOKENS = 60
_MIN_HIGHLIGHTED_IDF = 2.5


def select_snippet(query: Query, page: PreparedPage, start: int, stop: int) -> tuple[str, int]:
    """The few sentences of a window that match best, and the offset of their first line.

    A page without text gives its title.
    """
    if stop - start > SNIPPET_TOKENS * 3 // 2:
        if query.words:
            batch = PairBatch([query], [page], [1], TermStatistics())
            window = Windows(*np.array([[0], [start], [stop]]))
            best = find_best_windows(batch, window, SNIPPET_TOKENS // 2, Windowing(count=1))
            start, stop = int(best.starts[0]), int(best.stops[0])
        else:
            stop = start + SNIPPET_TOKENS
    text, offset = extract_excerpt(page, start, stop)
    return text or page.page.title, offset


def find_matches(query: Query, passage: str, language: str) -> list[tuple[int, int]]:
    """The spans of the query's words in `passage`. Beside rarer words, "the" and "of" are not."""
    words = zip(query.words, query.general_idf, strict=True)
    highlighted = [word for word, idf in words if idf > _MIN_HIGHLIGHTED_IDF] or query.words
    terms = {term for word in highlighted for term in (word.term, *word.variants, *word.parts)}
    tokens = (token for token in analyse_text(passage, language) if token.term in terms)
    spans: list[tuple[int, int]] = []
    for start, end in sorted((token.start, token.end) for token in tokens):
        if spans and start <= spans[-1][1]:  # aliases and pairs of characters overlap
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans
