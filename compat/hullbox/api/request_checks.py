"""Defines the route class of every router in the native API, which checks a request before FastAPI handles it.

FastAPI by itself reads a whole body before it runs any dependency, so it would take one from a caller who has no key.
It also ignores unknown query parameters, and validates a body as Python objects, which a strict model would refuse
wherever JSON has no type of its own, as for an enum or a time. `ApiRoute` therefore does these steps first, in order:

1. It checks the API key, and that it has the right which `hullbox.web.rights` gives the route.
2. It refuses unknown query parameters.
3. It reads and validates the JSON body, if the route takes one.
"""

import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders, QueryParams

from hullbox.api.base_models import QueryParameters, RequestBody
from hullbox.domain.errors import ForbiddenError, InvalidError
from hullbox.domain.team import ApiKey
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller
from hullbox.web.bodies import flatten_query, read_json
from hullbox.web.rights.checks import authorise, key_of
from hullbox.web.serving import request_tracking

_KEY_AS_SUBPROTOCOL = re.compile(r"(?:^|[ ,])hullbox\.key\.([^ ,]+)")
_TEAM_AS_SUBPROTOCOL = re.compile(r"(?:^|[ ,])hullbox\.team\.([^ ,]+)")


class ApiRequest(Request):
    """Carries a request that has passed `ApiRoute`'s checks, and gives FastAPI the checked query and body."""

    def __init__(
        self, request: Request, key: ApiKey, caller: Caller, query: QueryParams, body: RequestBody | None
    ) -> None:
        super().__init__(request.scope, request.receive)
        self.engine: Engine = request.app.state.engine
        self.key = key
        self.caller = caller
        self._checked_query = query
        self._checked_body = body
        if body is not None:
            # FastAPI calls `json` only for this type, and `curl -d` sends another.
            MutableHeaders(scope=self.scope)["content-type"] = "application/json"

    @property
    def query_params(self) -> QueryParams:
        return self._checked_query

    async def body(self) -> bytes:
        if self._checked_body is None:
            return await super().body()
        return b"{}"  # FastAPI only looks at whether this is empty, and then calls `json`.

    async def json(self) -> Any:
        if self._checked_body is None:
            return await super().json()
        return self._checked_body


def secret_of(request: Request) -> str | None:
    """Return what the request has sent as X-API-Key or as a bearer token.

    A browser cannot set a WebSocket's headers, so the key may also be one of the subprotocols that it offers.
    """
    secret = request.headers.get("x-api-key")
    if not secret and (offered := _KEY_AS_SUBPROTOCOL.search(request.headers.get("sec-websocket-protocol", ""))):
        secret = offered[1]
    if not secret:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        secret = token.strip() if scheme.lower() == "bearer" else None
    return secret


def _team_named_by(request: Request) -> str | None:
    """Return the team that the request asks to act as, in the header Hullbox-Team or else as a subprotocol."""
    offered = _TEAM_AS_SUBPROTOCOL.search(request.headers.get("sec-websocket-protocol", ""))
    return request.headers.get("hullbox-team") or (offered[1] if offered else None)


async def identify(request: Request) -> ApiKey:
    """Return the key that the request has sent. Raise if it is not valid now."""
    engine: Engine = request.app.state.engine
    return await engine.teams.identify(secret_of(request))


async def check_key_again(request: Request) -> None:
    """Raise if a request that is still being answered has lost its key, or any of the rights that it began with."""
    key = await identify(request)
    if not key.has_rights_of(key_of(request)):
        raise ForbiddenError("The API key's role or limits have changed. Send the request again.")


class ApiRoute(APIRoute):
    """Authenticates a request and checks its query and body, and then lets FastAPI call the route's function."""

    @property
    def body_model(self) -> type[RequestBody] | None:
        if self.body_field is None:
            return None
        model = self.body_field.field_info.annotation
        if not (isinstance(model, type) and issubclass(model, RequestBody)):
            raise TypeError(f"The body of the route {self.name} must be one parameter, whose type is a RequestBody")
        return model

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        fastapi_handler = super().get_route_handler()
        body_model = self.body_model
        known_query = _KnownQuery()
        known_query.add_parameters_of(self.dependant)

        async def handle(request: Request) -> Response:
            key = await identify(request)
            request_tracking.log_caller(key, request.path_params.get("id", ""))
            engine: Engine = request.app.state.engine
            await authorise(engine, request, self.path_format, key, takes_names=True)
            caller = await engine.teams.caller(key, _team_named_by(request))
            query = known_query.check(request.query_params)
            body = await read_json(request, body_model) if body_model else None
            response = await fastapi_handler(ApiRequest(request, key, caller, query, body))
            if response.status_code == 204:
                del response.headers["content-type"]  # FastAPI labels even an empty reply as JSON.
            return response

        return handle


@dataclass
class _KnownQuery:
    """Lists the query parameters that a route takes."""

    names: list[str] = field(default_factory=list)
    prefixes: tuple[str, ...] = ()
    repeatable: tuple[str, ...] = ()

    def add_parameters_of(self, dependant: Dependant) -> None:
        """Add the parameters of a route's function, and of all its dependencies."""
        for parameter in dependant.query_params:
            model = parameter.field_info.annotation
            if isinstance(model, type) and issubclass(model, QueryParameters):
                self.names.extend(model.model_fields)
                self.prefixes += model.extra_prefixes
                self.repeatable += model.repeatable
            else:
                self.names.append(parameter.alias)
        for dependency in dependant.dependencies:
            self.add_parameters_of(dependency)

    def check(self, query: QueryParams) -> QueryParams:
        """Refuse unknown parameters, since a misspelt filter would list everything. Join the values of the others."""
        if not query:
            return query
        values = flatten_query(query)
        for name in query:
            if name.startswith(self.prefixes):
                values[name] = query[name]  # The last value counts here, even if it is empty.
            elif name not in self.names:
                known_names = ", ".join(self.names) or "none"
                raise InvalidError(f"{name[:100]}: not a query parameter here. There are: {known_names}.")
        single = [(name, value) for name, value in values.items() if name not in self.repeatable]
        repeated = [(name, value) for name, value in query.multi_items() if name in self.repeatable and value]
        return QueryParams([*single, *repeated])
