"""Runs a command in a sandbox through the native API."""

import base64
import uuid
from collections.abc import Callable
from typing import Any

from hullbox.client.api import ApiClient, Json
from hullbox.client.events import WAITING, follow_events
from hullbox.domain.errors import HostError

WriteOutput = Callable[[str, bytes], object]
"""Takes the name of a stream, such as "stdout" or "stderr", and some bytes of it."""


class SandboxCommand:
    """Starts a command in a sandbox, and then controls it. `fields` are the body of the request that starts it."""

    def __init__(self, client: ApiClient, sandbox_id: str, **fields: Any) -> None:
        self._client = client
        commands_path = f"/v1/sandboxes/{sandbox_id}/commands"
        command = client.call("POST", commands_path, fields, headers={"Idempotency-Key": uuid.uuid4().hex})
        self._path = f"{commands_path}/{command['id']}"

    def follow(self, write: WriteOutput, *, allow_gaps: bool = False) -> Json:
        """Pass the command's output to `write` until it exits, and return how it ended.

        Output can be lost while the client is disconnected. That is an error unless `allow_gaps` is set.
        """
        for event in follow_events(self._client, f"{self._path}/events", encoding="base64"):
            if event.name == "exit":
                return event.data
            if event.name == WAITING:
                write("stderr", b"hullbox: the sandbox is paused or suspended. Waiting for it to wake.\r\n")
            elif event.name != "gap":
                write(event.name, base64.b64decode(event.data["data"]))
            elif not allow_gaps:
                break
        raise HostError("Some of the command's output was lost while the server could not be reached.")

    def send_input(self, data: bytes) -> None:
        self._client.call_with_retries(
            "POST", f"{self._path}/input", content=data, query={"close": False}, is_idempotent=False
        )

    def close_input(self) -> None:
        self._client.call_with_retries(
            "POST", f"{self._path}/input", content=b"", query={"close": True}, is_idempotent=True
        )

    def send_signal(self, signal_number: int) -> None:
        self._client.call_with_retries("POST", f"{self._path}/signal", {"signal": signal_number}, is_idempotent=True)

    def resize(self, columns: int, rows: int) -> None:
        self._client.call("POST", f"{self._path}/resize", {"columns": columns, "rows": rows})
