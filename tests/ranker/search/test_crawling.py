import gzip
import shutil
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32

import pytest

from slidewise.core.errors import InputError
from slidewise.ranker import CrawlSettings, SearchIndex, build_index

FAST = CrawlSettings(rate=1000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.routes.get(self.path, (404, {}, ""))
        body = body if isinstance(body, bytes) else body.encode()
        tag = f'"{crc32(body)}"'
        if status == 200 and self.headers["If-None-Match"] == tag:
            status, body = 304, b""
        self.server.requests.append((self.path, status, self.headers["Authorization"]))
        self.send_response(status)
        for name, value in ({"Content-Type": "text/html", "ETag": tag} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def serve_routes(tls_context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.routes, server.requests = {}, []
        server.url = f"http{'s' * bool(tls_context)}://127.0.0.1:{server.server_port}"
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_routes() as server:
        yield server


def create_page(text, *links, head="", headers=None):
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    return 200, headers or {}, f"<html>{head}<nav>{anchors}</nav><main><p>{text}</p></main>"


def list_paths(server, output):
    return sorted(page_id.removeprefix(server.url) for page_id in SearchIndex.open(output).pages)


def test_crawl_obeys_robots_noindex_canonical_and_its_scope(server, output):
    with serve_routes() as other:
        links = ["a#part", "copy", "a?sort=1", "secret/x", "hidden", "header", "moved", "away"]
        links += ["gone", "logo.png", "/blog/", other.url, "mailto:a@b.c", "index.html", "orphan"]
        server.routes = {
            "/robots.txt": (200, {}, "User-agent: *\nDisallow: /docs/*cret/\n"),
            "/docs": (301, {"Location": "/docs/"}, ""),
            "/docs/": create_page("Start", *links),
            "/docs/index.html": create_page("Start", *links),
            "/docs/a": create_page("Alpha"),
            "/docs/a?sort=1": create_page("Alpha"),
            "/docs/copy": create_page("Alpha, printed", head='<link rel="canonical" href="a">'),
            "/docs/orphan": create_page("Orphan", head='<link rel="canonical" href="gone">'),
            "/docs/hidden": create_page("H", "b", head='<meta name="robots" content="noindex">'),
            "/docs/header": create_page("X", "c", headers={"X-Robots-Tag": "noindex, nofollow"}),
            "/docs/b": create_page("Beta", headers={"X-Robots-Tag": "otherbot: noindex"}),
            "/docs/moved": (302, {"Location": "/docs/secret/y"}, ""),
            "/docs/away": (302, {"Location": f"{other.url}/docs/"}, ""),
        }
        summary = build_index(f"{server.url}/docs", output, crawl=FAST)
        assert other.requests == []
    assert list_paths(server, output) == ["/docs/", "/docs/a", "/docs/b", "/docs/orphan"]
    requested = {path for path, _, _ in server.requests}
    assert requested - set(server.routes) == {"/docs/gone"}
    assert summary.skipped == {
        "disallowed by robots.txt": 2,
        "duplicate of another URL": 3,
        "noindex": 2,
        "HTTP status 404": 1,
        "unsupported format": 1,
        "outside the site": 1,
    }


def test_second_crawl_is_conditional_and_keeps_pages_that_fail(server, output, search_ids):
    server.routes = {"/": create_page("Start", "a", "b", "c"), "/d": create_page("Delta")}
    server.routes |= {
        "/a": create_page("Alpha", "d"),
        "/b": create_page("B"),
        "/c": create_page("C"),
    }
    build_index(server.url, output, crawl=FAST)
    server.requests.clear()
    server.routes |= {"/a": (503, {}, ""), "/b": (410, {}, ""), "/c": create_page("Changed")}
    summary = build_index(server.url, output, crawl=FAST)
    assert (summary.changed, summary.removed, len(summary.errors)) == (1, 1, 1)
    assert ("/d", 304, None) in server.requests
    assert list_paths(server, output) == ["/", "/a", "/c", "/d"]
    assert search_ids(output, "changed") == [f"{server.url}/c"]


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({"/": (500, {}, "")}, "status 500"),
        ({"/robots.txt": (503, {}, "")}, "status 503"),
        ({"/robots.txt": (200, {}, "User-agent: slidewise\nDisallow: /")}, "disallows"),
        ({"/": (302, {"Location": "/"}, "")}, "redirects"),
        ({"/": create_page("Maintenance")}, "would remove 11 of the 12 pages"),
    ],
)
def test_site_that_is_down_does_not_empty_the_index(server, output, routes, message):
    server.routes = {f"/{number}": create_page(f"Page {number}") for number in range(11)}
    server.routes["/"] = create_page("Start", *server.routes)
    build_index(server.url, output, crawl=FAST)
    server.routes |= routes
    with pytest.raises(InputError, match=message):
        build_index(server.url, output, crawl=FAST)
    assert len(list_paths(server, output)) == 12


def test_sitemap_index_gives_only_its_pages_on_the_site(server, output):
    def format_sitemap(root, tag, urls):
        entries = "".join(f"<{tag}><loc> {url} </loc></{tag}>" for url in urls)
        return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'

    with serve_routes() as other:
        urls = format_sitemap("urlset", "url", [f"{server.url}/a", f"{other.url}/a"])
        sitemaps = [f"{server.url}/1.xml.gz", f"{other.url}/2.xml"]
        server.routes = {
            "/sitemap.xml": (200, {}, format_sitemap("sitemapindex", "sitemap", sitemaps)),
            "/1.xml.gz": (200, {"Content-Type": "application/gzip"}, gzip.compress(urls.encode())),
            "/a": create_page("Alpha", "b"),
            "/b": create_page("Beta"),
        }
        build_index(f"{server.url}/sitemap.xml", output, crawl=FAST)
        assert other.requests == []
    assert list_paths(server, output) == ["/a"]


def test_page_limit_rate_and_crawl_delay_apply(server, output):
    server.routes = {f"/{n}": create_page(f"Day {n}", n + 1) for n in range(9)}
    server.routes["/robots.txt"] = (200, {}, "User-agent: *\nCrawl-delay: 0.1")
    start = time.monotonic()
    summary = build_index(f"{server.url}/0", output, crawl=CrawlSettings(max_pages=3, rate=1000))
    assert time.monotonic() - start >= 0.3
    assert summary.page_count == 3 and "--max-pages" in next(iter(summary.skipped))


def test_password_is_sent_but_not_stored(server, output):
    server.routes = {"/": create_page("Start", "a"), "/a": create_page("Alpha")}
    build_index(server.url.replace("//", "//user:hunter2@"), output, crawl=FAST)
    assert all(authorization for _, _, authorization in server.requests)
    assert list_paths(server, output) == ["/", "/a"]
    assert not any(b"hunter2" in path.read_bytes() for path in output.rglob("*.*"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_https_site_is_crawled_only_with_a_trusted_certificate(output, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_routes(context) as server:
        unencrypted_url = server.url.replace("https", "http")
        server.routes = {"/": create_page("Start", "a", unencrypted_url), "/a": create_page("A")}
        with pytest.raises(InputError, match="certificate"):
            build_index(server.url, output, crawl=FAST)
        assert server.requests == [] and not output.exists()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        summary = build_index(server.url, output, crawl=FAST)
    assert list_paths(server, output) == ["/", "/a"] and not summary.errors
