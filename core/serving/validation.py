"""pydantic's errors as responses with status 400. They never repeat the submitted value."""

from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from .access import RequestError


def validate_body[Schema: BaseModel](schema: type[Schema], body: object) -> Schema:
    """`body` is parsed JSON."""
    if not isinstance(body, dict):
        raise RequestError(400, "the body must be a JSON object")
    try:
        return schema.model_validate(body)
    except ValidationError as error:
        details = error.errors()[0]
        raise create_validation_error(["body", *details["loc"]], details["msg"]) from None


def create_validation_error(location: Sequence[str | int], message: str) -> RequestError:
    """`location` starts with the part of the request, as in ["body", "documents", 1]."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location[1:])
    field = "".join(parts).removeprefix(".")[:100]
    subject = repr(field) if field else f"the {location[0]}"
    return RequestError(400, f"{subject}: {message.removeprefix('Value error, ')}")
