"""A sandbox's states, the moves between them, and what decides on a move. Free of I/O."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import ConflictError


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    """Frozen, with its memory still on the worker. Not durable."""
    SUSPENDED = "suspended"
    """Saved durably. It holds no process, namespace or memory."""
    DELETED = "deleted"


class Intent(StrEnum):
    """A change that is recorded before it is made, so that a restarted engine can finish or undo it."""

    CREATE = "create"
    PAUSE = "pause"
    SUSPEND = "suspend"
    WAKE = "wake"
    DELETE = "delete"


TRANSITIONS = {
    (State.RUNNING, Intent.PAUSE): State.PAUSED,
    (State.RUNNING, Intent.SUSPEND): State.SUSPENDED,
    (State.RUNNING, Intent.DELETE): State.DELETED,
    (State.PAUSED, Intent.WAKE): State.RUNNING,
    (State.PAUSED, Intent.SUSPEND): State.SUSPENDED,
    (State.PAUSED, Intent.DELETE): State.DELETED,
    (State.SUSPENDED, Intent.WAKE): State.RUNNING,
    (State.SUSPENDED, Intent.DELETE): State.DELETED,
}


def state_after(state: State, intent: Intent) -> State:
    if (state, intent) not in TRANSITIONS:
        raise ConflictError(f"Cannot {intent} a sandbox that is {state}")
    return TRANSITIONS[state, intent]


class Cause(StrEnum):
    """Why a sandbox is not running."""

    REQUEST = "request"
    TIMEOUT = "timeout"
    IDLE = "idle"
    DRAIN = "drain"
    CRASH = "crash"
    REFUSED = "refused"
    """We suspended it, and what we saved turned out damaged or unfit for this host."""


UNREQUESTED_CAUSES = (Cause.IDLE, Cause.DRAIN, Cause.CRASH)
"""Its owner may not even know. So its timeout keeps counting, and its next use wakes it."""


class Memory(StrEnum):
    KEPT = "kept"
    DROPPED = "dropped"
    """As its owner asked."""
    LOST = "lost"


@dataclass(frozen=True)
class Downtime:
    """The time for which a sandbox is paused or suspended."""

    cause: Cause
    since: datetime
    memory: Memory = Memory.KEPT
    delete_at: datetime | None = None


class OnTimeout(StrEnum):
    DELETE = "delete"
    SUSPEND = "suspend"
    SUSPEND_DISK = "suspend_disk"


@dataclass(frozen=True)
class LifecyclePolicy:
    """What happens to a sandbox when nobody gives an order."""

    lifetime_seconds: int | None
    """None is no limit."""
    on_timeout: OnTimeout = OnTimeout.DELETE
    wake_on_traffic: bool = False
    retention_seconds: int | None = None
    """How long it is kept while its owner has it paused or suspended. None is for ever."""
    idle_seconds: int | None = None
    """None is the server's setting, and 0 is never."""


@dataclass(frozen=True)
class VmStatus:
    """What a worker holds of a sandbox. DELETED means nothing at all."""

    state: State
    has_memory: bool = True
    loss: str = ""
    """What ended its VM, if that was not an order."""
    vmm_seconds: float = 0
    """How long the VMM itself took to start."""
    stored: RemoteSnapshot | None = None
    """In a cluster, the suspended sandbox or the snapshot as it has been put in the bucket."""
