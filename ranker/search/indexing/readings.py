"""What reading one file, table row or URL gives an update."""

from dataclasses import dataclass
from typing import NamedTuple

from slidewise.core.errors import InputError

from ...pages.files import Document
from ..storage.pages import Origin, PageRow

READER_VERSION = 1
"""Saved in each index. Change it when the readers improve, so that updates read all pages again."""

MAX_LINKS_PER_PAGE = 50_000  # whose texts are indexed

LONG_BATCH_PAGES = 1000  # from which worker processes repay their start-up

_MAX_LINK_TEXT_CHARACTERS = 200

# The reasons for skipping, as the summary shows them.
EXCLUDED = "excluded"
UNSUPPORTED = "unsupported format"
MISSING_EXTRA = "PDF or Word, without the 'documents' extra"
UNREADABLE = "unreadable"
EMPTY = "no text"
NOINDEX = "noindex"
DUPLICATE = "duplicate of another URL"
OFF_SITE = "outside the site"
DISALLOWED = "disallowed by robots.txt"
OVER_PAGE_LIMIT = "over the page limit; raise --max-pages"


@dataclass(frozen=True)
class CrawlSettings:
    max_pages: int = 10_000  # URLs requested of each site
    rate: float = 10.0  # requests a second, at most; robots.txt may lower it
    timeout: float = 20.0  # seconds for one response

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise InputError(f"{name} must be greater than 0, got {value!r}")


class Reading(NamedTuple):
    """With neither a `page` nor a skip reason, the stored page stays as it is."""

    origin: Origin
    page: PageRow | None = None
    error: str = ""  # names the source and the cause


def skip_origin(origin_id: str, reason: str, error: str = "") -> Reading:
    return Reading(Origin(origin_id, skip_reason=reason), error=error)


def keep_after_failure(origin_id: str, previous: Origin | None, error: str) -> Reading:
    """A failure that may be transient must not drop a page."""
    if previous and not previous.skip_reason:
        return Reading(previous, error=error)
    return skip_origin(origin_id, UNREADABLE, error)


def keep_without_extra(origin_id: str, previous: Origin | None) -> Reading:
    """A machine without the `documents` extra keeps the documents that another one indexed."""
    if previous and not previous.skip_reason:
        return Reading(previous, error=f"{origin_id}: not updated: {MISSING_EXTRA}; install it")
    return skip_origin(origin_id, MISSING_EXTRA)


def convert_document(origin: Origin, document: Document) -> Reading:
    page = document.page
    if document.noindex or not (page.text.strip() or page.title.strip()):
        return Reading(origin._replace(skip_reason=NOINDEX if document.noindex else EMPTY))
    links = {
        (url, link.text): None
        for link in document.links[:MAX_LINKS_PER_PAGE]
        if link.in_main_text
        and 0 < len(link.text) <= _MAX_LINK_TEXT_CHARACTERS
        and (url := link.url.partition("#")[0]) != page.url
    }
    return Reading(origin, PageRow.from_page(origin.id, page, links))
