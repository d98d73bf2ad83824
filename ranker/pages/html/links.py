"""What a crawler or an indexer needs of a page: links, canonical URL and robots directives."""

import re
from collections.abc import Container
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

from ..blocks import Content, Link
from .paragraphs import INLINE_TAGS

# urljoin loses leading ".." and "/" against a relative base, so such a base gets this root.
_PLACEHOLDER_ROOT = "http://relative.invalid/"
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:")
_NON_PAGE_SCHEMES = ("javascript:", "mailto:", "tel:", "data:")
_MAX_LINK_TEXT_LENGTH = 500
_MAX_BASE_LENGTH = 500  # every link holds a copy


def add_links(
    content: Content, document: LexborHTMLParser, url: str, main_block_ids: Container[int]
) -> Content:
    """`main_block_ids` holds the `mem_id` of each element that is a paragraph of the main text."""
    if base := document.css_first("base[href]"):
        url = resolve_url(url, base.attrs.sget("href")[:_MAX_BASE_LENGTH]) or url
    links = []
    resolved: dict[str, str] = {}
    for node in document.css("a[href], area[href], frame[src]"):
        attributes = node.attributes
        target, hash_sign, fragment = (
            (attributes.get("href") or attributes.get("src") or "").strip().partition("#")
        )
        if target.lower().startswith(_NON_PAGE_SCHEMES):
            continue
        if target not in resolved:
            resolved[target] = resolve_url(url, target)
        if link_url := resolved[target] + hash_sign + fragment:
            nofollow = "nofollow" in (attributes.get("rel") or "").lower()
            in_main_text = _is_in_main_text(node, main_block_ids)
            links.append(Link(link_url, _get_text(node), in_main_text, nofollow))
    canonical = document.css_first("link[rel~=canonical i][href]")
    directives = {
        directive
        for node in document.css("meta[name=robots i], meta[name=slidewise i]")
        for directive in node.attrs.sget("content").lower().replace(",", " ").split()
    }
    if "none" in directives:
        directives |= {"noindex", "nofollow"}
    return content._replace(
        links=tuple(links),
        canonical_url=resolve_url(url, canonical.attrs.sget("href")) if canonical else "",
        robots=frozenset(directives),
    )


def resolve_url(base: str, target: str) -> str:
    """`target` relative to `base`, or "" if it is malformed.

    A `base` with no scheme is a path from the site's root, and so is the result.
    """
    try:
        if _SCHEME.match(base):
            return urljoin(base, target.strip())
        joined = urljoin(_PLACEHOLDER_ROOT + base.lstrip("/"), target.strip())
    except ValueError:
        return ""
    return joined.removeprefix(_PLACEHOLDER_ROOT) or "./"


def _is_in_main_text(link: LexborNode, main_block_ids: Container[int]) -> bool:
    node: LexborNode | None = link
    while node is not None and node.tag in INLINE_TAGS:
        node = node.parent
    if node is not None and node.mem_id in main_block_ids:
        return True
    return any(child.mem_id in main_block_ids for child in link.iter())  # a link around a block


def _get_text(link: LexborNode) -> str:
    return " ".join(link.text()[:_MAX_LINK_TEXT_LENGTH].split())
