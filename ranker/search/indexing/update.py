"""Building an index, or bringing one up to date with its sources."""

import errno
import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from slidewise.core.batch import Execution
from slidewise.core.errors import InputError
from slidewise.core.storage.manifest import hash_text
from slidewise.core.storage.output import StrPath
from slidewise.core.storage.urls import mask_url

from ...text.analyser import ANALYSER
from ...text.languages import AUTO, resolve_language
from ..storage import manifest as index_directory
from ..storage.forward_index import DERIVED_LAYOUT
from ..storage.manifest import PAGES_NAME, Manifest
from ..storage.pages import Origin, PageStore
from ..storage.versions import has_current_derived_data
from .derived import GenerationWriter, ProgressCallback
from .readings import READER_VERSION, CrawlSettings, Reading
from .sources import is_url, plan_sources

# An update that would remove more of the pages than this is refused without `overwrite`.
_MAX_REMOVED_FRACTION = 0.9
_MAX_REMOVED_FRACTION_WITH_NEW_SOURCES = 0.5


@dataclass
class IndexSummary:
    """What an update did, in pages."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    page_count: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    errors: list[str] = field(default_factory=list)  # one for each source that failed


def build_index(
    sources: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    base_url: str = "",
    exclude: str | Iterable[str] = (),
    language: str = AUTO,
    page_root: StrPath | None = None,
    crawl: CrawlSettings | None = None,
    execution: Execution | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = lambda stage, done, total: None,
) -> IndexSummary:
    """Make the index in `output` hold exactly the pages of `sources`, reading only what changed.

    A source is a directory, a page's file, a table or collection of pages, or the URL of a site
    or its sitemap. `exclude` holds glob patterns for ids. `overwrite` allows an update that
    removes most pages, and replaces a corrupt index. On any error the index stays as it was.
    """
    source_list = [sources] if isinstance(sources, str | os.PathLike) else sources
    names = [os.fspath(source) for source in source_list]
    directory = Path(output)
    execution = execution or Execution(threads=1)
    language = resolve_language(language)
    if base_url and not (is_url(base_url) or base_url.startswith("/")):
        raise InputError(
            f"base_url must start with https://, http:// or /, got {mask_url(base_url)!r}"
        )
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    is_excluded, root = _create_exclusion_test(patterns), Path(page_root) if page_root else None
    plan = plan_sources(names, directory, root, is_excluded, crawl or CrawlSettings(), execution)
    settings = Manifest(
        generation="",
        page_count=0,
        analyser=ANALYSER,
        derived_layout=DERIVED_LAYOUT,
        reader_version=READER_VERSION,
        language="" if language == AUTO else language,
        base_url=base_url and base_url.rstrip("/") + "/",
        sources=sorted(hash_text(mask_url(n) if is_url(n) else os.path.realpath(n)) for n in names),
    )
    with (
        _claim_directory(directory, overwrite) as previous,
        _open_generation(directory, previous) as (generation, store, writer),
    ):
        origins = reusable = store.get_origins()
        if previous and previous.reader_version != READER_VERSION:
            reusable = {key: each._replace(stamp="", digest="") for key, each in origins.items()}
        with closing(plan.read(reusable)) as readings:
            counted = _report_progress(readings, plan.file_count, progress)
            summary, has_new_origins = _apply_readings(counted, origins, store, writer)
        manifest = replace(settings, generation=generation.name, page_count=summary.page_count)
        _check_removals(directory, summary, previous, manifest, overwrite)
        is_up_to_date = (
            previous is not None
            and replace(previous, generation=generation.name) == manifest
            and not (has_new_origins or summary.added or summary.changed or summary.removed)
            and writer.has_derived_data
        )
        if not is_up_to_date:
            writer.finish(manifest.base_url, manifest.language, execution, progress)
            store.close()
            index_directory.publish_generation(directory, manifest)
    return summary


def reanalyse_index(directory: Path, manifest: Manifest, output: Path) -> Path:
    """Copy the index's stored pages into `output`, and derive a generation from them there."""
    shutil.copyfile(directory / manifest.generation / PAGES_NAME, output / PAGES_NAME)
    with closing(PageStore(output / PAGES_NAME, writable=True)) as store:
        writer = GenerationWriter(store, output, None)
        writer.finish(manifest.base_url, manifest.language, Execution(1), lambda *_: None)
    return output


def _create_exclusion_test(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A pattern matches an id, or any run of whole path components in it."""
    stems = [pattern.replace("\\", "/").removeprefix("./").strip("/") for pattern in patterns]
    globs = [glob for stem in stems for glob in (f"*/{stem}", f"*/{stem}/*")]
    return lambda page_id: any(fnmatchcase(f"/{page_id}", glob) for glob in globs)


@contextmanager
def _claim_directory(directory: Path, overwrite: bool) -> Iterator[Manifest | None]:
    """Lock the index, and yield its manifest, if it has one."""
    if directory.exists() and not directory.is_dir():
        raise InputError(
            f"{directory} is a file; an index is a directory, so choose another output"
        )
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with index_directory.lock_index(directory):
            yield _read_previous_manifest(directory, overwrite)
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()  # succeeds only if the run failed


def _read_previous_manifest(directory: Path, overwrite: bool) -> Manifest | None:
    if not index_directory.is_index(directory):
        if index_directory.has_foreign_files(directory) and not overwrite:
            raise InputError(
                f"{directory} holds files but no index; choose a new directory, or add --overwrite"
            )
        return None
    try:
        manifest = index_directory.read_manifest(directory)
        if overwrite:
            with closing(PageStore(directory / manifest.generation / PAGES_NAME)) as store:
                store.check_integrity()
            return replace(manifest, analyser="")  # the derived data may be what is corrupt
        return manifest
    except InputError, sqlite3.DatabaseError:
        if overwrite:
            return None
        raise


@contextmanager
def _open_generation(
    directory: Path, previous: Manifest | None
) -> Iterator[tuple[Path, PageStore, GenerationWriter]]:
    source = directory / previous.generation if previous else None
    derived_source = source if previous and has_current_derived_data(directory, previous) else None
    if source and not (source / PAGES_NAME).is_file():
        cause = FileNotFoundError(f"{PAGES_NAME} is missing")
        raise index_directory.create_corruption_error(directory, cause)
    try:
        with (
            index_directory.create_generation(directory, source) as generation,
            closing(PageStore(generation / PAGES_NAME, writable=True)) as store,
        ):
            yield generation, store, GenerationWriter(store, generation, derived_source)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise index_directory.create_corruption_error(directory, error) from None
        message = f"{error}; the index is unchanged, check the free disk space"
        raise OSError(errno.EIO, message, str(directory)) from error


def _report_progress(
    readings: Iterable[Reading], total: int | None, progress: ProgressCallback
) -> Iterator[Reading]:
    for done, reading in enumerate(readings, 1):
        progress("Reading", done, total)
        yield reading


def _apply_readings(
    readings: Iterable[Reading],
    origins: Mapping[str, Origin],
    store: PageStore,
    writer: GenerationWriter,
) -> tuple[IndexSummary, bool]:
    """Store the readings and drop every other page. Also returns whether any origin changed."""
    summary, has_new_origins = IndexSummary(), False
    skip_reasons: dict[str, str] = {}
    digests: dict[str, str] = {}  # of the pages that are indexed
    for origin, page, error in readings:
        if origin.id in digests:
            if origin.skip_reason or origin.digest == digests[origin.id]:
                continue
            raise InputError(
                f"two different pages have the id {origin.id!r}; give each its own, or exclude one"
            )
        skip_reasons[origin.id] = origin.skip_reason
        if not origin.skip_reason:
            digests[origin.id] = origin.digest
        if error:
            summary.errors.append(error)
        if origin != origins.get(origin.id) and (origin.digest or not origin.skip_reason):
            store.put_origin(origin)
            has_new_origins = True
        elif origin.skip_reason and not origin.digest and origin.id in origins:
            store.delete_origin(origin.id)
            has_new_origins = True
        if page:
            is_new = page.id not in writer.numbers_by_id
            if writer.put_page(page):
                summary.added += is_new
                summary.changed += not is_new
    for origin_id in origins.keys() - skip_reasons.keys():
        store.delete_origin(origin_id)
        has_new_origins = True
    for page_id in [each for each in writer.numbers_by_id if each not in digests]:
        writer.delete_page(page_id)
        summary.removed += 1
    summary.skipped.update(filter(None, skip_reasons.values()))
    summary.page_count = len(writer.numbers_by_id)
    return summary, has_new_origins


def _check_removals(
    directory: Path,
    summary: IndexSummary,
    previous: Manifest | None,
    manifest: Manifest,
    overwrite: bool,
) -> None:
    """Refuse what a mistyped source, an unmounted drive or a maintenance page would cause."""
    if not summary.page_count:
        counts = [f"{count} skipped as {reason}" for reason, count in summary.skipped.items()]
        causes = "; ".join([*summary.errors[:1], *counts])
        raise InputError(f"the sources have no page to index ({causes}); {directory} is unchanged")
    if previous is None or overwrite:
        return
    old_page_count = previous.page_count
    if set(previous.sources) <= set(manifest.sources):  # renamed pages are no loss
        is_refused = summary.page_count <= (1 - _MAX_REMOVED_FRACTION + 1e-9) * old_page_count
    else:
        is_refused = summary.removed > _MAX_REMOVED_FRACTION_WITH_NEW_SOURCES * old_page_count
    if is_refused:
        raise InputError(
            f"this update would remove {summary.removed:,} of the {old_page_count:,} pages in "
            f"{directory}; check the sources, or add --overwrite"
        )
