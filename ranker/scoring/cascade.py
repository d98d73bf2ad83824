"""From queries and pages to logits: signals, then a classifier, then for deep its encoders."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.threads import one_blas_thread, resolve_thread_count

from ..pages.files import parse_string
from ..pages.page import Page
from ..signals.pair_batch import PairBatch, find_run_starts
from ..signals.table import SIGNALS, SignalSource
from ..signals.windows import WHOLE_TOKENS
from ..text.analyser import compile_unicode_pattern, extract_terms
from ..text.languages import AUTO, ENGLISH, detect_page_language
from ..text.passages import PreparedPage, format_passage, prepare_page
from ..text.query import Query, encode_query, validate_query
from ..text.statistics import TermStatistics
from ..text.token_codes import CODE, TokenEncoder
from .model import ENCODER_SIGNALS, EXTRA_PREFIX, LEXICAL, STAGES, Model

BLANK_LOGIT = -40.0  # for a pair with nothing to compare, so that all such pairs tie
_DECIMALS = 6  # beyond this is rounding error, which would order identical pages by chance
_BATCH_TOKENS = 12_000  # in passages; the bags of words grow with its square
_BATCH_CELLS = 4_000_000  # query words times page tokens
_GREEK_LETTERS = frozenset("αβγδεζηθικλμνξοπρστυφχψω")

type Group = tuple[str, Sequence[PreparedPage]]  # a query and its pages


class PassageReader(Protocol):
    def read(self, query: str, passages: Sequence[str]) -> Array:
        """A cross-encoder's logit for each passage."""


def load_encoders(
    model: Model, threads: int | None, directory: str | os.PathLike[str] | None = None
) -> list[PassageReader]:
    """Deep's encoders, from `directory`, from SLIDEWISE_ENCODERS, or else downloaded."""
    thread_count = resolve_thread_count(threads)
    if not model.encoders:
        return []
    from ..signals.encoders.download import find_checkpoint  # these import ONNX Runtime
    from ..signals.encoders.encoder import Encoder

    directory = directory or os.environ.get("SLIDEWISE_ENCODERS")
    path = Path(directory) if directory else None
    return [Encoder(find_checkpoint(name, path), thread_count) for name in model.encoders]


class Scored(NamedTuple):
    """One row for each passage or, once the best is selected, for each page."""

    pages: Array  # the page's index, counting through all the groups
    logits: Array
    values: Array  # (rows, the model's columns); NaN for what was not measured
    windows: Array  # (rows, 2): start and stop, in tokens
    stages: Array  # the classifier that gave the logit; "" for a blank pair

    @classmethod
    def concatenate(cls, parts: Sequence[Scored]) -> Scored:
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]

    def select(self, rows: Array) -> Scored:
        return Scored(*(column[rows] for column in self))

    def find_best_rows(self) -> Array:
        """Each page's row with the highest logit, in page order."""
        order = np.lexsort((-self.logits, self.pages))
        return order[find_run_starts(self.pages[order])]


class _Run(NamedTuple):
    """Pages in one language for one query."""

    query: Query
    indices: list[int]


class Scorer:
    """Runs a model. Safe to share between threads."""

    def __init__(self, model: Model, encoders: Sequence[PassageReader] = ()) -> None:
        self.model, self.encoders = model, encoders
        self._columns = {name: index for index, name in enumerate(model.columns)}
        self._stage_columns = {
            stage: np.array([self._columns[name] for name in classifier.signals])
            for stage, classifier in model.classifiers.items()
        }
        self._token_encoders: dict[str, TokenEncoder] = {}

    def prepare(self, page: str | Page | PreparedPage) -> PreparedPage:
        if isinstance(page, str):
            page = parse_string(page)
        elif isinstance(page, PreparedPage):
            if self._token_encoders.get(page.encoder.language) is page.encoder:
                return page
            page = page.page
        elif not isinstance(page, Page):
            raise InputError(
                f"page must be a str or a Page, got {type(page).__name__}; see Page.from_html"
            )
        language = self.model.language
        if language == AUTO:
            language = detect_page_language(page)
        if (encoder := self._token_encoders.get(language)) is None:
            uses_vectors = language == ENGLISH or LEXICAL not in self.model.classifiers
            encoder = TokenEncoder(self.model.vocabulary, language, uses_vectors)
            encoder = self._token_encoders.setdefault(language, encoder)
        return prepare_page(page, encoder)

    def score(
        self,
        groups: Sequence[Group],
        shortlist: int | None = None,
        statistics: TermStatistics | None = None,
    ) -> Scored:
        """Score every group's pages, in order.

        Deep's large encoder reads the best `shortlist` of each group, or all for None.
        """
        if self.model.kind == "features":
            raise InputError("this model scores LETOR features, not text; use another model")
        pages = [page for _, group in groups for page in group]
        runs, blank_pages = _split_by_language(groups)
        with one_blas_thread:
            parts = [
                self._score_batch(batch, pages, statistics or self.model.statistics)
                for batch in _form_batches(runs, pages, self.model.windowing.count)
            ]
        if blank_pages or not parts:
            parts.append(self._create_blank_rows(np.array(blank_pages, np.intp)))
        passages = Scored.concatenate(parts)
        if not self.encoders:
            return passages.select(passages.find_best_rows())
        passages = passages.select(np.argsort(passages.pages, kind="stable"))
        edges = np.searchsorted(passages.pages, np.cumsum([0, *(len(g) for _, g in groups)]))
        parts = [passages.select(edges[:0])]
        for (query, _), start, stop in zip(groups, edges, edges[1:], strict=False):
            group = passages.select(np.arange(start, stop))
            parts.append(self._run_encoders(query, group, pages, shortlist))
        return Scored.concatenate(parts)

    def classify(self, stage: str, values: Array) -> Array:
        """The logits of rows of the model's columns."""
        logits = self.model.classifiers[stage].forward(self.select_columns(stage, values))
        return logits.round(_DECIMALS)

    def select_columns(self, stage: str, values: Array) -> Array:
        return values.take(self._stage_columns[stage], axis=-1)

    def _create_blank_rows(self, pages: Array) -> Scored:
        return Scored(
            pages,
            np.full(len(pages), BLANK_LOGIT),
            np.full((len(pages), len(self._columns)), np.nan),
            np.full((len(pages), 2), (0, WHOLE_TOKENS)),
            np.zeros(len(pages), "U8"),
        )

    def _score_batch(
        self, runs: Sequence[_Run], pages: Sequence[PreparedPage], statistics: TermStatistics
    ) -> Scored:
        model = self.model
        indices = [index for run in runs for index in run.indices]
        pages = [pages[index] for index in indices]
        page_counts = [len(run.indices) for run in runs]
        batch = PairBatch([run.query for run in runs], pages, page_counts, statistics)
        source = SignalSource(batch, model.windowing, model.matcher)
        windows = source.windows
        stages = STAGES[model.kind] if batch.encoder.uses_vectors else (LEXICAL,)
        names = {name for stage in stages for name in model.classifiers[stage].signals}

        rows = self._create_blank_rows(np.array(indices)[windows.pages])
        rows.windows[:, 0], rows.windows[:, 1] = windows.starts, windows.stops
        computed = [name for name in names if name in SIGNALS]
        rows.values[:, [self._columns[name] for name in computed]] = source.compute_table(computed)
        for name in model.extra_signals:
            if EXTRA_PREFIX + name in names:
                values = np.array([_read_extra_signal(page.page, name) for page in pages])
                rows.values[:, self._columns[EXTRA_PREFIX + name]] = values[windows.pages]
        is_comparable = source.find_comparable_passages(computed)
        rows.logits[is_comparable] = self.classify(stages[0], rows.values)[is_comparable]
        rows.stages[is_comparable] = stages[0]
        return rows

    def _run_encoders(
        self, query: str, passages: Scored, pages: Sequence[PreparedPage], shortlist: int | None
    ) -> Scored:
        """One group's best passages, after each encoder has read the pages that reach it."""
        is_readable, with_heading = can_encoders_read(query), self.model.windowing.follows_sections
        if with_heading or not is_readable:
            passages = passages.select(passages.find_best_rows())
        if not is_readable:
            return passages
        screen_size = self.model.screen_size
        if shortlist is None or screen_size is None:
            screen_size = None
        else:
            screen_size = max(screen_size, 2 * shortlist)
        limits = {"screen": screen_size, "full": shortlist}
        previous_stage = "lite"
        for encoder, signal, stage in zip(self.encoders, ENCODER_SIGNALS, limits, strict=True):
            best = passages.select(passages.find_best_rows())
            selected = _select_top(best, best.stages == previous_stage, limits[stage])
            is_read = np.isin(passages.pages, selected) & (passages.stages == previous_stage)
            if len(rows := np.flatnonzero(is_read)):
                texts = [
                    format_passage(pages[page], start, stop, with_heading)
                    for page, (start, stop) in zip(
                        passages.pages[rows], passages.windows[rows], strict=True
                    )
                ]
                passages.values[rows, self._columns[signal]] = encoder.read(query, texts)
                passages.logits[rows] = self.classify(stage, passages.values[rows])
                passages.stages[rows] = stage
            passages, previous_stage = passages.select(passages.find_best_rows()), stage
        return passages


def can_encoders_read(query: str) -> bool:
    """They were trained on English. A Greek letter or a quoted name in a long query is allowed."""
    if query.isascii():
        return True
    words = extract_terms(query, "none")
    foreign = filter(compile_unicode_pattern(r"[^\P{L}\p{Latin}]").search, words)
    return 4 * sum(word not in _GREEK_LETTERS for word in foreign) < len(words)


def _select_top(scored: Scored, is_eligible: Array, count: int | None) -> Array:
    """The best `count` eligible pages. Ties are kept together, so duplicates keep equal scores."""
    pages, logits = scored.pages[is_eligible], scored.logits[is_eligible]
    if count is None or count >= len(pages):
        return pages
    return pages[logits >= np.sort(logits)[-count]] if count else pages[:0]


def _split_by_language(groups: Sequence[Group]) -> tuple[list[_Run], list[int]]:
    """The query is analysed as each page is. Also returns the pages whose query has no words."""
    runs, blank_pages, offset = [], [], 0
    for text, pages in groups:
        validate_query(text)
        indices_by_encoder = defaultdict(list)
        for index, page in enumerate(pages, offset):
            indices_by_encoder[page.encoder].append(index)
        offset += len(pages)
        for encoder, indices in indices_by_encoder.items():
            if (query := encode_query(text, encoder)).words:
                runs.append(_Run(query, indices))
            else:
                blank_pages += indices
    return runs, blank_pages


def _form_batches(
    runs: list[_Run], pages: Sequence[PreparedPage], window_count: int
) -> Iterator[list[_Run]]:
    """Batches of one language each. Queries of similar length go together, to limit padding."""
    runs.sort(key=lambda run: (pages[run.indices[0]].encoder.language, len(run.query.words)))
    max_tokens = max(WHOLE_TOKENS, window_count * WHOLE_TOKENS // 2)  # in one page's passages
    batch: list[_Run] = []
    encoder, passage_tokens, page_tokens = None, 0, 0
    for query, indices in runs:
        width, selected = len(query.words), list[int]()
        for index in indices:
            page = pages[index]
            token_count = len(page.codes) // CODE.itemsize
            passage_tokens += min(token_count, max_tokens)
            page_tokens += token_count
            is_full = passage_tokens > _BATCH_TOKENS or page_tokens * width > _BATCH_CELLS
            if is_full or page.encoder is not encoder:
                if batch := [*batch, _Run(query, selected)] if selected else batch:
                    yield batch
                batch, selected, encoder = [], [], page.encoder
                passage_tokens, page_tokens = min(token_count, max_tokens), token_count
            selected.append(index)
        batch.append(_Run(query, selected))
    if batch:
        yield batch


def _read_extra_signal(page: Page, name: str) -> float:
    """On a log scale, since clicks and links have long tails. NaN if the page has none."""
    if name not in page.signals:
        return math.nan
    value = page.signals[name]
    try:
        if math.isfinite(value):
            return math.copysign(math.log1p(abs(value)), value)
    except TypeError, OverflowError:
        pass
    label = page.url or page.title or page.text[:40]
    raise InputError(f"signal {name!r} of page {label!r} must be a finite number, got {value!r}")
