"""Sends requests to a server's HTTP APIs, and raises errors that a person can act on."""

import json
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from hullbox.config.tls import client_context
from hullbox.domain.errors import HostError
from hullbox.domain.keys import API_KEY

Json = dict[str, Any]

RECONNECT_SECONDS = 120
"""A client waits this long for a server that is restarting."""
RETRY_DELAY_SECONDS = 0.5
_TIMEOUT_SECONDS = 3600
_CONNECT_SECONDS = 30
_PAGE_SIZE = 1000
_TEMPORARY_STATUSES = (502, 503, 504)


class NoServerError(HostError):
    """No reply came from the server. Unless this is a `ConnectionLostError`, the request was never sent."""


class ConnectionLostError(NoServerError):
    """The connection broke after it was made, so the server may have received the request or a part of it."""


class ApiError(HostError):
    """The server replied with a status that is not a success."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def path_segment(text: str) -> str:
    """Quote a name or an id for use in a URL's path. Refuse one that would lead to another route."""
    if text.strip(". ") == "" or "/" in text:
        raise HostError(f"{text!r} is not a name or an id.")
    return quote(text, safe=":", errors="replace")


class ApiClient:
    """Calls one server with one API key.

    `team` is the team that an admin key acts as. `is_local` says that the server is this host's own, so no proxy is
    used, and an error can suggest starting it.
    """

    def __init__(self, url: str, key: str, *, team: str | None = None, is_local: bool = False) -> None:
        self.url = _parse_url(url)
        self.team = team
        self._is_local = is_local
        self._auth_headers = {"X-API-Key": _parse_key(key, is_local)}
        if team:
            self._auth_headers["Hullbox-Team"] = quote(team, errors="replace")
        # Plain HTTP gets a context that trusts nothing. Loading the trusted roots takes longer than most commands do.
        tls_context = client_context() if self.url.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        timeout = httpx.Timeout(_TIMEOUT_SECONDS, connect=_CONNECT_SECONDS)
        self._http_options: Json = {"timeout": timeout, "verify": tls_context, "trust_env": not is_local}
        self._http = httpx.Client(**self._http_options)

    def get(self, path: str, /, **query: object) -> Any:
        """Send a GET request with the keyword arguments as its query, and return the reply's JSON."""
        return self.call("GET", path, query=query)

    def call(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """Send a request with `body` as JSON, and return the reply's JSON. `options` are those of `stream`."""
        if body is not None:
            options["content"] = json.dumps(body).encode()
        with self.stream(method, path, **options) as reply:
            try:
                return json.loads(reply.read() or b"null")
            except ValueError:
                raise HostError(f"{self.url} did not answer with JSON. Is that the API's URL?") from None

    @property
    def auth_headers(self) -> dict[str, str]:
        return dict(self._auth_headers)

    def async_http(self) -> httpx.AsyncClient:
        """Return an asynchronous client that reaches the server as this one does. It does not send `auth_headers`."""
        return httpx.AsyncClient(base_url=self.url, **self._http_options)

    def call_with_retries(
        self, method: str, path: str, body: object = None, *, is_idempotent: bool, **options: Any
    ) -> Any:
        """Do what `call` does, but wait for a server that is restarting.

        A request that the server may already have received is sent again only if it is idempotent.
        """
        deadline = time.monotonic() + RECONNECT_SECONDS
        while True:
            try:
                return self.call(method, path, body, **options)
            except (NoServerError, ApiError) as error:
                may_have_arrived = isinstance(error, ConnectionLostError | ApiError)
                is_permanent = isinstance(error, ApiError) and error.status not in _TEMPORARY_STATUSES
                if is_permanent or (may_have_arrived and not is_idempotent) or time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_DELAY_SECONDS)

    def list_all(self, path: str, field: str, **query: object) -> Iterator[Json]:
        """Yield the records from every page of one of the native API's lists. `field` names them in a page."""
        cursor = None
        while True:
            page = self.get(path, limit=_PAGE_SIZE, after=cursor, **query)
            yield from page[field]
            cursor = page["next"]
            if not cursor:
                return

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        *,
        query: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        content: bytes | Iterable[bytes] | None = None,
        timeout_seconds: float = _TIMEOUT_SECONDS,
        origin: str | None = None,
    ) -> Iterator[httpx.Response]:
        """Send a request, and yield its successful reply with the body still unread.

        Query parameters that are None are left out. With `origin`, the request goes there instead of to the API, and
        does not carry the API key.
        """
        base_url = origin or self.url
        parameters = {name: value for name, value in (query or {}).items() if value is not None}
        auth_headers = {} if origin else self._auth_headers
        all_headers = auth_headers | {"Content-Type": "application/json"} | (headers or {})
        timeout = httpx.Timeout(timeout_seconds, connect=_CONNECT_SECONDS)
        with (
            self._explaining_failures(base_url),
            self._http.stream(
                method, base_url + path, params=parameters, headers=all_headers, content=content, timeout=timeout
            ) as reply,
        ):
            if reply.status_code >= 300:
                raise ApiError(reply.status_code, _error_message(reply, base_url))
            yield reply

    @asynccontextmanager
    async def upgrade(self, path: str, headers: dict[str, str]) -> AsyncIterator[httpx.Response]:
        """Ask to change protocol, on a connection of its own, and yield the reply that agrees to."""
        with self._explaining_failures(self.url):
            async with (
                httpx.AsyncClient(**self._http_options) as http,
                http.stream("GET", self.url + path, headers=self._auth_headers | headers) as reply,
            ):
                if reply.status_code != 101:
                    await reply.aread()
                    raise ApiError(reply.status_code, _error_message(reply, self.url))
                yield reply

    @contextmanager
    def _explaining_failures(self, base_url: str) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise NoServerError(f"No server answered at {base_url}: {error}.{self._advice_for(error)}") from None
        except httpx.RequestError as error:
            raise ConnectionLostError(f"The connection to {base_url} broke: {error or type(error).__name__}") from None
        except UnicodeEncodeError:
            raise HostError("An argument is not UTF-8 text.") from None

    def _advice_for(self, connect_error: Exception) -> str:
        if "CERTIFICATE" in str(connect_error):
            return " Set SSL_CERT_FILE to the certificate of the server's certificate authority."
        if self._is_local:
            return " Start it with `sudo hullbox serve`."
        return ""


def _parse_url(url: str) -> str:
    stripped = url.strip()
    try:
        parts = urlsplit(stripped)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            httpx.URL(stripped)  # It refuses some that `urlsplit` accepts.
            return stripped.rstrip("/")
    except (ValueError, httpx.InvalidURL):
        pass
    raise HostError(f"{url!r} is not a URL such as https://sandboxes.example.com or http://192.0.2.7:4855.")


def _parse_key(key: str, is_local: bool) -> str:
    """Return the key without the space around it. Another server's key only has to fit in a header."""
    key = key.strip()
    fits_in_header = key.isascii() and key.isprintable()
    if not fits_in_header or (is_local and not API_KEY.fullmatch(key)):
        raise HostError("That is not an API key. A key is e2b_ followed by 40 hexadecimal digits.")
    return key


def _error_message(reply: httpx.Response, base_url: str) -> str:
    try:
        return str(json.loads(reply.read())["message"])
    except (ValueError, LookupError, TypeError):
        return f"{base_url} answered with the status {reply.status_code}."
