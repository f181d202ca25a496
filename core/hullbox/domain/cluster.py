"""Where things are in a cluster. On one machine nothing has a place, and all of this stays empty."""

from dataclasses import dataclass
from datetime import datetime

LAST_EPOCH = 2**62
"""For a sandbox that will never run again."""


@dataclass(frozen=True)
class Placement:
    """Of a sandbox."""

    worker: int | None = None
    """The number of the lease of the worker that has it, or may have. With none, it is only in the bucket."""
    epoch: int = 0
    """Rises whenever it comes to a worker or leaves one. A worker refuses an order with an older one."""
    snapshot_id: str | None = None
    """What it was last saved as in the bucket, or else what it started from."""
    snapshot_at: datetime | None = None
    """None if that is not a state of its own."""
    is_snapshot_current: bool = False
    """It has not run since."""
    pending_snapshot_id: str | None = None
    """What a worker has been asked to save it as."""


@dataclass(frozen=True)
class RemoteSnapshot:
    """A saved VM in the bucket."""

    id: str
    fit: str
    """Its memory runs on workers with the same. Empty if it has no memory."""
    size_bytes: int
    """Of its own pack."""
    packs: tuple[str, ...] = ()
    """The ids of the saved VMs whose packs it needs."""


@dataclass(frozen=True)
class WarmVm:
    """A VM that waits in a pool."""

    id: str
    template_id: str
    tag: str
    snapshot_id: str | None
    worker: int | None
    is_ready: bool = False


@dataclass(frozen=True)
class PlacementRequest:
    """What a VM asks of the worker that it starts on."""

    memory_mib: int
    snapshot_id: str | None
    memory: bool
    """Whether it takes up saved memory, which runs on one kind of CPU and VMM."""
