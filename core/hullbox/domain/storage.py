"""Describes what takes up disk space, and how much room a worker has."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal


class Kind(StrEnum):
    """Names a kind of data that takes up disk space."""

    SANDBOXES = "sandboxes"
    """These are the disks of sandboxes, and the saved memory of suspended ones."""
    TEMPLATES = "templates"
    """These are the builds that have a tag, and the saved memory of the built-in templates."""
    SNAPSHOTS = "snapshots"
    """These are the snapshots that users have taken of their sandboxes."""
    CHECKPOINTS = "checkpoints"
    BUILDS = "builds"
    """These are the builds that have lost their tags, and can still be used by their ids."""
    LAYERS = "layers"
    """These are the cached results of build steps."""
    SIZES = "sizes"
    """These are the snapshots of builds at sizes other than their own."""
    UPLOADS = "uploads"
    """These are the files that clients have uploaded for builds."""
    IMAGES = "images"
    """These are the OCI images that an operator has imported."""
    VOLUMES = "volumes"
    LOGS = "logs"
    """These are the logs of deleted sandboxes, and of finished builds that have no tag."""
    KERNELS = "kernels"
    """These are the kernels, tools drives and disks in the cache that this release, with its settings, does not use."""


@dataclass(frozen=True)
class StorageItem:
    """Describes one thing that takes up disk space."""

    kind: Kind
    name: str
    size_bytes: int
    """This counts only the bytes that the item shares with nothing else, so deleting it frees at least as many."""
    used_at: datetime


@dataclass(frozen=True)
class WorkerStatus:
    """Reports a worker's capacity, and how much of it is in use."""

    name: str
    vmm: str
    """This is the name and the version of the program that runs the worker's VMs."""
    cpus: int
    memory_mib: int
    """The worker's host has this much memory."""
    promised_memory_mib: int
    """This is the sum of the memory sizes of the worker's VMs, which may be more than the host has."""
    vms: int
    disk_bytes: int
    free_disk_bytes: int
    state: Literal["starting", "ready", "draining", "unavailable"] = "ready"
    """Only a worker that is `ready` takes new VMs. One that is `unavailable` has stopped answering."""
