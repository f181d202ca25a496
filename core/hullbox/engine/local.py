"""Runs the engine on a single machine, with one worker and one gateway behind Unix sockets."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.engine import Engine
from hullbox.engine.maintenance import MaintenanceMode
from hullbox.engine.pools.registry import InMemoryWarmVmRegistry
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.sandboxes.drain import DrainResult
from hullbox.engine.sandboxes.records import ExtraEnv
from hullbox.engine.snapshots.storage import LocalSnapshotStorage
from hullbox.engine.templates.built_in import preload, prepare_unlisted
from hullbox.engine.webhooks.sender import WebhookSender
from hullbox.engine.workers.directory import LocalWorkerDirectory, WorkerHandle, WorkerTask
from hullbox.engine.workers.monitor import WorkerMonitor
from hullbox.rpc import wire
from hullbox.rpc.gateway import local_gateway
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.worker import WorkerClient
from hullbox.siblings.calls import Siblings
from hullbox.store.backends.selection import select_database
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks


class LocalEngine(Engine):
    """Runs the engine for `hullbox serve`. Get one with `open`.

    Each of the machine's front ends has one. Only that of the first sibling watches the worker and runs its tasks.
    """

    def __init__(
        self, dependencies: EngineDependencies, worker: WorkerHandle, extra_env: ExtraEnv, webhook_sender: WebhookSender
    ) -> None:
        super().__init__(dependencies, extra_env, webhook_sender)
        self._worker = worker
        self._monitor = WorkerMonitor(worker, self._worker_tasks, self._controllers)
        self._unavailable_process: str | None = None
        tell_siblings = self.siblings.tell_others("note which process is down", self._on_monitor_change)
        self._monitor.on_change = lambda: tell_siblings(self._monitor.unavailable_process)
        self._drain_in_first = self.siblings.call_first("drain", self._drain)
        dependencies.coordinator.listen(Topic.MISSED, lambda _: worker.timers[WorkerTask.SEND_GRANTS].set_in())

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        settings: Settings,
        endpoint: Endpoint,
        extra_env: ExtraEnv,
        webhook_sender: WebhookSender,
        siblings: Siblings | None = None,
    ) -> AsyncIterator[Engine]:
        """Yield an engine whose database is open and up to date. Call `start` before using its sandboxes."""
        layout = Layout(settings.data_dir)
        siblings = siblings or Siblings()
        if not siblings.is_first:
            await siblings.wait_for_first()
        database = select_database(settings, siblings.count)
        async with AsyncExitStack() as undo:
            undo.push_async_callback(database.close)
            worker_channel = await undo.enter_async_context(wire.local_channel(layout.worker_socket))
            gateway = await undo.enter_async_context(local_gateway(settings))
            handoff = undo.enter_context(closing(HandoffClient(layout.handoff_socket)))
            worker = WorkerHandle(None, WorkerClient(worker_channel), gateway)
            coordinator = Coordinator(siblings)
            dependencies = EngineDependencies(
                settings=settings,
                endpoint=endpoint,
                database=database,
                coordinator=coordinator,
                workers=LocalWorkerDirectory(worker, handoff, siblings),
                warm_vms=InMemoryWarmVmRegistry(),
                snapshot_storage=LocalSnapshotStorage(worker, database, coordinator),
                sandbox_cache=SandboxCache(SandboxStore(database), is_enabled=settings.database_url is not None),
                maintenance=undo.enter_context(closing(MaintenanceMode(layout.state))),
                tasks=BackgroundTasks(),
            )
            engine = cls(dependencies, worker, extra_env, webhook_sender)
            if siblings.is_first:
                await database.migrate()
            undo.push_async_callback(engine.close)
            undo.push_async_callback(siblings.wait_until_last)
            yield engine

    @property
    def why_unready(self) -> str | None:
        if reason := super().why_unready:
            return reason
        if process := self._monitor.unavailable_process or self._unavailable_process:
            return f"The server's {process} is down"
        if self._dependencies.maintenance.is_on:
            return "The server is being drained"
        return None

    async def start(self) -> None:
        """Wait for the worker and the gateway, repair what a crash left behind, and prove that a VM boots."""
        if not self.siblings.is_first:
            await self._start_controllers()
            await self._begin_serving()
            return
        listed = self._dependencies.settings.preload_templates
        if not self._dependencies.coordinator.is_cluster:
            await self._clock_steps.start()
        await self._monitor.start()
        await self._start_controllers()
        await preload(self._worker, listed)
        await self._begin_serving()
        self.siblings.let_others_start()
        self._controllers.run_until_done("prepare the templates", partial(prepare_unlisted, self._worker, listed))

    async def drain(self, hold_seconds: int) -> DrainResult:
        return await self._drain_in_first(hold_seconds)

    async def _drain(self, hold_seconds: int) -> DrainResult:
        return await self._dependencies.tasks.finish(self._drainer.drain_machine(self._worker, hold_seconds))

    def _on_monitor_change(self, unavailable_process: str | None) -> None:
        self._unavailable_process = unavailable_process
        self._worker.clear_caches()
