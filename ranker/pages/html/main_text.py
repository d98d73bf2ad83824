"""Which of a page's paragraphs are its main text.

Lost text costs a ranker more than kept boilerplate does, so the rules lean towards keeping:

1. An element that the markup calls boilerplate is dropped, unless it holds most of the prose.
2. The main region is the element that holds most of the remaining text, widened while that adds
   text but hardly any links. All of it is kept, but for stray links.
3. Within the main text, an element that is only named like boilerplate keeps its prose.
4. Outside the main region, the `<h1>`, the lead below it and long paragraphs are kept.

A page with little prose, such as a listing, has only the first rule applied.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from selectolax.lexbor import LexborNode

from .hints import Hint
from .paragraphs import HEADING_LEVELS, Deferred, Paragraph, Region, Splitter, measure_prose
from .restoring import restore_text
from .visibility import Visibility
from .wrappers import split_body

# Sizes and costs are in UTF-8 bytes.
MIN_ARTICLE_SIZE = 400
_LONG_PARAGRAPH_SIZE = 300
_LINK_COST = 30
_MAX_DEFERRED_COST = 100
_MAX_WIDENING_COST = 0.1  # for each byte of text that it adds
_MAIN_FRACTION = 0.8
_MIN_LISTING_LENGTH = 6  # so many links in a row are content
_CELL_TAGS = ("td", "th", "dt", "dd")


def select_main_text(body: LexborNode, visibility: Visibility) -> list[Paragraph]:
    split = split_body(body, visibility)
    layout = _Layout(split)
    restored: defaultdict[int, list[Paragraph]] = defaultdict(list)
    for deferred in split.deferred:
        is_inside = layout.is_inside_text(deferred)
        if is_inside or deferred.position - 1 in layout.main:
            restored[deferred.position] += restore_text(deferred, visibility, is_inside)
    stray_links = set(layout.find_stray_links())
    selected: list[Paragraph] = []
    for index, paragraph in enumerate(split.paragraphs):
        if index in restored:
            selected += restored[index]
        if index not in stray_links and layout.is_main_text(index):
            selected.append(paragraph)
    selected += restored[len(split.paragraphs)]
    if layout.is_article and selected:
        # A last heading whose section was dropped, such as "Related articles", goes with it.
        is_followed = selected[-1] is not split.paragraphs[-1] or any(
            deferred.position == len(split.paragraphs) for deferred in split.deferred
        )
        if is_followed and selected[-1].tag in HEADING_LEVELS and not selected[-1].is_prose:
            selected.pop()
    return selected


class _Layout:
    """The parts of a page, as ranges of paragraph indices."""

    def __init__(self, split: Splitter) -> None:
        paragraphs = self._paragraphs = split.paragraphs
        self._weights = [0.0, *accumulate(map(_get_weight, paragraphs))]
        self.is_article = measure_prose(paragraphs) >= MIN_ARTICLE_SIZE
        self._declared = range(0)  # of the outermost <main> or <article>
        self._boilerplate: set[int] = set()  # in elements that were split only for their <h1>
        for region in split.regions:
            if region.hint == Hint.MAIN and self._get_fraction(region) >= 0.5:
                self._declared = range(region.start, region.end)
            elif region.hint > Hint.MAIN and self._get_fraction(region) < 0.25:
                self._boilerplate.update(range(region.start, region.end))
        self.main = self._find_main_region(split) if self.is_article else range(len(paragraphs))
        start, stop = self.main.start, self.main.stop
        title_tag = min(HEADING_LEVELS.keys() & {p.tag for p in paragraphs}, default="h1")
        titles = (index for index in reversed(range(start)) if paragraphs[index].tag == title_tag)
        prose = (
            index
            for index in reversed(self.main)
            if paragraphs[index].is_prose and index not in self._boilerplate
        )
        # From the title to the last sentence.
        self._text = range(next(titles, start), next(prose, stop - 1) + 1)

    def is_inside_text(self, deferred: Deferred) -> bool:
        position, declared = deferred.position, self._declared or self.main
        if deferred.node.tag == "form" and not self.is_article:
            return True  # some frameworks wrap a page's whole text in one
        if deferred.in_main and declared.start <= position <= declared.stop:
            return True
        return self._text.start < position < self._text.stop

    def is_main_text(self, index: int) -> bool:
        if index in self.main and index not in self._boilerplate:
            return True
        paragraph = self._paragraphs[index]
        if paragraph.tag == "h1" and index < self._text.stop:
            return True
        if index in self._boilerplate:
            return paragraph.is_prose and index in self._text
        if paragraph.tag in HEADING_LEVELS and not paragraph.is_prose:
            # A heading is kept if its first paragraph is.
            paragraph = self._paragraphs[min(index + 1, len(self._paragraphs) - 1)]
        is_near = index in self._text or index in self._declared
        if paragraph.is_prose:
            return is_near or paragraph.size >= _LONG_PARAGRAPH_SIZE
        return is_near and (paragraph.tag == "pre" or _is_inside(paragraph, _CELL_TAGS))

    def find_stray_links(self) -> Iterator[int]:
        """Short runs of lines that are links to elsewhere, such as "Read more"."""
        if not self.is_article:
            return
        for is_link, group in groupby(self.main, self._is_link_line):
            if is_link and len(run := list(group)) < _MIN_LISTING_LENGTH:
                yield from run

    def _is_link_line(self, index: int) -> bool:
        """Cells never are, nor headings and list items that come before the last sentence."""
        paragraph = self._paragraphs[index]
        if paragraph.link_fraction < 0.6 or paragraph.is_prose:
            return False
        if _is_inside(paragraph, _CELL_TAGS):
            return False
        if index < self._text.stop:
            return not _is_inside(paragraph, ("li", "pre", *HEADING_LEVELS))
        if paragraph.tag in HEADING_LEVELS and index + 1 in self.main:
            return self._paragraphs[index + 1].link_fraction > 0.5
        return paragraph.link_fraction > 0.9 or paragraph.tag != "li"

    def _get_fraction(self, region: Region) -> float:
        return _sum_region(region, self._weights) / (self._weights[-1] or 1.0)

    def _find_main_region(self, split: Splitter) -> range:
        costs = [_LINK_COST * (paragraph.link_fraction > 0.5) for paragraph in split.paragraphs]
        for deferred in split.deferred:
            costs[min(deferred.position, len(costs) - 1)] += min(deferred.size, _MAX_DEFERRED_COST)
        cost_totals = [0.0, *accumulate(costs)]
        regions = (*split.regions, Region(0, len(split.paragraphs), Hint.NONE))
        # Of equally good regions the outermost wins, so a page with no links loses nothing.
        best = max(
            (
                region
                for region in reversed(regions)
                if self._get_fraction(region) >= _MAIN_FRACTION
            ),
            key=lambda region: (
                _MAX_WIDENING_COST * _sum_region(region, self._weights)
                - _sum_region(region, cost_totals)
            ),
        )
        return range(best.start, best.end)


def _get_weight(paragraph: Paragraph) -> float:
    return paragraph.size * (1 - paragraph.link_fraction) * (1.0 if paragraph.is_prose else 0.5)


def _is_inside(paragraph: Paragraph, tags: tuple[str, ...]) -> bool:
    """Whether the paragraph's element, or one just around it as in `<td><p>`, has one of `tags`."""
    node: LexborNode | None = paragraph.node
    for _ in range(3):
        if node is None or node.tag in tags:
            return node is not None
        node = node.parent
    return False


def _sum_region(region: Region, running_totals: Sequence[float]) -> float:
    return running_totals[region.end] - running_totals[region.start]
