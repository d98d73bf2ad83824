"""Ranking a collection's candidates for each of its queries, as a TREC run."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import IO

from slidewise.core.batch import Execution, file_stamp, run_batch
from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.destination import open_destination, select_format

from ..formats.collection import Collection, find_qrels
from ..formats.lines import open_lines
from ..formats.qrels import read_qrels
from ..formats.queries import find_query_files, read_queries, select_queries
from ..formats.runs import Run, format_run_lines, read_run
from ..formats.sources import NoteHandler
from ..scoring.model import get_model_name
from ..search.index import Index
from .candidates import (
    CandidateRanker,
    Candidates,
    drop_query_page,
    open_collection,
    restore_run_ids,
    retrieve_candidates,
)
from .models import ModelReference


@dataclass(frozen=True)
class RerankJob:
    model: ModelReference
    shortlist: int | None
    index_path: Path | None
    depth: int | None

    def start(self) -> Callable[[Candidates], dict[str, float]]:
        ranker = self.model.create_ranker(self.shortlist)
        return CandidateRanker(ranker, self.index_path, self.depth).compute_logits


@dataclass(frozen=True)
class Reranked:
    """The counts of a run."""

    queries: int
    pairs: int
    without_text: int  # candidates that were placed last, since the corpus lacks them
    without_candidates: int  # queries that are absent from the run


def rerank(
    collection: str | Path,
    output: str | Path | IO[str],
    *,
    queries: str | Path | None = None,
    split: str | None = None,
    run: str | Path | None = None,
    model: str | Path = "lite",
    shortlist: int | None = None,
    depth: int | None = None,
    page_root: str | Path | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
    progress: Callable[[int, int], None] | None = None,
    on_note: NoteHandler = lambda note: None,
) -> Reranked:
    """Rank the candidates of each query in `split`, or of every query, and write a TREC run.

    `collection` is a BEIR directory, a directory of pages or an index. `queries` is a table of
    them, by default the collection's. The candidates are those of `run`, or else BM25's best 100;
    `depth` is how many to take. `progress` is told how many queries are done, and of how many.
    """
    directory = Path(collection)
    output_path = output if isinstance(output, str | os.PathLike) else None
    select_format(output_path, {"TREC": [".trec", ".run", ".txt"]})
    reference = ModelReference.from_name(model)
    execution = reference.select_execution(execution, overwrite)
    texts, query_files = _read_queries(directory, queries, split)
    listed = None if run is None else read_run(run)
    # A corpus is limited to the run's pages, unless some of their ids may be escaped.
    page_ids = listed and {page_id for scores in listed.values() for page_id in scores}
    if page_ids and any("%" in page_id for page_id in page_ids):
        page_ids = None
    source = open_collection(directory, reference.model.extra_signals, page_root, page_ids or None)
    if listed is not None:
        listed = restore_run_ids(listed, texts, source.pages)
        if not any(page_id in source.pages for key in texts for page_id in listed.get(key, ())):
            raise InputError(
                f"{run} ranks no page of {directory} for these queries; check the split and the ids"
            )
    elif not source.pages:
        raise InputError(f"{directory} has no pages; check the path")
    index_path = directory.absolute() if source.is_index else None
    inputs = [*source.files, *query_files, *(directory.glob("qrels/*")), run]
    stamp = sha256(repr(list(map(file_stamp, source.files))).encode()).hexdigest()
    pair_count = missing_count = empty_count = 0
    with Outputs(execution.overwrite, [*inputs, *reference.list_files()]) as outputs:
        outputs.claim_file(output_path)
        for note in source.notes:
            on_note(note)
        if listed is None:
            on_note(f"Searching all {len(source.pages):,} pages of {directory}")
        batch = run_batch(
            RerankJob(reference, shortlist, index_path, depth),
            _generate_candidates(texts, source, listed, reference.model.language, depth),
            execution,
            output=output_path,
            key=lambda item: repr((stamp, item.query_id, item.query, item.ids)),
            depends_on=reference.list_files(),
        )
        with batch as results, open_destination(output) as stream:
            for done_count, (candidates, logits) in enumerate(results, 1):
                scores = candidates.build_run(logits)
                stream.write(format_run_lines(candidates.query_id, scores, get_model_name(model)))
                pair_count += len(scores)
                missing_count += len(scores) - len(logits)
                empty_count += not scores
                if progress:
                    progress(done_count, len(texts))
    return Reranked(len(texts), pair_count, missing_count, empty_count)


def _read_queries(
    directory: Path, path: str | Path | None, split: str | None
) -> tuple[dict[str, str], list[Path]]:
    files = find_query_files(directory) if path is None else [Path(path)]
    if not files:
        cause = "has no queries.jsonl" if directory.is_dir() else "is not a directory"
        raise InputError(f"{directory} {cause}; name a collection, and its queries with --queries")
    queries = read_queries(files)
    if split is None:
        return select_queries(queries, queries, files[0]), files
    with open_lines(find_qrels(directory, split)) as lines:
        return select_queries(queries, read_qrels(lines), files[0]), files


def _generate_candidates(
    queries: Mapping[str, str],
    source: Collection,
    run: Run | None,
    language: str,
    depth: int | None,
) -> Iterator[Candidates]:
    pages = {} if source.is_index else source.pages  # each worker opens an index itself
    index = Index(pages, language) if run is None and not source.is_index else None
    for query_id, query in queries.items():
        ids = None
        if run is not None:
            ids = list(
                islice(drop_query_page(query_id, query, run.get(query_id, {}), pages), depth)
            )
        elif index is not None:
            ids = list(retrieve_candidates(index, query_id, query, pages, depth))
        yield Candidates.from_ids(query_id, query, ids, pages)
