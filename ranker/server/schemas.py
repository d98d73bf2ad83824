"""The request and response bodies of the rerank APIs. Unknown request fields are ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    FailFast,
    Field,
    WithJsonSchema,
    model_validator,
)

MAX_DOCUMENTS = 10_000  # in one request

_DOCUMENT_SCHEMA: dict[str, Any] = {
    "description": "Text or HTML; or an object with `text` or `html`, and the model's signals",
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {name: {"type": "string"} for name in ("text", "html", "title", "url")},
        },
    ],
}
# Which fields a document needs depends on `rank_fields` and the model, so the worker checks it.
Document = Annotated[Any, WithJsonSchema(_DOCUMENT_SCHEMA)]
Documents = Annotated[list[Document], Field(json_schema_extra={"maxItems": MAX_DOCUMENTS})]


class RerankRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    query: str
    documents: Documents | None = Field(None, description="Cohere's and Jina's candidates")
    texts: Documents | None = Field(None, description="Text Embeddings Inference's candidates")
    top_n: int | None = Field(None, ge=0, description="0 or null returns all")
    rank_fields: Annotated[list[str], FailFast()] | None = Field(None, max_length=20)
    return_documents: bool | None = None
    return_text: bool | None = None
    raw_scores: bool | None = Field(None, description="With `texts`: logits, not probabilities")

    @model_validator(mode="after")
    def check_required_fields(self) -> Self:
        if not self.query.strip():
            raise ValueError("'query' must not be blank")
        if self.documents is None and self.texts is None:
            raise ValueError("'documents' or 'texts' is required, as a list")
        return self


class Result(BaseModel):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class Usage(BaseModel):
    prompt_tokens: int
    total_tokens: int = Field(description="An estimate: one for every four characters")


class Meta(BaseModel):
    api_version: dict[str, str]
    billed_units: dict[str, int]


class RerankResponse(BaseModel):
    """Cohere's and Jina's response, best first. Clients of each read fields of the other."""

    id: str
    model: str
    object: Literal["list"]
    results: list[Result]
    usage: Usage
    meta: Meta


class TextResult(BaseModel):
    """One item of Text Embeddings Inference's response."""

    index: int
    score: float
    text: str | None = None
