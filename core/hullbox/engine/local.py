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
from hullbox.store.backends.selection import select_database
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks


class LocalEngine(Engine):
    """Runs the engine for `hullbox serve`. Get one with `open`."""

    def __init__(
        self, dependencies: EngineDependencies, worker: WorkerHandle, extra_env: ExtraEnv, webhook_sender: WebhookSender
    ) -> None:
        super().__init__(dependencies, extra_env, webhook_sender)
        self._worker = worker
        self._monitor = WorkerMonitor(worker, self._worker_tasks, self._controllers)
        dependencies.coordinator.listen(Topic.MISSED, lambda _: worker.timers[WorkerTask.SEND_GRANTS].set_in())

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, endpoint: Endpoint, extra_env: ExtraEnv, webhook_sender: WebhookSender
    ) -> AsyncIterator[Engine]:
        """Yield an engine whose database is open and up to date. Call `start` before using its sandboxes."""
        layout = Layout(settings.data_dir)
        database = select_database(settings)
        async with AsyncExitStack() as undo:
            undo.push_async_callback(database.close)
            worker_channel = await undo.enter_async_context(wire.local_channel(layout.worker_socket))
            gateway = await undo.enter_async_context(local_gateway(settings))
            handoff = undo.enter_context(closing(HandoffClient(layout.handoff_socket)))
            worker = WorkerHandle(None, WorkerClient(worker_channel), gateway)
            coordinator = Coordinator()
            dependencies = EngineDependencies(
                settings=settings,
                endpoint=endpoint,
                database=database,
                coordinator=coordinator,
                workers=LocalWorkerDirectory(worker, handoff),
                warm_vms=InMemoryWarmVmRegistry(),
                snapshot_storage=LocalSnapshotStorage(worker, database, coordinator),
                sandbox_cache=SandboxCache(SandboxStore(database), is_enabled=settings.database_url is not None),
                maintenance=undo.enter_context(closing(MaintenanceMode(layout.state))),
                tasks=BackgroundTasks(),
            )
            engine = cls(dependencies, worker, extra_env, webhook_sender)
            await database.migrate()
            undo.push_async_callback(engine.close)
            yield engine

    @property
    def why_unready(self) -> str | None:
        if reason := super().why_unready:
            return reason
        if process := self._monitor.unavailable_process:
            return f"The server's {process} is down"
        if self._dependencies.maintenance.is_on:
            return "The server is being drained"
        return None

    async def start(self) -> None:
        """Wait for the worker and the gateway, repair what a crash left behind, and prove that a VM boots."""
        listed = self._dependencies.settings.preload_templates
        if not self._dependencies.coordinator.has_other_replicas:
            await self._clock_steps.start()
        await self._monitor.start()
        await self._start_controllers()
        await preload(self._worker, listed)
        await self._begin_serving()
        self._controllers.run_until_done("prepare the templates", partial(prepare_unlisted, self._worker, listed))

    async def drain(self, hold_seconds: int) -> DrainResult:
        return await self._dependencies.tasks.finish(self._drainer.drain_machine(self._worker, hold_seconds))
