"""Puts errors into the native API's shape. Their statuses and codes come from `hullbox.web.errors`."""

from starlette.responses import JSONResponse

from hullbox.api.base_models import Reply
from hullbox.web.errors import classify, error_headers


class Error(Reply):
    """Reports a failure. Programs should match on `code`, and `message` is for people."""

    code: str
    message: str


def error_body(error: Exception) -> Error:
    """Describe an error that travels inside another reply, such as an event stream."""
    failure = classify(error)
    return Error(code=failure.status.code, message=failure.message)


def error_response(error: Exception) -> JSONResponse:
    failure = classify(error)
    body = Error(code=failure.status.code, message=failure.message)
    return JSONResponse(body.model_dump(), failure.status.http, error_headers(error, failure.status.http))
