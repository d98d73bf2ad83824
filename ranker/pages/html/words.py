"""Where inline elements separate words, although the markup has no white space between them."""

import re

from selectolax.lexbor import LexborNode

from .hints import Attributes

_MARKER = re.compile(r"[\[(]?(?:\d{1,3}|[^\w\s]|\w)[\])]?")
_PERMALINK_SIGNS = "¶#§🔗"
# What a superscript continues: a unit (m2), a title (Mme) or a Roman numeral (XIXe).
_ABBREVIATION_END = re.compile(r"(?:(?<![^\W\d])[^\W\d]{1,2}|[IVX]{3})$")
_LAST_SPACED_CHARACTER = "\u0dff"  # later scripts, such as Thai and Chinese, do not space words


def is_marker(link: LexborNode) -> bool:
    """Whether `link`, whose target has a fragment, is a footnote's number or a permalink sign."""
    text = link.text(strip=True)
    if len(text) > 5 or not _MARKER.fullmatch(text):
        return False
    neighbours = (link.parent, link.first_child)
    return text in _PERMALINK_SIGNS or any(node and node.tag == "sup" for node in neighbours)


def starts_new_word(node: LexborNode, tag: str, attributes: Attributes, text_before: str) -> bool:
    """Whether a reader sees the text of `node` apart from `text_before`, which touches it."""
    if tag in ("button", "label"):
        return True
    if not text_before[-1:].isalnum() and tag != "a":
        return False
    if tag == "sup":
        if text_before[-1].isdigit():  # 1st, but not 10 to the power of 3
            return not node.text()[:1].isalpha()
        return _ABBREVIATION_END.search(text_before[-3:]) is None
    if tag == "a" and "#" in (attributes.get("href") or "") and text_before[-1:].isalpha():
        return node.text()[:1].isdigit()
    if (previous := node.prev) is None or previous.tag != tag:
        return False
    if tag == "a":
        return "href" in attributes
    # A style sheet usually spaces two classed elements, unless they are a word's single letters.
    return (
        "class" in attributes
        and "class" in previous.attrs
        and text_before[-1] <= _LAST_SPACED_CHARACTER
        and min(len(text_before), len(text := node.text())) > 1
        and text[0].isalnum()
    )
