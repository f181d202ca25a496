"""Serves teams, their quotas and their API keys."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query
from pydantic import AwareDatetime, Field

from hullbox.api.base_models import QueryParameters, Reply, RequestBody, Time
from hullbox.api.dependencies import CallerDep, EngineDep
from hullbox.api.request_checks import ApiRequest, ApiRoute
from hullbox.domain import team as domain
from hullbox.domain.access.rights import MAX_TEMPLATES_PER_KEY, KeyLimits, Role
from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.timeline.entries import MAX_RETENTION_DAYS, MAX_SIZE_MIB, TimelineLevel
from hullbox.engine.actions.notes import note
from hullbox.engine.engine import Engine

router = APIRouter(tags=["Teams and keys"], route_class=ApiRoute)

NameOrId = Annotated[str, Path(alias="team")]
Limit = Annotated[int | None, Field(ge=0, lt=2**53)]
Expiry = Annotated[AwareDatetime | None, Field(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC))]
TemplateName = Annotated[str, Field(max_length=1024)]
KeyStatus = Literal["active", "expired", "revoked"]
KeyName = Annotated[str, Field(max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$")]


class Quota(RequestBody):
    """Limits what a team may have. Null means no limit."""

    sandboxes: Limit = None
    running_sandboxes: Limit = None
    vcpus: Limit = None
    memory_mib: Limit = None
    templates: Limit = None
    volumes: Limit = None
    checkpoints: Limit = None


class TeamTimeline(RequestBody):
    """Says what the timelines of a team's sandboxes record, and how much of them is kept."""

    level: TimelineLevel = TimelineLevel.FULL
    retention_days: Annotated[int | None, Field(ge=1, le=MAX_RETENTION_DAYS)] = None
    """Null means the server's setting."""
    max_mib: Annotated[int | None, Field(ge=1, le=MAX_SIZE_MIB)] = None
    """This limits all of the team's timelines together. Null means the server's setting."""


class Team(Reply):
    """Describes a team, with its quota and how much of that it uses."""

    id: str
    name: str
    quota: Quota
    usage: domain.Usage
    timeline: TeamTimeline
    private_ports: bool
    created_at: Time


async def _describe_team(engine: Engine, team: domain.Team) -> Team:
    fields: dict[str, Any] = vars(team) | {"timeline": TeamTimeline(**vars(team.timeline))}
    return Team(**fields, usage=await engine.teams.usage(team.id))


class Key(Reply):
    """Describes an API key, without its secret."""

    id: str
    team: str
    name: str
    hint: str
    """These are the last four characters of the secret."""
    role: Role
    admin: bool
    """This says whether the role is `admin`."""
    templates: list[str] | None
    """The key is limited to the templates with these ids, and to their sandboxes. Null means every template."""
    own_sandboxes: bool
    """If this is true, the key is limited to the sandboxes that it has created or forked."""
    status: KeyStatus
    created_at: Time
    expires_at: Time | None
    revoked_at: Time | None

    @classmethod
    def from_domain(cls, key: domain.ApiKey) -> "Key":
        template_ids = key.limits.template_ids
        return cls(
            **vars(key),
            team=key.team_name,
            admin=key.is_admin,
            templates=None if template_ids is None else list(template_ids),
            own_sandboxes=key.limits.own_sandboxes,
            status=_key_status(key),
        )


def _key_status(key: domain.ApiKey) -> KeyStatus:
    if key.revoked_at:
        return "revoked"
    if key.expires_at and key.expires_at <= datetime.now(UTC):
        return "expired"
    return "active"


class Me(Reply):
    """Describes the caller's key, and the team that the caller acts as."""

    key: Key
    team: Team


@router.get("/v1/me")
async def get_me(request: ApiRequest, engine: EngineDep, caller: CallerDep) -> Me:
    """Show the caller's key and team."""
    team = await engine.teams.get(caller.team_id)
    return Me(key=Key.from_domain(request.key), team=await _describe_team(engine, team))


class TeamChanges(RequestBody):
    """Holds the settings of a team that can be changed."""

    quota: Quota = Quota()
    timeline: TeamTimeline = TeamTimeline()
    private_ports: bool = False
    """If this is true, a new sandbox's ports are private unless its create asks for public ones."""


async def _amend_settings(engine: Engine, team: domain.Team, given: TeamChanges) -> domain.Team:
    if "private_ports" in given.model_fields_set:
        team = await engine.teams.set_private_ports(team, given.private_ports)
    changes = given.timeline.model_dump(exclude_unset=True)
    return await engine.timeline.amend_team(team, changes) if changes else team


class NewTeam(TeamChanges):
    """Describes a team to create."""

    name: str


class Teams(Reply):
    """Lists teams."""

    teams: list[Team]


@router.post("/v1/teams", status_code=201)
async def create_team(body: NewTeam, engine: EngineDep) -> Team:
    """Create a team."""
    team = await engine.teams.create(body.name, body.quota.model_dump(exclude_none=True))
    team = await _amend_settings(engine, team, body)
    return await _describe_team(engine, team)


@router.get("/v1/teams")
async def list_teams(engine: EngineDep) -> Teams:
    """List the teams."""
    return Teams(teams=[await _describe_team(engine, team) for team in await engine.teams.all()])


@router.get("/v1/teams/{team}")
async def get_team(name_or_id: NameOrId, engine: EngineDep) -> Team:
    """Show a team, by its name or id."""
    team = await engine.teams.get(name_or_id)
    return await _describe_team(engine, team)


@router.patch("/v1/teams/{team}")
async def change_team(name_or_id: NameOrId, body: TeamChanges, engine: EngineDep) -> Team:
    """Change a team's quota or settings. What is left out keeps its value, and a lower quota takes nothing away."""
    team = await engine.teams.get(name_or_id)
    team = await engine.teams.amend_quota(team, body.quota.model_dump(exclude_unset=True))
    team = await _amend_settings(engine, team, body)
    return await _describe_team(engine, team)


@router.delete("/v1/teams/{team}", status_code=204)
async def delete_team(name_or_id: NameOrId, engine: EngineDep) -> None:
    """Delete a team, with its keys, credentials and logs. It must have no sandbox, template or volume."""
    team = await engine.teams.get(name_or_id)
    note("team", id=team.id, name=team.name)
    await engine.teams.delete(team)


class KeyChanges(RequestBody):
    """Holds the settings of an API key that can be changed."""

    name: KeyName = ""
    expires_at: Expiry = None
    role: Role = Role.MEMBER
    templates: Annotated[list[TemplateName] | None, Field(min_length=1, max_length=MAX_TEMPLATES_PER_KEY)] = None
    """This limits the key to the templates with these names or ids, and to their sandboxes. Null lifts that limit."""
    own_sandboxes: bool = False
    """This limits the key to the sandboxes that it has created or forked."""

    async def limit_changes(self, engine: Engine, team_id: str) -> dict[str, Any]:
        """Return the fields of `KeyLimits` that the client has named."""
        changes = self.model_dump(exclude_unset=True, include={"own_sandboxes"})
        if self.templates:
            try:
                template_ids = [await engine.templates.id_of(team_id, name) for name in self.templates]
            except NotFoundError as error:
                raise InvalidError(f"templates: {error}") from None
            changes["template_ids"] = tuple(dict.fromkeys(template_ids))
        elif "templates" in self.model_fields_set:
            changes["template_ids"] = None
        return changes


class NewKey(KeyChanges):
    """Describes an API key to create."""

    team: str | None = None
    """Null means the caller's team."""
    admin: bool = False
    """True means the same as the role `admin`."""

    def chosen_role(self) -> Role:
        if "role" not in self.model_fields_set:
            return Role.ADMIN if self.admin else Role.MEMBER
        if "admin" in self.model_fields_set and self.admin != (self.role == Role.ADMIN):
            raise InvalidError(f"admin: {str(self.admin).lower()} contradicts the role {self.role}. Give only `role`.")
        return self.role


class KeyWithSecret(Key):
    """Describes an API key that has just been created."""

    key: str
    """This is the secret. It is never shown again."""


class KeyFilter(QueryParameters):
    """Selects the keys of one team."""

    team: str | None = None


class Keys(Reply):
    """Lists API keys."""

    keys: list[Key]


@router.post("/v1/keys", status_code=201)
async def create_key(body: NewKey, engine: EngineDep, caller: CallerDep) -> KeyWithSecret:
    """Create a key."""
    team = await engine.teams.get(body.team or caller.team_id)
    limits = KeyLimits(**await body.limit_changes(engine, team.id))
    key, secret = await engine.teams.create_key(
        team, body.name, body.expires_at, role=body.chosen_role(), limits=limits
    )
    return KeyWithSecret(**dict(Key.from_domain(key)), key=secret)


@router.get("/v1/keys")
async def list_keys(query: Annotated[KeyFilter, Query()], engine: EngineDep) -> Keys:
    """List the keys of all teams, or of one."""
    team = await engine.teams.get(query.team) if query.team else None
    keys = await engine.teams.keys(team.id if team else None)
    return Keys(keys=[Key.from_domain(key) for key in keys])


@router.patch("/v1/keys/{key_id}")
async def change_key(key_id: str, body: KeyChanges, engine: EngineDep) -> Key:
    """Change a key's name, expiry, role or limits. With an expiry of null, the key never expires."""
    changes = body.model_dump(exclude_unset=True, include={"name", "expires_at", "role"})
    key = await engine.teams.get_key(key_id)
    limit_changes = await body.limit_changes(engine, key.team_id)
    return Key.from_domain(await engine.teams.change_key(key_id, limit_changes, **changes))


@router.delete("/v1/keys/{key_id}")
async def revoke_key(key_id: str, engine: EngineDep) -> Key:
    """Revoke a key, for good. Its open event streams end."""
    return Key.from_domain(await engine.teams.revoke_key(key_id))
