"""HTML as the tree that a browser would show: XHTML's empty tags closed, streamed parts moved."""

import html
import re

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from .nesting import VOID_TAGS, check_nesting

_XML_SYNTAX = re.compile(
    rb"""<([a-zA-Z][\w:-]*+)((?:[^<>"'/]++|"[^"<]*+"|'[^'<]*+')*+)/>"""
    rb"|<!\[CDATA\[((?:[^\]<]++|\](?!\]>)|<(?!!\[CDATA\[))*+)\]\]>"
)
# React's calls that move a streamed segment `S:n` to a boundary `B:n` or a placeholder `P:n`.
_REACT_MOVE = re.compile(rb"""\$R([CRS])\(["']([^"']{1,100})["'], ?["']([^"']{1,100})""")


def parse_html(markup: bytes, is_xml: bool = False) -> LexborHTMLParser:
    """`markup` is UTF-8."""
    if is_xml:
        markup = _XML_SYNTAX.sub(_convert_xml_syntax, markup)
    check_nesting(markup)
    # With its events on, the parser takes quadratic time over a long <select>.
    document = LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS)
    if moves := _REACT_MOVE.findall(markup):
        _move_streamed_segments(document, moves)
    return document


def _convert_xml_syntax(match: re.Match[bytes]) -> bytes:
    name, attributes, character_data = match.groups()
    if name is None:
        return html.escape(character_data.decode(errors="replace")).encode()
    return match[0] if name.lower() in VOID_TAGS else b"<%b%b></%b>" % (name, attributes, name)


def _move_streamed_segments(document: LexborHTMLParser, moves: list[tuple[bytes, ...]]) -> None:
    nodes = {node.attrs.sget("id").encode(): node for node in document.css("[id*=':']")}
    for call, first_id, second_id in moves:
        target_id, segment_id = (second_id, first_id) if call == b"S" else (first_id, second_id)
        target, segment = nodes.pop(target_id, None), nodes.pop(segment_id, None)
        if segment is None:
            continue
        if target is not None and target.tag == "template" and not _is_inside(target, segment):
            if call != b"S":
                _hide_fallback(target)
            target.insert_before(segment, move=True)
        if "hidden" in segment.attrs:
            del segment.attrs["hidden"]


def _is_inside(node: LexborNode, ancestor: LexborNode) -> bool:
    parent = node.parent
    while parent is not None and parent.mem_id != ancestor.mem_id:
        parent = parent.parent
    return parent is not None


def _hide_fallback(boundary: LexborNode) -> None:
    """The fallback, such as "Loading…", runs from `boundary` to the comment `/$`."""
    node = boundary.next
    while node is not None and not node.is_comment_node and node.tag != "template":
        fallback, node = node, node.next
        if fallback.is_element_node:
            fallback.attrs["hidden"] = ""
        else:
            fallback.decompose()
