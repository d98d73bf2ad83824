"""HTML as blocks of main text, with the page's title and language."""

from collections.abc import Iterable, Iterator

from selectolax.lexbor import LexborHTMLParser

from ..blocks import Block, Content
from ..encoding import convert_to_utf8
from .anchors import find_anchor
from .links import add_links
from .main_text import MIN_ARTICLE_SIZE, select_main_text
from .paragraphs import HEADING_LEVELS, Paragraph, Splitter, measure_prose
from .parsing import parse_html
from .visibility import Visibility


def read_html(
    content: bytes | str,
    url: str = "",
    content_type: str | None = None,
    *,
    is_xml: bool = False,
    keep_boilerplate: bool = False,
    with_links: bool = False,
) -> Content:
    markup = convert_to_utf8(content, url, content_type)
    is_xml |= markup[:100].lstrip().startswith(b"<?xml") or "xhtml" in (content_type or "")
    document = parse_html(markup, is_xml)
    paragraphs = _read_paragraphs(document, keep_boilerplate)
    if not paragraphs and not is_xml and b"/>" in markup:
        # In undeclared XHTML, `<script/>` or `<title/>` swallows the rest of the page.
        document = parse_html(markup, is_xml=True)
        paragraphs = _read_paragraphs(document, keep_boilerplate)
    blocks = list(_convert_to_blocks(paragraphs))
    title = _get_title(document) or next((block.text for block in blocks if block.level == 1), "")
    result = Content(blocks, title, _get_language(document))
    if with_links:
        return add_links(result, document, url, {paragraph.node.mem_id for paragraph in paragraphs})
    return result


def _read_paragraphs(document: LexborHTMLParser, keep_boilerplate: bool) -> list[Paragraph]:
    if document.body is None:
        return []
    visibility = Visibility(document)
    has_script = document.css_first("script") is not None
    document.strip_tags(["script", "style"])  # or they would count in a deferred element's size
    if keep_boilerplate:
        return Splitter(document.body, visibility, None).paragraphs
    if paragraphs := select_main_text(document.body, visibility):
        return paragraphs
    # The text may be inside an unclosed <nav>, or hidden until a script has run.
    visibility = Visibility(document, shows_all=True) if has_script else visibility
    paragraphs = Splitter(document.body, visibility, None).paragraphs
    if measure_prose(paragraphs) < MIN_ARTICLE_SIZE:
        return []
    return [paragraph for paragraph in paragraphs if paragraph.link_fraction <= 0.5]


def _convert_to_blocks(paragraphs: Iterable[Paragraph]) -> Iterator[Block]:
    """A heading that was left unclosed may hold many paragraphs; only the first is a heading."""
    heading_ids: set[int] = set()
    for paragraph in paragraphs:
        if paragraph.tag in HEADING_LEVELS and paragraph.node.mem_id not in heading_ids:
            heading_ids.add(paragraph.node.mem_id)
            yield Block(paragraph.text, HEADING_LEVELS[paragraph.tag], find_anchor(paragraph.node))
        else:
            yield Block(paragraph.text)


def _get_title(document: LexborHTMLParser) -> str:
    for parent in (document.head, document.body):  # a deeper <title> belongs to an SVG image
        for node in parent.iter() if parent is not None else ():
            if node.tag == "title":
                return " ".join(node.text().split())
    return ""


def _get_language(document: LexborHTMLParser) -> str:
    for node in (document.body, document.root):
        if node is not None and (tag := node.attrs.get("lang") or node.attrs.get("xml:lang")):
            return tag
    meta = document.head and document.head.css_first("meta[http-equiv=content-language i]")
    return meta.attrs.sget("content").partition(",")[0] if meta else ""
