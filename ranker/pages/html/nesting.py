"""Refusing HTML that would take the parser quadratic time or memory, before it is parsed."""

import re
from collections import Counter

import numpy as np

from slidewise.core.errors import InputError

MAX_DEPTH = 2000  # browsers stop at 512
MAX_ELEMENTS = 1_000_000  # of one HTML page
MAX_ATTRIBUTES = 10_000  # of one element

VOID_TAGS = frozenset(
    b"area base br col embed hr img input link meta param source track wbr".split()
)
# Below both counts, a page parses quickly however its tags nest.
_SAFE_TAG_COUNT = 10_000
_SAFE_FORMATTING_COUNT = 500
_FORMATTING_TAGS = tuple(b"b big code em font i nobr s small strike strong tt u".split())
_CELL_TAGS = (b"td", b"th", b"tr")
_OPTIONAL_END_TAGS = frozenset((b"a", b"dd", b"dt", b"li", b"option", b"p", *_CELL_TAGS))
_FORMATTING_WITH_ATTRIBUTES = re.compile(
    rb"<(?=[bcefinstu])(?:%b)\s" % b"|".join(_FORMATTING_TAGS), re.IGNORECASE
)
_LONG_TAG = re.compile(rb"<[a-zA-Z][^<>]{%d,}+" % (2 * MAX_ATTRIBUTES))
_QUOTED = re.compile(rb""""[^"]*+"?|'[^']*+'?""")
_TAG = re.compile(rb"<(/?)([a-zA-Z][^\s/<>]*+)([^<>]*+)>")


def check_nesting(markup: bytes) -> None:
    """An estimate from the tags alone, which errs on the side of accepting a malformed page."""
    _check_attribute_counts(markup)
    tag_count = np.count_nonzero(np.frombuffer(markup, np.uint8) == ord("<"))  # beats bytes.count
    if tag_count > 2 * MAX_ELEMENTS:
        raise _make_element_count_error()
    if tag_count < 4 * _SAFE_FORMATTING_COUNT or (
        tag_count < _SAFE_TAG_COUNT
        and len(_FORMATTING_WITH_ATTRIBUTES.findall(markup)) < _SAFE_FORMATTING_COUNT
    ):
        return
    stack: list[tuple[bytes, bytes]] = []
    open_counts: Counter[bytes] = Counter()
    unclosed: set[tuple[bytes, bytes]] = set()  # the parser copies these into each later paragraph
    element_count = 0

    def pop_element(end_tag: bytes) -> bytes:
        name, attributes = stack.pop()
        open_counts[name] -= 1
        if name != end_tag and name in _FORMATTING_TAGS and end_tag not in (*_CELL_TAGS, b"script"):
            unclosed.add((name, attributes))
        return name

    for match in _TAG.finditer(markup):
        name = match[2].lower()
        if match[1]:
            while open_counts[name] and pop_element(name) != name:
                pass
            continue
        element_count += 1 + (len(unclosed) if len(unclosed) > 20 else 0)
        while (
            name in _OPTIONAL_END_TAGS and stack and _implies_end(name, stack[-1][0], open_counts)
        ):
            pop_element(name)
        if name not in VOID_TAGS and not (match[3].endswith(b"/") and open_counts[b"svg"]):
            stack.append((name, match[3]))
            open_counts[name] += 1
        if len(stack) > MAX_DEPTH:
            raise InputError(
                f"the HTML nests over {MAX_DEPTH:,} elements deep; close its tags, or pass text"
            )
        if element_count > MAX_ELEMENTS:
            raise _make_element_count_error()


def _check_attribute_counts(markup: bytes) -> None:
    """A tag with too many attributes spans a whole window without "<", which is quick to find."""
    checked_until = 0
    for start in range(0, len(markup), MAX_ATTRIBUTES):
        if start >= checked_until and markup.find(b"<", start, start + MAX_ATTRIBUTES) < 0:
            tag = _LONG_TAG.match(markup, max(markup.rfind(b"<", 0, start), 0))
            if tag and len(_QUOTED.sub(b"", tag[0]).split(None, MAX_ATTRIBUTES)) > MAX_ATTRIBUTES:
                raise InputError(f"the HTML has a tag with over {MAX_ATTRIBUTES:,} attributes")
            checked_until = markup.find(b"<", start) % (len(markup) + 1)


def _implies_end(start_tag: bytes, innermost: bytes, open_counts: Counter[bytes]) -> bool:
    """Whether `start_tag` ends the innermost open element, as `<td>` ends the cell before it."""
    if start_tag in _CELL_TAGS and open_counts[b"table"]:
        return innermost != b"table"
    return innermost in _OPTIONAL_END_TAGS or (
        innermost in _FORMATTING_TAGS and open_counts[start_tag] > 0
    )


def _make_element_count_error() -> InputError:
    return InputError(f"the HTML has over {MAX_ELEMENTS:,} elements; split it, or pass text")
