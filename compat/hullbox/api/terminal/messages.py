"""Defines the text messages on a terminal's WebSocket. Input is not among them, since it goes as binary messages."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from hullbox.api.base_models import Reply, RequestBody
from hullbox.api.routes.sandboxes.commands import Terminal
from hullbox.domain.errors import InvalidError
from hullbox.web.bodies import describe_problem


class TerminalAttached(Reply):
    """Tells the client that it may send input."""

    connection: str
    """To go on after a drop, pass this as `replaces`."""
    previous_written_bytes: int | None
    """The terminal took this much input from the replaced connection, and will take no more. Null means unknown."""


class TerminalWritten(Reply):
    """Confirms input."""

    bytes: int
    """The terminal has taken this much of the connection's input in all."""


class Resize(Terminal):
    """Sets the terminal's size."""

    type: Literal["resize"]


class Acknowledge(RequestBody):
    """Says how many bytes of output the client has processed on this connection in all."""

    type: Literal["ack"]
    bytes: Annotated[int, Field(ge=0)]


_CLIENT_MESSAGE: TypeAdapter[Resize | Acknowledge] = TypeAdapter(
    Annotated[Resize | Acknowledge, Field(discriminator="type")]
)


def parse_client_message(text: str) -> Resize | Acknowledge:
    try:
        return _CLIENT_MESSAGE.validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidError(describe_problem(problem["loc"][1:], problem["msg"], "A text message")) from None
