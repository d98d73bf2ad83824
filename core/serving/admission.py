"""The middleware in front of every route: access, body limits, back-pressure and cancellation."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..storage.reading import MB, describe_size
from .access import AccessPolicy, RequestError

MAX_REQUEST_BYTES = 16 * MB  # of one body
MAX_PENDING_REQUESTS = 64  # being received, queued or processed
MAX_PENDING_BYTES = 64 * MB  # of their bodies together
MAX_UPLOAD_SECONDS = 30  # for one body to arrive

OPEN_PATHS = ("/health", "/openapi.json")

_DRAIN_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class Limits:
    max_request_bytes: int = MAX_REQUEST_BYTES
    max_pending_requests: int = MAX_PENDING_REQUESTS
    max_pending_bytes: int = MAX_PENDING_BYTES
    max_upload_seconds: float = MAX_UPLOAD_SECONDS


def get_route_path(request: Request) -> str:
    """The request's path within the application, which may be mounted under a prefix."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def get_peer(request: Request) -> str | None:
    return request.client.host if request.client else None


class AdmissionMiddleware:
    """Only the event loop touches the counters, so they need no lock."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        access: AccessPolicy,
        limits: Limits,
        public_paths: Collection[str],
        body_key_paths: Collection[str],
        create_error_response: Callable[[Request, RequestError], Response],
    ) -> None:
        self._app, self._access, self._limits = app, access, limits
        self._public_paths, self._body_key_paths = public_paths, body_key_paths
        self._create_error_response = create_error_response
        self._pending_requests = self._pending_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] != "http"
            or get_route_path(request := Request(scope, receive)) in OPEN_PATHS
        ):
            await self._app(scope, receive, send)
            return
        path = get_route_path(request)
        try:
            if not (self._access.has_key and path in self._body_key_paths):
                public = path in self._public_paths
                self._access.check_request(request.headers, get_peer(request), public)
            await self._admit_request(request, send)
        except RequestError as error:
            await _drain_body(request)
            await self._create_error_response(request, error)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _admit_request(self, request: Request, send: Send) -> None:
        if self._pending_requests >= self._limits.max_pending_requests:
            raise _create_overload_error()
        body = bytearray()
        self._pending_requests += 1
        try:
            await self._receive_body(request, body)
            await _run_until_disconnect(self._app, request, bytes(body), send)
        finally:
            self._pending_requests -= 1
            self._pending_bytes -= len(body)

    async def _receive_body(self, request: Request, body: bytearray) -> None:
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise RequestError(415, "Content-Encoding is unsupported; send the body uncompressed")
        self._check_body_size(int(request.headers.get("Content-Length", 0)))
        timeout = self._limits.max_upload_seconds
        try:
            async with asyncio.timeout(timeout):
                async for chunk in request.stream():
                    self._check_body_size(len(body) + len(chunk))
                    if self._pending_bytes + len(chunk) > self._limits.max_pending_bytes:
                        raise _create_overload_error()
                    self._pending_bytes += len(chunk)
                    body += chunk
        except TimeoutError:
            raise RequestError(408, f"the body did not arrive within {timeout:g} s") from None

    def _check_body_size(self, size: int) -> None:
        if size > self._limits.max_request_bytes:
            limit = describe_size(self._limits.max_request_bytes)
            raise RequestError(413, f"the body exceeds the limit of {limit}; send smaller requests")


async def _run_until_disconnect(app: ASGIApp, request: Request, body: bytes, send: Send) -> None:
    """Run `app` on the received body. A disconnect cancels it, and so its queued work."""
    messages: asyncio.Queue[Message] = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": body})
    has_responded = False

    async def send_message(message: Message) -> None:
        nonlocal has_responded
        has_responded = True
        await send(message)

    async def cancel_on_disconnect() -> None:
        messages.put_nowait(await request.receive())  # after the body, only a disconnect arrives
        if not has_responded:
            deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(cancel_on_disconnect())
            try:
                await app(request.scope, messages.get, send_message)
            finally:
                watcher.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise


async def _drain_body(request: Request) -> None:
    """A client that is still sending when its connection closes never sees the response."""
    headers = request.headers
    if headers.get("Connection", "").lower() == "close" and "Expect" not in headers:
        with suppress(TimeoutError, ClientDisconnect, RuntimeError):  # the last: already consumed
            async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                async for _ in request.stream():
                    pass


def _create_overload_error() -> RequestError:
    return RequestError(503, "too many requests are pending; retry shortly")
