"""POST /files."""

import posixpath
from contextlib import AsyncExitStack

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.agent.transfer import Transfers, Upload
from hullbox.domain.errors import InvalidError
from hullbox.e2b.envd import call
from hullbox.web import multipart
from hullbox.web.bodies import decoded_stream

MAX_FILES = 100_000


async def upload(request: Request) -> Response:
    transfers = call.current.get().agent.transfers
    path, user = request.query_params.get("path"), request.query_params.get("username")
    match request.headers.get("content-type", "").partition(";")[0].strip().lower():
        case "multipart/form-data":
            written = await _write_parts(request, transfers, path, user)
        case "application/octet-stream":
            if not path:
                raise InvalidError("An application/octet-stream upload needs the query parameter path")
            body = decoded_stream(request)
            async with transfers.upload(path, user) as file:
                async for chunk in body:
                    await file.write(chunk)
            written = [file.path]
        case other:
            raise InvalidError(
                f"The content type {other!r} is not supported. Use multipart/form-data or application/octet-stream."
            )
    # The SDK raises on any other key.
    return JSONResponse([{"name": posixpath.basename(path), "type": "file", "path": path} for path in written])


async def _write_parts(request: Request, transfers: Transfers, path: str | None, user: str | None) -> list[str]:
    written: dict[str, str] = {}
    file: Upload | None = None
    async with AsyncExitStack() as open_file:
        async for event in multipart.parse(request.headers["content-type"], decoded_stream(request)):
            if isinstance(event, multipart.PartStart) and event.name == "file":
                if not (target := path or event.filename):
                    raise InvalidError("A file part needs a filename, or the query parameter path")
                if posixpath.normpath(target) in written:
                    raise InvalidError(f"The path {target!r} is uploaded twice in one request")
                if len(written) == MAX_FILES:
                    raise InvalidError(f"One request may upload {MAX_FILES} files at most")
                file = await open_file.enter_async_context(transfers.upload(target, user))
                written[posixpath.normpath(target)] = file.path
            elif isinstance(event, bytes) and file:
                await file.write(event)
            elif isinstance(event, multipart.PartEnd):
                file = None
                await open_file.aclose()
    return list(written.values())
