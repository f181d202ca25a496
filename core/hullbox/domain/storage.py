"""What takes up disk space, and what a worker has."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal


class Kind(StrEnum):
    SANDBOXES = "sandboxes"
    TEMPLATES = "templates"
    SNAPSHOTS = "snapshots"
    BUILDS = "builds"
    """Builds that have lost their tags, and can still be used by their ids."""
    LAYERS = "layers"
    UPLOADS = "uploads"
    IMAGES = "images"
    VOLUMES = "volumes"
    LOGS = "logs"
    KERNELS = "kernels"
    """Kernels, tools drives and disks in the cache that these settings and this release do not use."""


@dataclass(frozen=True)
class StorageItem:
    kind: Kind
    name: str
    size_bytes: int
    """What it shares with nothing else, and so what deleting it frees at least."""
    used_at: datetime


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    vmm: str
    cpus: int
    memory_mib: int
    promised_memory_mib: int
    vms: int
    disk_bytes: int
    free_disk_bytes: int
    state: Literal["starting", "ready", "draining", "unavailable"] = "ready"
