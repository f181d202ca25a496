"""The OpenAPI document."""

import re
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from hullbox.api.errors import Error
from hullbox.api.operations import Access, Operation, Operations

Json = dict[str, Any]
Mode = Literal["validation", "serialization"]
_TEXT, _BYTES = {"type": "string"}, {"schema": {"type": "string", "format": "binary"}}
_HEADERS = {
    "Hullbox-Team": "With an admin key, the team to act as.",
    "Idempotency-Key": "Repeating a request with the same one repeats its reply, and not its effect.",
    "Last-Event-ID": "Go on after this event.",
}


def document(groups: Sequence[Operations]) -> Json:
    models: list[tuple[type[BaseModel], Mode]] = [(Error, "serialization")]
    for operation in (operation for group in groups for operation in group.all):
        events = operation.gives.values() if isinstance(operation.gives, dict) else ()
        models += [(model, "serialization") for model in (operation.model("return"), *events) if model]
        models += [(body, "validation")] if (body := operation.model("body")) else []
    references, schemas = models_json_schema(list(dict.fromkeys(models)), ref_template="#/components/schemas/{model}")
    paths: Json = {}
    for group in groups:
        for operation in group.all:
            described = _operation(operation, lambda model, mode: references[model, mode]) | {"tags": [group.tag]}
            paths.setdefault(operation.path, {})[operation.method.lower()] = described
    keys = {
        "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Hullbox", "version": version("hullbox")},
        "security": [{name: []} for name in keys],
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": keys},
    }


def _operation(operation: Operation, refer: Callable[[type[BaseModel], Mode], Json]) -> Json:
    success: Json = {"description": "Success"}
    if reply := operation.model("return"):
        success["content"] = {"application/json": {"schema": refer(reply, "serialization")}}
    elif isinstance(operation.gives, str):
        success["content"] = {operation.gives: _BYTES}
    elif operation.gives:
        events = {name: refer(model, "serialization") for name, model in operation.gives.items()}
        success["content"] = {"text/event-stream": {"schema": _TEXT, "x-events": events}}
    failure = {"description": "Failure", "content": {"application/json": {"schema": refer(Error, "serialization")}}}
    summary, _, rest = operation.description.partition(". ")
    admin = "Only for an admin key." if operation.access == Access.ADMIN else ""
    described: Json = {
        "operationId": operation.handler.__name__,
        "summary": summary.removesuffix("."),
        "description": " ".join(f"{rest} {admin}".split()),
        "parameters": _parameters(operation),
        "responses": {str(operation.status): success, "4XX": failure, "5XX": failure},
        "x-admin": bool(admin),
    }
    if "exit" in (operation.gives or ()):
        described["responses"]["204"] = {"description": "The client has had the last event"}
    if body := operation.model("body"):
        is_needed = any(field.is_required() for field in body.model_fields.values())
        content = {"application/json": {"schema": refer(body, "validation")}}
        return described | {"requestBody": {"required": is_needed, "content": content}}
    return described | ({"requestBody": {"content": {operation.takes: _BYTES}}} if operation.takes else {})


def _parameters(operation: Operation) -> list[Json]:
    found: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    if query := operation.model("query"):
        schema = query.model_json_schema(ref_template="#/components/schemas/{model}")
        for name, own in schema["properties"].items():
            found.append({"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": own})
    headers = ("Hullbox-Team", *operation.headers)
    return found + [{"name": name, "in": "header", "description": _HEADERS[name], "schema": _TEXT} for name in headers]
