"""Commands in a sandbox."""

import base64
import uuid
from collections.abc import Callable
from typing import Any

from hullbox.client.api import ApiClient
from hullbox.domain.errors import HostError


class Command:
    def __init__(self, remote: ApiClient, sandbox_id: str, **fields: Any) -> None:
        self._remote = remote
        path, once = f"/v1/sandboxes/{sandbox_id}/commands", {"Idempotency-Key": uuid.uuid4().hex}
        self._path = f"{path}/{remote.call('POST', path, fields, headers=once)['id']}"

    def follow(self, write: Callable[[str, bytes], object], on_gap: Callable[[], None] | None = None) -> dict[str, Any]:
        """Returns how it ended."""
        for event in filter(None, self._remote.events(f"{self._path}/events", encoding="base64")):
            if event.name == "exit":
                return event.data
            if event.name == "waiting":
                write("stderr", b"hullbox: the sandbox is paused or suspended. Waiting for it to wake.\r\n")
            elif event.name != "gap":
                write(event.name, base64.b64decode(event.data["data"]))
            elif on_gap:
                on_gap()
            else:
                break
        raise HostError("Some of the command's output was lost while the server was away.")

    def send(self, data: bytes) -> None:
        """Nothing ends its input."""
        self._remote.insist("POST", f"{self._path}/input", content=data, query={"close": not data}, repeatable=not data)

    def signal(self, number: int) -> None:
        self._remote.insist("POST", f"{self._path}/signal", {"signal": number}, repeatable=True)

    def resize(self, columns: int, rows: int) -> None:
        self._remote.call("POST", f"{self._path}/resize", {"columns": columns, "rows": rows})
