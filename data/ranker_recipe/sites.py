"""Training sites: Debian's HTML manuals, with the queries that their authors wrote.

Queries are index entries, link texts, FAQ questions and page summaries. Each site is written as
`NAME/pages/`, `NAME/queries.jsonl` and `NAME/qrels/train.tsv`, without its index pages.
"""

import json
import posixpath
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from urllib.parse import unquote

from selectolax.lexbor import LexborHTMLParser, LexborNode

type Entries = Iterator[tuple[str, str]]  # a query and the href of a relevant page

MAX_QUERIES = {"index": 700, "link": 200, "question": 150, "summary": 250}  # per site, by kind
MAX_RELEVANT_PAGES = 4  # an entry with more is too general to be a query


def read_texinfo_index(tree: LexborHTMLParser) -> Entries:
    for link in tree.css('a[href*="#index-"], a[href*="#IDX"]'):
        yield link.text(), link.attributes["href"] or ""


def read_sphinx_index(tree: LexborHTMLParser) -> Entries:
    for item in tree.css("table.indextable li"):
        links = [child for child in item.iter() if child.tag == "a"]
        parent = item.parent.parent
        prefix = _get_item_label(parent).partition(" (")[0] if parent.tag == "li" else ""
        for link in links:
            # A qualified class or module name is the generator's, not a searcher's.
            label = re.sub(r"\((class in|in module) .*\)", "", _get_item_label(item))
            yield f"{prefix} {label}".replace("()", ""), link.attributes["href"] or ""


def read_definition_list_index(tree: LexborHTMLParser) -> Entries:
    for term in tree.css("dt"):
        definition, parent = _find_sibling(term, "next"), term.parent.parent
        outer_term = _find_sibling(parent, "prev") if parent.tag == "dd" else None
        prefix = outer_term.text() if outer_term and len(outer_term.text().strip()) > 1 else ""
        for child in definition.iter() if definition and definition.tag == "dd" else ():
            for link in child.css("a[href]") if child.tag != "dl" else ():
                yield f"{prefix} {term.text()}", link.attributes["href"] or ""


@dataclass(frozen=True)
class Site:
    package: str
    directory: str  # under usr/share
    pattern: str = "**/*.html"
    index_pattern: str = "^$"  # matches the paths of the index pages
    read_index: Callable[[LexborHTMLParser], Entries] = read_texinfo_index


def _define_lilypond(suffix: str) -> Site:
    return Site(
        "lilypond-doc-html" + (suffix and f"-{suffix}"),
        "doc/lilypond/html/Documentation",
        "[lnu][eos][ata]*/*.html",  # learning, notation and usage
        r"lilypond-(command-)?index|index_toc",
    )


_SPHINX = {"index_pattern": "genindex|py-modindex", "read_index": read_sphinx_index}
_TEXINFO = {"index_pattern": r"(^|-)Index\.html"}
SITES = {
    "asymptote": Site("asymptote-doc", "doc/asymptote/html", **_TEXINFO),
    "fftw": Site("libfftw3-doc", "doc/libfftw3-dev/html", **_TEXINFO),
    "octave": Site("octave-doc", "doc/octave/octave.html", **_TEXINFO),
    "zsh": Site("zsh-doc", "doc/zsh-common/html", **_TEXINFO),
    "gettext": Site("gettext-doc", "doc/gettext", "gettext_*.html", r"_(2[1-9]|3\d|toc)\.html"),
    "cmake": Site("cmake-doc", "doc/cmake-data/html", **_SPHINX),
    "django": Site("python-django-doc", "doc/python-django-doc/html", **_SPHINX),
    "sphinx": Site("sphinx-doc", "doc/sphinx-doc/html", **_SPHINX),
    "grass": Site(
        "grass-doc",
        "doc/grass-doc/html",
        index_pattern=r"^(keywords|topic_.*|.*_index|.*_graphical|manual_gallery)\.html",
        read_index=read_definition_list_index,
    ),
    "exim": Site(
        "exim4-doc-html",
        "doc/exim4-doc-html/spec_html",
        index_pattern=r"_index\.html",
        read_index=read_definition_list_index,
    ),
    "git": Site("git-doc", "doc/git-doc"),
    "postfix": Site("postfix-doc", "doc/postfix/html"),
    "faq-en": Site("debian-faq", "doc/debian/FAQ"),
    **{f"faq-{tag}": Site(f"debian-faq-{tag}", f"doc/debian/FAQ/{tag}") for tag in ("de", "ru")},
    **{
        f"apache-{tag}": Site("apache2-doc", f"doc/apache2-doc/manual/{tag}")
        for tag in ("en", "fr", "ja")
    },
    **{
        f"handbook-{tag[:2]}": Site("debian-handbook", f"doc/debian-handbook/html/{tag}")
        for tag in ("en-US", "de-DE", "zh-CN")
    },
    **{
        f"gnome-{tag[:2].replace('C', 'en')}": Site(
            "gnome-user-docs", f"help/{tag}/gnome-help", "*.page"
        )
        for tag in ("C", "de", "ru", "zh_CN", "ko")
    },
    **{f"lilypond-{tag or 'en'}": _define_lilypond(tag) for tag in ("", "de", "fr", "ja")},
}


def build_site(name: str, work_directory: Path) -> Path:
    """Download and convert the site `name`, unless that has been done. Returns its directory."""
    site, output_directory = SITES[name], work_directory / "sites" / name
    if (output_directory / "queries.jsonl").exists():
        return output_directory
    package_directory = extract_package(site.package, work_directory)
    source_directory = package_directory / "usr/share" / site.directory
    entries: dict[str, dict[str, set[str]]] = {kind: defaultdict(set) for kind in MAX_QUERIES}
    page_ids = set()
    for path in sorted(source_directory.glob(site.pattern)):
        page_id = path.relative_to(source_directory).with_suffix(".html").as_posix()
        if path.is_symlink() or page_id.startswith("_"):
            continue
        html = path.read_text(errors="replace")
        if re.search('http-equiv="refresh"', html, re.IGNORECASE):
            continue
        if path.suffix == ".page":
            html, summary = _convert_mallard(html)
            entries["summary"][summary].add(page_id)
        html = re.sub(r"(?s)<h2>KEYWORDS</h2>.*?(?=<h2>)", "", html)  # GRASS lists its entries
        tree = LexborHTMLParser(html)
        is_index = re.search(site.index_pattern, page_id) is not None
        links = site.read_index(tree) if is_index else _read_prose_links(tree)
        for text, href in links:
            target = posixpath.join(posixpath.dirname(page_id), unquote(href.partition("#")[0]))
            if (target := posixpath.normpath(target)) != page_id:
                entries["index" if is_index else "link"][_clean_query(text)].add(target)
        if not is_index:
            for heading in tree.css("h2, h3"):
                if (question := _clean_query(heading.text().strip("¶ \n"))).endswith("?"):
                    entries["question"][question].add(page_id)
            page_ids.add(page_id)
            (output_directory / "pages" / page_id).parent.mkdir(parents=True, exist_ok=True)
            (output_directory / "pages" / page_id).write_text(html, encoding="utf-8-sig")
    write_queries(output_directory, entries, page_ids)
    return output_directory


def extract_package(package: str, work_directory: Path) -> Path:
    archive_directory, directory = work_directory / "debs", work_directory / "packages" / package
    if not directory.exists():
        archive_directory.mkdir(parents=True, exist_ok=True)
        if not any(archive_directory.glob(f"{package}_*.deb")):
            subprocess.run(["apt-get", "download", package], cwd=archive_directory, check=True)
        temporary_directory = directory.with_name(f"{package}.partial")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        archive = max(archive_directory.glob(f"{package}_*.deb"))
        subprocess.run(["dpkg-deb", "--extract", archive, temporary_directory], check=True)
        temporary_directory.rename(directory)
    return directory


def _convert_mallard(xml: str) -> tuple[str, str]:
    """A GNOME help page as HTML without its metadata, and its one-sentence summary."""
    summary = re.search(r"(?s)<desc>(.*?)</desc>", xml)
    language = re.search(r'xml:lang="(.*?)"', xml)
    body = re.sub(r"(?s)<info>.*?</info>|<comment>.*?</comment>|<\?.*?>|<[^<>]*/>", "", xml)
    title = re.search(r"(?s)<title[^>]*>(.*?)</title>", body)
    body = re.sub(r"<(/?)title[^>]*>", r"<\1h2>", body)
    body = re.sub(r'<link[^>]*xref="([\w-]+)[^>]*>', r'<a href="\1.html">', body)
    html = (
        f'<html lang="{language[1] if language else "en"}">'
        f"<title>{_strip_tags(title[1]) if title else ''}</title>"
        f"<main>{body.replace('</link>', '</a>')}</main>"
    )
    return html, _clean_query(_strip_tags(summary[1])) if summary else ""


def _read_prose_links(tree: LexborHTMLParser) -> Entries:
    """Links inside sentences. A paragraph that is mostly links is navigation."""
    for paragraph in tree.css("p, div.para"):
        links = paragraph.css("a[href]")
        if links and 2 * sum(len(link.text()) for link in links) < len(paragraph.text()):
            yield from ((link.text(), link.attributes["href"] or "") for link in links)


def write_queries(
    directory: Path, entries: dict[str, dict[str, set[str]]], page_ids: set[str]
) -> None:
    queries, qrels = [], ["query-id\tcorpus-id\tscore"]
    for kind, targets in entries.items():
        usable = [
            (query, relevant)
            for query in sorted(targets)
            if 0 < len(relevant := sorted(targets[query] & page_ids)) <= MAX_RELEVANT_PAGES
            and re.search(r"[^\W\d_]{2}", query)
            and ".html" not in query
        ]
        Random(0).shuffle(usable)
        # At most two in five are bare identifiers, so that API indexes do not dominate.
        identifiers = [each for each in usable if " " not in each[0] and each[0].isascii()]
        phrases = [each for each in usable if " " in each[0] or not each[0].isascii()]
        selected = identifiers[: MAX_QUERIES[kind] * 2 // 5]
        for query, relevant in selected + phrases[: MAX_QUERIES[kind] - len(selected)]:
            query_id = f"{kind}-{len(queries)}"
            queries.append(json.dumps({"_id": query_id, "text": query}, ensure_ascii=False))
            qrels += [f"{query_id}\t{page_id}\t1" for page_id in relevant]
    (directory / "qrels").mkdir(exist_ok=True)
    (directory / "qrels/train.tsv").write_text("\n".join(qrels) + "\n", encoding="utf-8")
    (directory / "queries.jsonl").write_text("\n".join(queries) + "\n", encoding="utf-8")


def _clean_query(text: str) -> str:
    """Removes section numbers, and the commas and brackets of an inverted index entry."""
    text = re.sub(
        r"^(\D{0,12}?[\dA-Z]+(\.\d+)+|Chapter \d+|Kapitel \d+)\W*[节章]?",
        "",
        " ".join(text.split()),
    )
    return " ".join(re.sub(r"[,;()“”„]", " ", text).split())


def _strip_tags(markup: str) -> str:
    return re.sub(r"<[^>]*>", "", markup)


def _get_item_label(item: LexborNode) -> str:
    children = (child.text().strip() for child in item.iter(include_text=True))
    return next(filter(None, children), "")


def _find_sibling(node: LexborNode, direction: str) -> LexborNode | None:
    sibling = getattr(node, direction)
    while sibling is not None and sibling.tag not in ("dt", "dd"):
        sibling = getattr(sibling, direction)
    return sibling
