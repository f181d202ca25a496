"""The engine of one machine."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.engine import Engine
from hullbox.engine.pools.registry import InMemoryWarmVmRegistry
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.sandboxes.drain import DrainResult, drain
from hullbox.engine.sandboxes.lifecycle import ExtraEnv
from hullbox.engine.templates.built_in import preload, prepare_unlisted
from hullbox.engine.workers.directory import LocalWorkerDirectory, WorkerHandle, WorkerTask
from hullbox.engine.workers.monitor import WorkerMonitor
from hullbox.rpc import wire
from hullbox.rpc.gateway import GatewayClient
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.worker import WorkerClient
from hullbox.store.backends.selection import database_of
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks


class LocalEngine(Engine):
    def __init__(self, ground: EngineDependencies, node: WorkerHandle, extra_env: ExtraEnv) -> None:
        super().__init__(ground, extra_env)
        self._node = node
        self._tender = WorkerMonitor(node, self._chores, self._controllers)
        ground.peers.listen(Topic.MISSED, lambda _: node.due[WorkerTask.GRANTS].set_in())

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings, extra_env: ExtraEnv) -> AsyncIterator[Engine]:
        layout, database = Layout(settings.data_dir), database_of(settings)
        async with AsyncExitStack() as undo:
            undo.push_async_callback(database.close)
            worker = WorkerClient(await undo.enter_async_context(wire.local_channel(layout.worker_socket)))
            gateway = GatewayClient(await undo.enter_async_context(wire.local_channel(layout.gateway_socket)))
            node = WorkerHandle(None, worker, gateway)
            nodes = LocalWorkerDirectory(node, undo.enter_context(closing(HandoffClient(layout.handoff_socket))))
            recent = SandboxCache(SandboxStore(database), remembers=settings.database_url is not None)
            engine = cls(
                EngineDependencies(
                    settings, database, Coordinator(), nodes, InMemoryWarmVmRegistry(), recent, None, BackgroundTasks()
                ),
                node,
                extra_env,
            )
            await database.migrate()
            undo.push_async_callback(engine.close)
            yield engine

    @property
    def why_unready(self) -> str | None:
        if why := super().why_unready:
            return why
        if self._tender.missing:
            return f"The server's {self._tender.missing} is down"
        return "The server is being drained" if self._lifecycle.drains else None

    async def start(self) -> None:
        """Wait for the worker and the gateway, settle what a crash left, and prove that a VM boots."""
        await self._tender.start()
        await self._start_controllers()
        await preload(self._node, self._ground.settings.preload_templates)
        await self._begin_serving()
        self._controllers.run_until_done(
            "prepare", lambda: prepare_unlisted(self._node, self._ground.settings.preload_templates)
        )

    async def drain(self, hold_seconds: int) -> DrainResult:
        return await self._ground.tasks.finish(drain(self._store, self._lifecycle, self.pools, hold_seconds))
