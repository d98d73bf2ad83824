"""PDF files, with the `documents` extra. Each PDF page is a section, with the anchor `page=N`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from threading import Lock
from typing import Any

from slidewise.core.errors import InputError, import_extra

from .blocks import Block, Content
from .encoding import check_page_size

MAX_PDF_PAGES = 10_000

_PDFIUM_LOCK = Lock()  # PDFium is not thread-safe, even across documents
_LINE_END_HYPHEN = re.compile("[\x02\ufffe\xad](?:\r\n)?")  # as PDFium marks one
_DOT_LEADER = re.compile(r"(?:\. ?){6,}")  # as in a table of contents
# Chinese and Japanese lines wrap inside words.
_UNSPACED_LINE_BREAK = re.compile(
    "(?<=[\u3001-\u30ff\u3400-\u9fff])\n(?=[\u3001-\u30ff\u3400-\u9fff])"
)
_SENTENCE_ENDS = tuple(".!?:。！？")
_NUMBERING = re.compile(r"^(?:\w+ )?[\dA-Z][\d.]*\s+")
_FILE_NAME = re.compile(r"untitled$|microsoft word - |.*\.(?:docx?|dvi|indd|odt|pdf|tex)$", re.I)


def read_pdf(content: bytes) -> Content:
    pdfium = import_extra("pypdfium2", "documents")
    with _PDFIUM_LOCK:
        try:
            with pdfium.PdfDocument(content) as document:
                blocks = list(_read_blocks(document))
                title = " ".join(document.get_metadata_value("Title").split())
        except (pdfium.PdfiumError, UnicodeError) as error:
            if "password" in str(error).lower():
                raise InputError("the PDF is encrypted; save it without a password") from None
            raise InputError("the PDF is corrupt or truncated; export it again") from None
    if not blocks:
        raise InputError("the PDF has no text layer; run OCR on it first")
    if not title or _FILE_NAME.match(title):
        title = blocks[0].text[:200]
    return Content(blocks, title)


def _read_blocks(document: Any) -> Iterator[Block]:
    if len(document) > MAX_PDF_PAGES:
        raise InputError(f"the PDF has over {MAX_PDF_PAGES:,} pages; split it")
    outline = _read_outline(document)
    text_length = 0
    for index in range(len(document)):
        page = document[index]
        text = page.get_textpage().get_text_range()
        page.close()
        text_length += len(text)
        check_page_size(text_length)
        for position, block in enumerate(_join_lines(text, outline[index])):
            starts_section = block.level or not position
            yield block._replace(anchor=f"page={index + 1}") if starts_section else block


def _read_outline(document: Any) -> defaultdict[int, dict[str, int]]:
    """For each page index, the heading level of each bookmark's title."""
    outline: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for bookmark in document.get_toc():
        if (destination := bookmark.get_dest()) is not None:
            title = _normalise_heading(bookmark.get_title())
            outline[destination.get_index()][title] = min(bookmark.level + 1, 6)
    return outline


def _normalise_heading(text: str) -> str:
    return _NUMBERING.sub("", " ".join(text.split())).casefold()


def _join_lines(text: str, heading_levels: dict[str, int]) -> Iterator[Block]:
    """Join wrapped lines into paragraphs, which end at a short line or a sentence's end."""
    raw_lines = _DOT_LEADER.sub(" ", _LINE_END_HYPHEN.sub("", text)).splitlines()
    lines = [line for raw_line in raw_lines if (line := " ".join(raw_line.split()))]
    full_length = sorted(map(len, lines))[len(lines) * 3 // 4] if lines else 0
    paragraph: list[str] = []
    for line in lines:
        level = heading_levels.pop(_normalise_heading(line), 0) if heading_levels else 0
        if not level:
            paragraph.append(line)
        if paragraph and (level or len(line) < 0.7 * full_length or line.endswith(_SENTENCE_ENDS)):
            yield _create_paragraph(paragraph)
            paragraph.clear()
        if level:
            yield Block(line, level)
    if paragraph:
        yield _create_paragraph(paragraph)


def _create_paragraph(lines: list[str]) -> Block:
    return Block(_UNSPACED_LINE_BREAK.sub("", "\n".join(lines)).replace("\n", " "))
