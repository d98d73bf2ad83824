"""More training sites: the Debian Handbook's translations, with their index entries as queries.

Its HTML has no index, so the entries come from the source package. APT needs a `deb-src` entry.
"""

import re
import shutil
import subprocess
import tarfile
from collections import defaultdict
from pathlib import Path

from .sites import extract_package, write_queries

HANDBOOK_SITES = {"handbook-index-de": "de-DE", "handbook-index-zh": "zh-CN"}

_PACKAGE = "debian-handbook"
_SECTION_OR_ENTRY = re.compile(
    r'(?s)<(?:chapter|appendix|section) id="(.*?)"|<indexterm>(.*?)</indexterm>'
)
_TRANSLATION = re.compile(r'msgid "(<primary>.*)"\nmsgstr "(.+)"')


def build_handbook_site(name: str, work_directory: Path) -> Path:
    """Convert the site `name`, in the layout of `build_site`, unless that has been done."""
    locale, directory = HANDBOOK_SITES[name], work_directory / "sites" / name
    if (directory / "queries.jsonl").exists():
        return directory
    html_directory = extract_package(_PACKAGE, work_directory) / f"usr/share/doc/{_PACKAGE}/html"
    (directory / "pages").mkdir(parents=True, exist_ok=True)
    page_ids = set()
    for path in (html_directory / locale).glob("*.html"):
        shutil.copy(path, directory / "pages")
        page_ids.add(path.name)
    sources = _read_sources(locale, work_directory / "debs")
    translations = {
        _extract_entry_text(match[1]): _extract_entry_text(match[2])
        for message in sources[".po"].split("\n\n")
        if "fuzzy" not in message and (match := _TRANSLATION.search(message))
    }
    entries: dict[str, set[str]] = defaultdict(set)
    page_id = ""
    for section_id, entry in _SECTION_OR_ENTRY.findall(sources[".xml"]):
        page_id = f"{section_id}.html" if f"{section_id}.html" in page_ids else page_id
        if entry and "<see>" not in entry:
            entries[translations.get(_extract_entry_text(entry), "")].add(page_id)
    write_queries(directory, {"index": entries}, page_ids)
    return directory


def _read_sources(locale: str, archive_directory: Path) -> dict[str, str]:
    """By suffix, the concatenated English DocBook files and their gettext translations."""
    if not any(archive_directory.glob(f"{_PACKAGE}_*.tar.xz")):
        command = ["apt-get", "source", "--download-only", _PACKAGE]
        subprocess.run(command, cwd=archive_directory, check=True)
    sources: dict[str, str] = defaultdict(str)
    with tarfile.open(max(archive_directory.glob(f"{_PACKAGE}_*.tar.xz"))) as archive:
        for member in archive:
            if re.search(rf"/en-US/[^/]+\.xml$|/{locale}/[^/]+\.po$", member.name):
                sources[Path(member.name).suffix] += archive.extractfile(member).read().decode()
    return sources


def _extract_entry_text(markup: str) -> str:
    return " ".join(re.sub(r"<seealso>.*|<[^>]*>|[,，]", " ", markup).split())
