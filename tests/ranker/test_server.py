"""The rerank routes. tests/core/test_serving.py covers access, limits and workers."""

import socket

import pytest

from slidewise.ranker import Page, Ranker
from slidewise.ranker.server.app import create_app

QUERY = "patch a bicycle tyre"
TEXTS = [
    "Knead the dough well.",
    "To patch a bicycle tyre, first find the hole.",
    "A bicycle bell.",
]
REQUEST = {"query": QUERY, "documents": TEXTS}
AUTHORIZATION = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def ranker():
    return Ranker.load()


@pytest.fixture(scope="module")
def client(ranker, start_server):
    with start_server(create_app(ranker, api_key="secret"), headers=AUTHORIZATION) as client:
        yield client


def get_scores(response):
    return [(result["index"], result["relevance_score"]) for result in response.json()["results"]]


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_documents_request_returns_the_python_ranking(client, ranker, route):
    expected = [(hit.index, hit.score) for hit in ranker.rank(QUERY, TEXTS, top=2)]
    body = {"model": "rerank-v3.5", "top_n": 2, **REQUEST}
    assert get_scores(client.post(route, json=body)) == expected
    assert client.post(route, json=body, headers={"Authorization": "Bearer x"}).status_code == 401


def test_jina_route_returns_documents_by_default(client, ranker):
    documents = [TEXTS[0], {"text": "Find the hole.", "title": QUERY, "id": "007"}]
    body = {"query": QUERY, "documents": documents, "new_field": 1, "top_n": 0}
    results = client.post("/v1/rerank", json=body).json()["results"]
    assert [result["document"] for result in results] == [documents[1], {"text": TEXTS[0]}]
    expected = ranker.rank(QUERY, [TEXTS[0], Page("Find the hole.", QUERY)])[0].score
    assert results[0]["relevance_score"] == expected


@pytest.mark.parametrize("route", ["/v1/rerank", "/v2/rerank"])
def test_usage_is_reported_outside_the_results(client, route):
    response = client.post(route, json=REQUEST | {"return_documents": False}).json()
    assert response["usage"]["total_tokens"] > 0  # Haystack and LangChain4j's Jina client
    assert response["meta"]["billed_units"]["search_units"] == 1  # LangChain4j's Cohere client
    assert set(response["results"][0]) == {"index", "relevance_score"}  # Elasticsearch


def test_texts_request_returns_the_tei_schema(client, ranker):
    hits, body = ranker.rank(QUERY, TEXTS), {"query": QUERY, "texts": TEXTS}
    assert client.post("/rerank", json=body).json() == [
        {"index": hit.index, "score": hit.score} for hit in hits
    ]
    raw = client.post("/rerank", json=body | {"raw_scores": True, "return_text": True}).json()
    assert raw[0] == {"index": 1, "score": hits[0].logit, "text": TEXTS[1]}
    assert list(client.get("/info").json()["model_type"]) == ["reranker"]  # Dify


# What each client sends. benchmarks/system/clients.py runs the Python ones themselves.
CLIENT_REQUESTS = {
    "Cohere": ("/v2/rerank", REQUEST | {"model": "any", "top_n": 2}),
    "Haystack": ("/v1/rerank", REQUEST | {"model": "any", "top_n": None}),
    "LiteLLM": ("/rerank", REQUEST | {"model": "any", "top_n": 2, "return_documents": True}),
    "LlamaIndex Jina": ("/v1/rerank", REQUEST | {"model": "any", "top_n": 0}),
    "LlamaIndex TEI": ("/rerank", {"query": QUERY, "texts": TEXTS}),
    "Dify": ("/rerank", {"query": QUERY, "texts": TEXTS, "return_text": True}),
    "LangChain4j": ("/v1/rerank", REQUEST | {"model": None, "return_documents": False}),
}


@pytest.mark.parametrize("name", CLIENT_REQUESTS)
def test_client_request_is_ranked(client, name):
    route, body = CLIENT_REQUESTS[name]
    response = client.post(route, json=body).json()
    assert (response if "texts" in body else response["results"])[0]["index"] == 1


def test_http2_upgrade_offer_of_java_clients_is_ignored(client):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    for _ in range(2):
        assert get_scores(client.post("/v1/rerank", json=REQUEST, headers=headers))[0][0] == 1


def test_html_document_scores_as_in_python(client, ranker):
    html = f"<html><nav>{QUERY}</nav><script>{QUERY}</script><main><p>{TEXTS[0]}</p></main></html>"
    expected = [(0, ranker.rank(QUERY, [Page.from_html(html)])[0].score)]
    for document in (html, {"text": html}, {"html": html}):
        response = client.post("/v2/rerank", json=REQUEST | {"documents": [document]})
        assert get_scores(response) == expected


def test_only_health_and_the_description_are_open(client):
    anonymous = {"Authorization": ""}
    assert client.get("/health", headers=anonymous).json()["status"] == "ok"
    paths = client.get("/openapi.json", headers=anonymous).json()["paths"]
    assert set(paths) == {"/v2/rerank", "/v1/rerank", "/rerank", "/info", "/health"}
    assert client.post("/v2/rerank", json=REQUEST, headers=anonymous).status_code == 401
    assert client.get("/v2/rerank").status_code == 405


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "body"),
        (b"{", 400, "not valid JSON"),
        (b"\xff\xfe{", 400, "not valid JSON"),
        (b"[" * 100_000, 400, "nested"),
        (b"[]", 400, "object"),
        (
            b'{"query": "a", "documents": [{"text": "a", "n": NaN}], "return_documents": true}',
            400,
            "NaN",
        ),
        ({"query": QUERY}, 400, "'documents' or 'texts'"),
        (REQUEST | {"query": " "}, 400, "'query'"),
        (REQUEST | {"documents": "text"}, 400, "'documents'"),
        (REQUEST | {"documents": ["a", {"path": "a.txt"}]}, 400, "documents[1]"),
        (REQUEST | {"documents": [{"text": 1}]}, 400, "'text'"),
        (REQUEST | {"top_n": True}, 400, "'top_n'"),
        (REQUEST | {"documents": [""] * 10_001}, 413, "10,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_names_the_cause(client, body, status, cause):
    response = client.post("/v2/rerank", **{"content" if isinstance(body, bytes) else "json": body})
    assert response.status_code == status
    assert cause in response.json()["message"]


def test_empty_list_and_lone_surrogates_are_accepted(client):
    assert client.post("/v2/rerank", json=REQUEST | {"documents": []}).json()["results"] == []
    body = b'{"query": "a\\ud800", "documents": ["\\udc00 a\\u0000"], "return_documents": true}'
    assert client.post("/v2/rerank", content=body).json()["results"][0]["index"] == 0


def test_paths_and_urls_are_only_text(client, tmp_path):
    (tmp_path / "a.txt").write_text(TEXTS[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        names = [str(tmp_path / "a.txt"), f"http://127.0.0.1:{listener.getsockname()[1]}"]
        documents = [*names, {"text": "", "path": names[0], "url": names[1]}]
        response = client.post("/v2/rerank", json=REQUEST | {"documents": documents})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert get_scores(response)[0][1] < 0.5


def test_worker_processes_return_the_same_scores(client, ranker, start_server):
    expected = get_scores(client.post("/v1/rerank", json=REQUEST))
    with start_server(create_app(ranker, processes=True)) as process_client:
        assert get_scores(process_client.post("/v1/rerank", json=REQUEST)) == expected


@pytest.mark.parametrize("api_key", [None, "", " "])
def test_keyless_app_refuses_foreign_pages(ranker, start_server, api_key):
    with start_server(create_app(ranker, api_key=api_key)) as client:
        assert client.post("/rerank", json=REQUEST).status_code == 200
        for headers in ({"Origin": "https://other.example"}, {"Host": "other.example"}):
            assert client.post("/rerank", json=REQUEST, headers=headers).status_code == 403
