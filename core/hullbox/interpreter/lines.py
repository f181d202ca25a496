"""Converts Jupyter's messages to the JSON lines that E2B's clients read. It does no I/O."""

import json
from datetime import UTC, datetime
from typing import Any

Line = dict[str, Any]
# The Python kernel sends these formats as JSON text, and they go into the line as they are.
DATA_TYPE = "hullbox/data"
JSON_TYPE = "hullbox/json"
CHART_TYPE = "hullbox/chart"
OMITTED_TYPE = "hullbox/omitted"
"""This format says why a result lacks one of those above. Clients find it in `extra`."""
_FIELD_OF_JSON_TEXT = {DATA_TYPE: "data", JSON_TYPE: "json", CHART_TYPE: "chart"}
_FIELD_OF_TYPE = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


class _JsonText(str):
    """Marks a value that is already encoded as JSON."""


def encode(line: Line) -> str:
    """Return the line as a JSON object with a newline."""
    fields = (
        f'"{name}": {value if isinstance(value, _JsonText) else json.dumps(value)}' for name, value in line.items()
    )
    return "{" + ", ".join(fields) + "}\n"


def line_of(message: dict[str, Any]) -> Line | None:
    """Return the line for a kernel's message, or None if clients have no use for it."""
    content = message["content"]
    match message["msg_type"]:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": datetime.now(UTC).isoformat()}
        case "error":
            return error_line(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        case "execute_result" | "display_data" | "update_display_data" as kind:
            return {"type": "result", "is_main_result": kind == "execute_result"} | _formats(content["data"])
    return None


def error_line(name: str, value: str, traceback: str = "") -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _formats(bundle: dict[str, Any]) -> Line:
    """Return a result's fields, from Jupyter's bundle of values by MIME type."""
    fields = {field: bundle[mime_type] for mime_type, field in _FIELD_OF_TYPE.items() if mime_type in bundle}
    if isinstance(fields.get("text"), str):
        fields["text"] = _without_quotes(fields["text"])
    for mime_type, field in _FIELD_OF_JSON_TEXT.items():
        if mime_type in bundle:
            fields[field] = _JsonText(bundle[mime_type])
    known_types = _FIELD_OF_TYPE | _FIELD_OF_JSON_TEXT
    extra = {mime_type: value for mime_type, value in bundle.items() if mime_type not in known_types}
    if extra:
        fields["extra"] = extra
    return fields


def _without_quotes(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text
