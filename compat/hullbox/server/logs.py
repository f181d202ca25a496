"""Writes a server process's log to standard error, as text or as JSON, with API keys removed."""

import json
import logging
import re
from datetime import UTC, datetime

from hullbox.config.settings import Settings
from hullbox.web.log_fields import request_log_fields

_API_KEY = re.compile(r"e2b_[0-9a-f]{40}")


def configure(settings: Settings, process_name: str) -> None:
    """Set up logging for this process. Each line of a JSON log carries `process_name`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(process_name) if settings.log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(capture=True)
    logging.getLogger("hullbox").setLevel(settings.log_level.upper())
    # This library warns of every malformed upload, which the client is told of anyway.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)


class _TextFormatter(logging.Formatter):
    """Formats a record for people, and appends the id of the request that is being served."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        line = _without_keys(super().format(record))
        request_fields = request_log_fields.get()
        return f"{line} [{request_fields['request_id']}]" if request_fields else line


class _JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object, with the fields of the request that is being served."""

    def __init__(self, process_name: str) -> None:
        super().__init__()
        self._process_name = process_name

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process_name,
            "message": record.getMessage(),
        }
        fields |= request_log_fields.get() or {}
        fields |= getattr(record, "log_fields", {})
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return _without_keys(json.dumps(fields))


def _without_keys(line: str) -> str:
    return _API_KEY.sub("(a key)", line)
