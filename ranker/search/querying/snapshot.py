"""One generation of an index, open for reading."""

import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from slidewise.core.errors import InputError

from ...pages.page import Page
from ..storage.manifest import (
    PAGES_NAME,
    POSTINGS_NAME,
    Manifest,
    create_corruption_error,
    read_manifest,
)
from ..storage.pages import PageStore
from ..storage.postings import Postings
from ..storage.versions import has_current_derived_data
from .query import QueryParser
from .signals import SiteStatistics


class Snapshot(Mapping[str, Page]):
    """The pages by id, and what searching them needs. Later updates do not change it."""

    def __init__(self, directory: Path, manifest: Manifest, generation: Path) -> None:
        self.directory, self.manifest = directory, manifest
        self.store = store = PageStore(generation / PAGES_NAME)
        self.postings = Postings(generation / POSTINGS_NAME)
        self.languages: list[str] = store.get_property("frequent_languages")
        rare_languages = [n for n in store.get_property("languages") if n not in self.languages]
        self.parser = QueryParser(self.postings, self.languages, rare_languages)
        mean_word_counts = np.array(store.get_property("mean_word_counts"))
        self.statistics = SiteStatistics(manifest.page_count, mean_word_counts)
        self.temporary_directory: object = None  # deleted with this object, if it has one

    def __getitem__(self, page_id: str) -> Page:
        if (number := self.store.get_number(page_id)) is None:
            raise KeyError(page_id)
        return self.store.get_pages([number])[0].to_page()

    def __contains__(self, page_id: object) -> bool:
        return isinstance(page_id, str) and self.store.get_number(page_id) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.get_numbers())

    def __len__(self) -> int:
        return self.manifest.page_count

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise create_corruption_error(self.directory, error) from None


def open_snapshot(directory: Path) -> Snapshot:
    manifest = read_manifest(directory)
    while True:
        try:
            if has_current_derived_data(directory, manifest):
                return Snapshot(directory, manifest, directory / manifest.generation)
            return _open_reanalysed_copy(directory, manifest)
        except (FileNotFoundError, ValueError, sqlite3.DatabaseError) as error:
            # An update may have deleted this generation since the manifest was read.
            attempted, manifest = manifest, read_manifest(directory)
            if manifest == attempted:
                is_explained = isinstance(error, InputError)
                raise error if is_explained else create_corruption_error(directory, error) from None


def _open_reanalysed_copy(directory: Path, manifest: Manifest) -> Snapshot:
    """An index of another release is not modified: its own server may still be reading it."""
    from ..indexing.update import reanalyse_index

    copy = tempfile.TemporaryDirectory(prefix="slidewise-index-", ignore_cleanup_errors=True)
    snapshot = Snapshot(directory, manifest, reanalyse_index(directory, manifest, Path(copy.name)))
    snapshot.temporary_directory = copy
    return snapshot
