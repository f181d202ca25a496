"""Writes the log file, and copies the gateway's own warnings to the log that the API shows for the sandbox."""

import contextlib
import http.client
import json
import logging
import os
from logging.handlers import RotatingFileHandler
from urllib.parse import urlsplit

from hullbox.mcp_gateway import paths

MAX_FILE_BYTES = 10 * 1024 * 1024
_POST_TIMEOUT_SECONDS = 10


class _SandboxLogHandler(logging.Handler):
    """Sends each record to the guest agent, from which the API's routes for a sandbox's logs read."""

    def __init__(self, address: str) -> None:
        super().__init__(logging.WARNING)
        self._host = urlsplit(address).netloc

    def emit(self, record: logging.LogRecord) -> None:
        body = json.dumps({"message": record.getMessage()[:1000], "source": "mcp-gateway"})
        connection = http.client.HTTPConnection(self._host, timeout=_POST_TIMEOUT_SECONDS)
        # The file has the record in any case.
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("POST", "/logs", body.encode(), {"Content-Type": "application/json"})
            connection.getresponse().read()


def configure() -> None:
    """Send this process's records to the two logs. The libraries' records go only to the file."""
    file = RotatingFileHandler(paths.LOG, maxBytes=MAX_FILE_BYTES, backupCount=1, encoding="utf-8", errors="replace")
    logging.basicConfig(handlers=[file], format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger(__package__)
    ours.setLevel(logging.INFO)
    if address := os.environ.get("E2B_EVENTS_ADDRESS"):
        ours.addHandler(_SandboxLogHandler(address))
