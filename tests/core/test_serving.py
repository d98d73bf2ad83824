"""The serving layer: access, limits, timeouts, cancellation and workers."""

import multiprocessing
import operator
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from fastapi import FastAPI, Request

from slidewise.core.errors import InputError
from slidewise.core.serving import listening
from slidewise.core.serving.access import AccessPolicy, RequestError
from slidewise.core.serving.admission import Limits
from slidewise.core.serving.app import ServerApp
from slidewise.core.serving.workers import WorkerPool


class Recorder:
    """A worker's state, which blocks on the body b"block" until it is released."""

    def __init__(self):
        self.bodies = []
        self.entered, self.released = threading.Event(), threading.Event()
        self.queued, self.finished = threading.Semaphore(0), threading.Semaphore(0)

    def record_body(self, body):
        self.bodies.append(body)
        if body == b"block":
            self.entered.set()
            self.released.wait(30)
        return len(body)


def create_app(access=None, recorder=None, **limits):
    recorder = recorder or Recorder()
    pool = WorkerPool(recorder)
    app = ServerApp("Test", "test", access or AccessPolicy(), pools=[pool], limits=Limits(**limits))
    app.public_paths.add("/search")
    app.body_key_paths.add("/form")

    @app.post("/private")
    @app.get("/search")
    async def record_request(request: Request):
        recorder.queued.release()
        try:
            return await pool.run(Recorder.record_body, await request.body())
        finally:
            recorder.finished.release()

    @app.post("/form")
    async def check_form(request: Request):
        app.check_key(request, (await request.body()).decode())

    return app


def open_connection(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10)


SITE = {"allowed_origins": ["HTTPS://Site.example:443/"], "allowed_hosts": ["search.example:8443"]}
KEY = {"api_key": "secret"}
REMOTE = "192.0.2.7"


@pytest.mark.parametrize(
    ("options", "headers", "peer", "private_status", "public_status"),
    [
        ({}, {}, "127.0.0.1", 200, 200),
        ({}, {"host": "[::1]:80", "origin": "http://[::1]:80"}, "::1", 200, 200),
        ({}, {"origin": "http://localhost:3000"}, "127.0.0.1", 403, 403),
        ({}, {"origin": "null"}, "127.0.0.1", 403, 403),
        ({}, {"host": "localhost.other.example"}, "127.0.0.1", 403, 403),
        ({}, {"host": "other.example", "origin": "http://other.example"}, "127.0.0.1", 403, 403),
        ({}, {"x-forwarded-for": REMOTE}, "127.0.0.1", 403, 403),
        ({}, {}, REMOTE, 403, 403),
        (KEY, {}, "127.0.0.1", 401, 401),
        (KEY, {"authorization": "bearer secret", "host": "other.example"}, REMOTE, 200, 200),
        (SITE, {"origin": "https://site.example"}, "127.0.0.1", 403, 200),
        (SITE, {"host": "search.example"}, REMOTE, 403, 200),
        (
            SITE | KEY,
            {"host": "search.example", "origin": "https://site.example"},
            REMOTE,
            401,
            200,
        ),
        (SITE | KEY, {"host": "search.example", "origin": "http://site.example"}, REMOTE, 401, 403),
        (SITE | KEY, {}, REMOTE, 401, 403),
    ],
)
def test_access_rules(options, headers, peer, private_status, public_status):
    def get_status(public):
        try:
            AccessPolicy(**options).check_request({"host": "localhost:80"} | headers, peer, public)
        except RequestError as error:
            return error.status
        return 200

    assert (get_status(False), get_status(True)) == (private_status, public_status)


@pytest.mark.parametrize(
    "options", [{"allowed_origins": ["site.example"]}, {"allowed_hosts": ["*.site.example"]}]
)
def test_malformed_origin_or_host_is_refused(options):
    with pytest.raises(InputError, match="--allow-"):
        AccessPolicy(**options)


def test_only_public_routes_need_no_key_even_when_mounted(start_server):
    outer = FastAPI()
    outer.mount("/inner", create_app(AccessPolicy(**SITE | KEY)))
    with start_server(outer, headers={"Origin": "https://site.example"}) as client:
        response = client.get("/inner/search")
        assert response.status_code == 200
        assert response.headers["Access-Control-Allow-Origin"] == "https://site.example"
        assert client.post("/inner/private").status_code == 401
        assert client.post("/inner/form", content="wrong").status_code == 401
        assert client.post("/inner/form", content="secret").status_code == 200


def test_large_compressed_and_slow_bodies_are_refused(start_server):
    with start_server(create_app(max_request_bytes=1000, max_upload_seconds=0.3)) as client:
        assert client.post("/private", content=b" " * 1000).json() == 1000
        assert client.post("/private", content=b" " * 1001).status_code == 413
        assert client.post("/private", content=iter([b" " * 600] * 2)).status_code == 413
        assert client.post("/private", headers={"Content-Encoding": "gzip"}).status_code == 415
        with closing(HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
            connection.request("POST", "/private", b" " * 10**7, {"Connection": "close"})
            assert connection.getresponse().status == 413
        with closing(HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
            connection.request("POST", "/private", b" ", {"Content-Length": "2"})
            assert connection.getresponse().status == 408


def test_overload_is_refused_while_health_still_responds(start_server):
    recorder = Recorder()
    app = create_app(recorder=recorder, max_pending_requests=1)
    with start_server(app) as client, ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, "/private", content=b"block")
        assert recorder.entered.wait(30)
        refused, health = client.post("/private"), client.get("/health")
        recorder.released.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert health.status_code == first.result().status_code == 200
        assert client.post("/private").status_code == 200


def test_queued_work_of_a_disconnected_client_is_dropped(start_server):
    recorder = Recorder()
    with start_server(create_app(recorder=recorder)) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(client.post, "/private", content=b"block")
        assert recorder.entered.wait(30) and recorder.queued.acquire(timeout=30)
        with closing(HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
            connection.request("POST", "/private", b"abandoned")
            assert recorder.queued.acquire(timeout=30)
        assert recorder.finished.acquire(timeout=30)
        recorder.released.set()
        client.post("/private", content=b"last")
    assert recorder.bodies == [b"block", b"last"]


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHost: loc"])
def test_idle_connection_times_out(start_server, monkeypatch, sent):
    monkeypatch.setattr(listening, "MAX_IDLE_SECONDS", 0.2)
    with start_server(create_app()) as client, open_connection(client) as connection:
        connection.sendall(sent)
        assert connection.recv(1) == b""


def test_idle_connections_cannot_exclude_a_request(start_server, monkeypatch):
    monkeypatch.setattr(listening, "MAX_CONNECTIONS", 10)
    with start_server(create_app()) as client, ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(open_connection(client))
        assert client.post("/private").status_code == 200


def test_dead_worker_process_is_replaced(start_server):
    pool = WorkerPool(40, processes=True)
    app = ServerApp("Test", "test", AccessPolicy(), pools=[pool])

    @app.get("/sum")
    async def get_sum():
        return await pool.run(operator.add, 2)

    others = set(multiprocessing.active_children())
    with start_server(app) as client:
        assert client.get("/sum").json() == 42
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        worker.join()
        assert client.get("/sum").status_code == 503
        assert client.get("/sum").json() == 42


def test_non_loopback_address_needs_a_key(monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("a socket was opened"))
    with pytest.raises(InputError, match="SLIDEWISE_API_KEY"):
        listening.open_listener("0.0.0.0", 0, AccessPolicy(" "))


def test_port_in_use_is_named():
    with (
        listening.open_listener("127.0.0.1", 0, AccessPolicy()) as listener,
        pytest.raises(InputError, match="--port"),
    ):
        listening.open_listener("127.0.0.1", listener.getsockname()[1], AccessPolicy())
