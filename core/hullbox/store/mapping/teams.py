"""Converts teams, API keys and volumes to rows and back."""

from dataclasses import asdict

from pydantic import TypeAdapter

from hullbox.domain.team import ApiKey, Team
from hullbox.domain.timeline.entries import TeamTimeline
from hullbox.domain.volume import Volume
from hullbox.store.tables import ApiKeyRow, TeamRow, VolumeRow

_TIMELINE = TypeAdapter(TeamTimeline)


def team_from_row(row: TeamRow) -> Team:
    timeline = _TIMELINE.validate_python(row.timeline or {})
    return Team(id=row.id, name=row.name, quota=row.quota or {}, created_at=row.created_at, timeline=timeline)


def key_to_row(key: ApiKey, key_hash: str) -> ApiKeyRow:
    columns = asdict(key)
    del columns["team_name"]
    return ApiKeyRow(key_hash=key_hash, **columns)


def key_from_row(row: ApiKeyRow, team_name: str) -> ApiKey:
    return ApiKey(team_name=team_name, **row.model_dump(exclude={"key_hash", "role", "limits"}))


def volume_from_row(row: VolumeRow) -> Volume:
    return Volume(**row.model_dump())
