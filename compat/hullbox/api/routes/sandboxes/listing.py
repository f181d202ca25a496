"""Serves the list of a team's sandboxes, with its filters, its search and its orders."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import ConfigDict, Field

from hullbox.api.base_models import PageQuery, Reply
from hullbox.api.dependencies import CallerDep, DomainDep, EngineDep, KeyDep
from hullbox.api.request_checks import ApiRoute
from hullbox.api.routes.sandboxes.models import LiveState, Sandbox
from hullbox.domain.access import withholding
from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, ListPosition, SandboxQuery, SandboxSort
from hullbox.web import paging

router = APIRouter(tags=["Sandboxes"], route_class=ApiRoute)

_METADATA_PREFIX = "metadata."
_MAX_METADATA_FILTERS = 100
_MAX_SEARCH_WORDS = 20
# A token of the default sort has only a time and an id. Any other has the sort and the sorted value before the id.
_TOKEN_VALUES = {SandboxSort.CREATED: "", SandboxSort.MEMORY: "[0-9]{1,9}"}
_TOKEN_TEXT = "[!-~]{1,1024}"


class SandboxFilter(PageQuery):
    """Selects and sorts sandboxes. It also takes any number of `metadata.KEY=VALUE` parameters."""

    model_config = ConfigDict(extra="allow")
    extra_prefixes = (_METADATA_PREFIX,)

    state: LiveState | None = None
    template: str | None = None
    search: Annotated[str, Field(max_length=1000)] = ""
    """Each word must be part of the id, the name, the template's name or a metadata `key=value`, in any case."""
    sort: SandboxSort = SandboxSort.STARTED
    order: Literal["desc", "asc"] = "desc"

    def metadata_filters(self) -> dict[str, str]:
        parameters = self.model_extra or {}
        if len(parameters) > _MAX_METADATA_FILTERS:
            raise InvalidError(f"A query may filter by {_MAX_METADATA_FILTERS} metadata entries")
        return {name.removeprefix(_METADATA_PREFIX): value for name, value in parameters.items()}

    def words(self) -> tuple[str, ...]:
        words = tuple(self.search.split())
        if len(words) > _MAX_SEARCH_WORDS:
            raise InvalidError(f"search: may have {_MAX_SEARCH_WORDS} words at most")
        return words

    def token_for(self, position: ListPosition) -> str:
        """Return the `next` of a page that ends at this position."""
        last_time, last_id = position[-2:]
        if self.sort == SandboxSort.STARTED:
            return paging.make_token(last_time, last_id)
        value = position[0] if len(position) == 3 else ""
        return paging.make_token(last_time, f"{self.sort}:{value}:{last_id}")

    def last_position(self) -> ListPosition | None:
        """Return the position that `after` stands for. A token of another sort is refused."""
        if self.sort == SandboxSort.STARTED or not self.after:
            return self.position(SANDBOX_ID)
        pattern = re.compile(f"{self.sort}:{_TOKEN_VALUES.get(self.sort, _TOKEN_TEXT)}:{SANDBOX_ID.pattern}")
        last_time, rest = paging.parse_token(self.after, pattern, "after")
        value, _, last_id = rest.removeprefix(f"{self.sort}:").rpartition(":")
        if self.sort == SandboxSort.CREATED:
            return last_time, last_id
        return int(value) if self.sort == SandboxSort.MEMORY else value, last_time, last_id


class SandboxPage(Reply):
    """Lists one page of sandboxes."""

    sandboxes: list[Sandbox]
    next: str | None


@router.get("/v1/sandboxes")
async def list_sandboxes(
    query: Annotated[SandboxFilter, Query()], engine: EngineDep, caller: CallerDep, key: KeyDep, domain: DomainDep
) -> SandboxPage:
    """List the team's sandboxes, by default the last started first. Each `metadata.KEY=VALUE` in the query filters."""
    sandbox_query = SandboxQuery(
        limit=query.limit + 1,  # The extra sandbox shows whether another page follows.
        metadata=query.metadata_filters(),
        template=query.template,
        state=State(query.state) if query.state else None,
        words=query.words(),
        sort=query.sort,
        ascending=query.order == "asc",
        after=query.last_position(),
        scope=key.scope,
    )
    sandboxes = await engine.sandboxes.find(caller.team_id, sandbox_query)
    page = sandboxes[: query.limit]
    if key.is_viewer:
        page = [withholding.sandbox_for_viewer(sandbox) for sandbox in page]
    return SandboxPage(
        sandboxes=[Sandbox.from_domain(sandbox, engine, domain) for sandbox in page],
        next=query.token_for(query.sort.position_of(page[-1])) if len(sandboxes) > len(page) else None,
    )
