"""Calls to a server's HTTP APIs, with errors that a person can act on."""

import json
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from hullbox.domain.errors import HostError
from hullbox.domain.keys import API_KEY

_TIMEOUT_SECONDS = 3600
_CONNECT_SECONDS = 30
_SILENCE_SECONDS = 60
_RECONNECT_SECONDS = 120


class NoServerError(HostError):
    pass


class ConnectionLostError(NoServerError):
    """The server may have had the request, or a part of it."""


class ApiError(HostError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Event:
    name: str
    data: dict[str, Any]


def path_segment(text: str) -> str:
    """Of a path."""
    if text.strip(". ") == "" or "/" in text:
        raise HostError(f"{text!r} is not a name or an id.")
    return quote(text, safe=":", errors="replace")


class ApiClient:
    def __init__(self, url: str, key: str, *, team: str | None = None, is_local: bool = False) -> None:
        self.url = _checked(url)
        self.team = team
        if not (key := key.strip()).isascii() or not key.isprintable() or (is_local and not API_KEY.fullmatch(key)):
            raise HostError("That is not an API key. One is e2b_ and 40 hexadecimal digits.")
        self._hint = " Start it with `sudo hullbox serve`." if is_local else ""
        self._headers = {"X-API-Key": key} | ({"Hullbox-Team": quote(team, errors="replace")} if team else {})
        timeout = httpx.Timeout(_TIMEOUT_SECONDS, connect=_CONNECT_SECONDS)
        # Loading the trusted roots takes longer than most commands do.
        trust = (
            ssl.create_default_context() if self.url.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        self._http = httpx.Client(timeout=timeout, verify=trust, trust_env=not is_local)

    def get(self, path: str, /, **query: object) -> Any:
        return self.call("GET", path, query=query)

    def call(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        content: dict[str, Any] = {} if body is None else {"content": json.dumps(body).encode()}
        with self.open(method, path, **content, **options) as reply:
            try:
                return json.loads(reply.read() or b"null")
            except ValueError:
                raise HostError(f"{self.url} did not answer with JSON. Is that the API's URL?") from None

    def insist(self, method: str, path: str, body: object = None, *, repeatable: bool, **options: Any) -> Any:
        """Waits for a server that restarts."""
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while True:
            try:
                return self.call(method, path, body, **options)
            except (NoServerError, ApiError) as error:
                was_heard = isinstance(error, ConnectionLostError | ApiError)
                is_final = isinstance(error, ApiError) and error.status not in (502, 503, 504)
                if is_final or (was_heard and not repeatable) or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def pages(self, path: str, field: str, **query: object) -> Iterator[dict[str, Any]]:
        page: dict[str, Any] = {"next": None}
        while True:
            yield from (page := self.get(path, limit=1000, after=page["next"], **query))[field]
            if not page["next"]:
                return

    @contextmanager
    def open(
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
        """The key goes only to the API's own origin."""
        url, given = origin or self.url, {name: value for name, value in (query or {}).items() if value is not None}
        own = ({} if origin else self._headers) | {"Content-Type": "application/json"} | (headers or {})
        timeout = httpx.Timeout(timeout_seconds, connect=_CONNECT_SECONDS)
        try:
            with self._http.stream(
                method, url + path, params=given, headers=own, content=content, timeout=timeout
            ) as reply:
                if reply.status_code >= 300:
                    raise ApiError(reply.status_code, _message(reply, url))
                yield reply
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            trust = " Name its authority's certificate in SSL_CERT_FILE." if "CERTIFICATE" in str(error) else self._hint
            raise NoServerError(f"No server answered at {url}: {error}.{trust}") from None
        except httpx.RequestError as error:
            raise ConnectionLostError(f"The connection to {url} broke: {error or type(error).__name__}") from None
        except UnicodeEncodeError:
            raise HostError("An argument is not UTF-8 text.") from None

    def events(self, path: str, **query: object) -> Iterator[Event | None]:
        """Goes on through restarts. None says that it is connected, and `waiting` that its sandbox is at rest."""
        last_id, lost_at, is_waiting = "", 0.0, False
        while True:
            try:
                headers = {"Last-Event-ID": last_id} if last_id else {}
                with self.open("GET", path, query=query, headers=headers, timeout_seconds=_SILENCE_SECONDS) as reply:
                    for fields in _messages(reply.iter_bytes()):
                        last_id, lost_at, is_waiting = fields.get("id", last_id), 0, False
                        if (name := fields.get("event")) != "interrupted":
                            yield Event(name, json.loads(fields["data"])) if name else None
            except (NoServerError, ApiError) as error:
                status = error.status if isinstance(error, ApiError) else 503
                lost_at = 0 if status == 409 else lost_at or time.monotonic()
                if status == 409:
                    yield None if is_waiting else Event("waiting", {})
                    is_waiting = True
                elif status < 500 or time.monotonic() - lost_at > _RECONNECT_SECONDS:
                    raise
            time.sleep(0.5)


def _messages(pieces: Iterable[bytes]) -> Iterator[dict[str, str]]:
    """Only whole ones, and lines end only at a line feed, whatever a guest has printed."""
    pending = b""
    for piece in pieces:
        *messages, pending = (pending + piece).split(b"\n\n")
        for message in messages:
            yield dict(line.partition(": ")[::2] for line in message.decode().split("\n"))


def _checked(url: str) -> str:
    try:
        if (parts := urlsplit(url.strip())).scheme in ("http", "https") and parts.hostname and parts.port != 0:
            httpx.URL(url.strip())
            return url.strip().rstrip("/")
    except (ValueError, httpx.InvalidURL):
        pass
    raise HostError(f"{url!r} is not a URL such as https://sandboxes.example.com or http://192.0.2.7:4855.")


def _message(reply: httpx.Response, url: str) -> str:
    try:
        return str(json.loads(reply.read())["message"])
    except (ValueError, LookupError, TypeError):
        return f"{url} answered with {reply.status_code}."
