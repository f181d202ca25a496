"""Adds to the OpenAPI document what FastAPI cannot infer from the routes' signatures."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from fastapi.routing import iter_route_contexts
from starlette.responses import Response
from starlette.routing import BaseRoute

from hullbox.api.base_models import Reply
from hullbox.api.errors import Error
from hullbox.api.request_checks import ApiRoute
from hullbox.web.rights.checks import right_of
from hullbox.web.rights.kinds import ADMIN, KeyRight, Reach

Json = dict[str, Any]
Responses = dict[int | str, Json]

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_EVENT_STREAM = "text/event-stream"
_EVENTS_AS_WEBSOCKET = {
    "description": "The request asked for a WebSocket. Each text message is a JSON object with the `id`, the `event` "
    "and the `data` of one event. The events `position` and `ping` have no data."
}
_SECURITY_SCHEMES = {
    "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    "bearer": {"type": "http", "scheme": "bearer"},
}
_TEAM_HEADER = {
    "name": "Hullbox-Team",
    "in": "header",
    "description": "With an admin key, this names the team to act as.",
    "schema": {"type": "string"},
}


def _reference(model: type[Reply]) -> Json:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


# `Error` gets into the document as a part of other replies. Naming it as a `model` here would slow the start.
_FAILURE = {"description": "Failure", "content": {"application/json": {"schema": _reference(Error)}}}
ERROR_RESPONSES: Responses = {"4XX": _FAILURE, "5XX": _FAILURE}


def binary_request(media_type: str) -> Json:
    """Return the `openapi_extra` of a route that reads its body as bytes."""
    return {"requestBody": {"content": {media_type: _BYTES}}}


def binary_response(media_type: str) -> Responses:
    """Return the `responses` of a route that answers with bytes."""
    return {200: {"content": {media_type: _BYTES}}}


def event_stream_response(events: Mapping[str, type[Reply]]) -> Responses:
    """Return the `responses` of a route that streams events. `events` gives each event's data by the event's name."""
    references = {name: _reference(model) for name, model in events.items()}
    content = {_EVENT_STREAM: {"schema": {"type": "string"}, "x-events": references}}
    # The union makes FastAPI put the events' schemas into the document.
    return {200: {"model": reduce(operator.or_, events.values()), "content": content}, 101: _EVENTS_AS_WEBSOCKET}


def websocket_response(description: str, events: Mapping[str, type[Reply]]) -> Responses:
    """Return the `responses` of a route that is only a WebSocket, on which it sends these events."""
    schemas = {name: model.model_json_schema(mode="serialization") for name, model in events.items()}
    return {101: {"description": description, "x-events": schemas}}


def complete(document: Json, routes: Sequence[BaseRoute]) -> None:
    """Change FastAPI's document, in place, to describe what `ApiRoute` does for every route."""
    document["security"] = [{name: []} for name in _SECURITY_SCHEMES]
    document["components"]["securitySchemes"] = _SECURITY_SCHEMES
    for context in iter_route_contexts(routes):
        route = context.original_route
        if isinstance(route, ApiRoute) and route.include_in_schema:
            for method in route.methods or ():
                _complete_operation(document["paths"][route.path_format][method.lower()], route, method)


def _complete_operation(operation: Json, route: ApiRoute, method: str) -> None:
    docstring = " ".join(route.description.split())
    summary, _, description = docstring.partition(". ")
    right = right_of(method, route.path_format)
    if isinstance(right, KeyRight):
        operation["x-role"] = right.role.value
        operation["x-limited-keys"] = right.reach != Reach.TEAM
    if right == ADMIN:
        description += " Only an admin key may do this."
    operation["summary"] = summary.removesuffix(".")
    operation["description"] = description.strip()
    operation["x-admin"] = right == ADMIN
    operation.setdefault("parameters", []).append(_TEAM_HEADER)

    if route.body_model:
        # An empty body counts as `{}`, so a body is needed only if one of its fields is.
        fields = route.body_model.model_fields.values()
        operation["requestBody"]["required"] = any(field.is_required() for field in fields)

    if route.response_class is Response:
        return  # FastAPI has added no media type to those that the route names.

    content = operation["responses"].get("200", {}).get("content", {})
    has_json_model = "$ref" in content.get("application/json", {}).get("schema", {}) and _EVENT_STREAM not in content
    if content.keys() - {"application/json"} and not has_json_model:
        content.pop("application/json", None)  # FastAPI lists JSON beside any other media type.
