"""Sitemaps: XML or plain lists of URLs, gzipped or not, and indexes of them."""

import zlib
from collections import deque
from collections.abc import Iterator
from xml.etree import ElementTree

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import MB, describe_size

from .site_client import Response, SiteClient, normalise_url

MAX_SITEMAPS = 1000  # that one sitemap index leads to
MAX_SITEMAP_BYTES = 50 * MB  # uncompressed; the protocol's limit


def is_sitemap(response: Response) -> bool:
    name = response.url.partition("?")[0].rpartition("/")[2].lower().removesuffix(".gz")
    start = response.body[:1000]
    has_root = b"<urlset" in start or b"<sitemapindex" in start
    return has_root or name.endswith(".xml") or (name.startswith("sitemap") and name[-4:] == ".txt")


def list_sitemap_urls(client: SiteClient, sitemap: Response) -> Iterator[str]:
    """The page URLs in `sitemap`, and in the sitemaps on the same site that it lists."""
    seen, pending = {sitemap.url}, deque[str]()
    while True:
        if sitemap.status != 200:
            raise InputError(f"the sitemap {sitemap.url} returned status {sitemap.status}")
        is_sitemap_index, urls = _parse_sitemap(sitemap)
        for url in filter(None, map(normalise_url, urls)):
            if not is_sitemap_index:
                yield url
            elif client.is_on_site(url) and client.is_allowed(url) and url not in seen:
                seen.add(url)
                pending.append(url)
        if len(seen) > MAX_SITEMAPS:
            raise InputError(f"{sitemap.url} lists over {MAX_SITEMAPS:,} sitemaps; give fewer")
        if not pending:
            return
        sitemap = client.follow_redirects(pending.popleft())


def _parse_sitemap(sitemap: Response) -> tuple[bool, list[str]]:
    """Whether it lists other sitemaps, and its URLs."""
    content = sitemap.body
    try:
        if content.startswith(b"\x1f\x8b"):
            decompressor = zlib.decompressobj(31)
            content = decompressor.decompress(content, MAX_SITEMAP_BYTES)
            if not decompressor.eof:
                raise zlib.error(f"truncated, or over {describe_size(MAX_SITEMAP_BYTES)}")
        content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
        if content.startswith(b"http"):
            return False, content.decode(errors="replace").split()
        root = ElementTree.fromstring(content)
    except (zlib.error, ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{sitemap.url} is not a valid sitemap ({error}); check it") from None
    urls = [(element.text or "").strip() for element in root.iterfind("*/{*}loc")]
    return root.tag.endswith("sitemapindex"), urls
