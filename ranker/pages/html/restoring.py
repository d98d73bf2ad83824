"""Recovering text from elements that are only named like boilerplate."""

from .hints import HINT_BY_TAG, Hint
from .paragraphs import HEADING_LEVELS, Deferred, Paragraph, Splitter, measure_prose
from .visibility import Visibility

# Sizes are in UTF-8 bytes.
_MIN_RESTORED_SIZE = 20
_MAX_FORM_SIZE = 800
_MAX_PART_COUNT = 4  # a list of teasers has more
_NEVER_RESTORED_TAGS = ("nav", "dialog", "footer", "button")


def restore_text(deferred: Deferred, visibility: Visibility, is_inside: bool) -> list[Paragraph]:
    """What to keep of an element that may only be named like boilerplate.

    A section, which is a heading and text with no link lines, is kept whole. If the element
    `is_inside` the text, so is any other prose.
    """
    if deferred.size < _MIN_RESTORED_SIZE or deferred.node.tag in _NEVER_RESTORED_TAGS:
        return []
    if deferred.node.css_first("textarea") is not None and deferred.size < _MAX_FORM_SIZE:
        return []  # a comment or contact form
    if not is_inside and deferred.node.css_first(", ".join(HEADING_LEVELS)) is None:
        return []
    link_size = deferred.measure_links()
    if deferred.size - link_size < max(_MIN_RESTORED_SIZE, link_size):
        return []
    split = Splitter(deferred.node, visibility, {})
    # Parts often repeat the name, as `faq-search-body` does. Readers' comments stay deferred.
    parts = [part.node for part in split.deferred if _is_named_part(part)]
    if parts and len(split.deferred) <= _MAX_PART_COUNT:
        split = Splitter(deferred.node, visibility, {part.mem_id: Hint.NONE for part in parts})
    paragraphs = split.paragraphs
    prose = [paragraph for paragraph in paragraphs if paragraph.is_prose]
    has_heading = len(paragraphs) > 1 and paragraphs[0].tag in HEADING_LEVELS
    is_section = has_heading and (bool(prose) or (is_inside and not split.deferred))
    is_text = is_inside and 2 * measure_prose(prose) > sum(each.size for each in paragraphs)
    if (is_section or is_text) and all(paragraph.link_fraction <= 0.5 for paragraph in paragraphs):
        return paragraphs
    return prose if is_inside else []


def _is_named_part(deferred: Deferred) -> bool:
    is_long = deferred.size >= _MIN_RESTORED_SIZE
    return is_long and deferred.hint == Hint.WEAK and deferred.node.tag not in HINT_BY_TAG
