"""Which elements a browser shows, at once or after a click."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from selectolax.lexbor import LexborHTMLParser, LexborNode

from .hints import Attributes

_HIDING_STYLE = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*(?:hidden|collapse)"
    r"|(?:left|top|text-indent)\s*:\s*-\d{4})",
    re.IGNORECASE,
)
_ZERO_SIZE_STYLE = re.compile(r"(?<![\w-])(?:font-size|opacity)\s*:\s*0(?![.\d])", re.IGNORECASE)
# Starts with a literal that is rare in CSS, which `re` finds far faster than an alternation.
_HIDING_DECLARATION = re.compile(r"y:(?:(?<=display:)\s*none|(?<=visibility:)\s*hidden)")
_SIMPLE_SELECTOR = re.compile(r"(?:div|span|p)?([.#][\w-]+)")
_MAX_RULES = 200
_MAX_STYLE_CHARACTERS = 500_000

_PANEL_ATTRIBUTES = frozenset(("aria-labelledby", "data-state", "x-show", "v-show"))
_PANEL_NAME = re.compile(
    r"\btabs?(?:\b|_|content|pane)|accordion|collaps|expand|faq|answer|spoiler|toggle|panel|slide"
    r"|(?:\b|read|show)more",
    re.IGNORECASE,
)
# The value of an attribute that names what a click opens. A CSS query takes five times as long.
_CONTROL_VALUE = re.compile(
    rb"=(?<=[bfkst]=)(?:(?<=aria-controls=)|(?<=onclick=)|(?<=-target=)|(?<=data-tab=)"
    rb"""|(?<=href=)(?=["']?(?:#|javascript)))(?:"([^"]{1,200})|'([^']{1,200})|([^\s>]{1,200}))"""
)
_IDENTIFIER = re.compile(r"[\w-]+")


class Visibility:
    """The hiding rules of one document. With `shows_all`, no element counts as hidden."""

    def __init__(self, document: LexborHTMLParser, *, shows_all: bool = False) -> None:
        self._document, self._shows_all = document, shows_all
        self._css = "\n".join([node.text() for node in document.tags("style")])
        self._css = self._css[:_MAX_STYLE_CHARACTERS]
        selectors = list(_find_hiding_selectors(self._css))
        self.has_rules = bool(selectors)
        self._classes = {selector[1:] for selector in selectors if selector[0] == "."}
        self._ids = {selector[1:] for selector in selectors if selector[0] == "#"}
        self._mention_counts: dict[str, int] = {}
        self._is_panel_group: dict[int, bool] = {}  # by `mem_id`

    def is_hidden(self, node: LexborNode, attributes: Attributes) -> bool:
        """Whether `node` is hidden, and is not a tab or an accordion panel that a click opens."""
        if "hidden" in attributes:
            hidden = attributes["hidden"] != "until-found"
        elif (style := attributes.get("style")) and _HIDING_STYLE.search(style):
            hidden = True
        else:
            hidden = self.has_rules and self._matches_hiding_rule(attributes)
        return hidden and not (self._shows_all or self._opens_on_click(node, attributes))

    def _matches_hiding_rule(self, attributes: Attributes) -> bool:
        """A class or id counts only if no other rule mentions it, and so might show it again."""
        if (name := attributes.get("id")) and name in self._ids and self._is_unique(f"#{name}"):
            return True
        names = (attributes.get("class") or "").split()
        return not self._classes.isdisjoint(names) and any(
            self._is_unique(f".{name}") for name in self._classes.intersection(names)
        )

    def _is_unique(self, selector: str) -> bool:
        if selector not in self._mention_counts:
            self._mention_counts[selector] = self._css.count(selector)
        return self._mention_counts[selector] == 1

    def _opens_on_click(self, node: LexborNode, attributes: Attributes) -> bool:
        if attributes.get("role") == "tabpanel" or not _PANEL_ATTRIBUTES.isdisjoint(attributes):
            return True
        if _has_panel_name(node):
            return True
        if (parent := node.parent) is not None and parent.is_element_node:
            if parent.mem_id not in self._is_panel_group:
                self._is_panel_group[parent.mem_id] = _has_panel_name(parent)
            if self._is_panel_group[parent.mem_id]:
                return True
        previous = node.prev
        if previous is not None and previous.is_empty_text_node:
            previous = previous.prev
        if previous is not None and _is_control(previous):
            return True
        return "id" in attributes and attributes["id"] in self._controlled_ids

    @cached_property
    def _controlled_ids(self) -> set[str]:
        matches = _CONTROL_VALUE.findall(self._document.raw_html)
        values = b" ".join(map(b"".join, matches)).decode(errors="replace")
        return {*values.replace("#", " ").split(), *_IDENTIFIER.findall(values)}


def hides_direct_text(style: str) -> bool:
    """Layouts and fade-ins also set these on wrappers, so they hide only the text right inside."""
    return _ZERO_SIZE_STYLE.search(style) is not None


def _has_panel_name(node: LexborNode) -> bool:
    return _PANEL_NAME.search(f"{node.id} {node.attrs.get('class')}", 0, 1000) is not None


def _is_control(node: LexborNode) -> bool:
    """Whether `node` is a button, or wraps one as an accordion's heading does."""
    return any(
        candidate is not None
        and candidate.is_element_node
        and (
            candidate.tag in ("button", "dt")
            or _has_panel_name(candidate)
            or not {"aria-expanded", "onclick"}.isdisjoint(candidate.attributes)
        )
        for candidate in (node, node.first_child)
    )


def _find_hiding_selectors(css: str) -> Iterator[str]:
    """The `.class` and `#id` selectors of hiding rules that are outside any `@media` block."""
    depth = position = 0
    for match in islice(_HIDING_DECLARATION.finditer(css), _MAX_RULES):
        start = max(css.rfind("{", position, match.start()), position)
        depth += css.count("{", position, start) - css.count("}", position, start)
        if depth == 0:
            selectors = css[max(css.rfind("}", position, start), position - 1) + 1 : start]
            for selector in selectors.rpartition("*/")[2].split(",")[:10]:
                if simple := _SIMPLE_SELECTOR.fullmatch(selector.strip()):
                    yield simple[1]
        position = start
