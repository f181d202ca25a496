"""POST /files."""

import posixpath
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.agent_client.transfer import Upload
from hullbox.domain.errors import InvalidError
from hullbox.e2b.envd import call
from hullbox.web import multipart
from hullbox.web.bodies import decoded_stream

MAX_FILES = 100_000
MAX_NAMES_CHARACTERS = 16 * 1024 * 1024
# What fits in a file's extended attributes, each of whose names has a prefix of 9 bytes.
_MAX_KEY_BYTES, _MAX_METADATA_BYTES, _PREFIX_BYTES = 246, 4096, 9
_METADATA_HEADER = "x-metadata-"

Opener = Callable[[str], AbstractAsyncContextManager[Upload]]


async def upload(request: Request) -> Response:
    path, user = request.query_params.get("path"), request.query_params.get("username")
    metadata = _metadata(request)
    opener = partial(call.current.get().agent.transfers.upload, user=user, metadata=metadata)
    match request.headers.get("content-type", "").partition(";")[0].strip().lower():
        case "multipart/form-data":
            written = await _write_parts(request, opener, path)
        case "application/octet-stream":
            if not path:
                raise InvalidError("An application/octet-stream upload needs the query parameter path")
            body = decoded_stream(request)
            async with opener(path) as file:
                async for chunk in body:
                    await file.write(chunk)
            written = [file.path]
        case other:
            raise InvalidError(
                f"The content type {other!r} is not supported. Use multipart/form-data or application/octet-stream."
            )
    # Older SDKs raise on any key beyond the first three, and never send metadata.
    extra = {"metadata": metadata} if metadata else {}
    return JSONResponse([{"name": posixpath.basename(path), "type": "file", "path": path, **extra} for path in written])


def _metadata(request: Request) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for name, value in request.headers.items():
        if name.startswith(_METADATA_HEADER):
            key = name.removeprefix(_METADATA_HEADER)
            if not 0 < len(key) <= _MAX_KEY_BYTES or not (value.isascii() and value.isprintable()):
                raise InvalidError(
                    f"The metadata {key[:50]!r} needs a key of 1 to {_MAX_KEY_BYTES} bytes and a printable ASCII value"
                )
            metadata.setdefault(key, value)
    if sum(_PREFIX_BYTES + len(key) + len(value) for key, value in metadata.items()) > _MAX_METADATA_BYTES:
        raise InvalidError(f"A file's metadata is over {_MAX_METADATA_BYTES} bytes")
    return metadata


async def _write_parts(request: Request, opener: Opener, path: str | None) -> list[str]:
    written: dict[str, str] = {}
    file: Upload | None = None
    characters = 0
    async with AsyncExitStack() as open_file:
        async for event in multipart.parse(request.headers["content-type"], decoded_stream(request)):
            if isinstance(event, multipart.PartStart) and event.name == "file":
                if not (target := path or event.filename):
                    raise InvalidError("A file part needs a filename, or the query parameter path")
                if posixpath.normpath(target) in written:
                    raise InvalidError(f"The path {target!r} is uploaded twice in one request")
                if len(written) == MAX_FILES or characters > MAX_NAMES_CHARACTERS:
                    raise InvalidError(f"One request may upload {MAX_FILES} files with 16 MiB of names at most")
                file = await open_file.enter_async_context(opener(target))
                written[posixpath.normpath(target)] = file.path
                characters += len(target) + len(file.path)
            elif isinstance(event, bytes) and file:
                await file.write(event)
            elif isinstance(event, multipart.PartEnd):
                file = None
                await open_file.aclose()
    return list(written.values())
