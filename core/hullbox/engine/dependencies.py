"""What an engine stands on. It differs between one machine and a cluster, and the engine's parts do not."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.engine.coordinator import Peers
from hullbox.engine.pools.registry import Stock
from hullbox.engine.sandboxes.cache import Recent
from hullbox.engine.snapshots.remote_storage import Archive
from hullbox.engine.workers.directory import Nodes
from hullbox.store.database import Database
from hullbox.tasks.background import Tasks


@dataclass(frozen=True)
class Ground:
    settings: Settings
    database: Database
    peers: Peers
    nodes: Nodes
    stock: Stock
    recent: Recent
    archive: Archive | None
    """None on one machine, where what is saved stays with its worker."""
    tasks: Tasks
