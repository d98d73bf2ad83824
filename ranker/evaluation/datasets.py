"""Judgments, joined with their queries and pages, from any of the files that hold them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slidewise.core.errors import InputError

from ..batch.candidates import open_collection, restore_run_ids
from ..formats.collection import Collection, find_corpus, find_qrels
from ..formats.judgments import FeatureJudgments, Judgments
from ..formats.labelled_pairs import PAIRS_BY_ID, read_labelled_pairs, read_pairs_by_id
from ..formats.letor import is_letor, read_letor
from ..formats.lines import Lines, open_lines
from ..formats.page_ids import match_page_ids
from ..formats.pairs import PAIRS
from ..formats.qrels import Labels, is_qrels, read_qrels
from ..formats.queries import find_query_files, read_queries, select_queries
from ..formats.runs import Run, read_run
from ..formats.tables import matches_schema


def read_judgments(
    path: str | Path,
    split: str | None = None,
    run: str | Path | None = None,
    signals: Sequence[str] = (),
    collection: str | Path | None = None,
    default_split: str = "test",
    *,
    queries: str | Path | None = None,
    page_root: str | Path | None = None,
) -> Judgments | FeatureJudgments:
    """Read a BEIR directory, labelled pairs, TREC qrels or LETOR features, gzipped or not.

    `collection` holds the pages to search: a BEIR directory, a directory of pages or an index.
    `queries` is a table of the queries' texts. For a qrels file, both default to those in its
    directory or the one above. `run` is a TREC run of candidates, and `signals` name numeric
    columns of the pages.
    """
    path = Path(path)
    directory = None if collection is None else Path(collection)
    if path.is_dir():
        file = find_qrels(path, split, default_split)
        with open_lines(file) as lines:
            judgments = Judgments(
                str(path), {}, {}, read_qrels(lines), notes=[f"Judgments: {file}"]
            )
        other_splits = list(path.glob("qrels/*"))
        query_files, directory = find_query_files(path), directory or path
    else:
        file, other_splits = path, []
        with open_lines(path, page_root=page_root) as lines:
            if split is not None:
                raise InputError(f"{path} is one file and has no splits; leave out --split")
            if is_letor(lines):
                if run is not None or signals or directory is not None:
                    raise InputError(
                        f"{path} holds LETOR features; leave out --run, --signal and --collection"
                    )
                return FeatureJudgments(str(path), *read_letor(lines), files=[path])
            is_by_id = run is not None or directory is not None or queries is not None
            if not is_by_id and _holds_pages(lines):
                return read_labelled_pairs(lines, signals)
            judgments = _read_ids(lines, signals, directory)
        directory = directory or next(filter(_is_beir_directory, path.absolute().parents[:2]), None)
        query_files = find_query_files(directory) if directory else []
        if directory is None and run is None:
            raise InputError(f"{path} holds ids only; name their pages with --collection")
    judgments = replace(judgments, files=[file, *other_splits, *([Path(run)] if run else [])])
    if directory is not None:
        judgments = _add_queries(judgments, query_files if queries is None else [Path(queries)])
        judgments = _add_pages(judgments, open_collection(directory, signals, page_root))
    if run is not None:
        judgments = replace(judgments, candidates=align_run(read_run(run), str(run), judgments))
    return judgments


def align_run(run: Run, name: str, judgments: Judgments) -> Run:
    """The part of `run` for the judged queries. A run whose ids do not fit is refused."""
    labels = judgments.labels
    judged_ids = {page_id for grades in labels.values() for page_id in grades}
    known_ids = judged_ids.union(judgments.pages)
    run = restore_run_ids(run, labels, known_ids)
    if labels.keys().isdisjoint(run):
        raise InputError(
            f"{name} ranks none of the judged queries (it has {min(run, default='')!r}, and they "
            f"have {min(labels)!r}); check the split and the ids"
        )
    run = {query_id: run[query_id] for query_id in labels if query_id in run}
    ranked_ids = {page_id for scores in run.values() for page_id in scores}
    if ranked_ids.isdisjoint(known_ids):
        raise InputError(
            f"{name} ranks no page of {judgments.name} (it has {min(ranked_ids, default='')!r}, "
            f"and the judgments have {min(judged_ids)!r}); check the page ids"
        )
    return run


def _holds_pages(lines: Lines) -> bool:
    """Anything that is not recognisably by id is read as pairs, whose errors say what is needed."""
    return matches_schema(lines, PAIRS) or not is_qrels(lines)


def _read_ids(lines: Lines, signals: Sequence[str], directory: Path | None) -> Judgments:
    is_site = directory is not None and find_corpus(directory) is None
    if matches_schema(lines, PAIRS_BY_ID) or (is_site and matches_schema(lines, PAIRS)):
        return read_pairs_by_id(lines, signals, prefer_paths=is_site)
    return Judgments(lines.source, {}, {}, read_qrels(lines))


def _is_beir_directory(directory: Path) -> bool:
    return find_corpus(directory) is not None and bool(find_query_files(directory))


def _add_queries(judgments: Judgments, files: list[Path]) -> Judgments:
    if not files:
        if judgments.queries:
            return judgments
        raise InputError(
            f"{judgments.name} has query ids but no queries.jsonl; name a table with --queries"
        )
    queries = read_queries(files)
    # A column called `query` may hold either the texts or the ids.
    if judgments.queries and queries.keys().isdisjoint(judgments.queries.values()):
        return judgments
    selected = select_queries(queries, judgments.labels, files[0])
    return replace(judgments, queries=selected, files=[*judgments.files, *files])


def _add_pages(judgments: Judgments, collection: Collection) -> Judgments:
    labels = _resolve_labels(judgments, collection) if collection.is_site else judgments.labels
    if not any(page_id in collection.pages for grades in labels.values() for page_id in grades):
        raise InputError(
            f"{judgments.name} judges no page of the corpus in {collection.path}; check the ids"
        )
    return replace(
        judgments,
        pages=collection.pages,
        labels=labels,
        collection_name=str(collection.path),
        index_path=collection.path if collection.is_index else None,
        files=[*judgments.files, *collection.files],
        notes=[*judgments.notes, *collection.notes],
    )


def _resolve_labels(judgments: Judgments, site: Collection) -> Labels:
    """The labels by the site's ids. A relevant page that the site lacks would lower every score."""
    names = {name for grades in judgments.labels.values() for name in grades}
    id_by_name = match_page_ids(names, site.pages)
    missing = {
        name
        for grades in judgments.labels.values()
        for name, grade in grades.items()
        if grade and name not in id_by_name
    }
    if missing:
        raise InputError(
            f"{site.path} lacks {len(missing):,} of the relevant pages in {judgments.name}, "
            f"such as {min(missing)[:200]!r} (its ids look like "
            f"{next(iter(site.pages), '')!r}); correct or delete those rows"
        )
    labels: Labels = {query_id: {} for query_id in judgments.labels}
    for query_id, grades in judgments.labels.items():
        for name, grade in grades.items():  # several sections of one page may each be judged
            page_id = id_by_name.get(name, name)
            labels[query_id][page_id] = max(grade, labels[query_id].get(page_id, 0))
    return labels
