"""Tells the code in a guest why the gateway refused its request, or could not serve it."""

import json

from hullbox.http_proxy.headers import Headers


class EgressRefusalError(Exception):
    """The gateway does not forward a connection or a request.

    The guest sees the reason, so it must never quote a server or a credential. `rule` is for the audit record.
    """

    def __init__(self, status: int, reason: str, rule: str = "protocol", *, retry_seconds: int = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.rule = rule
        self._retry_seconds = retry_seconds

    def reply(self, host: str) -> tuple[str, Headers, bytes]:
        """Return the reason phrase, the headers and the body of an HTTP response.

        Each of them gives the reason, since some clients show only the status line, and some only the body.
        """
        verb = "could not reach" if self.status >= 500 else "refused"
        sentence = f"Hullbox {verb} {host}: {self}"
        body = json.dumps({"error": sentence, "host": host, "rule": self.rule}).encode() + b"\n"
        headers = {"content-type": "application/json", "content-length": len(body), "x-hullbox-refusal": sentence}
        if self._retry_seconds:
            headers["retry-after"] = self._retry_seconds
        return sentence, [(name.encode(), str(value).encode()) for name, value in headers.items()], body
