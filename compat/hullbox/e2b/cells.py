"""Records the cells of `run_code` in the timeline, from the bytes that pass to and from the code interpreter's port.

Nothing is held back or changed. Both the request and the reply are untrusted, so each is parsed within a limit.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.timeline.entries import TimelineLevel
from hullbox.engine.timeline.recorder import RecordedCell, TimelineRecorder

_INTERPRETER_PORT = 49999
MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_LINE_BYTES = 4 * 1024 * 1024


def is_cell(port: int, scope: Scope) -> bool:
    """Say whether a request for that port of a sandbox has the code interpreter run a cell."""
    return port == _INTERPRETER_PORT and (scope["method"], scope["path"]) == ("POST", "/execute")


@contextmanager
def recording_cell(
    recorder: TimelineRecorder, sandbox: Sandbox, port: int, scope: Scope, receive: Receive, send: Send
) -> Iterator[tuple[Receive, Send]]:
    """Give the block the functions with which to forward a request. If the request runs a cell, they record it."""
    if not is_cell(port, scope) or sandbox.policy.timeline == TimelineLevel.OFF:
        yield receive, send
        return
    exchange = CellExchange(recorder, sandbox)

    async def receive_and_record() -> Message:
        message = await receive()
        if message["type"] == "http.request":
            exchange.add_request(message.get("body", b""), is_last=not message.get("more_body"))
        return message

    async def record_and_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            exchange.status = message["status"]
        else:
            exchange.add_reply(message.get("body", b""))
        await send(message)

    try:
        yield receive_and_record, record_and_send
    finally:
        exchange.close()


class CellExchange:
    """Parses one request for a cell, and the JSON lines of its reply. It does no I/O."""

    def __init__(self, recorder: TimelineRecorder, sandbox: Sandbox) -> None:
        self._recorder = recorder
        self._sandbox = sandbox
        self._request = bytearray()
        self._line = bytearray()
        self._is_skipping_line = False
        self._cell: RecordedCell | None = None
        self._error_name: str | None = None
        self.status = 0

    def add_request(self, data: bytes, *, is_last: bool) -> None:
        if len(self._request) <= MAX_REQUEST_BYTES:
            self._request += data
        if not is_last:
            return
        body = _json_object(self._request) if len(self._request) <= MAX_REQUEST_BYTES else {}
        self._request.clear()
        given_env = body.get("env_vars") or {}
        env = None
        if body and isinstance(given_env, dict):
            env = {name: value for name, value in given_env.items() if isinstance(value, str)}
        fields = {name: _text(body, name) or None for name in ("code", "language", "context_id")}
        self._cell = self._recorder.cell(self._sandbox, env, **fields)

    def add_reply(self, data: bytes) -> None:
        if self._cell and self.status != 200:
            self._cell.output["stderr"].append(data)
            return
        start = 0
        while self._cell and (end := data.find(b"\n", start)) >= 0:
            self._add_to_line(self._cell, data[start:end])
            if not self._is_skipping_line:
                self._take_line(self._cell, _json_object(self._line))
            self._line.clear()
            self._is_skipping_line = False
            start = end + 1
        if self._cell:
            self._add_to_line(self._cell, data[start:])

    def close(self) -> None:
        """Record the end of a cell whose reply has not reported one."""
        if self.status in (0, 200):
            self._close("lost", reason="disconnected")
        else:
            self._close("failed", status=self.status)

    def _add_to_line(self, cell: RecordedCell, data: bytes) -> None:
        if self._is_skipping_line:
            return
        self._line += data
        if len(self._line) > MAX_LINE_BYTES:
            self._line.clear()
            self._is_skipping_line = True
            for excerpt in cell.output.values():
                excerpt.skip()

    def _take_line(self, cell: RecordedCell, line: dict[str, Any]) -> None:
        kind = _text(line, "type")
        if kind in ("stdout", "stderr"):
            cell.output[kind].append(_text(line, "text").encode(errors="replace"))
        elif kind == "result" and (text := _text(line, "text")):
            cell.output["results"].append(text.encode(errors="replace") + b"\n")
        elif kind == "error":
            self._error_name = _text(line, "name")
            traceback = _text(line, "traceback") or _text(line, "value")
            cell.output["traceback"].append(traceback.encode(errors="replace"))
        elif kind == "end_of_execution":
            self._close("ended", error=self._error_name)
        elif not kind:
            self._close("lost", reason="malformed_reply")

    def _close(self, action: str, **outcome: object) -> None:
        if self._cell:
            self._cell.close(action, **outcome)
            self._cell = None


def _json_object(data: bytearray) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _text(values: dict[str, Any], name: str) -> str:
    value = values.get(name)
    return value if isinstance(value, str) else ""
