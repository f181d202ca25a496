"""Serves the console's files.

The console keeps the API key in the tab's own storage and sends it in a header. It sets no cookie, so a page of
another origin cannot act for the user.
"""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router

_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_SECURITY_HEADERS = {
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
    """Read the console's files into memory, and return the ASGI application that serves them."""
    static = Path(__file__).with_name("static")
    paths = [path for path in static.rglob("*") if path.suffix in _MEDIA_TYPES]
    contents = {str(path.relative_to(static)): path.read_bytes() for path in paths}

    async def redirect(request: Request) -> Response:
        return RedirectResponse("/console/")

    async def serve_file(request: Request) -> Response:
        name = request.path_params["name"] or "index.html"
        content = contents.get(name)
        if content is None:
            return Response("The console has no such file.", 404, _SECURITY_HEADERS, "text/plain")
        etag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
        headers = _SECURITY_HEADERS | {"etag": etag}
        if request.headers.get("if-none-match") == etag:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])

    return Router([Route("/", redirect), Route("/console", redirect), Route("/console/{name:path}", serve_file)])
