"""Parsing the XML of label files."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import read_bytes

from .raw import MAX_XML_BYTES


def read_xml(file: Path) -> Element | None:
    """The root element, with lower-case tags and no namespaces; None for an empty file."""
    content = read_bytes(file, MAX_XML_BYTES).lstrip()
    if not content:
        return None
    if b"<!ENTITY" in content.replace(b"\0", b""):  # a few can expand into gigabytes
        raise InputError(f"{file}: defines XML entities, which labels never need; remove them")
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file}: not valid XML ({error}); export it again as UTF-8") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def is_true(text: str) -> bool:
    return text.lower() in ("1", "1.0", "true", "yes")
