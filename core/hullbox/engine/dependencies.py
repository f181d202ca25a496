"""Lists the services that the engine depends on."""

from dataclasses import dataclass, field

from hullbox.config.endpoint import Endpoint
from hullbox.config.settings import Settings
from hullbox.engine.coordinator import Coordinator
from hullbox.engine.counters import EngineCounters
from hullbox.engine.maintenance import MaintenanceMode
from hullbox.engine.pools.registry import WarmVmRegistry
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.snapshots.storage import SnapshotStorage
from hullbox.engine.workers.directory import WorkerDirectory
from hullbox.siblings.calls import Siblings
from hullbox.store.database import Database
from hullbox.tasks.background import BackgroundTasks


@dataclass(frozen=True)
class EngineDependencies:
    """Holds the services that the engine depends on. A single machine and a cluster each supply their own.

    Whatever another engine process would need to know goes through one of these. The rest of the engine keeps only
    caches, which the coordinator's notifications invalidate, and a list of the work that it is doing itself.
    """

    settings: Settings
    endpoint: Endpoint
    database: Database
    coordinator: Coordinator
    workers: WorkerDirectory
    warm_vms: WarmVmRegistry
    snapshot_storage: SnapshotStorage
    sandbox_cache: SandboxCache
    maintenance: MaintenanceMode
    tasks: BackgroundTasks
    counters: EngineCounters = field(default_factory=EngineCounters)

    @property
    def siblings(self) -> Siblings:
        return self.coordinator.siblings
