"""Word (.docx) files, with the `documents` extra."""

import io
import re
import zlib
from collections.abc import Iterator
from typing import Any
from zipfile import BadZipFile, ZipFile

from slidewise.core.errors import InputError, import_extra
from slidewise.core.storage.reading import MB, describe_size

from .blocks import Block, Content

MAX_WORD_BYTES = 128 * MB  # of a .docx file's parts, decompressed

_NAMESPACE = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_PARAGRAPH, _RUN = _NAMESPACE + "p", _NAMESPACE + "r"
_MATH_TEXT = "{http://schemas.openxmlformats.org/officeDocument/2006/math}t"
_NOTE_PARTS = ("/footnotes", "/endnotes")  # the ends of their relationship types
_HEADING_STYLE = re.compile(r"heading ([1-9])|title", re.IGNORECASE)


def read_word(content: bytes) -> Content:
    docx = import_extra("docx", "documents")
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count <= MAX_WORD_BYTES:
            document = docx.Document(io.BytesIO(content))
            blocks = list(_read_blocks(document))
            properties = document.core_properties
    except (
        BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, ValueError, RuntimeError,
        AttributeError, TypeError, OSError,
    ):  # fmt: skip
        raise InputError("not a valid .docx file; save it again as a Word document") from None
    if byte_count > MAX_WORD_BYTES:
        limit = describe_size(MAX_WORD_BYTES)
        raise InputError(f"the Word file decompresses to over the limit of {limit}; split it")
    title = " ".join(properties.title.split())
    if title in ("", "Word Document"):  # python-docx's default for a file without properties
        title = next((block.text for block in blocks if block.level), "")
    return Content(blocks, title, properties.language)


def _read_blocks(document: Any) -> Iterator[Block]:
    """Walk the XML: `document.paragraphs` omits tables, text boxes and tracked insertions."""
    levels = {
        style.style_id: min(int(match[1] or 1), 6)
        for style in document.styles
        if (match := _HEADING_STYLE.fullmatch(style.name or ""))
    }
    parse_xml = import_extra("docx.oxml", "documents").parse_xml
    notes = [
        parse_xml(relationship.target_part.blob)
        for relationship in document.part.rels.values()
        if relationship.reltype.endswith(_NOTE_PARTS)
    ]
    for root in (document.element.body, *notes):
        # Duplicates of other content, and ruby annotations.
        for element in list(root.iter(_FALLBACK, _NAMESPACE + "moveFrom", _NAMESPACE + "rt")):
            element.clear()
        for paragraph in root.iter(_PARAGRAPH):
            runs = (
                run.text or ""
                for run in paragraph.iter(_RUN, _MATH_TEXT)
                if next(run.iterancestors(_PARAGRAPH)) is paragraph and not _is_hidden(run)
            )
            if text := " ".join("".join(runs).split()):
                yield Block(text, levels.get(paragraph.style, 0))


def _is_hidden(run: Any) -> bool:
    """Some editors write `<w:vanish w:val="0"/>` on visible text."""
    vanish = run.find(f"{_NAMESPACE}rPr/{_NAMESPACE}vanish")
    return vanish is not None and vanish.get(_NAMESPACE + "val") not in ("0", "false", "off")
