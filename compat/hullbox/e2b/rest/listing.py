"""Defines the queries of E2B's lists, with their filters and their paging."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Protocol, TypeVar
from urllib.parse import unquote

from pydantic import AwareDatetime, BaseModel, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, SandboxQuery
from hullbox.domain.templates.template import Page
from hullbox.e2b.rest.models import CommaSeparated
from hullbox.web import paging

MAX_PAGE_SIZE = 100
MAX_METADATA_FILTERS = 100
MAX_UNPAGED = 10_000
"""The first generation of E2B's lists has no paging, and gives at most this many items."""


class Pageable(Protocol):
    """Describes an item of a list that is ordered by creation time and id."""

    @property
    def id(self) -> str: ...

    @property
    def created_at(self) -> datetime: ...


ItemT = TypeVar("ItemT", bound=Pageable)


class PageQuery(BaseModel):
    """Selects one page of a list. The engine is asked for one item more, to learn whether another page follows."""

    limit: Annotated[int, Field(ge=1)] = MAX_PAGE_SIZE
    next_token: Annotated[str | None, Field(alias="nextToken")] = None

    @property
    def page_size(self) -> int:
        return min(self.limit, MAX_PAGE_SIZE)

    def position(self, id_pattern: re.Pattern[str]) -> tuple[datetime, str] | None:
        """Return the time and the id of the previous page's last item."""
        return paging.parse_token(self.next_token, id_pattern, "nextToken") if self.next_token else None

    def to_page(self, id_pattern: re.Pattern[str]) -> Page:
        return Page(self.page_size + 1, self.position(id_pattern))

    def cut_page(self, items: list[ItemT]) -> tuple[list[ItemT], dict[str, str]]:
        """Return the items that belong on this page, and the headers that lead to the next page."""
        page = items[: self.page_size]
        headers = next_page_headers(page[-1].created_at, page[-1].id) if len(items) > len(page) else {}
        return page, headers


class SandboxListQuery(PageQuery):
    """Selects and orders sandboxes."""

    state: Annotated[set[Literal["running", "paused"]], CommaSeparated] = {"running", "paused"}
    order: Literal["asc", "desc"] = "desc"
    template: str | None = None
    started_after: Annotated[
        AwareDatetime | None,
        Field(alias="startedAfter", ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC)),
    ] = None
    metadata: str = ""

    def to_sandbox_query(self) -> SandboxQuery:
        wants_both_states = len(self.state) > 1
        return SandboxQuery(
            limit=self.page_size + 1,
            metadata=parse_metadata(self.metadata),
            template=self.template,
            owner_paused=None if wants_both_states else "paused" in self.state,
            started_since=self.started_after,
            ascending=self.order == "asc",
            after=self.position(SANDBOX_ID),
        )


def parse_metadata(text: str) -> dict[str, str]:
    """Parse a filter on metadata. Clients percent-encode each key and value twice, in a query string of their own."""
    pairs = [pair.partition("=") for pair in text.split("&") if pair]
    if len(pairs) > MAX_METADATA_FILTERS or not all(equals_sign for _, equals_sign, _ in pairs):
        raise InvalidError(f"metadata: expected at most {MAX_METADATA_FILTERS} pairs, as key=value&key=value")
    return {_unquote_twice(key): _unquote_twice(value) for key, _, value in pairs}


def _unquote_twice(text: str) -> str:
    return unquote(unquote(text))


def next_page_headers(last_time: datetime, last_id: str) -> dict[str, str]:
    return {"X-Next-Token": paging.make_token(last_time, last_id)}
