"""The server's log, on standard error."""

import json
import logging
import re
from datetime import UTC, datetime

from hullbox.config.settings import Settings
from hullbox.web.request_tracking import facts

_KEY = re.compile(r"e2b_[0-9a-f]{40}")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        known = facts.get()
        return _KEY.sub("(a key)", super().format(record)) + (f" [{known['request_id']}]" if known else "")


class _Json(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._role,
            "message": record.getMessage(),
            **(facts.get() or {}),
            **getattr(record, "facts", {}),
            **({"exception": self.formatException(record.exc_info)} if record.exc_info else {}),
        }
        return _KEY.sub("(a key)", json.dumps(line))


def configure(settings: Settings, role: str) -> None:
    handler, text = logging.StreamHandler(), _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json(role) if settings.log_format == "json" else text)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(capture=True)
    logging.getLogger("hullbox").setLevel(settings.log_level.upper())
    # It warns of every malformed upload, which the client is told of anyway.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
