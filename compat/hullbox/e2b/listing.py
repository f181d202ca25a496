"""The query of E2B's sandbox list: its filters and its paging."""

import base64
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError
from starlette.datastructures import QueryParams

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandbox import SANDBOX_ID, Sandbox, SandboxQuery
from hullbox.web.bodies import describe

MAX_PAGE = 100
MAX_FILTERS = 100
CommaSeparated = BeforeValidator(lambda text: text.split(","))

ModelT = TypeVar("ModelT", bound=BaseModel)


def read_query(parameters: QueryParams, model: type[ModelT]) -> ModelT:
    """An empty value is an absent one, and a repeated name is a comma-joined list."""
    joined = {name: ",".join(parameters.getlist(name)) for name in parameters}
    try:
        return model.model_validate({name: value for name, value in joined.items() if value})
    except ValidationError as error:
        raise InvalidError(describe(error, "The query")) from None


class ListQuery(BaseModel):
    state: Annotated[set[Literal["running", "paused"]], CommaSeparated] = {"running", "paused"}
    order: Literal["asc", "desc"] = "desc"
    template: str | None = None
    started_after: Annotated[
        AwareDatetime | None,
        Field(alias="startedAfter", ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC)),
    ] = None
    metadata: str = ""
    limit: Annotated[int, Field(ge=1)] = MAX_PAGE
    next_token: Annotated[str | None, Field(alias="nextToken")] = None

    @property
    def page_size(self) -> int:
        return min(self.limit, MAX_PAGE)

    def for_engine(self) -> SandboxQuery:
        """Asks for one more than a page, to learn whether another page follows."""
        return SandboxQuery(
            limit=self.page_size + 1,
            metadata=parse_metadata(self.metadata),
            template=self.template,
            started_since=self.started_after,
            oldest_first=self.order == "asc",
            after=_parse_token(self.next_token) if self.next_token else None,
        )


def parse_metadata(text: str) -> dict[str, str]:
    """Clients percent-encode each key and value twice, inside a query string of their own."""
    pairs = [pair.partition("=") for pair in text.split("&") if pair]
    if len(pairs) > MAX_FILTERS or not all(equals for _, equals, _ in pairs):
        raise InvalidError(f"metadata: expected at most {MAX_FILTERS} pairs, as key=value&key=value")
    return {_unquote_twice(key): _unquote_twice(value) for key, _, value in pairs}


def _unquote_twice(text: str) -> str:
    return unquote(unquote(text))


def next_token(last: Sandbox) -> str:
    return base64.urlsafe_b64encode(f"{last.started_at.isoformat()} {last.id}".encode()).decode()


def _parse_token(token: str) -> tuple[datetime, str]:
    try:
        moment, sandbox_id = base64.urlsafe_b64decode(token).decode().split(" ")
        started_at = datetime.fromisoformat(moment)
        if not SANDBOX_ID.fullmatch(sandbox_id) or not moment.endswith("+00:00"):
            raise ValueError
    except ValueError:
        raise InvalidError("nextToken: not a token that this server gave out") from None
    return started_at, sandbox_id
