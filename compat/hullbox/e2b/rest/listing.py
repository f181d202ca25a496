"""The queries of E2B's lists: their filters and their paging."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Protocol, TypeVar
from urllib.parse import unquote

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandbox import SANDBOX_ID, SandboxQuery
from hullbox.domain.template import Page
from hullbox.web import paging

MAX_PAGE = 100
MAX_FILTERS = 100
CommaSeparated = BeforeValidator(lambda text: text.split(","))


class Created(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def created_at(self) -> datetime: ...


CreatedT = TypeVar("CreatedT", bound=Created)


class Paged(BaseModel):
    """The engine is asked for one more than a page, to learn whether another page follows."""

    limit: Annotated[int, Field(ge=1)] = MAX_PAGE
    next_token: Annotated[str | None, Field(alias="nextToken")] = None

    @property
    def page_size(self) -> int:
        return min(self.limit, MAX_PAGE)

    def page(self, id_shape: re.Pattern[str]) -> Page:
        return Page(self.page_size + 1, parse_token(self.next_token, id_shape) if self.next_token else None)

    def cut(self, found: list[CreatedT]) -> tuple[list[CreatedT], dict[str, str]]:
        """The page, and the headers that lead to the next."""
        page = found[: self.page_size]
        return page, next_page(page[-1].created_at, page[-1].id) if len(found) > len(page) else {}


class ListQuery(Paged):
    state: Annotated[set[Literal["running", "paused"]], CommaSeparated] = {"running", "paused"}
    order: Literal["asc", "desc"] = "desc"
    template: str | None = None
    started_after: Annotated[
        AwareDatetime | None,
        Field(alias="startedAfter", ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC)),
    ] = None
    metadata: str = ""

    def for_engine(self) -> SandboxQuery:
        return SandboxQuery(
            limit=self.page_size + 1,
            metadata=parse_metadata(self.metadata),
            template=self.template,
            owner_paused=None if len(self.state) > 1 else "paused" in self.state,
            started_since=self.started_after,
            oldest_first=self.order == "asc",
            after=parse_token(self.next_token, SANDBOX_ID) if self.next_token else None,
        )


class SnapshotListQuery(Paged):
    sandbox_id: Annotated[str | None, Field(alias="sandboxID")] = None
    name: str | None = None


def parse_metadata(text: str) -> dict[str, str]:
    """Clients percent-encode each key and value twice, inside a query string of their own."""
    pairs = [pair.partition("=") for pair in text.split("&") if pair]
    if len(pairs) > MAX_FILTERS or not all(equals for _, equals, _ in pairs):
        raise InvalidError(f"metadata: expected at most {MAX_FILTERS} pairs, as key=value&key=value")
    return {_unquote_twice(key): _unquote_twice(value) for key, _, value in pairs}


def _unquote_twice(text: str) -> str:
    return unquote(unquote(text))


def next_page(moment: datetime, last_id: str) -> dict[str, str]:
    return {"X-Next-Token": paging.token(moment, last_id)}


def parse_token(token: str, id_shape: re.Pattern[str]) -> tuple[datetime, str]:
    return paging.parse_token(token, id_shape, "nextToken")
