"""Teams, their quotas and their keys."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from hullbox.api.operations import Access, Body, Call, Operations, Query, Reply, Time
from hullbox.domain import team as domain

api = Operations("Teams and keys")
Limit = Annotated[int | None, Field(ge=0, lt=2**53)]
Expiry = Annotated[AwareDatetime | None, Field(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC))]
Status = Literal["active", "expired", "revoked"]
Label = Annotated[str, Field(max_length=100, pattern=r"^[^\x00-\x1f\x7f]*$")]


class Quota(Body):
    """Null is no limit."""

    sandboxes: Limit = None
    running_sandboxes: Limit = None
    vcpus: Limit = None
    memory_mib: Limit = None
    templates: Limit = None
    volumes: Limit = None


class Team(Reply):
    id: str
    name: str
    quota: Quota
    usage: domain.Usage
    created_at: Time

    @classmethod
    async def of(cls, call: Call, team: domain.Team) -> "Team":
        return cls(**vars(team), usage=await call.engine.teams.usage(team.id))


class Key(Reply):
    id: str
    team: str
    name: str
    hint: str
    """Its last four characters."""
    admin: bool
    status: Status
    created_at: Time
    expires_at: Time | None
    revoked_at: Time | None

    @classmethod
    def of(cls, key: domain.ApiKey) -> "Key":
        has_expired = key.expires_at and key.expires_at <= datetime.now(UTC)
        status: Status = "revoked" if key.revoked_at else "expired" if has_expired else "active"
        return cls(**vars(key), team=key.team_name, admin=key.is_admin, status=status)


class Me(Reply):
    key: Key
    team: Team


@api("GET /v1/me")
async def get_me(call: Call) -> Me:
    """Show the caller's key and team."""
    return Me(key=Key.of(call.key), team=await Team.of(call, await call.engine.teams.get(call.team_id)))


class TeamChanges(Body):
    quota: Quota = Quota()


class NewTeam(TeamChanges):
    name: str


class Teams(Reply):
    teams: list[Team]


@api("POST /v1/teams", 201, Access.ADMIN)
async def create_team(call: Call, body: NewTeam) -> Team:
    """Create a team."""
    return await Team.of(call, await call.engine.teams.create(body.name, body.quota.model_dump(exclude_none=True)))


@api("GET /v1/teams", access=Access.ADMIN)
async def list_teams(call: Call) -> Teams:
    """List the teams."""
    return Teams(teams=[await Team.of(call, team) for team in await call.engine.teams.all()])


@api("GET /v1/teams/{team}", access=Access.ADMIN)
async def get_team(call: Call) -> Team:
    """Show a team, by its name or id."""
    return await Team.of(call, await call.engine.teams.get(call.path("team")))


@api("PATCH /v1/teams/{team}", access=Access.ADMIN)
async def change_team(call: Call, body: TeamChanges) -> Team:
    """Change a team's quota. What is left out stays, and a lower quota takes nothing away."""
    team = await call.engine.teams.get(call.path("team"))
    return await Team.of(call, await call.engine.teams.amend_quota(team, body.quota.model_dump(exclude_unset=True)))


@api("DELETE /v1/teams/{team}", 204, Access.ADMIN)
async def delete_team(call: Call) -> None:
    """Delete a team, with its keys, credentials and logs. It must have no sandbox, template or volume."""
    await call.engine.teams.delete(await call.engine.teams.get(call.path("team")))


class KeyChanges(Body):
    name: Label = ""
    expires_at: Expiry = None


class NewKey(KeyChanges):
    team: str | None = None
    """Null is the caller's."""
    admin: bool = False


class KeyWithSecret(Key):
    key: str
    """It is never shown again."""


class OfTeam(Query):
    team: str | None = None


class Keys(Reply):
    keys: list[Key]


@api("POST /v1/keys", 201, Access.ADMIN)
async def create_key(call: Call, body: NewKey) -> KeyWithSecret:
    """Create a key."""
    team = await call.engine.teams.get(body.team or call.team_id)
    key, secret = await call.engine.teams.create_key(team, body.name, body.expires_at, is_admin=body.admin)
    return KeyWithSecret(**dict(Key.of(key)), key=secret)


@api("GET /v1/keys", access=Access.ADMIN)
async def list_keys(call: Call, query: OfTeam) -> Keys:
    """List the keys of all teams, or of one."""
    team_id = (await call.engine.teams.get(query.team)).id if query.team else None
    return Keys(keys=list(map(Key.of, await call.engine.teams.keys(team_id))))


@api("PATCH /v1/keys/{key_id}", access=Access.ADMIN)
async def change_key(call: Call, body: KeyChanges) -> Key:
    """Change a key's name or expiry. Null is no expiry."""
    return Key.of(await call.engine.teams.change_key(call.path("key_id"), **body.model_dump(exclude_unset=True)))


@api("DELETE /v1/keys/{key_id}", access=Access.ADMIN)
async def revoke_key(call: Call) -> Key:
    """Revoke a key, for good. Its open event streams end."""
    return Key.of(await call.engine.teams.revoke_key(call.path("key_id")))
