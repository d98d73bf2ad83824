"""What each format's reader returns: plain blocks of text, from which a `Page` is built."""

from collections.abc import Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """One line of a page's text. A block with a level or an anchor starts a section."""

    text: str
    level: int = 0  # 1 to 6 for a heading
    anchor: str = ""


class Link(NamedTuple):
    url: str  # resolved against `<base>` and the page's URL, which may be a relative path
    text: str
    in_main_text: bool = True  # false in navigation and other boilerplate
    nofollow: bool = False


class Content(NamedTuple):
    blocks: Sequence[Block]
    title: str = ""
    language: str = ""
    # A reader fills in the rest only `with_links`.
    links: tuple[Link, ...] = ()
    canonical_url: str = ""
    robots: frozenset[str] = frozenset()  # directives of `<meta name="robots">`, in lower case
