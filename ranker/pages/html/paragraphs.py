"""A parsed page as its visible paragraphs, and the elements that enclose them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from .hints import ATTRIBUTE_PREFIX_LENGTH, HINT_BY_TAG, Hint, get_hint
from .visibility import Visibility, hides_direct_text
from .words import is_marker, starts_new_word

HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}

INLINE_TAGS = frozenset((
    "a", "abbr", "acronym", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em",
    "font", "i", "ins", "kbd", "label", "mark", "nobr", "output", "q", "rb", "ruby", "s", "samp",
    "slot", "small", "span", "strike", "strong", "sub", "sup", "time", "tt", "u", "var", "wbr",
    "math", "mi", "mn", "mo", "mrow", "semantics", "picture",
))  # fmt: skip
_METADATA_TAGS = frozenset((
    "-comment", "script", "style", "rt", "rp", "rtc", "title", "link", "meta", "annotation",
    "noembed", "noframes", "datalist", "source",
))  # fmt: skip
# These show no text of the page, but take up room between words.
_REPLACED_TAGS = frozenset((
    "img", "svg", "iframe", "object", "embed", "canvas", "audio", "video", "select", "textarea",
    "input",
))  # fmt: skip
_TAGS_WITHOUT_TEXT = _METADATA_TAGS | _REPLACED_TAGS
_LAYOUT_TAGS = frozenset(("div", "header", "section", "body"))
_TAGS_THAT_END_HEADINGS = frozenset(("p", "div", *HEADING_LEVELS))  # in an unclosed heading
_STRUCTURE_SELECTOR = "br, div, li, [hidden], [style*=none]"
_BOX_STYLE = re.compile(r"display\s*:\s*(?:block|flex|grid|table|list-item)", re.IGNORECASE)
_BOX_CLASSES = frozenset(("block", "flex", "grid", "d-block", "d-flex", "d-grid"))
_MIN_PROSE_SIZE = 60  # in bytes outside links
_MIN_SENTENCE_SIZE = 30  # the same, for a paragraph that ends in a full stop
_NAVIGATION_SIZE = 100
_MAX_RECURSION_DEPTH = 250  # two frames a level, within Python's limit of 1,000

# Flags that an element passes to its content; `enum.IntFlag`'s operators are too slow here.
_IN_LINK = 1
_IN_MAIN = 2
_IN_BOX = 4  # the parent's display is block, flex or grid
_MUTED = 8  # by a font size or an opacity of 0
_IGNORES_HINTS = 16


@dataclass(slots=True)
class Paragraph:
    """A paragraph, heading, list item or table cell."""

    text: str
    size: int  # in UTF-8 bytes, so that a Chinese sentence counts about as much as an English one
    link_fraction: float
    is_prose: bool
    tag: str  # of `node`
    node: LexborNode  # the innermost element around it that is not inline


class Region(NamedTuple):
    """An element, as `paragraphs[start:end]`."""

    start: int
    end: int
    hint: Hint


class Deferred(NamedTuple):
    """An element that is probably boilerplate, and so has not been split."""

    position: int  # the number of paragraphs before it
    node: LexborNode
    hint: Hint
    size: int  # of all its text
    in_main: bool  # whether it is inside an element that declares itself the main text

    def measure_links(self) -> int:
        """The length of its links' text, which is several times quicker than splitting it."""
        return sum([len(link.text(strip=True)) for link in self.node.css("a[href]")])


class Splitter:
    """Splits the content of one element.

    Boilerplate holds most of a page's elements, so it is only listed in `deferred`, unless
    `wrappers` has its `mem_id`, with the strongest hint that its region may have. If `wrappers` is
    None, all hints are ignored.

    These methods run for each node and take half the time of reading a page, so each tests for
    the common case before it makes a call.
    """

    def __init__(
        self, root: LexborNode, visibility: Visibility, wrappers: Mapping[int, Hint] | None
    ) -> None:
        self.paragraphs: list[Paragraph] = []
        self.regions: list[Region] = []  # each comes after those inside it
        self.deferred: list[Deferred] = []
        self._visibility, self._wrappers = visibility, wrappers or {}
        self._block, self._block_tag = root, root.tag or ""
        self._pieces: list[str] = []
        self._link_length = 0
        self._visit_children(root, 0, _IGNORES_HINTS if wrappers is None else 0)
        self._end_paragraph()

    def _end_paragraph(self) -> None:
        text = "".join(self._pieces).strip()
        if "\n" in text or "  " in text or not text.isprintable():
            text = " ".join(text.replace("\N{SOFT HYPHEN}", "").split())
        if text:
            size = len(text) if text.isascii() else len(text.encode())
            link_fraction = min(self._link_length / len(text), 1.0) if self._link_length else 0.0
            min_size = _MIN_SENTENCE_SIZE if text[-1] in ".。" else _MIN_PROSE_SIZE
            is_prose = size * (1 - link_fraction) >= min_size
            self.paragraphs.append(
                Paragraph(text, size, link_fraction, is_prose, self._block_tag, self._block)
            )
        self._pieces.clear()
        self._link_length = 0

    def _add_text(self, text: str, flags: int) -> None:
        if not flags & _MUTED:
            self._pieces.append(text)
            if flags & _IN_LINK:
                self._link_length += len(text.strip())

    def _visit_children(self, parent: LexborNode, depth: int, flags: int) -> None:
        pieces = self._pieces
        following = parent.first_child
        while (node := following) is not None:
            following = node.next
            if (text := node.text_content) is not None:
                if pieces or not text.isspace():
                    if flags & (_MUTED | _IN_LINK):
                        self._add_text(text, flags)
                    else:
                        pieces.append(text)
            elif (tag := node.tag or "-comment") in _TAGS_WITHOUT_TEXT:
                if pieces and tag in _REPLACED_TAGS:
                    pieces.append(" ")
            elif (child := node.first_child) is None:
                if tag == "template":
                    self._visit_shadow_root(node, depth + 1, flags)
                elif pieces and tag == "br" and self._block_tag in HEADING_LEVELS:
                    pieces.append(" ")  # a heading stays one line
                elif pieces and tag not in INLINE_TAGS:
                    self._end_paragraph()
            elif depth > _MAX_RECURSION_DEPTH:
                self._add_text(node.text(separator=" ") + " ", flags)
            else:
                only_text = child.text_content if child.next is None else None
                self._visit_element(node, tag, only_text, depth + 1, flags)

    def _visit_shadow_root(self, template: LexborNode, depth: int, flags: int) -> None:
        if "shadowrootmode" in template.attrs and depth <= _MAX_RECURSION_DEPTH:
            for fragment in template.template_fragments()[:1]:
                self._visit_children(fragment, depth + 1, flags)

    def _visit_element(
        self, node: LexborNode, tag: str, only_text: str | None, depth: int, flags: int
    ) -> None:
        """`only_text` is the content of an element whose one child is a text node."""
        pieces = self._pieces
        attributes = node.attributes
        # Within a sentence, a button or a custom element is inline too.
        is_inline = tag in INLINE_TAGS or bool(
            pieces and only_text and (tag == "button" or "-" in tag)
        )
        if not attributes and not is_inline and tag not in HINT_BY_TAG:
            self._visit_block(node, tag, None, only_text, depth, flags & ~(_IN_BOX | _MUTED))
            return
        is_box = flags & _IN_BOX  # has a box of its own, so that it never continues a word
        flags &= ~_IN_BOX if is_inline else ~(_IN_BOX | _MUTED)
        if attributes:
            may_hide = self._visibility.has_rules or "style" in attributes or "hidden" in attributes
            if may_hide and self._visibility.is_hidden(node, attributes):
                return
            if "style" in attributes:
                flags |= _get_style_flags((attributes["style"] or "")[:ATTRIBUTE_PREFIX_LENGTH])
            if "class" in attributes:
                flags |= _get_class_flags((attributes["class"] or "")[:ATTRIBUTE_PREFIX_LENGTH])
        if is_inline:  # inside a sentence, a class such as `date` is only styling
            takes_hint = attributes and not pieces and self._block_tag in _LAYOUT_TAGS
        else:
            takes_hint = (attributes or tag in HINT_BY_TAG) and tag not in HEADING_LEVELS
        hint = get_hint(tag, attributes) if takes_hint and not flags & _IGNORES_HINTS else None
        if (
            hint
            and hint != Hint.MAIN
            and not (tag == "button" and self._block_tag in HEADING_LEVELS)
        ):
            if node.mem_id not in self._wrappers:
                self._defer_element(node, hint, flags)
                return
            hint = min(hint, self._wrappers[node.mem_id])
        if hint or not is_inline:
            self._visit_block(node, tag, hint, only_text, depth, flags)
            return
        if tag == "a" and (href := attributes.get("href")) is not None:
            if pieces and "#" in href and is_marker(node):
                pieces.append(" ")
                return
            is_permalink = href[:1] == "#" and self._block_tag in HEADING_LEVELS
            if not is_permalink and not href.startswith(("mailto:", "tel:")):
                flags |= _IN_LINK
        if pieces and not is_box and not pieces[-1][-1:].isspace():
            is_box = starts_new_word(node, tag, attributes, pieces[-1])
        if is_box or flags & _IN_BOX:
            pieces.append(" ")
        if only_text is not None:
            self._add_text(only_text, flags)
        else:
            self._visit_children(node, depth, flags)
        if is_box or flags & _IN_BOX:
            pieces.append(" ")

    def _defer_element(self, node: LexborNode, hint: Hint, flags: int) -> None:
        if self._pieces:
            self._end_paragraph()
        # Navigation is never restored, so its many text nodes need not be read.
        if size := _NAVIGATION_SIZE if node.tag == "nav" else len(node.text(strip=True).encode()):
            in_main = bool(flags & _IN_MAIN)
            self.deferred.append(Deferred(len(self.paragraphs), node, hint, size, in_main))

    def _visit_block(
        self,
        node: LexborNode,
        tag: str,
        hint: Hint | None,
        only_text: str | None,
        depth: int,
        flags: int,
    ) -> None:
        if self._pieces:
            self._end_paragraph()
        outer_block, outer_tag = self._block, self._block_tag
        start = len(self.paragraphs)
        if outer_tag not in HEADING_LEVELS or tag in _TAGS_THAT_END_HEADINGS:
            self._block, self._block_tag = node, tag
        if tag == "pre":
            flags |= _IGNORES_HINTS  # in a code listing, `comment` is only a colour
            if only_text is None and not node.css_first(_STRUCTURE_SELECTOR):
                only_text = node.text()  # skips a listing's many coloured <span>s
        if hint and hint == Hint.MAIN:
            flags |= _IN_MAIN
        if only_text is None:
            self._visit_children(node, depth, flags)
        elif not only_text.isspace():
            self._add_text(only_text, flags)
        if self._pieces:
            self._end_paragraph()
        self._block, self._block_tag = outer_block, outer_tag
        if hint or len(self.paragraphs) > start + 1:
            self.regions.append(Region(start, len(self.paragraphs), hint or Hint.NONE))


@lru_cache(maxsize=4096)
def _get_style_flags(style: str) -> int:
    return (_IN_BOX if _BOX_STYLE.search(style) else 0) | (
        _MUTED if hides_direct_text(style) else 0
    )


@lru_cache(maxsize=4096)
def _get_class_flags(names: str) -> int:
    return 0 if _BOX_CLASSES.isdisjoint(names.split()) else _IN_BOX


def measure_prose(paragraphs: Iterable[Paragraph]) -> int:
    return sum([paragraph.size for paragraph in paragraphs if paragraph.is_prose])
