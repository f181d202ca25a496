"""The services that builds depend on."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.engine.building.site import Sites
from hullbox.engine.building.uploads import Uploads
from hullbox.engine.nodes import Nodes
from hullbox.engine.saved import SavedVms
from hullbox.engine.templates import Templates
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
