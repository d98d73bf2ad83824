"""Bringing a generation's derived data (links, forward index, postings) in line with its pages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import batched
from pathlib import Path

import numpy as np

from slidewise.core.batch import Execution, map_job

from ..storage.forward_index import SUMMARY
from ..storage.manifest import POSTINGS_NAME
from ..storage.pages import PageRow, PageStore
from ..storage.postings import write_postings
from .analysis import AnalysisJob, LinkedPage
from .profile import (
    SiteProfile,
    compute_profile,
    get_link_key,
    list_frequent_languages,
    select_sample,
)
from .readings import LONG_BATCH_PAGES

_BATCH_SIZE = 32
_MAX_STALE_FRACTION = 0.1  # replaced pages stay in the term statistics until a rebuild

type ProgressCallback = Callable[[str, int, int | None], None]  # stage, pages done, total


class GenerationWriter:
    """Changes the pages of an unpublished generation; `finish` then updates the derived data.

    `previous` is the generation that it was copied from, if that one's derived data is current.
    """

    def __init__(self, store: PageStore, generation: Path, previous: Path | None) -> None:
        self.numbers_by_id = store.get_numbers()
        self._store, self._generation, self._previous = store, generation, previous
        self._changed_numbers: set[int] = set()  # of added and replaced pages
        self._removed_numbers: set[int] = set()  # of replaced and deleted pages
        self._changed_targets: set[str] = set()  # keys whose incoming links changed
        if previous is None:
            store.reset_derived_tables()
            for number in self.numbers_by_id.values():
                store.add_links(number, _list_links(store.get_page(number)))

    @property
    def has_derived_data(self) -> bool:
        return self._previous is not None

    def put_page(self, page: PageRow) -> bool:
        """Add or replace a page. Returns False if it is already stored as it is."""
        number = self.numbers_by_id.get(page.id)
        old_page = None if number is None else self._store.get_page(number)
        if page == old_page:
            return False
        if number is not None:
            self._removed_numbers.add(number)
        number = self.numbers_by_id[page.id] = self._store.put_page(page, number)
        self._changed_numbers.add(number)
        self._replace_links(number, old_page, page)
        return True

    def delete_page(self, page_id: str) -> None:
        number = self.numbers_by_id.pop(page_id)
        self._replace_links(number, self._store.get_page(number), None)
        self._store.delete_page(number)
        self._changed_numbers.discard(number)
        self._removed_numbers.add(number)

    def finish(
        self, base_url: str, language: str, execution: Execution, progress: ProgressCallback
    ) -> None:
        store = self._store
        numbers_by_key = defaultdict(list)
        for number, url in store.get_urls().items():
            if url:
                numbers_by_key[get_link_key(url)].append(number)
        sample = select_sample(self.numbers_by_id)
        rows = [store.get_page(number) for number in sample]
        profile = compute_profile(rows, numbers_by_key, base_url, language)

        retargeted = {
            number
            for target in self._changed_targets
            for prefix in profile.link_prefixes
            if f"{target}/".startswith(prefix)
            for number in numbers_by_key.get(target[len(prefix) :], ())
        }
        removed = self._removed_numbers | (retargeted - self._changed_numbers)
        stale_count = (store.get_property("stale_count") or 0) + len(removed)
        previous, numbers = self._previous, self._changed_numbers | retargeted
        languages = set(store.get_property("languages") or ())
        if (
            previous is None
            or store.get_property("profile") != profile.to_json()
            or stale_count > _MAX_STALE_FRACTION * len(self.numbers_by_id)
        ):
            previous, numbers = None, set(self.numbers_by_id.values())
            removed, stale_count, languages = set(), 0, set()

        source = previous and previous / POSTINGS_NAME
        batches = list(batched(sorted(numbers), _BATCH_SIZE, strict=False))
        inputs = (list(self._read_linked_pages(batch, profile)) for batch in batches)
        is_long = len(numbers) >= LONG_BATCH_PAGES
        with (
            write_postings(self._generation / POSTINGS_NAME, source) as postings,
            closing(map_job(AnalysisJob(profile), inputs, execution, is_long=is_long)) as results,
        ):
            postings.delete_pages(sorted(removed))
            for index, (batch, (_, analysed)) in enumerate(zip(batches, results, strict=True)):
                for number, (analysis, terms) in zip(batch, analysed, strict=True):
                    store.put_analysis(number, analysis)
                    postings.add_page(number, terms)
                    languages.add(analysis.language)
                progress("Analysing", index * _BATCH_SIZE + len(batch), len(numbers))

        analyses = store.get_analyses(sample)
        summaries = np.frombuffer(b"".join(each.summary for each in analyses), SUMMARY)
        frequent_languages = list_frequent_languages(each.language for each in analyses)
        store.put_property("mean_word_counts", summaries["word_counts"].mean(axis=0).tolist())
        store.put_property("frequent_languages", frequent_languages)
        store.put_property("languages", sorted(languages))
        store.put_property("profile", profile.to_json())
        store.put_property("stale_count", stale_count)
        store.commit()

    def _replace_links(self, number: int, old: PageRow | None, new: PageRow | None) -> None:
        old_links, new_links = (_list_links(page) if page else set() for page in (old, new))
        self._store.delete_links(number, old_links - new_links)
        self._store.add_links(number, new_links - old_links)
        if self._previous:
            self._changed_targets.update(target for target, _ in old_links ^ new_links)

    def _read_linked_pages(
        self, numbers: tuple[int, ...], profile: SiteProfile
    ) -> Iterator[LinkedPage]:
        for number in numbers:
            page = self._store.get_page(number)
            yield page, self._store.count_link_texts(profile.list_link_targets(page.url), number)


def _list_links(page: PageRow) -> set[tuple[str, str]]:
    return {(get_link_key(url), text) for url, text in page.parse_links()}
