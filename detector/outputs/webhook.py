"""Posting events to a URL from a background thread, so that a slow receiver delays nothing."""

from collections import deque
from collections.abc import Callable, Mapping
from threading import Condition, Event, Thread
from typing import Any, Self

import httpx

from slidewise.core.errors import InputError
from slidewise.core.storage.urls import encode_credentials

MAX_QUEUED_EVENTS = 1000  # for a webhook; beyond this, the oldest is dropped

_REQUEST_TIMEOUT_SECONDS = 5
_RETRY_DELAYS = (1, 4)  # seconds
_FLUSH_TIMEOUT_SECONDS = 2


class Webhook:
    """Posts each event as JSON, in order. `on_error` gets one message for each outage.

    Messages name only the host, since a webhook's path is often its secret.
    """

    def __init__(self, url: str, on_error: Callable[[str], object]) -> None:
        try:
            self._url = httpx.URL(encode_credentials(url))
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError("--webhook must be an http:// or https:// URL")
        try:
            self._client = httpx.Client(timeout=_REQUEST_TIMEOUT_SECONDS)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise InputError(
                "--webhook cannot use the proxy in HTTP_PROXY, ALL_PROXY or NO_PROXY; unset it"
            ) from error
        self._on_error = on_error
        self._queue: deque[Mapping[str, Any]] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._changed, self._closed = Condition(), Event()
        self._is_failing = False
        self._thread = Thread(target=self._post_until_closed, name="slidewise-webhook", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify()
        self._thread.join(_FLUSH_TIMEOUT_SECONDS)
        self._queue.clear()

    def enqueue_event(self, event: Mapping[str, Any]) -> None:
        with self._changed:
            if len(self._queue) == self._queue.maxlen:
                self._report_failure(f"{len(self._queue):,} events are queued")
            self._queue.append(event)
            self._changed.notify()

    def _post_until_closed(self) -> None:
        with self._client:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._queue or self._closed.is_set())
                    if not self._queue:
                        return
                    event = self._queue.popleft()
                self._post_event(event)

    def _post_event(self, event: Mapping[str, Any]) -> None:
        for delay in (*_RETRY_DELAYS, None):
            try:
                with self._client.stream("POST", self._url, json=event) as response:
                    status = response.status_code  # the body is never read
                if response.is_success:
                    self._is_failing = self._is_failing and bool(self._queue)
                    return
                cause, is_transient = f"status {status}", status >= 500 or status == 429
            except httpx.HTTPError as error:
                cause, is_transient = type(error).__name__, True
            if not is_transient or delay is None or self._closed.wait(delay):
                self._report_failure(cause)
                return

    def _report_failure(self, cause: str) -> None:
        if not self._is_failing:
            self._is_failing = True
            self._on_error(f"The webhook at {self._url.host} is losing events: {cause}")
