"""A collection: the pages to search, from a BEIR directory or a directory of page files."""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slidewise.core.errors import InputError

from ..pages.files import read_page
from ..pages.page import Page
from .lines import open_lines
from .page_rows import PAGE_ROLES, find_page_file, read_row_page, select_page_role
from .sources import list_page_files
from .tables import TABLE_SUFFIXES, Schema, read_rows

_CORPUS_STEMS = ("corpus", "collection", "pages")
_CORPUS = Schema((("id",), PAGE_ROLES), "each page needs an '_id' and a 'text'", ("id", "text"))


@dataclass(frozen=True)
class Collection:
    path: Path
    pages: Mapping[str, Page]  # by id
    files: Sequence[Path]  # all that the pages were read from
    notes: Sequence[str] = ()  # what was chosen or skipped, for standard error
    is_site: bool = False  # its ids are paths, and it holds every page that can be judged
    is_index: bool = False


def read_collection(
    directory: Path,
    signals: Sequence[str] = (),
    page_root: str | Path | None = None,
    page_ids: Container[str] | None = None,
) -> Collection:
    """The directory's corpus table or, if it has none, its page files.

    A corpus may be limited to `page_ids`, to save memory.
    """
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory; expected a directory of pages, an index, or a "
            "directory with corpus.jsonl"
        )
    if (corpus := find_corpus(directory)) is not None:
        return _read_corpus(corpus, signals, page_root, page_ids)
    if signals:
        raise InputError(
            f"{directory} holds page files, which have no signal {signals[0]!r}; "
            "list them in a corpus.csv there, with the columns id, path and the signal"
        )
    notes: list[str] = []
    pages, files = {}, []
    for path in map(Path, list_page_files(os.fspath(directory), on_note=notes.append)):
        try:
            pages[path.relative_to(directory).as_posix()] = read_page(path)
        except InputError as error:
            notes.append(f"Skipped {error}")
        files.append(path)
    return Collection(directory, pages, files, notes, is_site=True)


def find_corpus(directory: Path) -> Path | None:
    """The table of the directory's pages. Beside HTML files, `pages.json` is a site's asset."""
    is_site = any(directory.glob("*.htm*")) and not any(directory.glob("queries.*"))
    return find_table(directory, _CORPUS_STEMS[:1] if is_site else _CORPUS_STEMS)


def find_table(directory: Path, stems: Sequence[str]) -> Path | None:
    """The first table in `directory` whose name, in any letter case, has one of `stems`."""
    paths = {path.name.lower(): path for path in directory.glob("*.*")}
    names = (
        stem + suffix + gz for stem in stems for suffix in TABLE_SUFFIXES for gz in ("", ".gz")
    )
    return next((paths[name] for name in names if name in paths), None)


def find_qrels(directory: Path, split: str | None, default_split: str = "test") -> Path:
    """The judgments of `split`; without one, of the default split or the only one.

    A split is `qrels/NAME.tsv` as in BEIR, or `qrels.NAME.tsv` as in MS MARCO.
    """
    files = sorted(directory.glob("qrels/[!.]*")) or sorted(directory.glob("qrels.*"))
    splits = {
        Path(path.name.lower().removesuffix(".gz")).stem.removeprefix("qrels."): path
        for path in reversed(files)
        if path.is_file()
    }
    if not splits:
        raise InputError(
            f"{directory} has no judgments; put them in qrels/{split or 'test'}.tsv, or pass a "
            f"table of them with --collection {directory}"
        )
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    name = split or default_split
    if name.lower() not in splits:
        choices = ", ".join(sorted(splits))
        raise InputError(f"{directory} has no split {name!r}; choose one with --split: {choices}")
    return splits[name.lower()]


def _read_corpus(
    path: Path,
    signals: Sequence[str],
    page_root: str | Path | None,
    page_ids: Container[str] | None,
) -> Collection:
    pages: dict[str, Page] = {}
    files = [path]
    note_by_role: dict[str, str] = {}
    with open_lines(path, page_root=page_root) as lines:
        for row in read_rows(lines, _CORPUS):
            if not (page_id := row.get_text("id")):
                raise row.make_error("the id is blank; fill it in, or delete the row")
            role = select_page_role(row)
            if role in ("path", "page") and (file := find_page_file(row)):
                files.append(file)
            if page_ids is not None and page_id not in page_ids:
                continue
            if role not in note_by_role and role != "title":
                note_by_role[role] = row.describe_columns({"page": role, "title": "title"})
            page = read_row_page(row, signals)
            if pages.setdefault(page_id, page) != page:
                raise row.make_error(f"another page has the id {page_id!r}; make the ids unique")
    return Collection(path.parent, pages, files, list(note_by_role.values()))
