"""The FastAPI application that each server adds its routes to."""

import json
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from ..errors import InputError, SlidewiseError
from .access import AccessPolicy, RequestError
from .admission import OPEN_PATHS, AdmissionMiddleware, Limits, get_peer, get_route_path
from .validation import create_validation_error
from .workers import WorkerPool

type ErrorFormatter = Callable[[str, RequestError], Any]  # (route path, error) -> JSON body

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_ERROR_DESCRIPTIONS = {
    "400": "The request is invalid",
    "401": "The API key is missing or wrong",
    "403": "The Host or Origin is not allowed",
    "408": "The body took too long to arrive",
    "413": "The request is too large",
    "503": "The server is overloaded; retry shortly",
}


class ServerApp(FastAPI):
    """An application with /health, /openapi.json, access control, limits and JSON errors.

    Routes are private unless their path is in `public_paths`. A route whose path is in
    `body_key_paths` takes the key from its body, and must call `check_key`. Routes are `async`,
    await their CPU work on a pool in `pools`, and refuse a request by raising InputError (400)
    or RequestError. These three collections may be extended until the server starts.
    """

    def __init__(
        self,
        title: str,
        model_name: str,
        access: AccessPolicy,
        *,
        pools: Sequence[WorkerPool[Any]] = (),
        limits: Limits | None = None,
        format_error: ErrorFormatter = lambda path, error: {"message": error.message},
        body_key_paths: Collection[str] = (),
    ) -> None:
        super().__init__(
            title=title,
            version=version("slidewise"),
            docs_url=None,  # these two pages load scripts from a CDN
            redoc_url=None,
            lifespan=_run_pools,
            telemetry={"tracing": False, "metrics": False, "logs": False},  # they hold users' text
        )
        self.access, self.pools = access, list(pools)
        self.public_paths: set[str] = set()
        self.body_key_paths = set(body_key_paths)
        self._format_error = format_error
        for error_type in (SlidewiseError, RequestError, RequestValidationError, HTTPException):
            self.add_exception_handler(error_type, self._handle_error)
        self.add_middleware(
            AdmissionMiddleware,
            access=access,
            limits=limits or Limits(),
            public_paths=self.public_paths,
            body_key_paths=self.body_key_paths,
            create_error_response=self._create_error_response,
        )
        if access.allowed_origins:
            self.add_middleware(
                CORSMiddleware,
                allow_origins=access.allowed_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["Authorization"],
                allow_private_network=True,
            )

        @self.get("/health")
        async def get_health() -> dict[str, str]:
            return {"status": "ok", "model": model_name}

    def check_key(self, request: Request, key: str | None) -> None:
        """Raise RequestError unless `key`, or the request's bearer token, grants access."""
        self.access.check_request(request.headers, get_peer(request), False, key)

    def openapi(self) -> dict[str, Any]:
        """FastAPI's description, with the middleware's statuses and key in place of 422."""
        schema = super().openapi()
        schemes = {"key": {"type": "http", "scheme": "bearer"}}
        schema.setdefault("components", {})["securitySchemes"] = schemes
        for path in schema["paths"].keys() - OPEN_PATHS:
            for operation in schema["paths"][path].values():
                operation["responses"].pop("422", None)
                for status, description in _ERROR_DESCRIPTIONS.items():
                    operation["responses"].setdefault(status, {"description": description})
                if self.access.has_key and path not in self.public_paths:
                    operation["security"] = [{"key": []}]
        return schema

    async def _handle_error(self, request: Request, error: Exception) -> Response:
        match error:
            case RequestError():
                refusal = error
            case RequestValidationError():
                details = error.errors()[0]
                refusal = create_validation_error(details["loc"], details["msg"])
            case HTTPException(status_code=404 | 405):
                paths = self.openapi()["paths"]
                routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
                message = f"no such route; expected {', '.join(routes)} or GET /openapi.json"
                refusal = RequestError(error.status_code, message)
            case HTTPException():
                refusal = RequestError(error.status_code, error.detail)
            case _:
                refusal = RequestError(400 if isinstance(error, InputError) else 500, str(error))
        return self._create_error_response(request, refusal)

    def _create_error_response(self, request: Request, error: RequestError) -> Response:
        body = json.dumps(self._format_error(get_route_path(request), error))
        return Response(body, error.status, _ERROR_HEADERS.get(error.status), "application/json")


@asynccontextmanager
async def _run_pools(app: ServerApp) -> AsyncIterator[None]:
    try:
        for pool in app.pools:
            await pool.start()
        yield
    finally:
        for pool in app.pools:
            pool.close()
