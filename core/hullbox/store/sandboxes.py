"""Sandboxes' records."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, literal, tuple_, update
from sqlmodel import col, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from hullbox.domain.cluster import Placement
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import UnavailableError
from hullbox.domain.lifecycle import Downtime, Intent, LifecyclePolicy, State
from hullbox.domain.machine import BASE_DISK, Machine, Size, Startup
from hullbox.domain.sandbox import EndReason, Event, Idempotency, Ingress, Sandbox, SandboxQuery, TeamEvent
from hullbox.domain.volume import Mount
from hullbox.store.database import Database
from hullbox.store.rules import quotas
from hullbox.store.tables import EventRow, LabelRow, SandboxRow, TeamRow, TemplateRow, UtcTime

MAX_EVENTS = 1000
_MOVED = "The sandbox has moved to another worker meanwhile. Try again."
_POLICY, _REST, _NETWORK = TypeAdapter(LifecyclePolicy), TypeAdapter(Downtime), TypeAdapter(NetworkPolicy)
_ADD, _ADD_LABEL, _ADD_EVENT = insert(SandboxRow), insert(LabelRow), insert(EventRow)
_COUNT_SPAWN = (
    update(TemplateRow)
    .where(col(TemplateRow.id) == bindparam("template"))
    .values(spawn_count=TemplateRow.spawn_count + 1)
)
_NOT_ENDED = col(SandboxRow.ended_at).is_(None)
_IS_BUILDER = col(SandboxRow.build_id).is_not(None)
_MAY_HAVE_VM = or_(SandboxRow.state != State.SUSPENDED, col(SandboxRow.intent).is_not(None))
_VISIBLE: tuple[ColumnElement[bool], ...] = (
    _NOT_ENDED,
    or_(col(SandboxRow.intent).is_(None), col(SandboxRow.intent).not_in([Intent.CREATE, Intent.DELETE])),
)


class SandboxStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.on_event: Callable[[str], None] = lambda team_id: None

    async def add(self, sandbox: Sandbox, event: Event | None = None) -> None:
        """A create waits for this, so it goes past the ORM."""

        def add(connection: Connection) -> None:
            quotas.admit_vm(connection, sandbox, is_new=not sandbox.build_id)
            connection.execute(_ADD, _row(sandbox))
            if sandbox.metadata:
                labels = [{"sandbox_id": sandbox.id, "digest": _digest(*pair)} for pair in sandbox.metadata.items()]
                connection.execute(_ADD_LABEL, labels)
            if event:
                connection.execute(_ADD_EVENT, {"sandbox_id": sandbox.id, "team_id": sandbox.team_id, **vars(event)})
            if sandbox.template_id != BASE_DISK and not sandbox.build_id:
                spawn = {"template": sandbox.template_id, "last_spawned_at": sandbox.created_at}
                connection.execute(_COUNT_SPAWN, spawn)

        await self._database.write(add)
        if event:
            self.on_event(sandbox.team_id)

    async def get(self, sandbox_id: str) -> Sandbox | None:
        async with self._database.reading() as session:
            row = await session.get(SandboxRow, sandbox_id)
        return _sandbox(row) if row else None

    async def find(self, team_id: str, query: SandboxQuery) -> list[Sandbox]:
        statement = select(SandboxRow).where(SandboxRow.team_id == team_id, *_VISIBLE, ~_IS_BUILDER)
        for pair in query.metadata.items():
            labelled = select(LabelRow.sandbox_id).where(LabelRow.digest == _digest(*pair))
            statement = statement.where(col(SandboxRow.id).in_(labelled))
        if query.template:
            statement = statement.where(SandboxRow.template_id == query.template)
        if query.owner_paused is not None:
            statement = statement.where(SandboxRow.parked == query.owner_paused)
        if query.state:
            statement = statement.where(SandboxRow.state == query.state)
        if query.started_since:
            statement = statement.where(SandboxRow.started_at >= query.started_since)
        order = (col(SandboxRow.started_at), col(SandboxRow.id))
        if query.after:
            position, last = tuple_(*order), tuple_(literal(query.after[0], UtcTime), literal(query.after[1]))
            statement = statement.where(position > last if query.oldest_first else position < last)
        statement = statement.order_by(*(column.asc() if query.oldest_first else column.desc() for column in order))
        return await self._all(statement.limit(query.limit))

    async def with_idempotency_key(self, team_id: str, key: str) -> Sandbox | None:
        keyed = select(SandboxRow).where(SandboxRow.team_id == team_id, SandboxRow.idempotency_key == key)
        return next(iter(await self._all(keyed)), None)

    async def access_tokens(self) -> dict[str, str]:
        """Of every visible sandbox, by its id."""
        async with self._database.reading() as session:
            return dict((await session.exec(select(SandboxRow.id, SandboxRow.access_token).where(*_VISIBLE))).all())

    async def events(self, sandbox_id: str) -> list[Event]:
        async with self._database.reading() as session:
            rows = await session.exec(
                select(EventRow).where(EventRow.sandbox_id == sandbox_id).order_by(col(EventRow.id))
            )
            return list(map(_event, rows))

    async def team_events(self, team_id: str, after: int, limit: int) -> list[TeamEvent]:
        later = select(EventRow).where(EventRow.team_id == team_id, col(EventRow.id) > after)
        async with self._database.reading() as session:
            rows = await session.exec(later.order_by(col(EventRow.id)).limit(limit))
            return [TeamEvent(row.id or 0, row.sandbox_id, _event(row)) for row in rows]

    async def last_event_number(self, team_id: str) -> int:
        async with self._database.reading() as session:
            return (await session.exec(select(func.max(EventRow.id)).where(EventRow.team_id == team_id))).one() or 0

    async def census(self) -> list[tuple[str, str, int]]:
        """How many there are of each team's name and state."""
        counted = select(TeamRow.name, SandboxRow.state, func.count()).join(TeamRow).where(*_VISIBLE, ~_IS_BUILDER)
        async with self._database.reading() as session:
            return list(await session.exec(counted.group_by(TeamRow.name, SandboxRow.state)))

    async def soonest_due(self, limit: int) -> list[Sandbox]:
        due = col(SandboxRow.due_at)
        return await self._all(select(SandboxRow).where(*_VISIBLE, due.is_not(None)).order_by(due).limit(limit))

    async def unended(self, worker: int | None) -> dict[str, State | None]:
        """The state of each on that worker, or None where a change is under way. One machine's worker is None."""
        own = select(SandboxRow.id, SandboxRow.state, SandboxRow.intent).where(_NOT_ENDED, SandboxRow.worker == worker)
        async with self._database.reading() as session:
            return {name: None if intent else State(state) for name, state, intent in await session.exec(own)}

    async def changing_nowhere(self) -> list[str]:
        strays = select(SandboxRow.id).where(col(SandboxRow.intent).is_not(None), col(SandboxRow.worker).is_(None))
        async with self._database.reading() as session:
            return list(await session.exec(strays))

    async def builders(self) -> list[Sandbox]:
        return await self._all(select(SandboxRow).where(*_VISIBLE, _IS_BUILDER))

    async def policies_of_vms(self, worker: int | None) -> dict[str, LifecyclePolicy]:
        """Of the sandboxes that are running or paused, by id."""
        has_vm = select(SandboxRow.id, SandboxRow.policy).where(*_VISIBLE, SandboxRow.state != State.SUSPENDED)
        async with self._database.reading() as session:
            rows = await session.exec(has_vm.where(SandboxRow.worker == worker))
            return {sandbox_id: _POLICY.validate_python(policy) for sandbox_id, policy in rows}

    async def with_vms(self, team_id: str | None) -> dict[str, int | None]:
        """The workers of those that have a VM or may be getting one, of one team or of all."""
        statement = select(SandboxRow.id, SandboxRow.worker).where(
            _NOT_ENDED, _MAY_HAVE_VM, *([SandboxRow.team_id == team_id] if team_id else [])
        )
        async with self._database.reading() as session:
            return dict((await session.exec(statement)).all())

    async def save(self, sandbox: Sandbox, event: Event | None) -> None:
        is_found = await self._update(sandbox.id, event, _is_current(sandbox), **changeable(sandbox))
        if sandbox.placement.epoch and not is_found:
            raise UnavailableError(_MOVED)

    async def save_getting_vm(self, sandbox: Sandbox) -> None:
        """Within its team's quota."""
        async with self._database.writing(locks_its_rows=True) as session:
            await (await session.connection()).run_sync(quotas.admit_vm, sandbox, is_new=False)
            own = update(SandboxRow).where(col(SandboxRow.id) == sandbox.id, _is_current(sandbox))
            if not (await session.exec(own.values(changeable(sandbox)))).rowcount:
                raise UnavailableError(_MOVED)

    async def note(self, sandbox_id: str, event: Event) -> None:
        await self._update(sandbox_id, event, id=sandbox_id)

    async def mark_deleting(self, sandbox_id: str, reason: EndReason, event: Event) -> None:
        await self._update(sandbox_id, event, intent=Intent.DELETE, end_reason=reason)

    async def mark_deleted(self, sandbox_id: str, ended_at: datetime) -> None:
        """The record stays for a while to say why, without the user's variables and header rules."""
        emptied: dict[str, Any] = {"env": {}, "network": {}, "startup": {}}
        emptied |= dict.fromkeys(("worker", "saved_id", "saving_id"))
        await self._update(sandbox_id, None, state=State.DELETED, intent=None, ended_at=ended_at, **emptied)

    async def remove(self, sandbox_id: str) -> None:
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(delete(SandboxRow).where(col(SandboxRow.id) == sandbox_id))

    async def remove_ended_before(self, moment: datetime) -> None:
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(delete(SandboxRow).where(col(SandboxRow.ended_at) < moment))

    async def _all(self, statement: SelectOfScalar[SandboxRow]) -> list[Sandbox]:
        async with self._database.reading() as session:
            return [_sandbox(row) for row in await session.exec(statement)]

    async def _update(self, sandbox_id: str, event: Event | None, *only: ColumnElement[bool], **values: Any) -> bool:
        async with self._database.writing(locks_its_rows=True) as session:
            changing = update(SandboxRow).where(col(SandboxRow.id) == sandbox_id, *only).values(**values)
            owner = (await session.exec(changing.returning(col(SandboxRow.team_id), col(SandboxRow.build_id)))).first()
            team_id = owner[0] if owner and not owner[1] else None
            if event and team_id:
                await quotas.lock_team(session, team_id)
            if event and owner:
                session.add(EventRow(sandbox_id=sandbox_id, team_id=team_id, **asdict(event)))
                own = col(EventRow.sandbox_id) == sandbox_id
                newest_first = select(EventRow.id).where(own).order_by(col(EventRow.id).desc())
                surplus = newest_first.offset(MAX_EVENTS).limit(1).scalar_subquery()
                await session.exec(delete(EventRow).where(own, col(EventRow.id) <= surplus))
        if event and team_id:
            self.on_event(team_id)
        return owner is not None


def _is_current(sandbox: Sandbox) -> ColumnElement[bool]:
    return col(SandboxRow.epoch) <= sandbox.placement.epoch


def _event(row: EventRow) -> Event:
    return Event(**row.model_dump(exclude={"id", "sandbox_id", "team_id"}))


def _digest(key: str, value: str) -> str:
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]


def changeable(sandbox: Sandbox) -> dict[str, Any]:
    return {
        "state": sandbox.state,
        "intent": sandbox.intent,
        "policy": _POLICY.dump_python(sandbox.policy, mode="json"),
        "rest": _REST.dump_python(sandbox.downtime, mode="json") if sandbox.downtime else None,
        "network": _NETWORK.dump_python(sandbox.network, mode="json"),
        "parked": sandbox.owner_pause is not None,
        "due_at": sandbox.due_at,
        "created_at": sandbox.created_at,
        "started_at": sandbox.started_at,
        "expires_at": sandbox.expires_at,
        "worker": sandbox.placement.worker,
        "epoch": sandbox.placement.epoch,
        "saved_id": sandbox.placement.snapshot_id,
        "saved_at": sandbox.placement.snapshot_at,
        "is_saved": sandbox.placement.is_snapshot_current,
        "saving_id": sandbox.placement.pending_snapshot_id,
    }


def _row(sandbox: Sandbox) -> dict[str, Any]:
    return dict(
        id=sandbox.id,
        team_id=sandbox.team_id,
        template_id=sandbox.template_id,
        template_name=sandbox.template_name,
        disk=sandbox.machine.disk,
        vcpus=sandbox.machine.size.vcpus,
        memory_mib=sandbox.machine.size.memory_mib,
        disk_mib=sandbox.disk_mib,
        user=sandbox.user,
        workdir=sandbox.workdir,
        labels=sandbox.metadata,
        env=sandbox.env,
        access_token=sandbox.access_token,
        ingress=asdict(sandbox.ingress),
        inherited_credentials=list(sandbox.inherited_credentials),
        idempotency_key=sandbox.idempotency.key if sandbox.idempotency else None,
        request_digest=sandbox.idempotency.request_digest if sandbox.idempotency else None,
        mounts=list(map(asdict, sandbox.mounts)),
        startup=asdict(sandbox.startup),
        build_id=sandbox.build_id,
        **changeable(sandbox),
    )


def _sandbox(row: SandboxRow) -> Sandbox:
    return Sandbox(
        id=row.id,
        team_id=row.team_id,
        template_id=row.template_id,
        template_name=row.template_name,
        machine=Machine(row.disk, Size(row.vcpus, row.memory_mib)),
        disk_mib=row.disk_mib,
        user=row.user,
        workdir=row.workdir,
        state=State(row.state),
        intent=Intent(row.intent) if row.intent else None,
        policy=_POLICY.validate_python(row.policy),
        downtime=_REST.validate_python(row.rest) if row.rest else None,
        created_at=row.created_at,
        started_at=row.started_at,
        expires_at=row.expires_at,
        metadata=row.labels,
        env=row.env,
        access_token=row.access_token,
        ingress=_ingress(row.ingress or {}),
        # One from before there was a gateway had no network, and does not gain one.
        network=_NETWORK.validate_python(row.network or {"internet": False}),
        inherited_credentials=tuple(row.inherited_credentials or ()),
        idempotency=Idempotency(row.idempotency_key, row.request_digest or "") if row.idempotency_key else None,
        mounts=tuple(Mount(**mount) for mount in row.mounts or ()),
        startup=Startup(**row.startup or {}),
        build_id=row.build_id,
        placement=Placement(row.worker, row.epoch, row.saved_id, row.saved_at, row.is_saved, row.saving_id),
    )


def _ingress(stored: dict[str, Any]) -> Ingress:
    return replace(Ingress(**stored), tls_ports=tuple(stored.get("tls_ports", ())))
