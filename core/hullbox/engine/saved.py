"""The saved VMs on the worker, and the collecting of those that nothing needs."""

import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime

from hullbox.domain.errors import ParkedError
from hullbox.domain.sandbox import Event, Sandbox
from hullbox.engine.alarm import Alarm
from hullbox.engine.lifecycle import Lifecycle
from hullbox.rpc.client import WorkerClient
from hullbox.store.templates import TemplateStore


class SavedVms:
    """One is kept while a build, a layer or a pin names it. A sandbox that has started from it needs it no longer."""

    def __init__(self, store: TemplateStore, lifecycle: Lifecycle, worker: WorkerClient) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._worker = worker
        self._pins: Counter[str] = Counter()
        self._awaited: set[str] = set()
        """Those that only a pin keeps."""
        self.collect_due = Alarm()
        self.on_change: list[Alarm] = []
        """They ring at each collection, since a tag may have moved or a saved VM gone."""

    @asynccontextmanager
    async def passing(
        self, team_id: str | None, sandbox_id: str, *, memory: bool, flush: bool
    ) -> AsyncIterator[tuple[Sandbox, str]]:
        """Saves a sandbox, and yields it and the id. Unless the block records that, it is collected afterwards."""
        saved_id = str(uuid.uuid4())
        try:
            with self.pinned(saved_id):
                async with self._lifecycle.holding(team_id, sandbox_id) as source:
                    if source.parked:
                        raise ParkedError(
                            f"Sandbox {sandbox_id!r} is {source.state}. Wake it, or connect to it, first."
                        )
                    if not source.is_running:
                        source = await self._lifecycle.wake(source, 0)
                    await self._worker.snapshot(sandbox_id, saved_id, memory, flush)
                    fields = {"memory": "kept" if memory else "dropped"}
                    await self._lifecycle.save(
                        source, Event(datetime.now(UTC), "info", "Snapshot taken", fields, "snapshotted")
                    )
                yield source, saved_id
        finally:
            self.collect_soon()

    @contextmanager
    def pinned(self, saved_id: str | None) -> Iterator[None]:
        held = Counter([saved_id] if saved_id else [])
        self._pins += held
        try:
            yield
        finally:
            self._pins -= held
            if saved_id in self._awaited and saved_id not in self._pins:
                self._awaited.discard(saved_id)
                self.collect_soon()

    def collect_soon(self) -> None:
        self.collect_due.set(datetime.now(UTC))

    async def collect(self) -> None:
        held = await self._worker.snapshot_ids()
        # One is recorded only under a pin. So if it has none now and no record afterwards, it never gets one.
        pinned = set(self._pins)
        for saved_id in held - await self._store.saved_ids():
            if saved_id in self._pins:
                self._awaited.add(saved_id)
            elif saved_id in pinned:
                self.collect_soon()
            else:
                await self._worker.delete_snapshot(saved_id)
        for alarm in self.on_change:
            alarm.set(datetime.now(UTC))

    async def destroy(self, saved_ids: Collection[str]) -> None:
        """Whatever names them."""
        for saved_id in saved_ids:
            await self._worker.delete_snapshot(saved_id)
