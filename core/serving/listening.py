"""The listening socket, and the uvicorn server that runs an application on it."""

import asyncio
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from ..errors import InputError
from .access import KEY_VARIABLE, AccessPolicy, is_loopback

MAX_CONNECTIONS = 900  # under the usual limit of 1,024 open files; then idle ones are closed
MAX_IDLE_SECONDS = 5  # for a request's headers to arrive, or a client to read more of a response


def open_listener(host: str, port: int, access: AccessPolicy) -> socket.socket:
    """A listening socket. Any address but loopback needs a key or allowed hosts."""
    try:
        candidates = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
    except OSError, UnicodeError:
        raise InputError(f"{host!r} is not an address of this machine; check --host") from None
    family, kind, protocol, _, address = min(candidates, key=lambda each: each[0] != socket.AF_INET)
    if not (access.has_key or access.allowed_hosts or is_loopback(str(address[0]))):
        raise InputError(f"other machines could reach {address[0]}; set {KEY_VARIABLE} first")
    # Without the protocol, asyncio would not set TCP_NODELAY, and each response would wait 40 ms.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(MAX_CONNECTIONS)
    except OSError as error:
        listener.close()
        raise InputError(
            f"cannot listen on {host} port {port}: {error.strerror}; change --host or --port"
        ) from None
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: ASGIApp) -> uvicorn.Server:
    """A server to start with `.run([listener])`. It logs no request."""
    config = uvicorn.Config(
        app,
        log_level="error",
        access_log=False,
        server_header=False,
        ws="none",
        http=_IdleTimeoutProtocol,
        limit_concurrency=MAX_CONNECTIONS + 50,
        timeout_graceful_shutdown=10,
    )
    return uvicorn.Server(config)


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        create_server(app).run([listener])


class _IdleTimeoutProtocol(H11Protocol):
    """uvicorn times out only connections that are silent after a response.

    This also closes those that never complete a request's headers or stop reading a response.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= MAX_CONNECTIONS:
            self._close_oldest_idle_connection()
        super().connection_made(transport)
        self._start_idle_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._idle_timer.cancel()
        self._start_idle_timer()
        super().on_response_complete()

    def _is_idle(self) -> bool:
        has_request = self.cycle is not None and not self.cycle.response_complete
        return not has_request and not self.transport.get_write_buffer_size()

    def _start_idle_timer(self) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        self._idle_timer = self.loop.call_later(MAX_IDLE_SECONDS, self._check_idle, unsent_bytes)

    def _check_idle(self, previous_unsent_bytes: int) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes == previous_unsent_bytes and (unsent_bytes or self._is_idle()):
            self.transport.abort()
        else:
            self._start_idle_timer()

    def _close_oldest_idle_connection(self) -> None:
        idle = [c for c in self.connections if isinstance(c, _IdleTimeoutProtocol) and c._is_idle()]
        if idle:
            oldest = min(idle, key=lambda connection: connection._idle_timer.when())
            self.connections.discard(oldest)
            oldest.transport.abort()
