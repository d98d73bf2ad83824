"""The inverted index, in tantivy. It receives finished terms, and never parses a user's query."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tantivy
from tantivy import Occur, Query

FIELD_WEIGHTS = {"text": 1.0, "title": 0.15, "headings": 0.15, "links": 0.15}
"""The first stage sums each field's BM25, times this weight."""

_WRITER_HEAP_BYTES = 96_000_000


class PageTerms(NamedTuple):
    """A page's fields, each as terms separated by spaces."""

    text: str  # of all lines
    title: str
    headings: str
    links: str
    words: str  # unstemmed, for spelling correction and completion


class PostingsWriter:
    def __init__(self, writer: tantivy.IndexWriter) -> None:
        self._writer = writer

    def add_page(self, number: int, terms: PageTerms) -> None:
        document = tantivy.Document()
        document.add_unsigned("number", number)
        for field, value in zip(PageTerms._fields, terms, strict=True):
            document.add_text(field, value)
        self._writer.add_document(document)

    def delete_pages(self, numbers: Sequence[int]) -> None:
        if numbers:
            query = Query.term_set_query(_get_schema(), "number", numbers)
            self._writer.delete_documents_by_query(query)


@contextmanager
def write_postings(directory: Path, source: Path | None) -> Iterator[PostingsWriter]:
    """Create postings in `directory`, starting from those in `source`, and commit on success."""
    if source:
        shutil.copytree(source, directory, copy_function=_link_or_copy)
    else:
        directory.mkdir()
    try:
        writer = tantivy.Index(_get_schema(), str(directory)).writer(_WRITER_HEAP_BYTES, 1)
        yield PostingsWriter(writer)
        writer.commit()
        writer.wait_merging_threads()
    except ValueError as error:  # tantivy's only exception type
        if type(error) is not ValueError:
            raise
        message = f"cannot write the postings ({error}); check the free disk space"
        raise OSError(errno.EIO, message, str(directory)) from error


def is_compatible(directory: Path) -> bool:
    """Whether the installed tantivy can open these postings."""
    try:
        return tantivy.Index.is_compatible(str(directory))
    except ValueError:
        return False


class Postings:
    """An immutable snapshot. Safe to share between threads."""

    def __init__(self, directory: Path) -> None:
        if os.access(directory, os.W_OK):
            self._searcher = _open_searcher(directory)
        else:  # tantivy creates a lock file even to read
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as mirror:
                for path in directory.glob("[!.]*"):
                    Path(mirror, path.name).symlink_to(path.absolute())
                self._searcher = _open_searcher(Path(mirror))

    @property
    def page_count(self) -> int:
        return self._searcher.num_docs

    def count_pages(self, term: str) -> int:
        """The document frequency. It includes replaced pages until their segment is merged."""
        return self._searcher.doc_freq("text", term)

    def list_words(self, prefix: str, limit: int) -> list[tuple[str, int]]:
        """The most frequent unstemmed words with `prefix`, each with its document frequency."""
        return self._searcher.terms_with_prefix("words", prefix, limit=limit)

    def search(
        self,
        term_weights: Mapping[str, float],
        phrases: Iterable[Iterable[str]],
        limit: int,
        field_weights: Mapping[str, float] = FIELD_WEIGHTS,
    ) -> dict[int, float]:
        """The best pages' scores by number, best first.

        A page must have one of the terms. Each of `phrases` lists the same words, space-separated,
        as each language stems them; a page must have one of these too.
        """
        clauses = [
            (Occur.Should, Query.boost_query(_create_term_query(field, term), weight * boost))
            for term, weight in term_weights.items()
            for field, boost in field_weights.items()
        ]
        for spellings in phrases:
            options = [(Occur.Should, _create_phrase_query(each.split())) for each in spellings]
            clauses.append((Occur.Must, Query.const_score_query(Query.boolean_query(options), 0)))
        limit = min(limit, self.page_count)
        if not clauses or not limit:
            return {}
        hits = self._searcher.search(Query.boolean_query(clauses), limit, count=False).hits
        numbers = self._searcher.fast_field_values("number", [address for _, address in hits])
        return {int(number or 0): hit[0] for number, hit in zip(numbers, hits, strict=True)}


def _open_searcher(directory: Path) -> tantivy.Searcher:
    index = tantivy.Index.open(str(directory))
    index.config_reader("manual")  # stops the thread that polls for commits
    return index.searcher()


def _create_term_query(field: str, term: str) -> Query:
    return Query.term_query(_get_schema(), field, term, "freq")


def _create_phrase_query(terms: Sequence[str]) -> Query:
    if len(terms) == 1:
        return _create_term_query("text", terms[0])
    return Query.phrase_query(_get_schema(), "text", list(terms))


def _link_or_copy(source: str, target: str) -> None:
    """A segment's files are never modified, so two generations can share them."""
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


@cache
def _get_schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_unsigned_field("number", indexed=True, fast=True)
    for field in PageTerms._fields:
        option = {"text": "position", "words": "basic"}.get(field, "freq")
        builder.add_text_field(field, tokenizer_name="whitespace", index_option=option)
    return builder.build()
