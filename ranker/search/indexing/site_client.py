"""Requests to one site: never to another origin, within its robots.txt, and at a limited rate."""

import asyncio
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import httpx
from protego import Protego

from slidewise.core.errors import InputError
from slidewise.core.storage.urls import encode_credentials, mask_url

from ...formats.download import MAX_REDIRECTS, create_client, get_response_suffix, read_body
from .readings import CrawlSettings

USER_AGENT = "Slidewise"
MAX_ROBOTS_BYTES = 512_000  # the rest is ignored, as RFC 9309 allows

_MAX_RETRY_SECONDS = 60
_LIST_NAME = re.compile(r"sitemap|robots|[./]xml\b", re.IGNORECASE)


class Response(NamedTuple):
    url: str
    status: int
    headers: httpx.Headers
    body: bytes  # empty unless it may be a page, a sitemap or robots.txt
    suffix: str | None  # for `parse_document`; None if it is not a page
    redirect_url: str

    @property
    def is_transient_failure(self) -> bool:
        return self.status in (408, 429) or self.status >= 500


def normalise_url(url: str) -> str:
    """One spelling, without credentials or a fragment; empty unless it is a valid http(s) URL."""
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 80) < 2**16:
            return str(parsed.copy_with(userinfo=b"", fragment=None, raw_path=parsed.raw_path))
    except httpx.InvalidURL, ValueError:
        pass
    return ""


class SiteClient:
    """Credentials in `start_url` are sent to its origin only."""

    def __init__(self, start_url: str, settings: CrawlSettings) -> None:
        self.start_url = normalise_url(encode_credentials(start_url))
        if not self.start_url:
            raise InputError(f"{mask_url(start_url)} is not a valid URL; check it")
        url = httpx.URL(encode_credentials(start_url))
        self._credentials = (url.username, url.password) if url.userinfo else None
        authority = url.netloc.decode()
        self._origins = (f"{url.scheme}://{authority}/", f"https://{authority}/")
        self._timeout, self._interval = settings.timeout, 1 / settings.rate
        self._next_request_time = 0.0
        self._robots = Protego.parse("")
        self._client = create_client()
        # An event loop gives one deadline for a whole response. It runs on a thread of its own,
        # since the caller's thread may already run one.
        self._runner, self._thread = asyncio.Runner(), ThreadPoolExecutor(1)

    def close(self) -> None:
        self._thread.submit(self._runner.run, self._client.aclose()).result()
        self._thread.submit(self._runner.close).result()
        self._thread.shutdown()

    def is_on_site(self, url: str) -> bool:
        return url.startswith(self._origins)

    def is_allowed(self, url: str) -> bool:
        return bool(self._robots.can_fetch(url, USER_AGENT))

    def load_robots(self) -> list[str]:
        """Obey the site's robots.txt from now on, and return the sitemaps that it names."""
        response = self.follow_redirects(f"{self._origins[0]}robots.txt")
        if response.is_transient_failure:
            raise InputError(f"{response.url} returned status {response.status}; try again later")
        self._robots = Protego.parse(
            response.body[:MAX_ROBOTS_BYTES].decode("utf-8-sig", "replace")
        )
        self._interval = max(self._interval, self._robots.crawl_delay(USER_AGENT) or 0)
        self._next_request_time = time.monotonic() + self._interval
        return [url for url in map(normalise_url, self._robots.sitemaps) if self.is_on_site(url)]

    def follow_redirects(self, url: str) -> Response:
        """The last response of the chain that is on the site and allowed."""
        for _ in range(MAX_REDIRECTS + 1):
            response = self.fetch_url(url)
            url = response.redirect_url
            if not (self.is_on_site(url) and self.is_allowed(url)):
                return response
        raise InputError(f"{url}: more than {MAX_REDIRECTS} redirects; give the final URL")

    def fetch_url(self, url: str, headers: Mapping[str, str] | None = None) -> Response:
        """One request, repeated once if the server asks for that with Retry-After."""
        response = self._send_request(url, headers)
        delay = response.headers.get("Retry-After", "")
        if response.status in (429, 503) and delay.isdecimal() and int(delay) <= _MAX_RETRY_SECONDS:
            self._next_request_time += int(delay)
            return self._send_request(url, headers)
        return response

    def _send_request(self, url: str, headers: Mapping[str, str] | None) -> Response:
        time.sleep(max(self._next_request_time - time.monotonic(), 0))
        self._next_request_time = time.monotonic() + self._interval
        try:
            return self._thread.submit(
                self._runner.run, self._download_response(url, headers)
            ).result()
        except TimeoutError:
            raise InputError(
                f"{url}: no response in {self._timeout:g} s; raise --timeout"
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise InputError(f"{url}: {str(error) or type(error).__name__}") from None

    async def _download_response(self, url: str, headers: Mapping[str, str] | None) -> Response:
        async with (
            asyncio.timeout(self._timeout),
            self._client.stream("GET", url, headers=headers, auth=self._credentials) as response,
        ):
            redirect = (
                normalise_url(str(response.next_request.url)) if response.next_request else ""
            )
            suffix = None
            with suppress(InputError):
                suffix = get_response_suffix(response)
            is_list = _LIST_NAME.search(url + " " + response.headers.get("Content-Type", ""))
            has_body = response.status_code == 200 and (suffix is not None or is_list)
            body = await read_body(response) if has_body else b""
            return Response(url, response.status_code, response.headers, body, suffix, redirect)
