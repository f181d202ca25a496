"""Lists the services that builds depend on."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.builds.uploads import UploadCache
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.service import TemplateService
from hullbox.engine.workers.directory import WorkerDirectory
from hullbox.store.builds import BuildStore


@dataclass(frozen=True)
class BuildDependencies:
    """Holds the services that all builds share."""

    settings: Settings
    store: BuildStore
    templates: TemplateService
    snapshots: SnapshotService
    sandboxes: BuildSandboxes
    uploads: UploadCache
    workers: WorkerDirectory
