"""The services that builds depend on."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.engine.builds.sandboxes import Sites
from hullbox.engine.builds.uploads import Uploads
from hullbox.engine.snapshots.service import SavedVms
from hullbox.engine.templates.service import Templates
from hullbox.engine.workers.directory import Nodes
from hullbox.store.builds import BuildStore


@dataclass(frozen=True)
class Workshop:
    """What all builds share."""

    settings: Settings
    store: BuildStore
    templates: Templates
    saved: SavedVms
    sites: Sites
    uploads: Uploads
    nodes: Nodes
