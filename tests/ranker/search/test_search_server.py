import json

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

from slidewise.core.errors import InputError
from slidewise.ranker import SearchIndex, build_index
from slidewise.ranker.cli import main
from slidewise.ranker.search.click_log import LoggedSearch, read_click_log
from slidewise.ranker.server.app import create_app
from slidewise.ranker.server.search_routes import add_search_routes


def create_client(index, click_log=None, **options):
    app = create_app(index.ranker, **options)
    add_search_routes(app, index, click_log=click_log)
    return TestClient(app)


def test_search_route_returns_the_librarys_hits(shared_index):
    with create_client(shared_index) as client:
        body = client.get("/search", params={"q": "wheel", "limit": 1}).json()
        hit = shared_index.search("wheel")[0]
        assert body == {"hits": [json.loads(json.dumps(vars(hit))) | {"relevant": hit.relevant}]}
        assert client.get("/search?q=").json() == {"hits": []}
        for parameters in ("", "q=a&limit=0", "q=a&limit=101", f"q={'a' * 1001}"):
            assert client.get(f"/search?{parameters}").status_code == 400
        assert client.post("/search", json={}).status_code == 405


def test_only_search_is_public_and_only_for_allowed_sites(shared_index):
    allowed = {"allowed_origins": ["https://example.org"], "allowed_hosts": ["search.example.org"]}
    headers = {"Host": "search.example.org", "Origin": "https://example.org"}
    with create_client(shared_index, api_key="secret", **allowed) as client:
        for path in ("/", "/search.js", "/search?q=wheel"):
            response = client.get(path, headers=headers)
            assert response.status_code == 200
            assert response.headers["Access-Control-Allow-Origin"] == "https://example.org"
        for change in ({"Host": "other.example"}, {"Origin": "https://other.example"}):
            assert client.get("/search?q=wheel", headers=headers | change).status_code == 403
        request = {"query": "wheel", "documents": ["wheel"]}
        assert client.post("/v2/rerank", json=request, headers=headers).status_code == 401


def test_server_reloads_a_rebuilt_index(site, output, lite_ranker):
    build_index(site, output)
    with create_client(SearchIndex.open(output, lite_ranker)) as client:
        assert client.get("/search?q=unicycle").json()["hits"] == []
        (site / "new.txt").write_text("We sell a <b>unicycle</b>.")
        build_index(site, output)
        assert client.get("/search?q=unicycle").json()["hits"][0]["id"] == "new.txt"
        assert "&lt;b&gt;unicycle" in client.get("/?page=new.txt").text
        build_index(site, output, base_url="https://example.org")
        assert client.get("/?page=new.txt").status_code == 404


def test_click_log_holds_searches_and_clicks_but_no_personal_data(shared_index, tmp_path):
    log = tmp_path / "clicks.jsonl"
    with create_client(shared_index, log) as client:
        body = client.get("/search?q=wheel", headers={"User-Agent": "Browser/1"}).json()
        shown = [hit["id"] for hit in body["hits"]]
        for page_id in (shown[1], "me@example.org", "guide/chain.html"):
            client.post("/search", json={"search_id": body["search_id"], "id": page_id})
        assert client.post("/search", json={"search_id": "me", "id": "a"}).status_code == 400
        for query in ("wheel me@example.org", "wheel +44 20 7946 0000", "192.0.2.1", "2001:db8::1"):
            assert "search_id" not in client.get("/search", params={"q": query}).json()
    assert read_click_log(log) == [LoggedSearch("wheel", shown, {shown[1]})]
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert {key for record in records for key in record} == {
        "search_id",
        "query",
        "shown",
        "clicked",
    }
    assert "example.org" not in log.read_text()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("new wheels", ["new wheels"]),
        ("new whel", ["new wheel"]),
        ("wheel for Zbigniew Kowalczyk", []),
        ("Jürgen wheel", []),
        ("修理车轮", ["修理车轮"]),
        ("张伟 修理车轮", []),  # a page has each character of this name, but not the pair
    ],
)
def test_click_log_holds_only_words_that_the_site_has(site, output, lite_ranker, query, expected):
    (site / "zh.txt").write_text("一张图。伟大的人修理自行车的车轮。", "utf-8")
    build_index(site, output)
    with create_client(SearchIndex.open(output, lite_ranker), site / "log.jsonl") as client:
        assert client.get("/search", params={"q": query}).json()["hits"]
    assert [search.query for search in read_click_log(site / "log.jsonl")] == expected


def test_click_log_does_not_append_to_another_file(shared_index, tmp_path):
    (tmp_path / "notes.txt").write_text("My notes")
    with pytest.raises(InputError, match="is not a click log"):
        create_client(shared_index, tmp_path / "notes.txt")


def test_search_options_need_an_index():
    result = CliRunner().invoke(main, ["serve", "--allow-origin", "https://example.org"])
    assert result.exit_code == 2 and "need --index" in result.stderr
