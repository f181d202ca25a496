"""Serves the console's files.

The key is in the tab's own storage and travels in a header. With no cookie, other origins have nothing to use.
"""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_HEADERS = {
    # The terminal writes style elements. Trusted types keep any string from becoming markup.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "origin-agent-cluster": "?1",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def console() -> Router:
    top = Path(__file__).with_name("static")
    contents = {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.suffix in _TYPES}

    async def enter(request: Request) -> Response:
        return RedirectResponse("/console/")

    async def serve(request: Request) -> Response:
        if (content := contents.get(name := request.path_params["name"] or "index.html")) is None:
            return Response("The console has no such file.", 404, _HEADERS, "text/plain")
        headers = _HEADERS | {"etag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_TYPES[Path(name).suffix])

    return Router([Route("/", enter), Route("/console", enter), Route("/console/{name:path}", serve)])
