"""More training sites: DocBook, LyX and man page sources as HTML, with a page for each section.

They supply what the HTML manuals lack: index entries in plain words, in other languages than
English, for desktop programs.
"""

import gzip
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from xml.etree import ElementTree

from .sites import extract_package, write_queries

_DOCBOOK = "{http://docbook.org/ns/docbook}"
_XML = "{http://www.w3.org/XML/1998/namespace}"
_DOCBOOK_SECTIONS = ("chapter", "appendix", "section")
_DOCBOOK_TAGS = {"title": "h2", "para": "p", "term": "dt", "entry": "div"}
_LYX_SECTIONS = ("Chapter", "Section", "Subsection")
_LYX_HEADINGS = (*_LYX_SECTIONS, "Subsubsection", "Paragraph")
_LYX_HIDDEN_INSETS = ("ERT", "Note", "Formula", "Graphics", "Argument", "CommandInset", "Info")
_LYX_COMMAND_ENTRY = re.compile(r"^\S+ +[A-Z] ")  # "Commands B bigm"
_SORT_KEY_OR_COMMA = re.compile(r"\S*@|,")
_RESERVED_TOPIC = re.compile(r"SQL|[Pp]ostgres|[Pp]ython")  # their manuals are for testing only
_ROFF_ESCAPE = re.compile(r'\\f(?:\(..|\[\w*\]|.)|\\[,/&|^]|\\\*?\(..|\\".*')


@dataclass
class SourcePage:
    """In `html`, `<ref LABEL>` is a cross-reference to the page that has LABEL."""

    id: str
    title: str = ""
    html: str = ""
    labels: list[str] = field(default_factory=list)
    queries: list[str] = field(default_factory=list)


def read_docbook_pages(path: Path) -> Iterator[SourcePage]:
    pages: list[SourcePage] = []

    def convert_element(element: ElementTree.Element, page: SourcePage, depth: int) -> None:
        tag = element.tag.removeprefix(_DOCBOOK)
        if tag == "indexterm":
            parts = [each for each in element if not each.tag.endswith(("see", "seealso"))]
            if not element.findall(f"{_DOCBOOK}see"):
                page.queries.append(" ".join("".join(each.itertext()) for each in parts))
            return
        if tag in _DOCBOOK_SECTIONS and (depth := depth + 1) <= 4:
            label = element.get(f"{_XML}id", f"section-{len(pages)}")
            page.html += f"<p><ref {label}></p>"
            pages.append(page := SourcePage(f"{path.stem}/{label}.html"))
        page.labels.append(element.get(f"{_XML}id", ""))
        if tag == "title" and not page.title:
            page.title = (element.text or "").strip()
        html_tag = _DOCBOOK_TAGS.get(tag, "span")
        page.html += f"<ref {element.get('linkend')}>" if tag == "xref" else ""
        page.html += f"<{html_tag}>{escape(element.text or '')}"
        for child in element:
            convert_element(child, page, depth)
            page.html += escape(child.tail or "")
        page.html += f"</{html_tag}>"

    xml = re.sub(r"(</?)\w+:", r"\1", path.read_text("utf-8"))  # some prefixes are undeclared
    convert_element(ElementTree.fromstring(xml), SourcePage(""), 0)
    yield from pages


def read_lyx_pages(path: Path) -> Iterator[SourcePage]:
    page, insets, layout, paragraph, page_count = SourcePage(""), list[str](), "", "", 0
    for line in path.read_text("utf-8").partition("\\begin_body")[2].splitlines():
        command, _, argument = line.partition(" ")
        text = re.sub(r"\\SpecialChar (\w*(?:yX|TeX))?\w*|^\\.*", r"\1", line)
        if command == "\\begin_inset":
            insets.append(argument.partition(" ")[0])
            page.queries += [""] * (insets[-1] == "Index")
            text = " " * (insets[-1] in ("space", "Text", "Newline"))
        elif command == "\\end_inset":
            insets.pop()
        elif command == "\\begin_layout" and not insets:
            layout, paragraph = argument, ""
            if layout in _LYX_SECTIONS:
                yield page
                page = SourcePage(f"{path.stem}/{(page_count := page_count + 1)}.html")
        elif command == "\\end_layout" and not insets:
            tag = "h2" if layout in _LYX_HEADINGS else "p"
            page.title = page.title or paragraph
            page.html += f"<{tag}>{paragraph}</{tag}>"
        elif insets[-1:] == ["CommandInset"] and command in ("name", "reference"):
            label = re.sub(r"\W", "-", argument)
            page.labels += [label] * (command == "name")
            paragraph += f" <ref {label}> " * (command == "reference")
        if set(insets) & set(_LYX_HIDDEN_INSETS) or re.match(r"<|[a-z_]+ \S+$", line):
            continue  # a table's markup, or an inset's parameter
        if "Index" in insets:
            page.queries[-1] += text.replace("!", " ")
        else:
            paragraph += escape(text)
    yield page


def read_man_page(path: Path) -> Iterator[SourcePage]:
    """The summary in its first section is the query, and is left out of the page."""
    roff = _ROFF_ESCAPE.sub("", gzip.decompress(path.read_bytes()).decode(errors="replace"))
    _, *sections = re.split(r"(?m)^\.SH ", roff.replace("\\-", "-"))
    if len(sections) < 3 or path.is_symlink() or _RESERVED_TOPIC.search(roff):
        return
    name = path.stem.rpartition(".")[0]
    page = SourcePage(f"{path.parent.name}/{name}.html", name)
    page.queries = re.findall(r"\s-+\s*(.+)", sections[0])[:1]
    for section in sections[1:]:
        heading, _, body = escape(section.replace('"', "")).partition("\n")
        body = re.sub(r"(?m)^\.(?:[TPLI]P|SS|sp|br)\b", "<p>", body)
        page.html += f"<h2>{heading}</h2><p>" + re.sub(r"(?m)^\.\w*", "", body)
    yield page


@dataclass(frozen=True)
class SourceSite:
    package: str
    pattern: str  # under usr/share
    language: str
    read_pages: Callable[[Path], Iterator[SourcePage]]


SOURCE_SITES = {
    **{
        f"lyx-{tag or 'en'}": SourceSite(
            "lyx-common", f"lyx/doc/{tag or '.'}/[UEM][sma][ebt]*.lyx", tag or "en", read_lyx_pages
        )
        for tag in ("", "de", "fr", "ja")
    },
    **{
        f"mate-{tag[:2]}": SourceSite(
            "mate-user-guide",
            f"help/{'C' if tag == 'en' else tag}/mate-user-guide/gos*.xml",
            tag[:2],
            read_docbook_pages,
        )
        for tag in ("en", "ja", "ko", "zh_CN")
    },
    "man-zh": SourceSite("manpages-zh", "man/zh_CN/man?/*.gz", "zh", read_man_page),
}


def build_source_site(name: str, work_directory: Path) -> Path:
    """Convert the site `name`, in the layout of `build_site`, unless that has been done."""
    site, directory = SOURCE_SITES[name], work_directory / "sites" / name
    if (directory / "queries.jsonl").exists():
        return directory
    paths = sorted(extract_package(site.package, work_directory).glob(f"usr/share/{site.pattern}"))
    pages = [page for path in paths for page in site.read_pages(path) if page.id]
    links = {
        label: f'<a href="/{page.id}">{page.title}</a>' for page in pages for label in page.labels
    }
    entries: dict[str, set[str]] = defaultdict(set)
    for page in pages:
        html = re.sub(r"<ref (.*?)>", lambda match: links.get(match[1], ""), page.html)
        (path := directory / "pages" / page.id).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f'<html lang="{site.language}"><title>{page.title}</title><main>{html}</main>',
            encoding="utf-8-sig",
        )
        for query in page.queries:
            if not _LYX_COMMAND_ENTRY.search(query):
                entries[" ".join(_SORT_KEY_OR_COMMA.sub(" ", query).split())].add(page.id)
    write_queries(directory, {"index": entries}, {page.id for page in pages})
    return directory
