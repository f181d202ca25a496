"""Describes where sandboxes, snapshots and warm VMs are in a cluster.

A single machine has one worker, which has no number, and no bucket. Every `Placement` there keeps its defaults.
"""

from dataclasses import dataclass
from datetime import datetime

from hullbox.domain.sandboxes.machine import Size

LAST_EPOCH = 2**62
"""This epoch is higher than any real one. A call carries it for a sandbox that will never run again."""


@dataclass(frozen=True)
class SavedSize:
    """Gives the size that a sandbox and its disk had when a snapshot was taken of it."""

    size: Size
    disk_mib: int


@dataclass(frozen=True)
class Placement:
    """Says which worker has a sandbox, and from which snapshot in the bucket another worker could restore it."""

    worker: int | None = None
    """This is the lease number of the worker that has the sandbox, or may have it. With None, only the bucket does."""
    epoch: int = 0
    """This fencing token rises whenever the sandbox comes to a worker or leaves one.

    A worker refuses a call with an older epoch, and the database refuses a write with one.
    """
    snapshot_id: str | None = None
    """This names the sandbox's latest snapshot in the bucket, or else the snapshot that the sandbox started from."""
    snapshot_at: datetime | None = None
    """This is when that snapshot was taken. It is None if the snapshot is not a state that the sandbox can return to.

    That is so for a template's snapshot, and for every snapshot of a build's sandbox.
    """
    is_snapshot_current: bool = False
    """This is true if the sandbox has not run since that snapshot was taken."""
    pending_snapshot_id: str | None = None
    """This is the id under which a worker has been asked to save the sandbox, until the outcome is recorded."""
    snapshot_size: SavedSize | None = None
    """This is set if the sandbox has been resized, or its disk has grown, since the snapshot that it can return to."""


@dataclass(frozen=True)
class HostFeatures:
    """Describes what a worker gives to a guest. Saved memory runs on a worker that has at least as much.

    The kernel and the flags are empty under emulation. All of it is empty if it comes from an earlier release.
    """

    kernel: int = 0
    """This is the series of the host's kernel, such as 6012 for Linux 6.12."""
    cpu_flags: tuple[str, ...] = ()
    agent_version: int = 0
    """For a worker, this is the newest agent that it can speak to. For a snapshot, it is the agent in its memory."""


@dataclass(frozen=True)
class RemoteSnapshot:
    """Describes a snapshot in a cluster's bucket.

    Its blocks lie in packs. Each snapshot uploads one pack, with the blocks that the bucket did not have yet.
    """

    id: str
    fit: str
    """This names the VMM and the CPU that the memory was saved on. Only a worker with the same `fit` can restore it.

    It is empty if the snapshot has no memory.
    """
    size_bytes: int
    """This is the size of the snapshot's own pack."""
    packs: tuple[str, ...] = ()
    """These are the packs that the snapshot needs. Each is named by the id of the snapshot that uploaded it."""
    features: HostFeatures = HostFeatures()
    """These are the features of the host that the memory was saved on."""


@dataclass(frozen=True)
class WarmVm:
    """Describes a VM that was started ahead of demand, and waits in a pool until a create claims it."""

    id: str
    """This becomes the id of the sandbox that claims the VM."""
    template_id: str
    tag: str
    """The template and this tag name the pool. The tag is empty for a built-in template."""
    snapshot_id: str | None
    """This names the snapshot that the VM started from. It is None for a built-in template."""
    worker: int | None
    """This is the lease number of the worker that runs the VM. It is None on a single machine."""
    is_ready: bool = False
    """This is true once the VM has started, and so can be claimed."""


@dataclass(frozen=True)
class PlacementRequest:
    """Says what a VM needs from the worker that it will start on."""

    memory_mib: int
    snapshot_id: str | None
    """This names the snapshot that the VM starts from. Workers that have it in their cache are preferred."""
    memory: bool
    """This is true if the VM restores the snapshot's memory, which runs on only one kind of CPU and VMM."""
