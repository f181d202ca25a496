"""Defines a sandbox's states, the transitions between them, and the policy that triggers a transition."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import WrongStateError
from hullbox.domain.sandboxes.checkpoint import CheckpointPolicy
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.timeline.entries import TimelineLevel


class State(StrEnum):
    """Says whether a sandbox is running, paused (frozen in memory), suspended (saved to disk) or deleted."""

    RUNNING = "running"
    PAUSED = "paused"
    """The VM is frozen, and its memory is still on the worker. This state is not durable."""
    SUSPENDED = "suspended"
    """The sandbox is saved durably as a snapshot. It holds no process, network namespace or memory."""
    DELETED = "deleted"
    """Only the sandbox's record and its log are left, and those are removed later."""


class Intent(StrEnum):
    """Names a change that is under way. It is recorded first, so that a restarted engine can finish it or undo it."""

    CREATE = "create"
    PAUSE = "pause"
    SUSPEND = "suspend"
    WAKE = "wake"
    ROLLBACK = "rollback"
    """Unlike a pause, a suspend or a wake, an interrupted rollback is carried out again."""
    DELETE = "delete"


TRANSITIONS = {
    (State.RUNNING, Intent.PAUSE): State.PAUSED,
    (State.RUNNING, Intent.SUSPEND): State.SUSPENDED,
    (State.RUNNING, Intent.ROLLBACK): State.RUNNING,
    (State.RUNNING, Intent.DELETE): State.DELETED,
    (State.PAUSED, Intent.WAKE): State.RUNNING,
    (State.PAUSED, Intent.SUSPEND): State.SUSPENDED,
    (State.PAUSED, Intent.ROLLBACK): State.RUNNING,
    (State.PAUSED, Intent.DELETE): State.DELETED,
    (State.SUSPENDED, Intent.WAKE): State.RUNNING,
    (State.SUSPENDED, Intent.ROLLBACK): State.RUNNING,
    (State.SUSPENDED, Intent.DELETE): State.DELETED,
}
"""This table lists every change that an existing sandbox may undergo, with the state that it leads to."""


def state_after(state: State, intent: Intent) -> State:
    """Return the state that a change leads to, or raise WrongStateError if the change is not allowed."""
    if (state, intent) not in TRANSITIONS:
        raise WrongStateError(f"Cannot {intent} a sandbox that is {state}")
    return TRANSITIONS[state, intent]


class Cause(StrEnum):
    """Says why a sandbox is not running.

    Its owner asked (`request`), its timeout passed (`timeout`), it went unused (`idle`), its host was drained for
    maintenance (`drain`), its VM ended unexpectedly (`crash`), or its snapshot could not be restored (`refused`).
    """

    REQUEST = "request"
    """Its owner paused or suspended it."""
    TIMEOUT = "timeout"
    """Its timeout passed, and its policy says to suspend it then."""
    IDLE = "idle"
    """The server suspended it because nothing had used it for a while."""
    DRAIN = "drain"
    """The server suspended it so that its host could be maintained."""
    CRASH = "crash"
    """Its VM ended unexpectedly, or its worker was lost."""
    REFUSED = "refused"
    """The server suspended it, and the snapshot then turned out to be damaged or unfit for this host."""


UNREQUESTED_CAUSES = (Cause.IDLE, Cause.DRAIN, Cause.CRASH)
"""The owner may not even know of a downtime with one of these causes.

So the sandbox's timeout keeps counting, and its next use wakes it. Any other downtime is an owner pause.
"""


class Memory(StrEnum):
    """Says whether the memory of a sandbox that is not running was kept, dropped on request, or lost in a failure."""

    KEPT = "kept"
    """The sandbox's processes go on when it wakes."""
    DROPPED = "dropped"
    """The owner asked to keep only the disk, so the sandbox boots when it wakes."""
    LOST = "lost"
    """A failure left only the disk, so the sandbox boots when it wakes."""


@dataclass(frozen=True)
class Downtime:
    """Says why and since when a sandbox is paused or suspended."""

    cause: Cause
    since: datetime
    memory: Memory = Memory.KEPT
    delete_at: datetime | None = None
    """The sandbox's retention ends at this time. It is then deleted, if it is still in an owner pause."""
    previous_size: Size | None = None
    """This is set while the sandbox is being woken at another size. If that fails, it returns to this one."""


class OnTimeout(StrEnum):
    """Says whether a sandbox is deleted, suspended, or suspended without its memory when its timeout passes."""

    DELETE = "delete"
    SUSPEND = "suspend"
    SUSPEND_DISK = "suspend_disk"
    """Only the disk is saved, so the sandbox boots when it wakes."""


@dataclass(frozen=True)
class LifecyclePolicy:
    """Says when the server suspends, wakes, checkpoints or deletes a sandbox without being asked."""

    lifetime_seconds: int | None
    """The sandbox's timeout passes this long after it starts. With None, it has no timeout."""
    on_timeout: OnTimeout = OnTimeout.DELETE
    wake_on_traffic: bool = False
    """This says whether traffic wakes the sandbox even from an owner pause."""
    retention_seconds: int | None = None
    """The sandbox is deleted once an owner pause has lasted this long. With None, it is kept for ever."""
    idle_seconds: int | None = None
    """The sandbox is suspended once it has been idle this long. None means the server's setting, and 0 means never."""
    suspend_mode: OnTimeout = OnTimeout.SUSPEND
    """While `on_timeout` is DELETE, this remembers what `with_suspend_at_timeout` changes it to."""
    checkpoints: CheckpointPolicy = CheckpointPolicy()  # noqa: RUF009  # It is frozen.
    timeline: TimelineLevel | None = None
    """The sandbox's timeline records at most this much. With None, only its team's level applies."""

    def with_suspend_at_timeout(self, suspends: bool) -> "LifecyclePolicy":
        """Switch between suspending and deleting at the timeout. The choice of whether to save the memory is kept."""
        mode = self.suspend_mode if self.on_timeout == OnTimeout.DELETE else self.on_timeout
        return replace(self, on_timeout=mode if suspends else OnTimeout.DELETE, suspend_mode=mode)


@dataclass(frozen=True)
class VmStatus:
    """Reports what a worker really holds of a sandbox, which may differ from the sandbox's record."""

    state: State
    """DELETED means that the worker holds nothing at all."""
    has_memory: bool = True
    """This is false if the worker has only the sandbox's disk."""
    loss: str = ""
    """This says what ended the VM, if the engine did not ask for that."""
    vmm_seconds: float = 0
    """The VMM itself took this long to start the VM."""
    stored: RemoteSnapshot | None = None
    """In a cluster, this describes the snapshot that the worker has uploaded, for a suspend or on request."""
