"""A live site as a source: its links from a start URL, or the URLs in its sitemap."""

import mimetypes
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from urllib.parse import unquote, urlsplit

from slidewise.core.errors import InputError, MissingExtraError
from slidewise.core.storage.manifest import hash_text

from ...pages.files import Document, parse_document
from ..storage.pages import Origin
from . import readings
from .readings import CrawlSettings, Reading
from .site_client import USER_AGENT, Response, SiteClient, normalise_url
from .sitemaps import is_sitemap, list_sitemap_urls

MAX_URL_CHARACTERS = 2000

_MAX_CONSECUTIVE_FAILURES = 20  # after which the site counts as down
_SEEN_URLS_PER_PAGE = 20  # bounds the memory for URLs that are only counted
_ASSET_TYPES = (
    "image/",
    "video/",
    "audio/",
    "font/",
    "text/css",
    "text/javascript",
    "application/zip",
)
_CONDITION_HEADERS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


def crawl_sites(
    start_urls: Sequence[str],
    origins: Mapping[str, Origin],
    is_excluded: Callable[[str], bool],
    settings: CrawlSettings,
) -> Iterator[Reading]:
    """A reading for each URL met. A page's id is its URL."""
    finished: set[str] = set()
    for start_url in start_urls:
        with closing(SiteClient(start_url, settings)) as client:
            for reading in _Crawl(client, origins, is_excluded, settings.max_pages).read_site():
                if reading.origin.id not in finished:  # start URLs may overlap
                    finished.add(reading.origin.id)
                    yield reading


class _Crawl:
    def __init__(
        self,
        client: SiteClient,
        origins: Mapping[str, Origin],
        is_excluded: Callable[[str], bool],
        max_pages: int,
    ) -> None:
        self._client, self._origins, self._is_excluded = client, origins, is_excluded
        self._max_pages, self._request_count, self._failure_count = max_pages, 0, 0
        self._directory = "/"  # the path that the crawl stays under
        self._follows_links = True
        self._seen: set[str] = set()
        self._queue: deque[str] = deque()
        self._responses: dict[str, Response] = {}  # fetched ahead of their turn
        self._canonical_urls: dict[str, str] = {}  # of the pages that name another

    def read_site(self) -> Iterator[Reading]:
        self._enqueue_start_urls()
        indexed_urls, digests, deferred = set(), set(), []
        while self._queue:
            url = self._queue.popleft()
            if (reading := self._read_url(url)) is None:
                continue
            origin = reading.origin
            for link in origin.crawl_urls.split() if self._follows_links else ():
                self._enqueue_url(link)
            if origin.skip_reason:
                yield reading
            elif url in self._canonical_urls:
                deferred.append(reading)
            else:
                is_duplicate = origin.digest in digests  # as "/" and "/index.html" are
                yield readings.skip_origin(url, readings.DUPLICATE) if is_duplicate else reading
                indexed_urls.add(url)
                digests.add(origin.digest)
        for reading in deferred:  # a page stays if its canonical page could not be indexed
            url = reading.origin.id
            is_duplicate = self._canonical_urls[url] in indexed_urls
            yield readings.skip_origin(url, readings.DUPLICATE) if is_duplicate else reading
        if not (indexed_urls or deferred):
            raise InputError(
                f"{self._client.start_url} leads to no page that may be indexed; check the URL, "
                "its robots.txt and its noindex tags"
            )

    def _enqueue_start_urls(self) -> None:
        client, start_url = self._client, self._client.start_url
        sitemap_urls = client.load_robots()
        if not client.is_allowed(start_url):
            raise InputError(f"robots.txt disallows {start_url} for {USER_AGENT}; allow it there")
        response = client.follow_redirects(start_url)
        if response.redirect_url:
            raise InputError(
                f"{start_url} redirects to {response.redirect_url}, which is on another site or "
                "disallowed by robots.txt; give that URL if it is the one to index"
            )
        if response.status != 200:
            raise InputError(f"{start_url} returned status {response.status}; check the URL")
        if is_sitemap(response):
            self._follows_links = False
            for url in list_sitemap_urls(client, response):
                self._enqueue_url(url)
            return
        start_path, final_path = urlsplit(start_url).path, urlsplit(response.url).path
        is_within = start_path.endswith("/") and final_path.startswith(start_path)
        self._directory = start_path if is_within else final_path.rpartition("/")[0] + "/"
        self._responses[response.url] = response
        self._enqueue_url(response.url)
        for sitemap_url in filter(client.is_allowed, sitemap_urls):  # for pages without links
            sitemap = client.follow_redirects(sitemap_url)
            with suppress(*() if sitemap.is_transient_failure else (InputError,)):
                for url in list_sitemap_urls(client, sitemap):
                    self._enqueue_url(url)

    def _is_in_scope(self, url: str) -> bool:
        return self._client.is_on_site(url) and urlsplit(url).path.startswith(self._directory)

    def _enqueue_url(self, url: str) -> None:
        has_room = len(self._seen) < _SEEN_URLS_PER_PAGE * self._max_pages
        if has_room and url not in self._seen and len(url) <= MAX_URL_CHARACTERS:
            self._seen.add(url)
            self._queue.append(url)

    def _find_skip_reason(self, url: str) -> str:
        path = unquote(urlsplit(url).path)
        if not self._is_in_scope(url):
            return readings.OFF_SITE
        if self._is_excluded(path.lstrip("/")) or self._is_excluded(url):
            return readings.EXCLUDED
        if not self._client.is_allowed(url):
            return readings.DISALLOWED
        if (mimetypes.guess_file_type(path)[0] or "").startswith(_ASSET_TYPES):
            return readings.UNSUPPORTED
        return readings.OVER_PAGE_LIMIT if self._request_count >= self._max_pages else ""

    def _read_url(self, url: str) -> Reading | None:
        """None for a redirect, whose target is queued."""
        if reason := self._find_skip_reason(url):
            return readings.skip_origin(url, reason)
        self._request_count += 1
        previous = self._origins.get(url)
        try:
            conditions = _get_condition_headers(previous)
            response = self._responses.pop(url, None) or self._client.fetch_url(url, conditions)
            if response.is_transient_failure:
                raise InputError(f"{url} returned status {response.status}")
        except InputError as error:
            self._failure_count += 1
            if self._failure_count >= _MAX_CONSECUTIVE_FAILURES:
                raise InputError(f"the site is down ({error}); try again later") from None
            return readings.keep_after_failure(url, previous, str(error))
        self._failure_count = 0
        if response.redirect_url:
            self._enqueue_url(response.redirect_url)
            return None
        if response.status == 304 and previous:
            return Reading(previous)
        if response.status != 200:
            return readings.skip_origin(url, f"HTTP status {response.status}")
        try:
            return self._parse_response(response)
        except MissingExtraError:
            return readings.keep_without_extra(url, previous)
        except InputError as error:
            return readings.keep_after_failure(url, previous, f"{url}: {error}")

    def _parse_response(self, response: Response) -> Reading:
        url, content_type = response.url, response.headers.get("Content-Type", "")
        if response.suffix is None:
            return readings.skip_origin(url, readings.UNSUPPORTED)
        document = parse_document(response.body, response.suffix, url, content_type)
        directives = _parse_robots_headers(response.headers.get_list("X-Robots-Tag"))
        noindex = document.noindex or not directives.isdisjoint({"noindex", "none"})
        nofollow = document.nofollow or not directives.isdisjoint({"nofollow", "none"})
        targets = {link.url.partition("#")[0]: None for link in document.links if not link.nofollow}
        crawl_urls = () if nofollow else filter(self._is_in_scope, map(normalise_url, targets))
        stamp = "\n".join(response.headers.get(name, "") for name in _CONDITION_HEADERS)
        canonical_url = normalise_url(document.canonical_url)
        if canonical_url != url and self._is_in_scope(canonical_url):
            self._canonical_urls[url], stamp = canonical_url, ""  # a 304 would not tell it again
            self._enqueue_url(canonical_url)
        origin = Origin(url, stamp, hash_text(response.body), crawl_urls="\n".join(crawl_urls))
        return readings.convert_document(
            origin, Document(document.page, document.links, "", noindex)
        )


def _get_condition_headers(previous: Origin | None) -> dict[str, str]:
    values = previous.stamp.split("\n") if previous else []
    pairs = zip(_CONDITION_HEADERS.values(), values, strict=False)
    return {name: value for name, value in pairs if value and value.isascii()}


def _parse_robots_headers(values: Sequence[str]) -> set[str]:
    """The directives for all agents and for this one; "otherbot: noindex" is not among them."""
    directives = set()
    for value in values:
        agent, colon, rest = value.lower().partition(":")
        is_for_agent = colon and "," not in agent and not agent.startswith(("max-", "unavailable"))
        if not is_for_agent or agent.strip() == USER_AGENT.lower():
            directives |= {*(rest if is_for_agent else value.lower()).replace(",", " ").split()}
    return directives
