import gzip
import io
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from slidewise.core.errors import InputError
from slidewise.ranker.formats.sources import read_pages
from slidewise.ranker.pages import encoding


def test_directories_tables_and_bad_files(tmp_path):
    (tmp_path / "site/sub").mkdir(parents=True)
    files = {
        "site/B.HTML": b"<p>html",
        "site/a.md": b"*markdown*",
        "site/logo.png": b"\x89PNG",
        "site/.draft.txt": b"hidden",
        "site/sub/c.txt.gz": gzip.compress(b"<p>text"),
        "site/sub/image.html": bytes(range(256)),
        "download": b"<!DOCTYPE html><p>sniffed",
        "pages.jsonl": b'{"id": 7, "text": "row", "shop": "007"}\n{"path": "download"}\n',
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    failures, notes = [], []
    sources = [tmp_path / name for name in ("site", "gone.txt", "download", "pages.jsonl")]
    entries = read_pages(sources, on_error=failures.append, on_note=notes.append)
    texts = ["markdown", "html", "<p>text", "sniffed", "row", "sniffed"]
    assert [entry.page.text for entry in entries] == texts
    assert (entries[4].id, entries[4].columns) == (7, {"shop": "007"})
    assert "image.html: unsupported binary" in str(failures[0])
    assert notes[0].endswith("site: skipped 1 file of other formats (1 .png)")
    assert notes[1].endswith("pages.jsonl: page from 'text', id from 'id'")
    assert "gone.txt: no such file" in str(failures[1])
    with pytest.raises(InputError, match="image"):
        read_pages(sources)


@pytest.mark.parametrize(
    ("content", "texts"),
    [(b"<html><p>one", ["one"]), (b'{"text": "one"}\n{"html": "<i>two"}', ["one", "two"])],
)
def test_pages_are_read_from_standard_input(monkeypatch, content, texts):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert [entry.page.text for entry in read_pages(["-"])] == texts


class SiteHandler(BaseHTTPRequestHandler):
    barrier = threading.Barrier(2)

    def do_GET(self):
        status, headers, body = 200, {"Content-Type": "text/html; charset=cp1251"}, b"<p>\xe4\xe0"
        if self.path.startswith("/together"):
            self.barrier.wait(5)
        elif self.path in ("/moved", "/loop"):
            status, headers["Location"] = 302, "/page" if self.path == "/moved" else "/loop"
        elif self.path == "/gone":
            status = 404
        elif self.path == "/archive":
            headers["Content-Type"] = "application/zip"
        elif self.path == "/huge":
            headers["Content-Encoding"], body = "gzip", gzip.compress(b" " * 100_000)
        elif self.path in ("/gzip", "/truncated"):
            headers["Content-Encoding"] = "gzip"
            body = gzip.compress(body)[: None if self.path == "/gzip" else -6]
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)
            while self.path == "/drip" and not threading.Event().wait(0.02):
                self.wfile.write(b".")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), SiteHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_are_fetched_concurrently(site):
    entries = read_pages(
        [f"{site}/together1", f"{site}/together2", f"{site}/moved", f"{site}/gzip"]
    )
    assert [entry.page.text for entry in entries] == ["да"] * 4
    assert (entries[2].id, entries[2].page.url) == (f"{site}/moved", f"{site}/page")


def test_each_failed_url_is_named(site, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_PAGE_BYTES", 1000)
    causes = {
        "gone": "404",
        "loop": "redirects",
        "archive": "application/zip",
        "huge": "limit",
        "truncated": "is truncated",
    }
    failures = []
    assert read_pages([f"{site}/{path}" for path in causes], on_error=failures.append) == []
    for failure, (path, cause) in zip(failures, causes.items(), strict=True):
        assert str(failure).startswith(f"{site}/{path}: ")
        assert cause in str(failure)


def test_the_timeout_covers_the_whole_download(site):
    with pytest.raises(InputError, match="not fetched in"):
        read_pages([f"{site}/drip"], timeout=0.2)


def test_a_password_is_masked_in_ids_and_errors(site):
    url, failures = site.replace("//", "//me:s3/cr#et@"), []
    (entry,) = read_pages([f"{url}/page", f"{url}/gone"], on_error=failures.append)
    assert "cr#et" not in f"{entry.id} {entry.page.url} {failures}"
    assert entry.id.startswith("http://me:***@127.0.0.1")


def test_proxy_variables_that_a_request_does_not_need_are_ignored(site, monkeypatch):
    monkeypatch.setenv("all_proxy", site.replace("http", "socks5"))
    monkeypatch.setenv("no_proxy", "[::1],127.0.0.1")
    assert read_pages([f"{site}/page"])[0].page.text == "да"


@pytest.mark.parametrize(
    ("scheme", "remedy"), [("socks5", "pip install"), ("ftp", "expected http")]
)
def test_an_unusable_proxy_is_named(site, monkeypatch, scheme, remedy):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("http_proxy", site.replace("http://", f"{scheme}://me:secret@"))
    monkeypatch.setenv("no_proxy", "[::1]")
    with pytest.raises(InputError, match=rf"proxy {scheme}://me:\*\*\*@.*{remedy}"):
        read_pages([f"{site}/page"])


def test_a_proxy_is_used(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site)
    monkeypatch.setenv("no_proxy", "[::1]")
    assert read_pages([f"{site}/gone"])[0].page.text == "да"  # a proxy is sent the whole URL


@pytest.fixture
def read_table(tmp_path, monkeypatch):
    """Reads a table in `work/tables`, from the working directory `work`."""
    for name in ("work/tables/pages/a b.txt", "work/near.txt", "work/.env", "far.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("file")
    (tmp_path / "work/tables/link.txt").symlink_to(tmp_path / "far.txt")
    monkeypatch.chdir(tmp_path / "work")

    def read_table(text, **options):
        (tmp_path / "work/tables/t.csv").write_text(text)
        return read_pages(["tables/t.csv"], **options)[0].page

    return read_table


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("description,html\nblurb,<p>page", "page"),
        ("snippet,path\nblurb,pages/a b.txt", "file"),
        ("snippet,path\nblurb,", "blurb"),
        ("path\npages\\a b.txt", "file"),
        ("path\nnear.txt", "file"),
        ("page,answer\n12,the page", "the page"),
        ("doc,description\nDOC-7,the page", "the page"),
        ("page,path\np. 3,near.txt", "file"),
        ("page,description\nthe page,blurb", "the page"),
        ("document\npages/a b.txt", "file"),
        ("document\nAll the details are in notes.txt", "All the details are in notes.txt"),
        ("title,shop\nA red bicycle,Acme", ""),
    ],
)
def test_the_column_that_holds_the_page_is_read(read_table, table, expected):
    assert read_table(table).text == expected


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("url\nhttps://example.org/a", "'text'"),
        ("title,story\nNotes,Patch the inner tube", "'story' or 'title'"),
        ("title,source\nNotes,near.txt", "'source' or 'title'"),
        ("description,story\nblurb," + "word " * 50, "'story' or 'description'"),
        ("page\n12", "neither"),
        ("page\nhttps://example.org/a.html", "neither"),
        ("page\npages/Typo.txt", "no page file"),
        ("path\n../../far.txt", "--page-root"),
        ("path\n..\\far.txt", "--page-root"),
        ("path\nlink.txt", "--page-root"),
        ("path\n.env", "hidden"),
    ],
)
def test_a_row_without_a_readable_page_is_refused(read_table, table, cause):
    with pytest.raises(InputError, match=cause):
        read_table(table)


def test_page_root_allows_another_directory(read_table, tmp_path):
    table = f"path\n{tmp_path / 'far.txt'}"
    with pytest.raises(InputError, match="--page-root"):
        read_table(table)
    assert read_table(table, page_root=tmp_path).text == "file"
