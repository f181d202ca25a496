"""Converts teams, API keys and volumes to rows and back."""

from dataclasses import asdict

from pydantic import TypeAdapter

from hullbox.domain.access.rights import KeyLimits, Role
from hullbox.domain.team import ApiKey, Team
from hullbox.domain.timeline.entries import TeamTimeline
from hullbox.domain.volume import Volume
from hullbox.store.tables import ApiKeyRow, TeamRow, VolumeRow

_TIMELINE = TypeAdapter(TeamTimeline)
_LIMITS = TypeAdapter(KeyLimits)
# A replica of a release without roles would take a viewer or a limited key for a full member. It looks keys up by their
# plain hash, so with this mark it does not find such a key at all.
_RESTRICTED_MARK = "restricted:"


def team_from_row(row: TeamRow) -> Team:
    timeline = _TIMELINE.validate_python(row.timeline or {})
    return Team(row.id, row.name, row.quota or {}, row.created_at, timeline, private_ports=bool(row.private_ports))


def stored_hashes(key_hash: str) -> tuple[str, str]:
    """Return the two forms in which a key's hash may be stored."""
    return key_hash, _RESTRICTED_MARK + key_hash


def key_to_row(key: ApiKey, key_hash: str) -> ApiKeyRow:
    """Return the key's row. The hash may be given in either of its stored forms."""
    columns = asdict(key)
    del columns["team_name"]
    mark = _RESTRICTED_MARK if key.is_restricted else ""
    return ApiKeyRow(key_hash=mark + key_hash.removeprefix(_RESTRICTED_MARK), is_admin=key.is_admin, **columns)


def key_from_row(row: ApiKeyRow, team_name: str) -> ApiKey:
    return ApiKey(
        team_name=team_name,
        role=Role.ADMIN if row.is_admin else Role(row.role or Role.MEMBER),
        limits=_LIMITS.validate_python(row.limits or {}),
        **row.model_dump(exclude={"key_hash", "is_admin", "role", "limits"}),
    )


def volume_from_row(row: VolumeRow) -> Volume:
    return Volume(**row.model_dump())
