"""Defines the base classes of the native API's request bodies, queries and replies."""

import re
from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from hullbox.domain.sandboxes.sandbox import Idempotency
from hullbox.web import paging
from hullbox.web.timestamps import timestamp

Time = Annotated[datetime, PlainSerializer(timestamp), WithJsonSchema({"type": "string", "format": "date-time"})]


class RequestBody(BaseModel):
    """Validates a JSON body. An unknown field is an error, since a misspelt `network` would leave a sandbox open."""

    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)

    def idempotency(self, key: str | None) -> Idempotency | None:
        """Tie the request's Idempotency-Key, if it has one, to the content of this body."""
        if key is None:
            return None
        return Idempotency.of(key, self.model_dump(mode="json", exclude_defaults=True))


class QueryParameters(BaseModel):
    """Validates a query. A route takes one as `query: Annotated[TheModel, Query()]`."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    extra_prefixes: ClassVar[tuple[str, ...]] = ()
    """A parameter that is not a field is refused, unless its name begins with one of these."""
    repeatable: ClassVar[tuple[str, ...]] = ()
    """These fields are lists, which get an item each time that the parameter is given."""


class PageQuery(QueryParameters):
    """Selects one page of a list."""

    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    after: str | None = None
    """Give the `next` of the previous page to get the page that follows it."""

    def position(self, id_pattern: re.Pattern[str]) -> tuple[datetime, str] | None:
        """Return the time and the id of the previous page's last item."""
        return paging.parse_token(self.after, id_pattern, "after") if self.after else None


class Reply(BaseModel):
    """Describes a JSON reply, or the data of a server-sent event."""

    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)
