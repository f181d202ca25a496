"""The saving of sandboxes as VMs to start from, and the collecting of those that nothing needs."""

import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.errors import SandboxPausedError
from hullbox.domain.sandbox import Event, Sandbox
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.store.templates import TemplateStore
from hullbox.tasks.timer import WakeupTimer


class SnapshotService:
    """One is kept while a build, a layer or a pin names it. A sandbox that has started from it needs it no longer."""

    def __init__(self, ground: EngineDependencies, store: TemplateStore, lifecycle: Lifecycle) -> None:
        self._peers, self._nodes, self._archive = ground.peers, ground.nodes, ground.archive
        self._store = store
        self._lifecycle = lifecycle
        self._pins: Counter[str] = Counter()
        self._awaited: set[str] = set()
        """Those that only a pin keeps."""
        self.collect_due = ground.archive.collect_due if ground.archive else WakeupTimer()

    @asynccontextmanager
    async def passing(
        self, team_id: str | None, sandbox_id: str, *, memory: bool, flush: bool
    ) -> AsyncIterator[tuple[Sandbox, str]]:
        """Saves a sandbox, and yields it and the id. Unless the block records that, it is collected afterwards."""
        saved_id = str(uuid.uuid4())
        async with self.keeping(saved_id):
            async with self._lifecycle.holding(team_id, sandbox_id) as source:
                if source.owner_pause:
                    raise SandboxPausedError(
                        f"Sandbox {sandbox_id!r} is {source.state}. Wake it, or connect to it, first."
                    )
                if not source.is_running:
                    source = await self._lifecycle.wake(source, 0)
                node, now = await self._lifecycle.node_of(source), datetime.now(UTC)
                stored = (await node.worker.snapshot(source, saved_id, memory, flush)).stored
                if self._archive and stored:
                    await self._archive.add(stored, node.number)
                    # A build cannot go on from an earlier moment, so its sandbox is lost with its worker.
                    saved_at = None if source.build_id else now
                    source = replace(
                        source, placement=replace(source.placement, snapshot_id=saved_id, snapshot_at=saved_at)
                    )
                fields = {"memory": "kept" if memory else "dropped"}
                event = Event(datetime.now(UTC), "info", "Snapshot taken", fields, "snapshotted")
                await self._lifecycle.save(source, event)
            yield source, saved_id

    @asynccontextmanager
    async def keeping(self, saved_id: str) -> AsyncIterator[None]:
        """Against every replica."""
        try:
            with self.pinned(saved_id):
                async with self._peers.pin(saved_id):
                    yield
        finally:
            self.collect_soon()

    @contextmanager
    def pinned(self, saved_id: str | None) -> Iterator[None]:
        """Enough for starting a sandbox, since in a cluster its record names what it starts from."""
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
        await (self._archive.collect() if self._archive else self._collect_on(await self._nodes.any()))
        self._peers.announce(Topic.POOLS)  # A tag may have moved, or a saved VM gone.

    async def destroy(self, saved_ids: Collection[str]) -> None:
        """On one machine, whatever names them."""
        for saved_id in saved_ids:
            await (await self._nodes.any()).worker.delete_snapshot(saved_id)

    async def _collect_on(self, node: WorkerHandle) -> None:
        held = await node.worker.snapshot_ids()
        # One is recorded only under a pin. So if it has none now and no record afterwards, it never gets one.
        pinned = set(self._pins)
        for saved_id in held - await self._store.saved_ids():
            if saved_id in self._pins:
                self._awaited.add(saved_id)
            elif saved_id in pinned:
                self.collect_soon()
            else:
                await node.worker.delete_snapshot(saved_id)
