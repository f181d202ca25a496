"""What an engine stands on. It differs between one machine and a cluster, and the engine's parts do not."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.domain.tasks import Tasks
from hullbox.engine.archive import Archive
from hullbox.engine.nodes import Nodes
from hullbox.engine.peers import Peers
from hullbox.engine.recent import Recent
from hullbox.engine.stock import Stock
from hullbox.store.database import Database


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
