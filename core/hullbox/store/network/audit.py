"""Stores the audit log, which records sandboxes' egress and the changes to credentials and network policies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from sqlalchemy import ColumnElement, delete, insert
from sqlmodel import col, or_, select

from hullbox.domain.network.egress import AuditQuery, AuditRecord, outcome_uid
from hullbox.store.database import Database
from hullbox.store.mapping.audit import audit_record_from_row
from hullbox.store.rules import scopes
from hullbox.store.tables import AuditRow, TeamRow
from hullbox.store.timeline import appending

_MAX_DISTINCT_NEEDS = 20_000
_DELETE_BATCH_SIZE = 10_000
_OUTCOME_FIELDS = {name: name for name in ("status", "bytes_sent", "bytes_received", "duration_ms")}
_OUTCOME_FIELDS["reason"] = "failure"


class AuditStore:
    """Appends to the audit log, searches it, and deletes its old records."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.on_timeline_entries: Callable[[Mapping[str, int]], None] = lambda added_bytes: None
        """This is called after a commit, with the bytes that it has added to each team's timelines."""

    async def add(self, records: Sequence[AuditRecord]) -> None:
        """Append the records, skipping any that are stored already."""
        async with self._database.writing() as session:
            uids = [record.uid for record in records]
            stored_uids = set(await session.exec(select(AuditRow.uid).where(col(AuditRow.uid).in_(uids))))
            new_rows = [asdict(record) for record in records if record.uid not in stored_uids]
            if new_rows:
                await session.exec(insert(AuditRow), params=new_rows)
            new_records = [record for record in records if record.uid not in stored_uids]
            added_bytes = await (await session.connection()).run_sync(appending.append_audit_records, new_records)
        self.on_timeline_entries(added_bytes)

    async def find(self, team_id: str, query: AuditQuery) -> list[tuple[int, AuditRecord]]:
        """List one page of records with their ids, oldest first.

        The page holds the first records after `query.after` if that is given, and otherwise the latest records.
        A decision has the fields of its outcome, which is listed by itself only if the query asks for outcomes.
        """
        statement = select(AuditRow).where(*_conditions(team_id, query))
        order = col(AuditRow.id).desc() if query.after is None else col(AuditRow.id).asc()
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(order).limit(query.limit))
            records_by_id = {row.id or 0: audit_record_from_row(row) for row in rows}
            uids = {outcome_uid(record.details.get("attempt_id")) for record in records_by_id.values()}
            outcomes = {row.uid: row for row in await session.exec(select(AuditRow).where(col(AuditRow.uid).in_(uids)))}
        return [(number, _with_outcome(record, outcomes)) for number, record in sorted(records_by_id.items())]

    async def needed_entries(self, team_id: str, sandbox_id: str) -> list[tuple[str, str | None, str]]:
        """List what a sandbox's traffic has needed, as distinct triples of a kind, a host and an allowlist entry."""
        statement = (
            select(AuditRow.kind, AuditRow.host, AuditRow.needs)
            .where(AuditRow.sandbox_id == sandbox_id, AuditRow.team_id == team_id)
            .where(col(AuditRow.needs).is_not(None))
            .distinct()
            .limit(_MAX_DISTINCT_NEEDS)
        )
        async with self._database.reading() as session:
            return [(kind, host, entry) for kind, host, entry in await session.exec(statement) if entry]

    async def denied_needs(self, team_id: str, sandbox_id: str) -> list[tuple[str, str]]:
        """List what a sandbox's denied traffic has needed, as distinct pairs of a kind and an allowlist entry."""
        statement = (
            select(AuditRow.kind, AuditRow.needs)
            .where(AuditRow.sandbox_id == sandbox_id, AuditRow.team_id == team_id, AuditRow.action == "deny")
            .distinct()
            .limit(_MAX_DISTINCT_NEEDS)
        )
        async with self._database.reading() as session:
            return [(kind, entry) for kind, entry in await session.exec(statement) if entry]

    async def purge(self, before: datetime, keep_per_team: int) -> None:
        """Delete the records from before that time, and each team's oldest records beyond that number.

        The number applies to each team, so that one team's traffic cannot push out another's records.
        """
        excess_conditions = []
        async with self._database.reading() as session:
            for team_id in await session.exec(select(TeamRow.id)):
                of_team = col(AuditRow.team_id) == team_id
                newest_first = select(AuditRow.id).where(of_team).order_by(col(AuditRow.id).desc())
                newest_excess_id = (await session.exec(newest_first.offset(keep_per_team).limit(1))).first()
                if newest_excess_id:
                    excess_conditions.append(of_team & (col(AuditRow.id) <= newest_excess_id))
        for condition in excess_conditions:
            await self._delete_in_batches(condition)
        await self._delete_in_batches(col(AuditRow.at) < before)

    async def _delete_in_batches(self, condition: ColumnElement[bool]) -> None:
        """Delete in many short transactions, so that other writers never wait for long."""
        batch = select(AuditRow.id).where(condition).limit(_DELETE_BATCH_SIZE)
        while True:
            async with self._database.writing() as session:
                result = await session.exec(delete(AuditRow).where(col(AuditRow.id).in_(batch)))
                if not result.rowcount:
                    return


def _with_outcome(record: AuditRecord, outcomes: dict[str, AuditRow]) -> AuditRecord:
    outcome = outcomes.get(outcome_uid(record.details.get("attempt_id")))
    if outcome is None or record.kind == "outcome":
        return record
    fields = {new: outcome.details[name] for name, new in _OUTCOME_FIELDS.items() if name in outcome.details}
    return replace(record, details={**record.details, "outcome": outcome.action, **fields})


def _conditions(team_id: str, query: AuditQuery) -> list[ColumnElement[bool]]:
    is_visible = col(AuditRow.team_id) == team_id
    if query.with_installation:
        is_visible = or_(is_visible, col(AuditRow.team_id).is_(None))
    conditions = [is_visible, *scopes.about_sandbox_within(query.scope, col(AuditRow.sandbox_id))]
    if query.sandbox_id:
        conditions.append(col(AuditRow.sandbox_id) == query.sandbox_id)
    if query.kind is None and query.action not in ("complete", "fail"):
        conditions.append(~col(AuditRow.uid).endswith(outcome_uid("")))
    if query.kind:
        conditions.append(col(AuditRow.kind) == query.kind)
    if query.action:
        conditions.append(col(AuditRow.action) == query.action)
    if query.host:
        conditions.append(col(AuditRow.host) == query.host)
    if query.since:
        conditions.append(col(AuditRow.at) >= query.since)
    if query.before is not None:
        conditions.append(col(AuditRow.id) < query.before)
    if query.after is not None:
        conditions.append(col(AuditRow.id) > query.after)
    return conditions
