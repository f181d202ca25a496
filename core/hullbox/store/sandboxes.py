"""Stores the records of sandboxes, and their logs of events."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, update
from sqlmodel import col, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.errors import UnavailableError
from hullbox.domain.events.lifecycle import LifecycleEvent, event_for_change, event_for_create, event_for_delete
from hullbox.domain.sandboxes.lifecycle import Cause, Intent, LifecyclePolicy, Memory, State
from hullbox.domain.sandboxes.machine import BASE_DISK
from hullbox.domain.sandboxes.sandbox import EndReason, Event, Sandbox, TeamEvent
from hullbox.store.database import Database
from hullbox.store.mapping.sandboxes import (
    all_columns,
    event_from_row,
    label_rows,
    mutable_columns,
    policy_from_json,
    sandbox_from_row,
)
from hullbox.store.metering.resources import meter_new_sandbox, meter_sandbox
from hullbox.store.rules import events, quotas, scopes
from hullbox.store.tables import CheckpointRow, EventRow, LabelRow, SandboxRow, TeamRow, TemplateRow

_MOVED_MESSAGE = "The sandbox has moved to another worker meanwhile. Try again."

# A create waits for these statements, so they are built only once.
_INSERT_SANDBOX = insert(SandboxRow)
_INSERT_LABEL = insert(LabelRow)
_INSERT_EVENT = insert(EventRow)
_IS_SANDBOX = col(SandboxRow.id) == bindparam("sandbox")
_SELECT_SANDBOX = select(SandboxRow).where(_IS_SANDBOX)
_LOCK_SANDBOX = _SELECT_SANDBOX.with_for_update(key_share=True)
_UPDATE_SANDBOX = (
    update(SandboxRow).where(_IS_SANDBOX).returning(*(getattr(SandboxRow, name) for name in events.LogOwner._fields))
)
# This matches the row only if the sandbox has not moved to another worker since its record was read.
_UPDATE_UNLESS_MOVED = _UPDATE_SANDBOX.where(col(SandboxRow.epoch) <= bindparam("known_epoch"))
_DELETE_SANDBOX = delete(SandboxRow).where(_IS_SANDBOX)
_DELETE_CHECKPOINTS = delete(CheckpointRow).where(col(CheckpointRow.sandbox_id) == bindparam("sandbox"))
_COUNT_SPAWN = (
    update(TemplateRow)
    .where(col(TemplateRow.id) == bindparam("template"))
    .values(spawn_count=TemplateRow.spawn_count + 1)
)

_NOT_DELETED = col(SandboxRow.ended_at).is_(None)
_BELONGS_TO_BUILD = col(SandboxRow.build_id).is_not(None)
_MAY_HAVE_VM = or_(SandboxRow.state != State.SUSPENDED, col(SandboxRow.intent).is_not(None))
# This is `Sandbox.is_visible` in SQL.
_IS_VISIBLE = _NOT_DELETED & or_(
    col(SandboxRow.intent).is_(None), col(SandboxRow.intent).not_in([Intent.CREATE, Intent.DELETE])
)
IS_LISTED = _IS_VISIBLE & ~_BELONGS_TO_BUILD
"""This matches the sandboxes that their team sees."""
IS_SEEN_RUNNING = IS_LISTED & ~col(SandboxRow.parked)
"""This matches the sandboxes that their team sees as running, which includes those that the server has suspended."""

_DescribeChange = Callable[[Sandbox], LifecycleEvent | None]
"""Such a function takes the record as it was before a change, and returns the change's lifecycle event, if any."""
RelatedWrite = Callable[[Connection], object]
"""Such a function writes other rows in the transaction that changes a sandbox's row. If it raises, nothing changes."""


class SandboxStore:
    """Reads and writes sandboxes and their events. An event is stored in one transaction with the change it reports.

    That holds for the lines of a sandbox's log, and for lifecycle events with their deliveries to webhooks.

    A `worker` argument is a lease number in a cluster, and None on a single machine.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.on_event: Callable[[str], None] = lambda team_id: None
        """This is called with a team's id after an event of that team has been committed."""
        self.on_delivery_queued: Callable[[], None] = lambda: None
        """This is called after an event that is owed to a webhook has been committed."""

    async def add(self, sandbox: Sandbox, event: Event | None = None, related: RelatedWrite | None = None) -> None:
        """Insert a new sandbox, within its team's quota. A create waits for this, so it bypasses the ORM."""
        columns = all_columns(sandbox)
        is_owed = False

        def insert_rows(connection: Connection) -> None:
            nonlocal is_owed
            team = events.lock_team(connection, sandbox.team_id) if event else None
            is_unlimited = not team.quota if team else quotas.pin_if_unlimited(connection, sandbox.team_id)
            if not is_unlimited:
                quotas.require_room_for_vm(connection, sandbox, is_new=not sandbox.build_id)
            if event and not sandbox.build_id:
                owner = events.LogOwner(*(columns[name] for name in events.LogOwner._fields))
                is_owed = events.append(
                    connection, owner, team, event, event_for_create(sandbox), [(SandboxRow, columns)]
                )
            else:
                connection.execute(_INSERT_SANDBOX, columns)
                if event:
                    connection.execute(
                        _INSERT_EVENT, {"sandbox_id": sandbox.id, "team_id": sandbox.team_id, **vars(event)}
                    )
            if sandbox.metadata:
                connection.execute(_INSERT_LABEL, label_rows(sandbox.id, sandbox.metadata))
            if sandbox.template_id != BASE_DISK and not sandbox.build_id:
                spawn = {"template": sandbox.template_id, "last_spawned_at": sandbox.created_at}
                connection.execute(_COUNT_SPAWN, spawn)
            if sandbox.is_visible:
                meter_new_sandbox(connection, sandbox.id, sandbox.metadata)
            if related:
                related(connection)

        await self._database.write(insert_rows)
        if event:
            self.on_event(sandbox.team_id)
        if is_owed:
            self.on_delivery_queued()

    async def save(self, sandbox: Sandbox, event: Event | None, related: RelatedWrite | None = None) -> None:
        """Write what can change of a sandbox. In a cluster, raise UnavailableError if its row has a later epoch."""
        describe = partial(event_for_change, after=sandbox, logged=event) if event else None
        epoch = sandbox.placement.epoch
        is_saved = await self._update(
            sandbox.id, mutable_columns(sandbox), event, known_epoch=epoch, describe=describe, related=related
        )
        if epoch and not is_saved:
            raise UnavailableError(_MOVED_MESSAGE)

    async def save_within_quota(self, sandbox: Sandbox) -> None:
        """Save a suspended sandbox that is about to get a VM again, if its team's quota has room for that."""

        def update_row(connection: Connection) -> None:
            quotas.require_room_for_vm(connection, sandbox, is_new=False)
            match = {"sandbox": sandbox.id, "known_epoch": sandbox.placement.epoch}
            if connection.execute(_UPDATE_UNLESS_MOVED, mutable_columns(sandbox) | match).first() is None:
                raise UnavailableError(_MOVED_MESSAGE)

        await self._database.write(update_row)

    async def add_event(self, sandbox_id: str, event: Event) -> None:
        """Add an event to a sandbox's log, unless its record is gone."""
        # This update changes nothing. It locks the row, and finds the sandbox's team.
        await self._update(sandbox_id, {"id": sandbox_id}, event)

    async def mark_deleting(self, sandbox_id: str, reason: EndReason, event: Event) -> None:
        """Record the intent to delete a sandbox, which hides it from clients at once."""
        describe = partial(event_for_delete, reason=reason, at=event.at)
        await self._update(sandbox_id, {"intent": Intent.DELETE, "end_reason": reason}, event, describe=describe)

    async def mark_deleted(self, sandbox_id: str, ended_at: datetime) -> bool:
        """Record that a delete has finished, and delete the sandbox's checkpoints. Say whether it had any.

        The record stays for a while, to say why the sandbox is gone.
        """
        had_checkpoints = False

        def delete_checkpoints(connection: Connection) -> None:
            nonlocal had_checkpoints
            had_checkpoints = connection.execute(_DELETE_CHECKPOINTS, {"sandbox": sandbox_id}).rowcount > 0

        columns: dict[str, Any] = {
            "state": State.DELETED,
            "intent": None,
            "ended_at": ended_at,
            # These may hold the user's secrets, in variables, header rules and commands.
            "env": {},
            "network": {},
            "extended_network": None,
            "startup": {},
            # These would keep its worker's row and its snapshots from being deleted.
            "worker": None,
            "saved_id": None,
            "saving_id": None,
        }
        await self._update(sandbox_id, columns, event=None, related=delete_checkpoints)
        return had_checkpoints

    async def remove(self, sandbox_id: str) -> None:
        """Delete a sandbox's record and its log, leaving no trace."""
        await self._database.write(lambda connection: connection.execute(_DELETE_SANDBOX, {"sandbox": sandbox_id}))

    async def remove_ended_before(self, moment: datetime) -> None:
        """Delete the records and logs of the sandboxes that were deleted before this time."""
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(delete(SandboxRow).where(col(SandboxRow.ended_at) < moment))

    async def get(self, sandbox_id: str) -> Sandbox | None:
        """Return a sandbox's record, whatever its team and its state, and even if it has been deleted."""
        parameters = {"sandbox": sandbox_id}
        row = await self._database.read(lambda connection: connection.execute(_SELECT_SANDBOX, parameters).first())
        return sandbox_from_row(row) if row else None

    def data_version(self) -> int | None:
        """Return a number that stays the same only while no record changes, or None if the database has none."""
        return self._database.data_version()

    async def with_idempotency_key(self, team_id: str, key: str) -> Sandbox | None:
        """Return the sandbox that the team created with this key, even if it has been deleted since."""
        statement = select(SandboxRow).where(SandboxRow.team_id == team_id, SandboxRow.idempotency_key == key)
        sandboxes = await self._fetch(statement)
        return sandboxes[0] if sandboxes else None

    async def with_name(self, team_id: str, name: str) -> Sandbox | None:
        """Return the team's sandbox that holds this name, or else the one that was deleted last while it had it."""
        statement = select(SandboxRow).where(SandboxRow.team_id == team_id, SandboxRow.own_name == name)
        holder_first = (col(SandboxRow.ended_at).desc().nulls_first(), col(SandboxRow.end_reason).is_not(None))
        sandboxes = await self._fetch(statement.order_by(*holder_first).limit(1))
        return sandboxes[0] if sandboxes else None

    async def soonest_due(self, limit: int) -> list[Sandbox]:
        """List the visible sandboxes whose timeout or retention passes first, in that order."""
        due_at = col(SandboxRow.due_at)
        statement = select(SandboxRow).where(_IS_VISIBLE, due_at.is_not(None))
        return await self._fetch(statement.order_by(due_at).limit(limit))

    async def deadlines(self) -> dict[str, datetime]:
        """Return when each visible sandbox's timeout or retention passes, by the sandbox's id."""
        async with self._database.reading() as session:
            rows = await session.exec(select(SandboxRow.id, SandboxRow.due_at).where(_IS_VISIBLE))
            return {sandbox_id: due_at for sandbox_id, due_at in rows if due_at}

    async def build_sandboxes(self) -> list[Sandbox]:
        """List the sandboxes in which templates are being built."""
        return await self._fetch(select(SandboxRow).where(_IS_VISIBLE, _BELONGS_TO_BUILD))

    async def access_tokens(self, limit: int) -> dict[str, str]:
        """Return that many sandboxes' access tokens by their ids. Those that run come first, and then the newest."""
        # `ended_at` is always NULL here. PostgreSQL needs it in the order to take that order from the index.
        order = (col(SandboxRow.ended_at).desc(), col(SandboxRow.started_at).desc())
        newest_first = select(SandboxRow.id, SandboxRow.access_token).order_by(*order)
        tokens: dict[str, str] = {}
        async with self._database.reading() as session:
            for is_paused in (False, True):
                statement = newest_first.where(_IS_VISIBLE, SandboxRow.parked == is_paused).limit(limit - len(tokens))
                tokens.update((await session.exec(statement)).all())
        return tokens

    async def count_by_team_and_state(self) -> list[tuple[str, str, int]]:
        """Count the sandboxes that teams can see. Each entry is a team's name, a state and the count."""
        statement = (
            select(TeamRow.name, SandboxRow.state, func.count())
            .join(TeamRow)
            .where(_IS_VISIBLE, ~_BELONGS_TO_BUILD)
            .group_by(TeamRow.name, SandboxRow.state)
        )
        async with self._database.reading() as session:
            return list(await session.exec(statement))

    async def states_on_worker(self, worker: int | None) -> dict[str, State | None]:
        """Return the state of each sandbox on the worker that is not deleted, or None where a change is under way."""
        is_growing = col(SandboxRow.pending_disk_mib).is_not(None) & (col(SandboxRow.state) == State.RUNNING)
        statement = select(SandboxRow.id, SandboxRow.state, col(SandboxRow.intent).is_not(None) | is_growing)
        async with self._database.reading() as session:
            rows = await session.exec(statement.where(_NOT_DELETED, SandboxRow.worker == worker))
            return {sandbox_id: None if is_changing else State(state) for sandbox_id, state, is_changing in rows}

    async def unplaced_with_intent(self) -> list[str]:
        """List the ids of a cluster's sandboxes that have a change under way, but are on no worker."""
        statement = select(SandboxRow.id).where(col(SandboxRow.intent).is_not(None), col(SandboxRow.worker).is_(None))
        async with self._database.reading() as session:
            return list(await session.exec(statement))

    async def displaced(self) -> dict[str, datetime]:
        """Return since when each sandbox has been suspended because its worker was drained or lost, by its id."""
        downtime = col(SandboxRow.rest)
        statement = select(SandboxRow).where(
            IS_SEEN_RUNNING,
            SandboxRow.state == State.SUSPENDED,
            downtime["cause"].as_string().in_([Cause.DRAIN, Cause.CRASH]),
            downtime["memory"].as_string() != Memory.LOST,  # Then its own VM has crashed.
        )
        return {sandbox.id: sandbox.downtime.since for sandbox in await self._fetch(statement) if sandbox.downtime}

    async def lifecycle_policies(self, worker: int | None) -> dict[str, LifecyclePolicy]:
        """Return the lifecycle policy of each running or paused sandbox on the worker, by the sandbox's id."""
        statement = select(SandboxRow.id, SandboxRow.policy).where(
            _IS_VISIBLE, SandboxRow.state != State.SUSPENDED, SandboxRow.worker == worker
        )
        async with self._database.reading() as session:
            rows = await session.exec(statement)
            return {sandbox_id: policy_from_json(policy) for sandbox_id, policy in rows}

    async def with_identity_tokens(self, worker: int | None) -> list[str]:
        """List the ids of the worker's sandboxes that have identity tokens, and have a VM or may be getting one."""
        statement = select(SandboxRow).where(
            _NOT_DELETED, _MAY_HAVE_VM, SandboxRow.worker == worker, col(SandboxRow.extended_network).is_not(None)
        )
        return [sandbox.id for sandbox in await self._fetch(statement) if sandbox.network.identity_tokens]

    async def workers_by_sandbox(self, team_id: str | None) -> dict[str, int | None]:
        """Return the worker of each sandbox that has a VM or may be getting one, for one team or for all."""
        statement = select(SandboxRow.id, SandboxRow.worker).where(_NOT_DELETED, _MAY_HAVE_VM)
        if team_id:
            statement = statement.where(SandboxRow.team_id == team_id)
        async with self._database.reading() as session:
            rows = await session.exec(statement)
            return dict(rows.all())

    async def events(self, sandbox_id: str) -> list[Event]:
        """Return a sandbox's log, oldest first."""
        statement = select(EventRow).where(EventRow.sandbox_id == sandbox_id).order_by(col(EventRow.id))
        async with self._database.reading() as session:
            return [event_from_row(row) for row in await session.exec(statement)]

    async def team_events(
        self, team_id: str, after: int, limit: int, scope: SandboxScope = WHOLE_TEAM
    ) -> list[TeamEvent]:
        """List the team's events whose numbers are higher than `after`, oldest first."""
        statement = select(EventRow).where(EventRow.team_id == team_id, col(EventRow.id) > after)
        statement = statement.where(*scopes.about_sandbox_within(scope, col(EventRow.sandbox_id)))
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(col(EventRow.id)).limit(limit))
            return [TeamEvent(row.id or 0, row.sandbox_id, event_from_row(row)) for row in rows]

    async def last_event_number(self, team_id: str) -> int:
        """Return the number of the team's latest event, or 0 if it has none."""
        async with self._database.reading() as session:
            result = await session.exec(select(func.max(EventRow.id)).where(EventRow.team_id == team_id))
            return result.one() or 0

    async def _fetch(self, statement: SelectOfScalar[SandboxRow]) -> list[Sandbox]:
        async with self._database.reading() as session:
            return [sandbox_from_row(row) for row in await session.exec(statement)]

    async def _update(
        self,
        sandbox_id: str,
        columns: dict[str, Any],
        event: Event | None,
        *,
        known_epoch: int | None = None,
        describe: _DescribeChange | None = None,
        related: RelatedWrite | None = None,
    ) -> bool:
        """Set the columns and log the event, unless the row is gone or has a later epoch. Say whether it did."""
        statement, parameters = _UPDATE_SANDBOX, columns | {"sandbox": sandbox_id}
        if known_epoch is not None:
            statement = _UPDATE_UNLESS_MOVED
            parameters["known_epoch"] = known_epoch
        team_to_notify = None
        is_owed = False

        def update_rows(connection: Connection) -> bool:
            nonlocal team_to_notify, is_owed
            before = _lock_unless_of_build(connection, sandbox_id) if describe else None
            lifecycle_event = describe(before) if describe and before else None
            row = connection.execute(statement, parameters).first()
            if row is None:
                return False
            if related:
                related(connection)
            # No other transaction can wait for a meter that is new, so it need not come last.
            is_metered = (
                before and before.intent == Intent.CREATE and meter_new_sandbox(connection, sandbox_id, before.metadata)
            )
            if event:
                team_to_notify = None if row.build_id else row.team_id
                team = events.lock_team(connection, team_to_notify) if team_to_notify else None
                is_owed = events.append(connection, events.LogOwner(*row), team, event, lifecycle_event)
            if not is_metered:
                meter_sandbox(connection, sandbox_id, event)
            return True

        is_updated = await self._database.write(update_rows)
        if team_to_notify:
            self.on_event(team_to_notify)
        if is_owed:
            self.on_delivery_queued()
        return is_updated


def _lock_unless_of_build(connection: Connection, sandbox_id: str) -> Sandbox | None:
    """Lock and read the record that is about to change. A build's sandbox has no lifecycle events, and gives None."""
    row = connection.execute(_LOCK_SANDBOX, {"sandbox": sandbox_id}).first()
    return sandbox_from_row(row) if row and not row.build_id else None
