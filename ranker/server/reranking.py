"""Answering a rerank request, on a worker."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from slidewise.core.errors import InputError
from slidewise.core.serving.access import RequestError
from slidewise.core.serving.validation import validate_body
from slidewise.core.storage.numbers import parse_number
from slidewise.core.storage.reading import parse_json

from ..pages.files import parse_string
from ..pages.page import Page
from ..ranker import Ranker
from .schemas import MAX_DOCUMENTS, RerankRequest

_CHARACTERS_PER_TOKEN = 4


type ApiSchema = Literal["cohere", "jina", "tei"]


def rerank_documents(ranker: Ranker, body: bytes, api_schema: ApiSchema, model_name: str) -> str:
    """The JSON response. Every route takes `documents` or `texts`, and responds in kind."""
    request = validate_body(RerankRequest, parse_json(body, "the body"))
    if request.texts is not None and (api_schema == "tei" or request.documents is None):
        field, documents, echo = "texts", request.texts, request.return_text
    else:
        field, documents, echo = "documents", request.documents or [], request.return_documents
        echo = api_schema != "cohere" if echo is None else echo
    if len(documents) > MAX_DOCUMENTS:
        raise RequestError(413, f"more than {MAX_DOCUMENTS:,} documents; send them in parts")
    pages = []
    for index, document in enumerate(documents):
        try:
            pages.append(_parse_document(document, request.rank_fields, ranker.extra_signals))
        except ValueError as error:
            raise InputError(f"{field}[{index}]: {error}") from None
    results = []
    for hit in ranker.rank(request.query, pages, request.top_n or None):
        document = documents[hit.index]
        result: dict[str, Any] = {"index": hit.index}
        if field == "texts":
            result["score"] = hit.logit if request.raw_scores else hit.score
            if echo:
                result["text"] = document if isinstance(document, str) else pages[hit.index].text
        else:
            result["relevance_score"] = hit.score
            if echo:
                result["document"] = {"text": document} if isinstance(document, str) else document
        results.append(result)
    response: Any = results
    if field == "documents":
        character_count = len(request.query) + sum(len(page.text) for page in pages)
        token_count = -(-character_count // _CHARACTERS_PER_TOKEN)
        response = {
            "id": str(uuid.uuid4()),
            "model": model_name,
            "object": "list",
            "results": results,
            "usage": {"prompt_tokens": token_count, "total_tokens": token_count},
            "meta": {"api_version": {"version": "2"}, "billed_units": {"search_units": 1}},
        }
    try:
        return json.dumps(response, separators=(",", ":"), allow_nan=False)
    except ValueError, RecursionError:
        raise InputError("a document to be returned holds NaN, or is nested too deeply") from None


def warm_up_worker(ranker: Ranker) -> None:
    """So that the first request pays for no import."""
    if ranker.kind != "features":
        rerank_documents(ranker, b'{"query": "warm up", "texts": ["warm up"]}', "tei", "")


def _parse_document(document: Any, rank_fields: list[str] | None, signals: Sequence[str]) -> Page:
    """Everything in a document is content: no URL is fetched, and no path is opened."""
    if isinstance(document, str):
        return parse_string(document)
    fields = rank_fields or ["text", "html"]
    if not isinstance(document, dict) or all(document.get(name) is None for name in fields):
        raise ValueError(f"must be a string, or an object with {fields[0][:40]!r}")
    texts = {name: document.get(name) for name in dict.fromkeys([*fields, "title", "url"])}
    for name, text in texts.items():
        if not isinstance(text, str | None):
            raise ValueError(f"{name[:40]!r} must be a string")
    title, url, html = (texts.pop(name, None) or "" for name in ("title", "url", "html"))
    text = "\n".join(filter(None, texts.values()))
    page = Page.from_html(html) if html and not text else parse_string(text)
    numbers = {name: parse_number(document[name]) for name in signals if name in document}
    return replace(page, title=title or page.title, url=url or page.url, signals=numbers)
