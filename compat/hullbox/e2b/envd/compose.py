"""Serves envd's POST /files/compose, which joins the parts of a file that were uploaded separately."""

import posixpath
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.agent_client.files.compose import compose
from hullbox.domain.errors import InvalidError
from hullbox.e2b.envd.call import current_call
from hullbox.web.bodies import read_json

MAX_SOURCES = 100_000

_Path = Annotated[str, Field(min_length=1, max_length=4096)]


class _Composition(BaseModel):
    source_paths: Annotated[list[_Path], Field(min_length=1, max_length=MAX_SOURCES)]
    destination: _Path
    username: Annotated[str | None, Field(max_length=256)] = None


async def compose_files(request: Request) -> Response:
    """Join the files in the guest, and describe the result."""
    body = await read_json(request, _Composition)
    if body.destination.endswith("/"):
        raise InvalidError("destination: it must name a file, and not a directory")
    call = current_call.get()
    with call.record_file("compose", body.destination, body.username, sources=len(body.source_paths)):
        path = await compose(call.agent, body.source_paths, body.destination, body.username)
    return JSONResponse({"name": posixpath.basename(path), "type": "file", "path": path})
