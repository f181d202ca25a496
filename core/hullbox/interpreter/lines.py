"""Jupyter's messages as the lines that E2B's clients read. Free of I/O."""

import json
from datetime import UTC, datetime
from typing import Any

Line = dict[str, Any]
DATA_TYPE, JSON_TYPE, CHART_TYPE = "hullbox/data", "hullbox/json", "hullbox/chart"
"""Our Python kernel sends these as JSON text, and they go into the line as they are."""
OMITTED_TYPE = "hullbox/omitted"
"""Says why a result lacks one of those formats. Clients find it in `extra`."""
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
    """A value that is already encoded."""


def encode(line: Line) -> str:
    fields = (
        f'"{name}": {value if isinstance(value, _JsonText) else json.dumps(value)}' for name, value in line.items()
    )
    return "{" + ", ".join(fields) + "}\n"


def line_of(message: dict[str, Any]) -> Line | None:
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
    found = {field: bundle[kind] for kind, field in _FIELD_OF_TYPE.items() if kind in bundle}
    if isinstance(text := found.get("text"), str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        found["text"] = text[1:-1]
    found |= {field: _JsonText(bundle[kind]) for kind, field in _FIELD_OF_JSON_TEXT.items() if kind in bundle}
    extra = {kind: value for kind, value in bundle.items() if kind not in _FIELD_OF_TYPE | _FIELD_OF_JSON_TEXT}
    return found | ({"extra": extra} if extra else {})
