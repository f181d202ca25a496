"""Adds entries to timelines. Every function runs inside its caller's transaction.

A line of a sandbox's log and an audit record get their entry in the transaction that stores them, so no crash loses it.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select
from sqlmodel import col

from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.domain.timeline.entries import Entry, EntryKind, GapCause, NewEntry, TimelineLevel, lowest_level
from hullbox.domain.timeline.excerpt import masked_text
from hullbox.domain.timeline.masking import Masker, secrets_in_env
from hullbox.store.tables import SandboxRow, TeamRow, TimelineEntryRow

# This is about what an entry's other columns and its indexes take.
_ROW_OVERHEAD_BYTES = 300
_CHECKPOINT_EVENTS = ("checkpointed", "rolled_back")

_INSERT = insert(TimelineEntryRow)
_READ_SETTINGS = (
    select(col(SandboxRow.id), col(SandboxRow.team_id), col(SandboxRow.policy), col(SandboxRow.env))
    .add_columns(col(TeamRow.timeline))
    .join(TeamRow)
    .where(col(SandboxRow.id).in_(bindparam("ids", expanding=True)), col(SandboxRow.build_id).is_(None))
)


@dataclass(frozen=True)
class Recording:
    """Says how one sandbox is recorded now."""

    team_id: str
    level: TimelineLevel
    """This is the lower of the sandbox's level and its team's."""
    env: dict[str, str] = field(repr=False)

    @classmethod
    def of(
        cls, team_id: str, policy: dict[str, Any], env: dict[str, str], of_team: dict[str, Any] | None
    ) -> "Recording":
        """Take it from the columns of a sandbox's row, and the column `timeline` of its team's."""
        return cls(team_id, lowest_level(policy.get("timeline"), (of_team or {}).get("level")), env)


def recordings(connection: Connection, sandbox_ids: Collection[str]) -> dict[str, Recording]:
    """Look up the sandboxes by their ids. One that belongs to a build, or whose row is gone, is left out."""
    rows = connection.execute(_READ_SETTINGS, {"ids": list(sandbox_ids)})
    return {sandbox_id: Recording.of(*columns) for sandbox_id, *columns in rows}


def to_row(new: NewEntry) -> dict[str, Any]:
    fields = json.dumps(new.entry.fields, separators=(",", ":"))
    return {
        "team_id": new.team_id,
        "sandbox_id": new.sandbox_id,
        "at": new.entry.at,
        "kind": new.entry.kind,
        "action": new.entry.action,
        "fields": fields,
        "size_bytes": len(fields) + _ROW_OVERHEAD_BYTES,
    }


def append(connection: Connection, entries: Iterable[NewEntry]) -> Counter[str]:
    """Insert the entries, and return how many bytes that has added for each team."""
    rows = [to_row(entry) for entry in entries]
    added_bytes: Counter[str] = Counter()
    for row in rows:
        added_bytes[row["team_id"]] += row["size_bytes"]
    if rows:
        connection.execute(_INSERT, rows)
    return added_bytes


def entry_for_event(sandbox_id: str, recording: Recording, event: Event) -> NewEntry | None:
    """Return what a line of a sandbox's log adds to its timeline, if anything."""
    if recording.level != TimelineLevel.OFF:
        message = event.message
        if event.level != "info":  # It may quote the guest.
            message = masked_text(message, Masker(secrets_in_env(recording.env)))
        kind = EntryKind.CHECKPOINT if event.kind in _CHECKPOINT_EVENTS else EntryKind.LIFECYCLE
        entry = Entry(event.at, kind, event.kind, {**event.fields, "message": message, "level": event.level})
    elif event.kind == "created" or "timeline" in event.fields:
        entry = Entry(event.at, EntryKind.GAP, GapCause.TURNED_OFF)
    else:
        return None
    return NewEntry(recording.team_id, sandbox_id, entry)


def append_audit_records(connection: Connection, records: Sequence[AuditRecord]) -> Counter[str]:
    """Add the records that are about a sandbox to its timeline, and return the added bytes for each team."""
    by_sandbox = recordings(connection, {record.sandbox_id for record in records if record.sandbox_id})
    entries = []
    for record in records:
        recording = by_sandbox.get(record.sandbox_id or "")
        if record.sandbox_id and recording and recording.level != TimelineLevel.OFF:
            entries.append(NewEntry(recording.team_id, record.sandbox_id, _audit_entry(record)))
    return append(connection, entries)


def mark_team_turned_off(connection: Connection, team_id: str, at: datetime) -> None:
    """Mark a gap in the timeline of each of the team's sandboxes that has not been deleted."""
    sandbox_ids = select(col(SandboxRow.id)).where(
        col(SandboxRow.team_id) == team_id, col(SandboxRow.ended_at).is_(None), col(SandboxRow.build_id).is_(None)
    )
    gap = Entry(at, EntryKind.GAP, GapCause.TURNED_OFF)
    append(connection, [NewEntry(team_id, sandbox_id, gap) for sandbox_id in connection.scalars(sandbox_ids)])


def _audit_entry(record: AuditRecord) -> Entry:
    if record.kind == "policy":
        return Entry(record.at, EntryKind.POLICY, record.action, dict(record.details))
    fields = {**record.details, "traffic": record.kind, "host": record.host, "count": record.count}
    # A path can hold the value of a command's variable, which is not known here and so could not be masked.
    fields.pop("path", None)
    kind = EntryKind.CREDENTIAL if record.action == "inject" else EntryKind.EGRESS
    return Entry(record.at, kind, record.action, fields)
