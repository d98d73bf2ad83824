"""More training sites: Debian's Info manuals as HTML, with their concept indexes as queries.

The HTML manuals' indexes are mostly identifiers. These supply queries in plain words.
"""

import gzip
import re
from collections import defaultdict
from html import escape
from pathlib import Path

from .sites import extract_package, write_queries

INFO_SITES = {  # the package, and the manual's path under usr/share/info
    "coreutils": ("coreutils", "coreutils"),
    "find": ("findutils", "find"),
    "groff": ("groff", "groff"),
    "guile": ("guile-3.0-doc", "guile-3.0/guile"),
    "r-intro": ("r-doc-info", "R-intro"),
}

_NODE_HEADER = re.compile(r"File: [^,]+,\s+Node: ([^,\n]+).*\n")
_INDEX_ENTRY = re.compile(r"^\* (.+?)(?: <\d+>)?:\s+(.+?)\.\s+\(line", re.MULTILINE)
_REFERENCE = re.compile(r"\*[Nn]ote ([^:]+)::|^\* ([^:]+)::")
_UNDERLINED = re.compile(r"(.+)\n[-=*.]{3,}")


def build_info_site(name: str, work_directory: Path) -> Path:
    """Convert the manual `name`, in the layout of `build_site`, unless that has been done."""
    directory = work_directory / "sites" / name
    if (directory / "queries.jsonl").exists():
        return directory
    package, manual = INFO_SITES[name]
    paths = sorted(extract_package(package, work_directory).glob(f"usr/share/info/{manual}.info*"))
    text = "".join(gzip.decompress(path.read_bytes()).decode(errors="replace") for path in paths)
    entries: dict[str, set[str]] = defaultdict(set)
    page_ids = set()
    (directory / "pages").mkdir(parents=True, exist_ok=True)
    for node in text.split("\x1f\n"):
        if not (header := _NODE_HEADER.match(node)):
            continue
        if "\0\b[index" in node:
            for entry, target in _INDEX_ENTRY.findall(node):
                if re.fullmatch(r"[A-Za-z][a-z]+([ ,-]+[A-Za-z]+)+", entry):
                    entries[entry.replace(",", "")].add(_get_page_id(target))
        else:
            page_ids.add(page_id := _get_page_id(header[1]))
            html = _convert_node(header[1], node[header.end() :])
            (directory / "pages" / page_id).write_text(html, encoding="utf-8-sig")
    write_queries(directory, {"index": entries}, page_ids)
    return directory


def _get_page_id(node_name: str) -> str:
    return re.sub(r"\W+", "-", node_name, flags=re.ASCII)[:100] + ".html"


def _convert_node(name: str, text: str) -> str:
    def convert_reference(match: re.Match[str]) -> str:
        target = match[1] or match[2]
        return f'<a href="{_get_page_id(target)}">{target}</a>'

    elements, headings = [], []
    for paragraph in re.split(r"\n\s*\n", text.replace("* Menu:", "").strip()):
        if heading := _UNDERLINED.fullmatch(paragraph):
            headings.append(escape(heading[1]))
            elements.append(f"<h2>{headings[-1]}</h2>")
            continue
        # A menu item, and the term of a definition list, are lines of their own.
        for block in re.split(r"\n(?=\* | -- )|(?<=’)\n(?=‘|     )", paragraph):
            html = escape(" ".join(block.split()), quote=False)
            elements.append(f"<p>{_REFERENCE.sub(convert_reference, html)}</p>")
    title = re.sub(r"^[\dA-Z](\.?\d+)* ", "", headings[0]) if headings else escape(name)
    return f'<html lang="en"><title>{title}</title><main>{"".join(elements)}</main>'
