"""The ranker's ASGI application: the rerank routes of Cohere, Jina and TEI."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response

from slidewise.core.serving.access import AccessPolicy, RequestError
from slidewise.core.serving.admission import MAX_PENDING_REQUESTS, Limits
from slidewise.core.serving.app import ServerApp
from slidewise.core.serving.workers import WorkerPool

from ..ranker import Ranker
from .reranking import ApiSchema, rerank_documents, warm_up_worker
from .schemas import MAX_DOCUMENTS, RerankRequest, RerankResponse, TextResult

_ERROR_FIELDS = {"/v1/rerank": "detail", "/rerank": "error"}
_ERROR_TYPES = {401: "Unauthorized", 403: "Forbidden", 408: "Timeout", 503: "Overloaded"}
_REQUEST_CONTENT = {"application/json": {"schema": RerankRequest.model_json_schema()}}
_OPERATION = {"requestBody": {"required": True, "content": _REQUEST_CONTENT}}


def create_app(
    ranker: Ranker,
    *,
    name: str = "slidewise",
    api_key: str | None = None,
    workers: int = 1,
    processes: bool = False,
    max_pending: int = MAX_PENDING_REQUESTS,
    allowed_origins: Iterable[str] = (),
    allowed_hosts: Iterable[str] = (),
) -> ServerApp:
    """`workers` threads, or `processes`, rank a request each. `name` is reported as the model's.

    `allowed_origins` and `allowed_hosts` apply to the search routes, which need no key.
    """
    pool = WorkerPool(ranker, workers, processes, warm_up_worker)
    app = ServerApp(
        "Slidewise ranker",
        name,
        AccessPolicy(api_key, allowed_origins, allowed_hosts),
        pools=[pool],
        limits=Limits(max_pending_requests=max_pending),
        format_error=_format_error,
    )
    app.include_router(_create_rerank_router(pool, name))
    return app


def _create_rerank_router(pool: WorkerPool[Ranker], name: str) -> APIRouter:
    router = APIRouter()

    async def rerank(request: Request, api_schema: ApiSchema) -> Response:
        """The worker parses the body, so that a large one cannot block the event loop.

        Its Content-Type is ignored, since `curl -d` sends a form's.
        """
        content = await pool.run(rerank_documents, await request.body(), api_schema, name)
        return Response(content, media_type="application/json")

    @router.post("/v2/rerank", response_model=RerankResponse, openapi_extra=_OPERATION)
    async def rerank_as_cohere(request: Request) -> Response:
        return await rerank(request, "cohere")

    @router.post("/v1/rerank", response_model=RerankResponse, openapi_extra=_OPERATION)
    async def rerank_as_jina(request: Request) -> Response:
        return await rerank(request, "jina")

    @router.post(
        "/rerank", response_model=list[TextResult] | RerankResponse, openapi_extra=_OPERATION
    )
    async def rerank_as_text_embeddings_inference(request: Request) -> Response:
        return await rerank(request, "tei")

    @router.get("/info")
    async def get_info() -> dict[str, Any]:
        """Text Embeddings Inference's description of its model."""
        classes = {"id2label": {"0": "relevant"}, "label2id": {"relevant": 0}}
        return {
            "model_id": name,
            "model_type": {"reranker": classes},
            "max_client_batch_size": MAX_DOCUMENTS,
            "version": version("slidewise"),
        }

    return router


def _format_error(path: str, error: RequestError) -> dict[str, str]:
    return {
        _ERROR_FIELDS.get(path, "message"): error.message,
        "error_type": _ERROR_TYPES.get(error.status, "Validation"),
    }
