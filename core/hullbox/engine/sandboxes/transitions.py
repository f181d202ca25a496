"""Works out how a sandbox's record changes, and what its log then says. Nothing here does any I/O."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

from hullbox.domain.backup import SandboxSnapshot
from hullbox.domain.cluster import Placement, SavedSize
from hullbox.domain.sandboxes.lifecycle import (
    UNREQUESTED_CAUSES,
    Cause,
    Downtime,
    Intent,
    LifecyclePolicy,
    Memory,
    State,
    VmStatus,
)
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sandbox import NEVER, Event, Sandbox, expiry

_MIN_FRESH_LIFETIME_SECONDS = 300
_WHY_STOPPED = {
    Cause.TIMEOUT: "its timeout passed",
    Cause.IDLE: "it was idle",
    Cause.DRAIN: "the server was drained",
}


def new_downtime(policy: LifecyclePolicy, cause: Cause, now: datetime, memory: Memory = Memory.KEPT) -> Downtime:
    return Downtime(cause, now, memory, retention_end(policy, now))


def retention_end(policy: LifecyclePolicy, now: datetime) -> datetime | None:
    """Return when a sandbox that is paused now will be deleted, or None if it is kept for ever."""
    return now + timedelta(seconds=policy.retention_seconds) if policy.retention_seconds else None


def fresh_lifetime_seconds(sandbox: Sandbox) -> int:
    """Return the lifetime of a sandbox that traffic wakes."""
    return max(sandbox.policy.lifetime_seconds or 0, _MIN_FRESH_LIFETIME_SECONDS)


def remaining_seconds(sandbox: Sandbox) -> float:
    """Return what was left of the timeout when the owner paused the sandbox, or a fresh lifetime if nothing was."""
    if sandbox.owner_pause and sandbox.expires_at > sandbox.owner_pause.since:
        return (sandbox.expires_at - sandbox.owner_pause.since).total_seconds()
    return fresh_lifetime_seconds(sandbox)


def seconds_until_timeout(sandbox: Sandbox, now: datetime, max_lifetime_seconds: int) -> int | None:
    """Return the time left, rounded up, or None without a timeout. In an owner pause, it is what a wake would give."""
    if sandbox.owner_pause is None:
        return None if sandbox.timeout_at is None else max(math.ceil((sandbox.timeout_at - now).total_seconds()), 0)
    if sandbox.policy.lifetime_seconds is None:
        return None
    # A wake that is under way has stored a timeout that counts from another moment.
    return min(math.ceil(remaining_seconds(after_failed_wake(sandbox))), max_lifetime_seconds)


def postponed(sandbox: Sandbox, delay: timedelta) -> Sandbox:
    """Return the record with its timeout or its retention put off, so that time spent in a backup does not count."""
    pause = sandbox.owner_pause
    if pause is None:
        expires_at = sandbox.timeout_at + delay if sandbox.timeout_at else NEVER
        return replace(sandbox, started_at=sandbox.started_at + delay, expires_at=expires_at)
    if pause.delete_at is None:
        return sandbox
    return replace(sandbox, downtime=replace(pause, delete_at=pause.delete_at + delay))


def resized_for_wake(sandbox: Sandbox, size: Size) -> Sandbox:
    """Return a stopped sandbox's record at the size at which it is about to boot."""
    if size == sandbox.machine.size:
        return sandbox
    assert sandbox.downtime
    return replace(
        sandbox,
        machine=replace(sandbox.machine, size=size),
        downtime=replace(sandbox.downtime, previous_size=sandbox.machine.size),
        placement=sandbox.placement_for_resize(),
    )


def after_failed_wake(sandbox: Sandbox) -> Sandbox:
    """Return the record without what the intent to wake has changed: its size, and its timeout after an owner pause.

    That intent is stored with a timeout that counts from the wake, but `remaining_seconds` counts from the pause.
    """
    if sandbox.downtime and sandbox.downtime.previous_size:
        machine = replace(sandbox.machine, size=sandbox.downtime.previous_size)
        sandbox = replace(sandbox, machine=machine, downtime=replace(sandbox.downtime, previous_size=None))
    pause = sandbox.owner_pause
    if sandbox.intent != Intent.WAKE or pause is None or sandbox.expires_at == NEVER:
        return sandbox
    lifetime = sandbox.expires_at - sandbox.started_at
    return replace(sandbox, started_at=pause.since, expires_at=pause.since + lifetime)


def with_status(sandbox: Sandbox, status: VmStatus, now: datetime, why: str = "") -> tuple[Sandbox, Event | None]:
    """Return the record that agrees with the worker's status, and an event if anything has changed.

    The worker must hold something of the sandbox.
    """
    if status.state != State.RUNNING:
        sandbox = after_failed_wake(sandbox)
    updated = replace(sandbox, state=status.state, intent=None)
    if status.state == State.RUNNING:
        event = None if sandbox.state == State.RUNNING else Event(now, "info", "Sandbox woke", kind="woke")
        return replace(updated, downtime=None), event

    downtime = sandbox.downtime or new_downtime(sandbox.policy, Cause.CRASH, now)
    has_lost_memory = downtime.memory == Memory.KEPT and not status.has_memory
    if sandbox.state == status.state and not has_lost_memory:
        return replace(updated, downtime=downtime), None
    if status.loss:
        cause = Cause.CRASH if downtime.cause in UNREQUESTED_CAUSES else downtime.cause
        downtime = replace(downtime, cause=cause, memory=Memory.LOST)
        message = f"Sandbox stopped: {status.loss}. Its memory was lost, and it boots from its disk when it wakes"
        return replace(updated, downtime=downtime), Event(now, "error", message, kind="suspended")
    downtime = replace(downtime, memory=Memory.KEPT if status.has_memory else Memory.DROPPED)
    return replace(updated, downtime=downtime), downtime_event(status.state, downtime, now, why)


def downtime_event(state: State, downtime: Downtime, now: datetime, why: str = "") -> Event:
    """Return the event for a sandbox that has stopped. `why` replaces the usual words for the downtime's cause."""
    why = why or _WHY_STOPPED.get(downtime.cause, "")
    message = f"Sandbox {state}: {why}" if why else f"Sandbox {state}"
    fields = {"memory": downtime.memory.value}
    return Event(now, "info", message, fields, "paused" if state == State.PAUSED else "suspended")


def is_superseded(status: VmStatus, placement: Placement) -> bool:
    """Say whether the worker has only an older snapshot, which the sandbox left there before it moved on."""
    return placement.is_snapshot_current and status.stored is not None and status.stored.id != placement.snapshot_id


def placement_after(placement: Placement, status: VmStatus, now: datetime) -> Placement:
    """Return the placement in a cluster. A sandbox leaves its worker once object storage has its current state."""
    if status.stored and status.state == State.SUSPENDED:
        if status.stored.id == placement.pending_snapshot_id:
            return without_worker(replace(placement, snapshot_id=status.stored.id, snapshot_at=now, snapshot_size=None))
        if status.stored.id == placement.snapshot_id and placement.is_snapshot_current:
            return without_worker(placement)
    return replace(placement, is_snapshot_current=False, pending_snapshot_id=None)


def without_worker(placement: Placement) -> Placement:
    """Return the placement of a sandbox that is only in object storage."""
    return replace(
        placement, worker=None, epoch=placement.epoch + 1, is_snapshot_current=True, pending_snapshot_id=None
    )


def at_checkpoint(sandbox: Sandbox, now: datetime) -> tuple[Sandbox, Event]:
    """Return the record of a sandbox that runs from the checkpoint to which it was to be rolled back."""
    checkpoint = sandbox.rollback_to
    assert checkpoint
    if sandbox.owner_pause:
        lifetime = None if sandbox.policy.lifetime_seconds is None else remaining_seconds(sandbox)
        sandbox = replace(sandbox, started_at=now, resumed_at=now, expires_at=expiry(now, lifetime))
    placement = sandbox.placement
    if placement.worker is not None:
        placement = Placement(placement.worker, placement.epoch, checkpoint.snapshot_id, checkpoint.created_at)
    rolled_back = replace(
        _at_saved_size(sandbox, SavedSize(checkpoint.size, checkpoint.disk_mib)),
        state=State.RUNNING,
        intent=None,
        downtime=None,
        placement=placement,
        last_checkpoint_id=checkpoint.id,
        rollback_to=None,
    )
    return rolled_back, Event(now, "info", "Sandbox rolled back", checkpoint.event_fields(), "rolled_back")


def at_checkpoint_without_worker(sandbox: Sandbox, now: datetime) -> tuple[Sandbox, Event]:
    """Return the record of a sandbox whose worker was lost during a rollback. Any worker can wake it there."""
    assert sandbox.rollback_to
    memory = Memory.KEPT if sandbox.rollback_to.has_memory else Memory.DROPPED
    sandbox, event = at_checkpoint(sandbox, now)
    downtime = new_downtime(sandbox.policy, Cause.CRASH, now, memory)
    return replace(
        sandbox, state=State.SUSPENDED, downtime=downtime, placement=without_worker(sandbox.placement)
    ), event


def returned_to_snapshot(sandbox: Sandbox, memory: Memory, now: datetime) -> tuple[Sandbox, Event]:
    """Return the record of a sandbox whose worker is lost, set back to its last durable snapshot."""
    assert sandbox.placement.snapshot_at
    downtime = replace(sandbox.owner_pause or new_downtime(sandbox.policy, Cause.CRASH, now), memory=memory)
    snapshot_at = sandbox.placement.snapshot_at.isoformat(timespec="seconds")
    message = f"Sandbox returned to its last durable snapshot, of {snapshot_at}, since its worker was lost"
    event = Event(now, "error", message, {"saved_at": snapshot_at, "memory": memory.value}, "suspended")
    if saved := sandbox.placement.snapshot_size:
        sandbox = _at_saved_size(sandbox, saved)
    placement = replace(without_worker(sandbox.placement), snapshot_size=None)
    return replace(sandbox, state=State.SUSPENDED, intent=None, downtime=downtime, placement=placement), event


def in_backup(sandbox: Sandbox, snapshot: SandboxSnapshot, now: datetime) -> tuple[Sandbox, Event | None]:
    """Return the record that a backup holds: suspended at the snapshot, with any change under way undone.

    The snapshot may be later than the record, and so has the last word on the size and the memory.
    """
    was_suspended = sandbox.state == State.SUSPENDED
    sandbox = _at_saved_size(after_failed_wake(sandbox), SavedSize(snapshot.size, snapshot.disk_mib))
    earlier = None if sandbox.state == State.RUNNING else sandbox.downtime
    downtime = replace(earlier or new_downtime(sandbox.policy, Cause.DRAIN, now), memory=snapshot.memory)
    saved = replace(sandbox, state=State.SUSPENDED, intent=None, rollback_to=None, downtime=downtime)
    if was_suspended:
        return saved, None
    return saved, downtime_event(State.SUSPENDED, downtime, now, "it was restored from a backup of this moment")


def _at_saved_size(sandbox: Sandbox, saved: SavedSize) -> Sandbox:
    """Return the record at a snapshot's size, the only one at which its memory runs. The disk is then grown again."""
    wanted_mib = sandbox.pending_disk_mib or sandbox.disk_mib
    return replace(
        sandbox,
        machine=replace(sandbox.machine, size=saved.size),
        disk_mib=saved.disk_mib,
        pending_disk_mib=wanted_mib if wanted_mib > saved.disk_mib else None,
    )
