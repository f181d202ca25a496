"""Serves E2B_EVENTS_ADDRESS inside the guest: a program asks which sandbox it is in, or adds a line to its log."""

import json
import socket

from hullbox.guest.agent import local_http
from hullbox.guest.agent.history import History
from hullbox.guest.agent.local_http import Reply, Request, error_reply

_MAX_FIELDS = 16
_MAX_NAME_CHARACTERS = 64


class EventsEndpoint:
    """Answers `GET /me` with the sandbox's id, and records the body of `POST /logs` as an event."""

    def __init__(self, listener: socket.socket, history: History) -> None:
        self.sandbox_id = ""
        self._listener = listener
        self._history = history

    def serve_forever(self) -> None:
        local_http.serve_forever(self._listener, self._answer)

    def _answer(self, request: Request) -> Reply:
        if (request.method, request.path) == ("GET", "/me"):
            return 200, {"sandboxID": self.sandbox_id}
        if (request.method, request.path) != ("POST", "/logs"):
            return error_reply(404, "Only GET /me and POST /logs are served at this address")
        entry = json.loads(request.body)
        if not isinstance(entry, dict):
            return error_reply(400, "A log entry is a JSON object")
        message = str(entry.pop("message", ""))
        fields = {name[:_MAX_NAME_CHARACTERS]: value for name, value in list(entry.items())[:_MAX_FIELDS]}
        self._history.record(message, **fields)
        return 200, {}
