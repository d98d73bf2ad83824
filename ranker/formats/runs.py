"""Runs, one line a ranked page: TREC's `query Q0 page rank score tag`, or MS MARCO's three."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.storage.numbers import parse_number

from .lines import open_lines
from .qrels import iterate_trec_records
from .rows import normalise_name

type Run = dict[str, dict[str, float]]  # query id -> page id -> score, best first

_REMEDY = "write 'query Q0 page rank score tag' or 'query page rank' a line"
_COLUMNS_BY_FIELD_COUNT = {3: (1, 2), 5: (2, 4), 6: (2, 4)}  # of the page id and the value
_FIELD_DELIMITER = re.compile(r'\s|^[#"]|[",;|]$')


def read_run(path: str | Path) -> Run:
    """A run in `trec_eval`'s order. The third of three columns is a rank, or else a score."""
    run: Run = {}
    has_ranks: bool | None = None
    value_name = ""  # in the header, if there is one
    with open_lines(path) as lines:
        for line, fields in iterate_trec_records(lines):
            try:
                has_ranks = len(fields) == 3 if has_ranks is None else has_ranks
                if len(fields) not in _COLUMNS_BY_FIELD_COUNT or has_ranks != (len(fields) == 3):
                    raise ValueError(f"{line.text.strip()[:60]!r} is not part of a run; {_REMEDY}")
                page_id, value = (fields[column] for column in _COLUMNS_BY_FIELD_COUNT[len(fields)])
                if normalise_name(value) in ("score", "rank"):
                    value_name = normalise_name(value)
                    continue
                scores = run.setdefault(fields[0], {})
                if page_id in scores:
                    raise ValueError(f"page {page_id!r} is ranked twice for a query; keep one")
                scores[page_id] = parse_number(value)
            except ValueError as error:
                raise InputError(f"{lines.source}, line {line.number}: {error}") from None
    if not run:
        raise InputError(f"{path} is empty; {_REMEDY}")
    if has_ranks and value_name != "score":
        run = _convert_ranks_to_scores(run, path)
    return {
        query_id: {page_id: scores[page_id] for page_id in sort_page_ids(scores)}
        for query_id, scores in run.items()
    }


def _convert_ranks_to_scores(run: Run, path: str | Path) -> Run:
    if not all(value.is_integer() for values in run.values() for value in values.values()):
        return run
    for query_id, ranks in run.items():
        if len(set(ranks.values())) < len(ranks) or min(ranks.values()) not in (0, 1):
            raise InputError(
                f"{path}: the third column for query {query_id!r} is not a rank from 1; {_REMEDY}"
            )
    return {
        query_id: {page_id: -rank for page_id, rank in ranks.items()}
        for query_id, ranks in run.items()
    }


def sort_page_ids(scores: Mapping[str, float]) -> list[str]:
    """`trec_eval`'s order: by float32 score, then by descending id."""
    with np.errstate(over="ignore"):
        keys = np.array(list(scores.values())).astype(np.float32).tolist()
    return [page_id for _, page_id in sorted(zip(keys, scores, strict=True), reverse=True)]


def break_ties(ranked: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Scores, given best first, lowered just enough to differ as float32.

    `trec_eval` breaks ties by id, so a run with ties would be measured in another order.
    """
    scores: dict[str, float] = {}
    last = np.float32(np.inf)
    for page_id, score in ranked:
        below = last - max(np.abs(np.spacing(last)), np.float32(1e-7)) if scores else last
        last = min(np.float32(score), below)
        scores[page_id] = float(last)
    return scores


def escape_run_id(name: str) -> str:
    """Percent-encode what would be read as a delimiter, such as a space in a file's name."""
    return _FIELD_DELIMITER.sub(lambda match: quote(match[0]), name)


def format_run_lines(query_id: str, scores: Mapping[str, float], tag: str) -> str:
    """One query's part of a run. Nine digits give each float32 back exactly."""
    query_id = escape_run_id(query_id)
    return "".join(
        f"{query_id} Q0 {escape_run_id(page_id)} {rank} {score:.9g} {tag}\n"
        for rank, (page_id, score) in enumerate(scores.items(), 1)
    )
