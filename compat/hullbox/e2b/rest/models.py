"""Defines what the bodies, queries and replies of E2B's REST routes have in common."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict
from starlette.requests import Request
from starlette.responses import Response

from hullbox.domain.errors import InvalidError
from hullbox.domain.team import ApiKey

TeamHandler = Callable[[Request, str], Awaitable[Response]]
"""A handler takes the request and the id of the caller's team."""
Json = dict[str, Any]
CommaSeparated = BeforeValidator(lambda text: text.split(","))
"""This annotation makes a query parameter take a list, as in `state=running,paused`."""
LogLevel = Literal["debug", "info", "warn", "error"]
_LOG_LEVELS: tuple[str, ...] = get_args(LogLevel)


class RequestBody(BaseModel):
    """Validates a JSON body. Unknown fields are ignored, since newer clients may send more than this server knows."""

    model_config = ConfigDict(strict=True)


def refuse_unsupported(options: dict[str, object]) -> None:
    """Raise an error for the first of these options of E2B's that has a true value, which means that it is used."""
    for name, is_used in options.items():
        if is_used:
            raise InvalidError(f"This server does not support the option {name}")


def levels_from(lowest: LogLevel) -> tuple[str, ...]:
    """Return a log level and all those that are more severe."""
    return _LOG_LEVELS[_LOG_LEVELS.index(lowest) :]


def key_of(request: Request) -> ApiKey:
    """Return the API key with which the router has let the request in."""
    key: ApiKey = request.state.api_key
    return key
