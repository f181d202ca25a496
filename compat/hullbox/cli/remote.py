"""Calls the native API of the installation's own server."""

import json
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlencode

from hullbox.cli.env import endpoint_and_key
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError

_TIMEOUT_SECONDS = 600


class NoServerError(HostError):
    pass


class Remote:
    def __init__(self, settings: Settings) -> None:
        endpoint, self._key = endpoint_and_key(settings)
        self._url = endpoint.local_url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path: str, **query: object) -> Any:
        return self.call(
            "GET", f"{path}?{urlencode({name: value for name, value in query.items() if value is not None})}"
        )

    def call(self, method: str, path: str, body: object = None, timeout_seconds: float = _TIMEOUT_SECONDS) -> Any:
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, content, {"X-API-Key": self._key}, method=method)
        try:
            with self._opener.open(request, timeout=timeout_seconds) as reply:
                return json.loads(reply.read() or b"null")
        except urllib.error.HTTPError as error:
            try:
                message = json.load(error)["message"]
            except (ValueError, LookupError, TypeError):
                message = f"{self._url} answered with {error.code}."
            raise HostError(message) from None
        except (OSError, ValueError):
            raise NoServerError(f"No server answered at {self._url}. Start it with `sudo hullbox serve`.") from None
