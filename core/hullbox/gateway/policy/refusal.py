"""How a refusal reads to the code in the guest."""

import json


class RefusalError(Exception):
    """The reason is ours, and never quotes a server or a credential."""

    def __init__(self, status: int, reason: str, rule: str = "protocol", *, retry_seconds: int = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.rule = rule
        self._retry_seconds = retry_seconds

    def reply(self, host: str) -> tuple[str, list[tuple[bytes, bytes]], bytes]:
        """The sentence, the headers and the body. Some clients show only the status line, and some only the body."""
        sentence = f"Hullbox {'could not reach' if self.status >= 500 else 'refused'} {host}: {self}"
        body = json.dumps({"error": sentence, "host": host, "rule": self.rule}).encode() + b"\n"
        headers = {"content-type": "application/json", "content-length": len(body), "x-hullbox-refusal": sentence}
        if self._retry_seconds:
            headers["retry-after"] = self._retry_seconds
        return sentence, [(name.encode(), str(value).encode()) for name, value in headers.items()], body
