"""The engine of one of a cluster's API replicas."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hullbox.bucket.objects import Bucket
from hullbox.config.settings import Settings
from hullbox.domain.errors import ConflictError, UnavailableError
from hullbox.engine.cluster.coordinator import ClusterCoordinator
from hullbox.engine.cluster.directory import ClusterWorkerDirectory
from hullbox.engine.cluster.registry import WorkerRegistry
from hullbox.engine.cluster.service import ClusterService
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.engine import PURGE_INTERVAL_SECONDS, Engine
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.sandboxes.drain import DrainResult
from hullbox.engine.sandboxes.lifecycle import ExtraEnv
from hullbox.engine.snapshots.remote_storage import RemoteSnapshotStorage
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

_LOOK_FOR_LOST_SECONDS = 2


@asynccontextmanager
async def registered_replica(database: SharedDatabase) -> AsyncIterator[ClusterCoordinator]:
    store, controllers = ReplicaStore(database), Controllers()
    await store.enlist()
    replica = ClusterCoordinator(store)
    controllers.repeat(0, "renew this replica's lease", replica.live)
    controllers.repeat(0, "tell the other replicas", replica.send)
    try:
        yield replica
    finally:
        await controllers.stop()
        await replica.resign()


class ClusterEngine(Engine):
    def __init__(
        self,
        settings: Settings,
        database: SharedDatabase,
        replica: ClusterCoordinator,
        papers: mutual_tls.TlsCredentials,
        welcome: pb.JoinReply,
        extra_env: ExtraEnv,
    ) -> None:
        tasks, workers = BackgroundTasks(), WorkerStore(database, settings.lease_seconds)
        recent = SandboxCache(SandboxStore(database), remembers=True, is_away=lambda: replica.steady_seconds < 0)
        self._nodes = nodes = ClusterWorkerDirectory(workers, papers, replica, recent, tasks)
        self._archive = archive = RemoteSnapshotStorage(
            RemoteSnapshotIndex(database), Bucket(settings, welcome.cluster_id), nodes, replica
        )
        stock = WarmVmStore(database, workers)
        super().__init__(
            EngineDependencies(settings, database, replica, nodes, stock, recent, archive, tasks), extra_env
        )
        chores = {**self._chores, WorkerTask.CACHE: archive.check_cache}
        self._roster = WorkerRegistry(self._ground, replica, nodes, workers, self._lifecycle, self.pools, chores)
        self._windows = RateLimitStore(database)
        self._server = papers.server(settings.cluster_listen)
        service = ClusterService(self._roster, self._windows, welcome)
        cluster_pb2_grpc.add_ClusterServicer_to_server(service, self._server)
        replica.listen(Topic.MISSED, lambda _: nodes.strays_due.set_in())

    async def why_unhealthy(self) -> str | None:
        try:
            return self.why_unready or (None if await self._nodes.count_open() else "No worker is ready")
        except UnavailableError as error:
            return str(error)

    async def start(self) -> None:
        await self._server.start()
        nodes, controllers = self._nodes, self._controllers
        controllers.watch(nodes.check_due, "check the workers", nodes.check)
        controllers.repeat(_LOOK_FOR_LOST_SECONDS, "look for lost workers", self._roster.bury_lost)
        controllers.repeat(PURGE_INTERVAL_SECONDS, "sweep the bucket", self._archive.sweep)
        controllers.repeat(PURGE_INTERVAL_SECONDS, "purge the rate limits", self._windows.purge)
        await controllers.run_and_watch(nodes.strays_due, "reconcile", self._reconciler.reconcile_strays)
        await self._start_controllers()
        await self._begin_serving()

    async def drain(self, hold_seconds: int) -> DrainResult:
        raise ConflictError("A cluster is drained one node at a time: cordon the node, or stop its worker.")

    async def close(self) -> None:
        await self._server.stop(1)
        await self._roster.stop()
        await super().close()
        await self._nodes.close()
