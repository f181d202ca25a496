"""An operation is a typed function. Its parameters `body` and `query`, its result and its docstring describe it."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, PlainSerializer, WithJsonSchema
from starlette.requests import Request

from hullbox.domain.sandbox import Idempotency
from hullbox.domain.team import ApiKey
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller
from hullbox.web.bodies import timestamp

Time = Annotated[datetime, PlainSerializer(timestamp), WithJsonSchema({"type": "string", "format": "date-time"})]
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class Body(BaseModel):
    """An unknown field is an error, since a misspelt `network` would leave a sandbox open."""

    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class Query(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)


class Access(Enum):
    TEAM = auto()
    ADMIN = auto()


@dataclass(frozen=True)
class Call:
    request: Request
    engine: Engine
    domain: str
    key: ApiKey
    caller: Caller

    @property
    def team_id(self) -> str:
        return self.caller.team_id

    @property
    def sandbox(self) -> tuple[str, str]:
        """The ids of the team and of the sandbox that the path names."""
        return self.team_id, self.path("id")

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def idempotency(self, body: Body) -> Idempotency | None:
        key = self.request.headers.get("idempotency-key")
        return None if key is None else Idempotency.of(key, body.model_dump(mode="json", exclude_defaults=True))


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    status: int
    access: Access
    headers: tuple[str, ...]
    takes: str | None
    """The media type of a body that is not JSON."""
    gives: str | Mapping[str, type[Reply]] | None
    """The media type of a reply that is not JSON, or a stream's events by their names."""
    hints: dict[str, Any]
    prefixes: tuple[str, ...]
    """Of query parameters whose names are the caller's."""

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""

    def model(self, name: str) -> type[BaseModel] | None:
        """Of `body`, `query` or `return`."""
        hint = self.hints.get(name)
        return hint if isinstance(hint, type) and issubclass(hint, BaseModel) else None


@dataclass
class Operations:
    tag: str
    all: list[Operation] = field(default_factory=list)

    def __call__(
        self,
        route: str,
        status: int = 200,
        access: Access = Access.TEAM,
        *,
        headers: tuple[str, ...] = (),
        prefixes: tuple[str, ...] = (),
        takes: str | None = None,
        gives: str | Mapping[str, type[Reply]] | None = None,
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            method, path = route.split()
            self.all.append(
                Operation(
                    method, path, handler, status, access, headers, takes, gives, get_type_hints(handler), prefixes
                )
            )
            return handler

        return register


def key_of(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return request.headers.get("x-api-key") or (token.strip() if scheme.lower() == "bearer" else None)
