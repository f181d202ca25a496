"""Sends the tools' requests to the server's HTTP API, and turns each failure into a message for a model."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import httpx

Json = dict[str, Any]

_MAX_JSON_BYTES = 32 * 1024 * 1024
_MAX_ERROR_BYTES = 4096
_PORT_HEADER = "E2b-Sandbox-Port"
_ADVICE = {
    "unauthenticated": "Ask the user to give this MCP server a valid API key.",
    "no_capacity": "Try again in a moment, or delete a sandbox that you created and no longer need.",
    "over_quota": "Delete a sandbox that you created and no longer need, or ask the user.",
    "unavailable": "Try again in a moment.",
    "no_space": "Delete files that you no longer need.",
}


class ToolError(Exception):
    """A tool could not do its work. The message says why and, where possible, what to do instead."""


class ApiError(ToolError):
    """The server, or a program on a sandbox's port, replied with a status that is not a success."""

    def __init__(self, status: int, message: str, advice: str = "") -> None:
        super().__init__(f"{message.rstrip('.')}. {advice}" if advice else message)
        self.status = status
        self.message = message

    def with_advice(self, advice: str) -> "ApiError":
        return ApiError(self.status, self.message, advice)


class ConnectionFailedError(ToolError):
    """The server could not be reached, or its reply ended early."""


def path_segment(text: str) -> str:
    """Quote a name or an id for use in a URL's path. Refuse one that would lead to another route."""
    if text.strip(". ") == "" or "/" in text:
        raise ToolError(f"{text!r} is not a name or an id.")
    return quote(text, safe="")


class Api:
    """Calls one server as one caller. `auth_headers` hold the caller's key and team."""

    def __init__(self, http: httpx.AsyncClient, auth_headers: Mapping[str, str]) -> None:
        self._http = http
        self._auth_headers = dict(auth_headers)
        self._server_time: datetime | None = None

    @property
    def server_time(self) -> datetime:
        """This is the server's time at its latest reply. The clock of the machine that runs the tools may be wrong."""
        return self._server_time or datetime.now(UTC)

    async def call(self, method: str, path: str, **options: Any) -> Any:
        """Send a request, and return the reply's JSON. `options` are those of `stream`."""
        async with self.stream(method, path, **options) as chunks:
            body = await read_start(chunks, _MAX_JSON_BYTES + 1)
        if len(body) > _MAX_JSON_BYTES:
            raise ToolError(f"The server's reply is over {_MAX_JSON_BYTES} bytes. Ask for less.")
        try:
            return json.loads(body or b"null")
        except ValueError:
            raise ToolError("The server did not answer with JSON. Ask the user to check its URL.") from None

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        *,
        query: Json | None = None,
        body: Json | None = None,
        content: bytes | None = None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Send a request, and yield the chunks of its successful reply. Parameters that are None are left out."""
        options = {"params": _without_nulls(query), "json": _without_nulls(body), "content": content}
        async with self._exchange(method, path, self._auth_headers, options) as chunks:
            yield chunks

    @asynccontextmanager
    async def post_to_port(
        self, sandbox: Json, port: int, path: str, body: Json, headers: Mapping[str, str]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Do what `stream` does, for a program on a sandbox's port. That program never sees the API key."""
        routing = {"E2b-Sandbox-Id": sandbox["id"], _PORT_HEADER: str(port)}
        if sandbox["ports_token"]:
            routing["E2b-Traffic-Access-Token"] = sandbox["ports_token"]
        async with self._exchange("POST", path, {**headers, **routing}, {"json": body}) as chunks:
            yield chunks

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, headers: dict[str, str], options: Json
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        # A reply may be a guest's, so it is never decompressed, and its cookies are not kept.
        headers = headers | {"Accept-Encoding": "identity"}
        try:
            async with self._http.stream(method, path, headers=headers, **options) as reply:
                self._http.cookies.clear()
                is_from_guest = _PORT_HEADER in headers
                if not is_from_guest:
                    self._server_time = _date_of(reply)
                if not reply.is_success:
                    error_body = await read_start(reply.aiter_raw(), _MAX_ERROR_BYTES)
                    raise _error_from(reply.status_code, error_body)
                yield reply.aiter_raw()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise ConnectionFailedError(
                f"No server answered at {self._http.base_url}: {error}. Try again, or ask the user to check it."
            ) from None
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise ConnectionFailedError(
                f"The request broke off: {str(error).rstrip('.') or type(error).__name__}. "
                "It may have taken effect, so check before you repeat it."
            ) from None


async def read_start(chunks: AsyncIterator[bytes], max_bytes: int) -> bytes:
    """Return the first bytes of a stream, and leave the rest unread."""
    start = bytearray()
    async for chunk in chunks:
        start += chunk
        if len(start) >= max_bytes:
            break
    return bytes(start[:max_bytes])


def _without_nulls(fields: Json | None) -> Json | None:
    return None if fields is None else {name: value for name, value in fields.items() if value is not None}


def _date_of(reply: httpx.Response) -> datetime | None:
    try:
        return parsedate_to_datetime(reply.headers["date"]).replace(tzinfo=UTC)
    except (KeyError, ValueError):
        return None


def _error_from(status: int, body: bytes) -> ApiError:
    try:
        error = json.loads(body)
        return ApiError(status, str(error["message"]), _ADVICE.get(error.get("code"), ""))
    except (ValueError, LookupError, TypeError, RecursionError):
        return ApiError(status, body.decode(errors="replace").strip() or f"The reply had the status {status}.")
