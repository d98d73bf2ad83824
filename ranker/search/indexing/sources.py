"""From the sources that a user names to a stream of readings."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slidewise.core.batch import Execution
from slidewise.core.errors import InputError
from slidewise.core.storage.urls import mask_url

from ..storage.manifest import is_index
from ..storage.pages import Origin
from .files import SourceFile, is_page_file, list_files, read_files, read_table
from .readings import CrawlSettings, Reading

_TABLE_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")


@dataclass(frozen=True)
class SourcePlan:
    files: list[SourceFile]
    tables: list[str]
    page_root: Path | None  # another directory that the tables' paths may lead to
    urls: list[str]
    is_excluded: Callable[[str], bool]
    crawl: CrawlSettings
    execution: Execution

    @property
    def file_count(self) -> int | None:
        """How many readings there will be, if that is known."""
        return None if self.tables or self.urls else len(self.files)

    def read(self, origins: Mapping[str, Origin]) -> Generator[Reading]:
        yield from read_files(self.files, origins, self.is_excluded, self.execution)
        for path in self.tables:
            yield from read_table(path, self.page_root, origins, self.is_excluded)
        if self.urls:
            from .crawl import crawl_sites  # imports the HTTP client

            yield from crawl_sites(self.urls, origins, self.is_excluded, self.crawl)


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def plan_sources(
    names: Sequence[str],
    index_directory: Path,
    page_root: Path | None,
    is_excluded: Callable[[str], bool],
    crawl: CrawlSettings,
    execution: Execution,
) -> SourcePlan:
    """List the local sources, so that a mistyped one fails before anything is written."""
    files: dict[str, SourceFile] = {}
    tables: list[str] = []
    for name in dict.fromkeys(name for name in names if not is_url(name)):
        if not os.path.exists(name):
            raise InputError(
                f"{mask_url(name)} does not exist; give a directory, a file, or an http(s) URL"
            )
        if table := _find_table(name):
            tables.append(table)
            continue
        for file in _list_source_files(name, index_directory):
            if files.setdefault(file.id, file) != file:  # another source has this relative path
                parent = name if os.path.isdir(name) else os.path.dirname(name)
                page_id = f"{Path(os.path.abspath(parent)).name}/{file.id}"
                if files.setdefault(page_id, file._replace(id=page_id)).path != file.path:
                    raise InputError(
                        f"{file.path} and {files[page_id].path} would both have the id "
                        f"{page_id!r}; index a directory that holds both"
                    )
    urls = list(dict.fromkeys(filter(is_url, names)))
    return SourcePlan(list(files.values()), tables, page_root, urls, is_excluded, crawl, execution)


def _find_table(name: str) -> str | None:
    """`name` if it is a table of pages, or the corpus if it is a collection's directory."""
    if not os.path.isdir(name):
        return name if _is_table_name(name) else None
    if any(map(_is_table_name, os.listdir(name))):
        from ...formats.collection import find_corpus

        corpus = find_corpus(Path(name))
        has_pages = any(map(is_page_file, set(os.listdir(name)) - {"README.md", "README.txt"}))
        return str(corpus) if corpus and not has_pages else None
    return None


def _is_table_name(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_TABLE_ENDINGS)


def _list_source_files(name: str, index_directory: Path) -> Iterator[SourceFile]:
    if os.path.isdir(name):
        if is_index(name) or os.path.realpath(name) == os.path.realpath(index_directory):
            raise InputError(f"{name} cannot be both an index and a source; name the pages")
        files = list_files(name, index_directory)
    else:
        files = [SourceFile(os.path.basename(name), os.path.abspath(name))]
    if not any(is_page_file(file.id) for file in files):
        raise InputError(f"{name} has no HTML, Markdown, text, PDF or Word file; check the path")
    yield from files
