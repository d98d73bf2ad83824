"""What an element's tag and attributes suggest about it: main text or boilerplate."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache

type Attributes = Mapping[str, str | None]


class Hint(IntEnum):
    NONE = 0
    MAIN = 1  # declares itself the main text
    WEAK = 2  # probably boilerplate, though a topic or a wrapper can have the same name
    STRONG = 3  # navigation, comments or a consent notice, which may be longer than the main text


HINT_BY_TAG = {
    **dict.fromkeys(("main", "article"), Hint.MAIN),
    **dict.fromkeys(("nav", "dialog"), Hint.STRONG),
    **dict.fromkeys(("aside", "footer", "form", "noscript", "button"), Hint.WEAK),
}
_HINT_BY_ROLE = {
    "main": Hint.MAIN,
    **dict.fromkeys(("navigation", "menu", "menubar", "dialog", "alertdialog"), Hint.STRONG),
    **dict.fromkeys(("banner", "complementary", "contentinfo", "search", "toolbar"), Hint.WEAK),
}
# Whole words of a class or id, and stems that count anywhere in one.
_STRONG_WORDS = frozenset(
    ("comment", "comments", "commentlist", "respond", "disqus", "gdpr", "consent", "modal", "popup")
)
_STRONG_STEMS = re.compile(r"cookie-?(?:banner|bar|notice|law|consent|info|message|policy|popup)")
_WEAK_WORDS = frozenset((
    "nav", "menu", "ad", "ads", "promo", "tag", "tags", "meta", "byline", "author", "bio", "date",
    "credit", "credits", "login", "signup", "search", "share", "sharing", "social", "pager", "skip",
    "toolbar", "rating", "print", "noprint", "subscribe", "subscription", "cta", "banner",
    "masthead", "toc", "cookie", "cookies", "hidden", "popular", "trending", "more", "prev", "next",
    "previous", "paywall", "donate", "feedback", "disclaimer", "categories", "timestamp", "aside",
    "overlay", "flyout", "dropdown",
))  # fmt: skip
_WEAK_STEMS = re.compile(
    r"navbar|navigation|navheader|breadcrumb|sidebar|footer|newsletter|related|recommend|advert"
    r"|sponsor|copyright|pagination|metadata|postmeta|visuallyhidden|editsection|sr-only"
    r"|screen-reader"
)
# Classes that describe a wrapper's state or a post's topic, such as `has-sidebar` or `tag-social`.
_DESCRIPTIVE = re.compile(r"(?:has|with|no|is|not|tag|category|overflow)[-_]|.*[:\[]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# The id of any other element, such as a section or a heading, is often made from its title.
_TAGS_WITH_LAYOUT_IDS = frozenset(("div", "ul", "ol", "table", "td"))
ATTRIBUTE_PREFIX_LENGTH = 500  # of an attribute value that is examined, and cached


def get_hint(tag: str, attributes: Attributes) -> Hint:
    if len(attributes) == 1 and (names := attributes.get("class")) and tag not in HINT_BY_TAG:
        return _get_names_hint(names[:ATTRIBUTE_PREFIX_LENGTH])  # the common case
    hint = HINT_BY_TAG.get(tag, Hint.NONE)
    if not attributes or tag in ("nav", "dialog", "main"):
        return hint
    if "itemprop" in attributes and attributes["itemprop"] == "articleBody":
        return Hint.MAIN
    if tag == "button" and ("aria-expanded" in attributes or attributes.get("role") == "tab"):
        hint = Hint.NONE  # the heading of a collapsed section, such as a question in a FAQ
    if role := attributes.get("role"):
        if role == "main":
            return Hint.MAIN
        hint = max(hint, _HINT_BY_ROLE.get(role, Hint.NONE))
    names = attributes.get("class") or ""
    if tag in _TAGS_WITH_LAYOUT_IDS and "id" in attributes and "sect" not in names:
        names = f"{attributes['id']} {names}"
    return max(hint, _get_names_hint(names[:ATTRIBUTE_PREFIX_LENGTH])) if names else hint


@lru_cache(maxsize=16384)
def _get_names_hint(names: str) -> Hint:
    return max(map(_get_name_hint, names.split()), default=Hint.NONE)


@lru_cache(maxsize=16384)
def _get_name_hint(name: str) -> Hint:
    if _DESCRIPTIVE.match(name):
        return Hint.NONE
    name = name if name.islower() else _CAMEL_CASE_BOUNDARY.sub("-", name).lower()
    name = name.replace("_", "-")
    words = name.replace("search-result", "").split("-")
    if not _STRONG_WORDS.isdisjoint(words) or _STRONG_STEMS.search(name):
        return Hint.STRONG
    if not _WEAK_WORDS.isdisjoint(words) or _WEAK_STEMS.search(name):
        return Hint.WEAK
    return Hint.NONE
