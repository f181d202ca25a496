"""What an engine stands on. It differs between one machine and a cluster, and the engine's parts do not."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.engine.coordinator import Coordinator
from hullbox.engine.pools.registry import WarmVmRegistry
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.snapshots.remote_storage import RemoteSnapshotStorage
from hullbox.engine.workers.directory import WorkerDirectory
from hullbox.store.database import Database
from hullbox.tasks.background import BackgroundTasks


@dataclass(frozen=True)
class EngineDependencies:
    settings: Settings
    database: Database
    peers: Coordinator
    nodes: WorkerDirectory
    stock: WarmVmRegistry
    recent: SandboxCache
    archive: RemoteSnapshotStorage | None
    """None on one machine, where what is saved stays with its worker."""
    tasks: BackgroundTasks
