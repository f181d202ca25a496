"""Queries, and bodies: JSON within a limit, and streams that may be gzipped."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import QueryParams
from starlette.requests import Request

from hullbox.domain.errors import InvalidError, TooLargeError

MAX_JSON_BYTES = 4 * 1024 * 1024
_INFLATED_CHUNK_BYTES = 256 * 1024
_GZIP_WINDOW = 16 + zlib.MAX_WBITS

ModelT = TypeVar("ModelT", bound=BaseModel)


class Body(BaseModel):
    """Unknown fields are ignored."""

    model_config = ConfigDict(strict=True)


async def read_json(request: Request, model: type[ModelT]) -> ModelT:
    """An empty body is an empty object."""
    body = bytearray()
    async for chunk in decoded_stream(request):
        body += chunk
        if len(body) > MAX_JSON_BYTES:
            raise TooLargeError(f"The request body is over {MAX_JSON_BYTES} bytes")
    try:
        return model.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise InvalidError(describe(error, "The request body")) from None


def read_query(parameters: QueryParams, model: type[ModelT]) -> ModelT:
    """An empty value is an absent one, and a repeated name is a comma-joined list."""
    joined = {name: ",".join(parameters.getlist(name)) for name in parameters}
    try:
        return model.model_validate({name: value for name, value in joined.items() if value})
    except ValidationError as error:
        raise InvalidError(describe(error, "The query")) from None


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def describe(error: ValidationError, whole: str) -> str:
    first = error.errors(include_input=False)[0]
    place = ".".join(str(part)[:100] for part in first["loc"])
    return f"{place or whole}: {first['msg'].removeprefix('Value error, ')}"


def decoded_stream(request: Request) -> AsyncIterator[bytes]:
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return request.stream()
    if encoding != "gzip":
        raise InvalidError(f"The content encoding {encoding!r} is not supported. Use gzip or none.")
    return inflate(request.stream())


async def inflate(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields bounded pieces, however far the input expands."""
    inflater = zlib.decompressobj(_GZIP_WINDOW)
    try:
        async for chunk in chunks:
            more = bool(chunk)
            while more:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP_WINDOW)  # A gzip file may have several members.
                piece = inflater.decompress(chunk, _INFLATED_CHUNK_BYTES)
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                more = bool(chunk) or (len(piece) == _INFLATED_CHUNK_BYTES and not inflater.eof)
                yield piece
                await asyncio.sleep(0)
    except zlib.error:
        raise InvalidError("The body is not valid gzip") from None
    if not inflater.eof:
        raise InvalidError("The gzip body is cut short")
