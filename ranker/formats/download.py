"""Fetching URLs concurrently, each within a timeout and a size limit."""

import asyncio
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from ssl import SSLContext
from urllib.request import getproxies, proxy_bypass

import httpx

from slidewise.core.errors import InputError, SlidewiseError
from slidewise.core.storage.urls import encode_credentials, mask_passwords, mask_url

from ..pages.encoding import MAX_PAGE_BYTES, check_page_size
from ..pages.files import (
    MARKDOWN_SUFFIXES,
    PAGE_SUFFIXES,
    SUFFIX_BY_MEDIA_TYPE,
    get_format_suffix,
    parse_page,
)
from ..pages.page import Page

MAX_REDIRECTS = 10  # for one URL
_CONCURRENCY = 8
_HEADERS = {
    "User-Agent": "Slidewise",
    "Accept": "text/html, application/xhtml+xml, text/markdown, text/plain, */*;q=0.1",
    "Accept-Encoding": "gzip",
}
_AUTO_DETECT_HEADER = 32 + zlib.MAX_WBITS  # gzip or zlib


class _ProxyTransport(httpx.AsyncBaseTransport):
    """Reads the proxy variables for each request, with the standard library.

    httpx reads them all when a client is created, and fails on one that the request does not
    need, such as `ALL_PROXY=socks5://...` or `NO_PROXY=[::1]`.
    """

    def __init__(self) -> None:
        self._transports: dict[str | None, httpx.AsyncHTTPTransport] = {}

    @cached_property
    def _ssl_context(self) -> SSLContext:
        return httpx.create_ssl_context()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, proxies = request.url, getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if proxy and (proxy_bypass(url.netloc.decode()) or proxy_bypass(url.host)):
            proxy = None
        if proxy not in self._transports:
            self._transports[proxy] = self._create_transport(proxy)
        return await self._transports[proxy].handle_async_request(request)

    def _create_transport(self, proxy: str | None) -> httpx.AsyncHTTPTransport:
        proxy_url = proxy if proxy is None or "://" in proxy else f"http://{proxy}"
        try:
            return httpx.AsyncHTTPTransport(verify=self._ssl_context, proxy=proxy_url)
        except ImportError:
            remedy = 'run: pip install "httpx[socks]"'
        except ValueError, httpx.InvalidURL:
            remedy = "expected http://HOST:PORT in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY"
        raise InputError(f"cannot use the proxy {mask_url(proxy_url or '')}; {remedy}")

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def create_client() -> httpx.AsyncClient:
    """A client with no timeout, which follows no redirect. A bad proxy raises InputError."""
    return httpx.AsyncClient(headers=_HEADERS, timeout=None, transport=_ProxyTransport())


def fetch_pages(urls: Sequence[str], timeout: float) -> list[Page | InputError]:
    """Each URL's page, or why there is none. `timeout` covers one whole download, in seconds."""
    # On a separate thread, since the caller's may already run an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, _fetch_urls(urls, timeout)).result()


def get_response_suffix(response: httpx.Response) -> str:
    """The suffix for `parse_page`. Raises InputError for an error status or another media type."""
    if not response.is_success:
        raise InputError(f"the server returned status {response.status_code}; check the URL")
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    url_suffix = get_format_suffix(response.url.path)
    if media_type == "text/plain" and url_suffix in MARKDOWN_SUFFIXES:
        return url_suffix  # source hosts serve Markdown as plain text
    if not media_type or (media_type == "application/octet-stream" and url_suffix in PAGE_SUFFIXES):
        return url_suffix
    if media_type not in SUFFIX_BY_MEDIA_TYPE:
        raise InputError(
            f"unsupported Content-Type {media_type[:80]}; expected a page, PDF or Word file"
        )
    return SUFFIX_BY_MEDIA_TYPE[media_type]


async def read_body(response: httpx.Response) -> bytes:
    """The body of a streamed response. httpx's decoder has no size limit and allows truncation."""
    encoding = response.headers.get("Content-Encoding", "").lower()
    if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise InputError(
            f"unsupported Content-Encoding {encoding[:40]!r}, expected gzip or deflate; "
            "download the page and pass its path"
        )
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        check_page_size(len(body))
    return bytes(body) if encoding in ("", "identity") else _decompress_body(bytes(body), encoding)


def _decompress_body(compressed: bytes, encoding: str) -> bytes:
    is_raw_deflate = encoding == "deflate" and not compressed.startswith(b"\x78")
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS if is_raw_deflate else _AUTO_DETECT_HEADER)
    try:
        body = decompressor.decompress(compressed, MAX_PAGE_BYTES + 1)
    except zlib.error:
        body = b""
    check_page_size(len(body))
    if compressed and not decompressor.eof:
        raise InputError(f"the {encoding} response body is truncated or corrupt; try again")
    return body


async def _fetch_urls(urls: Sequence[str], timeout: float) -> list[Page | InputError]:
    semaphore = asyncio.Semaphore(_CONCURRENCY)

    async def fetch_page(client: httpx.AsyncClient, url: str) -> Page | InputError:
        try:
            async with semaphore:
                async with asyncio.timeout(timeout):
                    download = await _download_page(client, encode_credentials(url))
                page = await asyncio.to_thread(parse_page, *download)
                return replace(page, url=mask_url(page.url))
        except TimeoutError:
            cause = f"not fetched in {timeout:g} s; raise --timeout"
        except SlidewiseError as error:
            cause = str(error)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            cause = f"{str(error) or type(error).__name__}; check the URL and any proxy"
        return InputError(f"{mask_url(url)}: {mask_passwords(cause)}")

    async with create_client() as client:
        return await asyncio.gather(*(fetch_page(client, url) for url in urls))


async def _download_page(client: httpx.AsyncClient, url: str) -> tuple[bytes, str, str, str]:
    """The arguments of `parse_page`. httpx's own redirects would read bodies of any size."""
    request = client.build_request("GET", url)
    for _ in range(MAX_REDIRECTS + 1):
        if not 0 < (request.url.port or 80) < 2**16:
            raise InputError("the port is out of range; check the URL")
        response = await client.send(request, stream=True)
        try:
            if response.next_request is None:
                suffix = get_response_suffix(response)
                final_url = str(request.url.copy_with(userinfo=b""))
                content_type = response.headers.get("Content-Type", "")
                return await read_body(response), suffix, final_url, content_type
            request = response.next_request
        finally:
            await response.aclose()
    raise InputError(f"more than {MAX_REDIRECTS} redirects; pass the final URL")
