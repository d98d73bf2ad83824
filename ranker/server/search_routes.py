"""The search route, the search page and the search box's script. They need no API key."""

import os
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field, ValidationError

from slidewise.core.errors import InputError
from slidewise.core.serving.access import RequestError
from slidewise.core.serving.app import ServerApp
from slidewise.core.serving.workers import WorkerPool
from slidewise.core.storage.escaping import escape_for_markup

from ..pages.page import Page
from ..search.click_log import ClickLogWriter, get_loggable_query
from ..search.site_index import SearchIndex

MAX_SEARCH_HITS = 100  # `limit` of one request

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_SEARCH_PAGE_CONTENT = (
    '<script src="search.js" data-search-page data-limit="10"></script>\n'
    "<noscript>This search needs JavaScript.</noscript>"
)
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:",
    "Referrer-Policy": "same-origin",  # the page's URL holds the query
}


class HitSchema(BaseModel):
    id: str
    url: str
    title: str
    heading: str
    anchor: str
    passage: str
    matches: list[tuple[int, int]] = Field(description="Offsets in `passage`, in code points")
    score: float
    relevant: bool


class SearchResponse(BaseModel):
    hits: list[HitSchema]
    search_id: str | None = Field(None, description="Present if the search was logged")


class Click(BaseModel):
    search_id: str = Field(pattern="^[0-9a-f]{16}$")
    id: str = Field(max_length=4096)


def add_search_routes(
    app: ServerApp,
    index: SearchIndex,
    *,
    click_log: str | os.PathLike[str] | None = None,
    workers: int = 1,
    processes: bool = False,
) -> None:
    """Serve `index` from `app`, which `create_app` returned. Searches are logged to `click_log`."""
    pool = WorkerPool(index, workers, processes)
    log = ClickLogWriter(click_log) if click_log else None
    script = (_STATIC_DIRECTORY / "search.js").read_bytes()
    template = Template((_STATIC_DIRECTORY / "page.html").read_text("utf-8"))
    router = APIRouter()

    @router.get("/search", response_model=SearchResponse)
    async def search(
        q: str, limit: Annotated[int, Query(ge=1, le=MAX_SEARCH_HITS)] = 10
    ) -> Response:
        hits, loggable_query = await pool.run(_search_index, q, limit, is_logged=bool(log))
        body: dict[str, Any] = {"hits": hits}
        with suppress(OSError):  # a full disk must not stop searches
            if log and hits and loggable_query:
                body["search_id"] = log.record_search(loggable_query, [hit["id"] for hit in hits])
        return JSONResponse(body, headers={"Cache-Control": "no-store"})

    if log:

        @router.post("/search", status_code=204)
        async def record_click(request: Request) -> None:
            """The body is `{"search_id": ..., "id": ...}`, of any Content-Type."""
            try:
                click = Click.model_validate_json(await request.body())
            except ValidationError:
                raise InputError('expected {"search_id": ID, "id": PAGE_ID} as JSON') from None
            if await pool.run(_has_page, click.id):  # so that no other text reaches the log
                with suppress(OSError):
                    log.record_click(click.search_id, click.id)

    @router.get("/search.js", response_class=Response)
    async def get_script() -> Response:
        return Response(
            script, headers={"Cache-Control": "max-age=3600"}, media_type="text/javascript"
        )

    @router.get("/", response_class=HTMLResponse)
    async def get_search_page(page: str | None = None) -> Response:
        """With `page`, the text of a page that has no URL to link to."""
        title, content = "Search", _SEARCH_PAGE_CONTENT
        if page is not None:
            if (stored := await pool.run(_get_unpublished_page, page)) is None:
                raise RequestError(404, "the index has no such page without a URL of its own")
            title, content = _escape_text(stored.title or page), _render_sections(stored)
        return HTMLResponse(
            template.substitute(title=title, content=content), headers=_PAGE_HEADERS
        )

    app.include_router(router)
    app.public_paths.update(["/", "/search", "/search.js"])
    app.pools.append(pool)


def _search_index(
    index: SearchIndex, query: str, limit: int, *, is_logged: bool
) -> tuple[list[dict[str, Any]], str]:
    hits = [vars(hit) | {"relevant": hit.relevant} for hit in index.search(query, limit)]
    return hits, get_loggable_query(index.get_snapshot().parser, query) if is_logged else ""


def _has_page(index: SearchIndex, page_id: str) -> bool:
    return page_id in index.pages


def _get_unpublished_page(index: SearchIndex, page_id: str) -> Page | None:
    page = index.pages.get(page_id)
    is_published = page and index.resolve_url(page.url).lower().startswith(("http://", "https://"))
    return None if is_published else page


def _render_sections(page: Page) -> str:
    elements = []
    for section in page.get_sections():
        lines = [_escape_text(line) for line in page.text[section.start : section.end].split("\n")]
        elements.append(f'<section id="{_escape_text(section.anchor)}">')
        if section.heading and (heading := lines.pop(0)) != _escape_text(page.title):
            elements.append(f'<h2 dir="auto">{heading}</h2>')
        elements += [*(f'<p dir="auto">{line}</p>' for line in lines), "</section>"]
    return "\n".join(elements)


def _escape_text(text: str) -> str:
    return escape(escape_for_markup(text))
