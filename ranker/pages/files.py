"""One file of any supported format as a page."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import read_bytes

from .blocks import Content, Link
from .encoding import MAX_PAGE_BYTES, check_page_size, decode_page
from .page import Page

HTML_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml")
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
TEXT_SUFFIXES = (".txt", ".text", ".rst")
DOCUMENT_MODULES = {".pdf": "pypdfium2", ".docx": "docx"}  # of the `documents` extra
DOCUMENT_SUFFIXES = tuple(DOCUMENT_MODULES)
PAGE_SUFFIXES = HTML_SUFFIXES + MARKDOWN_SUFFIXES + TEXT_SUFFIXES + DOCUMENT_SUFFIXES
SUFFIX_BY_MEDIA_TYPE = {
    "text/html": ".html",
    "application/xhtml+xml": ".xhtml",
    "text/markdown": ".md",
    "text/x-markdown": ".md",
    "text/plain": ".txt",
    "application/pdf": ".pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
}

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_HTML_START = re.compile(
    r"(?:[\s\ufeff]|<\?xml[^>]*+>|<!--.*?-->)*+<(?:!doctype\s+html|html|head|body|title|meta|link"
    r"|div|p|h[1-6]|article|main|section|nav|header|script|style|table|ul|ol)[\s>]",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Document:
    """A page, with what a crawler or an indexer also needs of it."""

    page: Page
    links: tuple[Link, ...] = ()  # all of them, in order; see `Link.in_main_text`
    canonical_url: str = ""
    noindex: bool = False
    nofollow: bool = False


def get_format_suffix(name: str) -> str:
    """The suffix that identifies a file's format: `.html` for `A.HTML.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


def is_html(text: str) -> bool:
    """Whether `text` starts with a tag that only HTML would start with."""
    return _HTML_START.match(text, 0, 4096) is not None


def parse_string(text: str) -> Page:
    """A table cell or a request's document: HTML if it starts as HTML does, or else plain text."""
    return Page.from_html(text) if is_html(text) else Page(text)


def parse_page(content: bytes, suffix: str, url: str = "", content_type: str | None = None) -> Page:
    """Read a file's content by `suffix` or, if that is unknown, by how the content starts."""
    return _parse_file(content, suffix, url, content_type, with_links=False).page


def parse_document(
    content: bytes, suffix: str, url: str = "", content_type: str | None = None
) -> Document:
    """As `parse_page`, with the links, the canonical URL and the robots directives."""
    return _parse_file(content, suffix, url, content_type, with_links=True)


def read_page(path: str | Path) -> Page:
    """Read one HTML, Markdown, text, PDF or Word file, gzipped or not."""
    content = read_bytes(path, MAX_PAGE_BYTES)
    with _name_file_in_errors(path):
        return parse_page(content, get_format_suffix(str(path)))


def read_document(path: str | Path, url: str = "") -> Document:
    """As `read_page`, with links resolved against `url`."""
    content = read_bytes(path, MAX_PAGE_BYTES)
    with _name_file_in_errors(path):
        return parse_document(content, get_format_suffix(str(path)), url)


@contextmanager
def _name_file_in_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_file(
    data: bytes, suffix: str, url: str, content_type: str | None, *, with_links: bool
) -> Document:
    # Each reader is imported on first use, since each imports a parser.
    check_page_size(len(data))
    if suffix == ".pdf" or data.startswith(b"%PDF-"):
        from .pdf import read_pdf

        return _build_document(read_pdf(data), url)
    if suffix == ".docx" or (data.startswith(b"PK\x03\x04") and b"word/document" in data):
        from .word import read_word

        return _build_document(read_word(data), url)
    start = decode_page(data[:4096], url, content_type)
    if len(_CONTROL_CHARACTERS.findall(start)) > 2 + len(start) // 50:
        raise InputError("unsupported binary format; convert it to HTML, Markdown, text or PDF")
    if suffix in MARKDOWN_SUFFIXES:
        from .markdown import read_markdown

        text = decode_page(data, url, content_type)
        return _build_document(read_markdown(text, url, with_links=with_links), url)
    if suffix in HTML_SUFFIXES or (suffix not in TEXT_SUFFIXES and is_html(start)):
        from .html.reader import read_html

        content = read_html(
            data, url, content_type, is_xml=suffix == ".xhtml", with_links=with_links
        )
        return _build_document(content, url)
    return Document(Page.from_text(data, url, content_type))


def _build_document(content: Content, url: str) -> Document:
    return Document(
        Page.from_content(content, url),
        content.links,
        content.canonical_url,
        noindex="noindex" in content.robots,
        nofollow="nofollow" in content.robots,
    )
