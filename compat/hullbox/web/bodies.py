"""Reads a request's query and body: JSON up to a size limit, or a stream of bytes that may be gzipped."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.datastructures import QueryParams
from starlette.requests import Request

from hullbox.domain.errors import InvalidError, TooLargeError
from hullbox.web.actions.middleware import note_body

MAX_JSON_BYTES = 4 * 1024 * 1024
_INFLATED_CHUNK_BYTES = 256 * 1024
_GZIP_WINDOW = 16 + zlib.MAX_WBITS

ModelT = TypeVar("ModelT", bound=BaseModel)


async def read_json(request: Request, model: type[ModelT]) -> ModelT:
    """Read and validate a JSON body, whatever its Content-Type says. An empty body counts as `{}`."""
    body = parse_json(await read_body(request), model)
    note_body(body)
    return body


async def read_body(request: Request) -> bytes:
    """Read a body that may be as large as a JSON one, with any Content-Encoding undone."""
    body = bytearray()
    async for chunk in decoded_stream(request):
        body += chunk
        if len(body) > MAX_JSON_BYTES:
            raise TooLargeError(f"The request body is over {MAX_JSON_BYTES} bytes")
    return bytes(body)


def parse_json(body: bytes, model: type[ModelT]) -> ModelT:
    try:
        return model.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise InvalidError(describe(error, "The request body")) from None


def read_query(parameters: QueryParams, model: type[ModelT]) -> ModelT:
    """Validate a query, after `flatten_query`."""
    try:
        return model.model_validate(flatten_query(parameters))
    except ValidationError as error:
        raise InvalidError(describe(error, "The query")) from None


def flatten_query(parameters: QueryParams) -> dict[str, str]:
    """Give each parameter one value. Repeated values are joined with commas, and an empty value counts as absent."""
    joined = {name: ",".join(parameters.getlist(name)) for name in parameters}
    return {name: value for name, value in joined.items() if value}


def describe(error: ValidationError, whole: str) -> str:
    """Describe the first problem that pydantic found. `whole` names the input, for a problem with all of it."""
    problem = error.errors(include_input=False)[0]
    return describe_problem(problem["loc"], problem["msg"], whole)


def describe_problem(location: Iterable[int | str], message: str, whole: str) -> str:
    """Name the bad field and its problem, as in `quota.vcpus: Input should be a valid integer`."""
    field = ".".join(str(part)[:100] for part in location)
    return f"{field or whole}: {message.removeprefix('Value error, ')}"


def decoded_stream(request: Request) -> AsyncIterator[bytes]:
    """Return the body's chunks, with any Content-Encoding undone."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return request.stream()
    if encoding != "gzip":
        raise InvalidError(f"The content encoding {encoding!r} is not supported. Use gzip or none.")
    return inflate(request.stream())


async def inflate(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Decompress gzip. The output comes in chunks of a bounded size, however far the input expands."""
    inflater = zlib.decompressobj(_GZIP_WINDOW)
    try:
        async for compressed in chunks:
            has_more = bool(compressed)
            while has_more:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP_WINDOW)  # A gzip file may have several members.
                inflated = inflater.decompress(compressed, _INFLATED_CHUNK_BYTES)
                compressed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                may_hold_output = len(inflated) == _INFLATED_CHUNK_BYTES and not inflater.eof
                has_more = bool(compressed) or may_hold_output
                yield inflated
                await asyncio.sleep(0)
    except zlib.error:
        raise InvalidError("The body is not valid gzip") from None
    if not inflater.eof:
        raise InvalidError("The gzip body is cut short")
