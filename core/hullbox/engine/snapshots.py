"""Snapshots of sandboxes, and the collecting of those that nothing refers to."""

import secrets
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime

from hullbox.domain.errors import InvalidError, NotFoundError, ParkedError, UnavailableError
from hullbox.domain.sandbox import Event, Sandbox
from hullbox.domain.snapshot import DEFAULT_TAG, Reference, Snapshot, SnapshotQuery
from hullbox.domain.tasks import Tasks
from hullbox.engine.alarm import Alarm
from hullbox.engine.lifecycle import Lifecycle
from hullbox.engine.templates import BASE
from hullbox.rpc.client import WorkerClient
from hullbox.store.snapshots import SnapshotStore
from hullbox.store.teams import TeamStore

_MAX_DELETED_AT_ONCE = 1000


class Snapshots:
    """A snapshot is kept while it has a tag or a pin. A sandbox that has started from one needs it no longer."""

    def __init__(
        self, store: SnapshotStore, teams: TeamStore, lifecycle: Lifecycle, worker: WorkerClient, tasks: Tasks
    ) -> None:
        self._store = store
        self._teams = teams
        self._lifecycle = lifecycle
        self._worker = worker
        self._tasks = tasks
        self._pins: Counter[str] = Counter()
        self._awaited: set[str] = set()
        """Those that only a pin keeps."""
        self.collect_due = Alarm()
        self.find = store.find

    async def create(self, team_id: str, sandbox_id: str, name: str | None, *, memory: bool) -> Snapshot:
        """A name and tag that are taken move to the new snapshot."""
        reference = Reference.parse(name) if name else None
        if reference and reference.name == BASE.name:
            raise InvalidError(f"The name {BASE.name} is the built-in template's")
        if reference and reference.team not in (None, await self._teams.name_of(team_id)):
            raise InvalidError(f"{reference.team!r} is not the name of your team")

        async def create() -> Snapshot:
            async with self.passing(team_id, sandbox_id, memory=memory, flush=True) as (_, snapshot_id):
                given, tag = (reference.name, reference.tag) if reference else (None, None)
                return await self._store.tag(snapshot_id, given, tag or DEFAULT_TAG)

        return await self._tasks.finish(create())

    async def delete(self, team_id: str, text: str) -> None:
        """Every snapshot of that name or id, whatever its tag."""
        try:
            given = Reference.parse(text)
        except InvalidError:
            raise NotFoundError(f"Snapshot {text[:200]!r} was not found") from None
        if (given.team, given.name) == (None, BASE.name):
            raise InvalidError(f"The template {BASE.name} is built in, and cannot be deleted")
        query = SnapshotQuery(_MAX_DELETED_AT_ONCE, reference=Reference(given.team, given.name, None))

        async def delete() -> None:
            if not (found := await self._store.find(team_id, query)):
                raise NotFoundError(f"Snapshot {text!r} was not found")
            while found:
                await self._delete([snapshot.id for snapshot in found])
                found = await self._store.find(team_id, query)

        await self._tasks.finish(delete())

    @asynccontextmanager
    async def passing(
        self, team_id: str, sandbox_id: str, *, memory: bool, flush: bool
    ) -> AsyncIterator[tuple[Sandbox, str]]:
        """Yields the source and a new snapshot's id. Unless the block gives it a tag, it is collected afterwards."""
        snapshot_id = str(uuid.uuid4())
        try:
            with self.pinned(snapshot_id):
                async with self._lifecycle.holding(team_id, sandbox_id) as source:
                    if source.parked:
                        raise ParkedError(f"Sandbox {sandbox_id!r} is paused. Connect to it first.")
                    if not source.is_running:
                        source = await self._lifecycle.wake(source, 0)
                    await self._store.add(snapshot_id, secrets.token_hex(10), source)
                    await self._worker.snapshot(sandbox_id, snapshot_id, memory, flush)
                    fields = {"memory": "kept" if memory else "dropped"}
                    await self._lifecycle.save(source, Event(datetime.now(UTC), "info", "Snapshot taken", fields))
                yield source, snapshot_id
        finally:
            self.collect_due.set(datetime.now(UTC))

    @contextmanager
    def pinned(self, snapshot_id: str | None) -> Iterator[None]:
        held = Counter([snapshot_id] if snapshot_id else [])
        self._pins += held
        try:
            yield
        finally:
            self._pins -= held
            if snapshot_id in self._awaited and snapshot_id not in self._pins:
                self._awaited.discard(snapshot_id)
                self.collect_due.set(datetime.now(UTC))

    async def collect(self) -> None:
        held, tags = await self._worker.snapshot_ids(), await self._store.tags()
        for snapshot_id in held | tags.keys():
            if tags.get(snapshot_id) is None:
                await self._collect(snapshot_id)

    async def _delete(self, snapshot_ids: list[str]) -> None:
        try:
            await self._store.untag(snapshot_ids)
        except UnavailableError:
            # On a full disk, freeing their space is the way out.
            for snapshot_id in snapshot_ids:
                await self._worker.delete_snapshot(snapshot_id)
            await self._store.untag(snapshot_ids)
        try:
            for snapshot_id in snapshot_ids:
                await self._collect(snapshot_id)
        except UnavailableError:
            self.collect_due.set(datetime.now(UTC))

    async def _collect(self, snapshot_id: str) -> None:
        if snapshot_id in self._pins:
            self._awaited.add(snapshot_id)
        # A tag is given only under a pin, so one that is absent now is absent for good.
        elif not await self._store.is_tagged(snapshot_id):
            await self._worker.delete_snapshot(snapshot_id)
            await self._store.remove(snapshot_id)
