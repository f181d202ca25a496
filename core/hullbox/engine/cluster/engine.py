"""Runs the engine in one of a cluster's replicas."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hullbox.bucket.objects import Bucket
from hullbox.config.endpoint import Endpoint
from hullbox.config.settings import Settings
from hullbox.domain.errors import ConflictError, UnavailableError
from hullbox.engine.cluster.coordinator import ClusterCoordinator
from hullbox.engine.cluster.directory import ClusterWorkerDirectory
from hullbox.engine.cluster.registry import WorkerRegistry
from hullbox.engine.cluster.rescheduling import Rescheduler
from hullbox.engine.cluster.service import ClusterService
from hullbox.engine.cluster.snapshot_storage import RemoteSnapshotStorage
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.engine import PURGE_INTERVAL_SECONDS, Engine
from hullbox.engine.maintenance import MaintenanceMode
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.sandboxes.drain import DrainResult
from hullbox.engine.sandboxes.records import ExtraEnv
from hullbox.engine.webhooks.sender import WebhookSender
from hullbox.engine.workers.directory import WorkerTask
from hullbox.rpc import mutual_tls
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.rate_limits import RateLimitStore
from hullbox.store.cluster.replicas import ReplicaStore
from hullbox.store.cluster.snapshots import RemoteSnapshotIndex
from hullbox.store.cluster.warm_vms import WarmVmStore
from hullbox.store.cluster.workers import WorkerStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.controllers import Controllers

_CHECK_FOR_LOST_WORKERS_SECONDS = 2


@asynccontextmanager
async def registered_replica(database: SharedDatabase) -> AsyncIterator[ClusterCoordinator]:
    """Register this process as a replica, and keep its lease until the block ends."""
    store = ReplicaStore(database)
    await store.register()
    coordinator = ClusterCoordinator(store)
    controllers = Controllers()
    controllers.run_until_done("renew this replica's lease", coordinator.keep_lease)
    controllers.run_until_done("notify the other replicas", coordinator.send_notifications)
    try:
        yield coordinator
    finally:
        await controllers.stop()
        await coordinator.unregister()


class ClusterEngine(Engine):
    """Runs the engine for `hullbox serve --role api`. It also serves the gRPC calls that workers make."""

    def __init__(
        self,
        settings: Settings,
        database: SharedDatabase,
        coordinator: ClusterCoordinator,
        tls: mutual_tls.TlsCredentials,
        join_reply: pb.JoinReply,
        extra_env: ExtraEnv,
        webhook_sender: WebhookSender,
    ) -> None:
        tasks = BackgroundTasks()
        worker_store = WorkerStore(database, settings.lease_seconds)
        sandbox_store = SandboxStore(database)
        cache = SandboxCache(sandbox_store, is_enabled=True, is_database_down=lambda: not coordinator.is_connected)
        self._workers = ClusterWorkerDirectory(worker_store, tls, coordinator, cache, tasks)
        bucket = Bucket(settings, join_reply.cluster_id)
        self._storage = RemoteSnapshotStorage(RemoteSnapshotIndex(database), bucket, self._workers, coordinator)
        dependencies = EngineDependencies(
            settings=settings,
            endpoint=Endpoint.model_validate_json(join_reply.endpoint),
            database=database,
            coordinator=coordinator,
            workers=self._workers,
            warm_vms=WarmVmStore(database, worker_store),
            snapshot_storage=self._storage,
            sandbox_cache=cache,
            maintenance=MaintenanceMode(None),
            tasks=tasks,
        )
        super().__init__(dependencies, extra_env, webhook_sender)

        self._rescheduler = Rescheduler(self.sandboxes, sandbox_store)
        self._registry = WorkerRegistry(
            dependencies,
            coordinator=coordinator,
            workers=self._workers,
            store=worker_store,
            reconciler=self._reconciler,
            drainer=self._drainer,
            rescheduler=self._rescheduler,
            worker_tasks={**self._worker_tasks, WorkerTask.CHECK_SNAPSHOT_CACHE: self._storage.check_cache},
        )
        self._rate_limits = RateLimitStore(database)
        self._server = tls.server(settings.cluster_listen)
        service = ClusterService(self._registry, self._rate_limits, join_reply)
        cluster_pb2_grpc.add_ClusterServicer_to_server(service, self._server)
        coordinator.listen(Topic.MISSED, lambda _: self._workers.unplaced_timer.set_in())
        coordinator.listen(Topic.MISSED, lambda _: self._rescheduler.take_over_timer.set_in())

    async def why_unhealthy(self) -> str | None:
        if self.why_unready:
            return self.why_unready
        try:
            return None if await self._workers.count_accepting() else "No worker is ready"
        except UnavailableError as error:
            return str(error)

    async def start(self) -> None:
        await self._server.start()
        controllers = self._controllers
        controllers.watch(self._workers.refresh_timer, "check the workers", self._workers.refresh)
        controllers.watch(self._rescheduler.timer, "wake sandboxes on other workers", self._rescheduler.wake_waiting)
        controllers.repeat(_CHECK_FOR_LOST_WORKERS_SECONDS, "look for lost workers", self._registry.remove_lost)
        controllers.repeat(PURGE_INTERVAL_SECONDS, "sweep the bucket", self._storage.sweep)
        controllers.repeat(PURGE_INTERVAL_SECONDS, "purge the rate limits", self._rate_limits.purge)
        await controllers.run_and_watch(self._workers.unplaced_timer, "reconcile", self._reconciler.reconcile_unplaced)
        await controllers.run_and_watch(
            self._rescheduler.take_over_timer, "look for displaced sandboxes", self._rescheduler.take_over
        )
        await self._start_controllers()
        await self._begin_serving()

    async def drain(self, hold_seconds: int) -> DrainResult:
        raise ConflictError("A cluster is drained one node at a time: cordon the node, or stop its worker.")

    async def close(self) -> None:
        await self._server.stop(1)
        await self._registry.stop()
        await self._controllers.stop()
        await self._rescheduler.stop()
        await super().close()
        await self._workers.close()
