"""How a sandbox's record changes, and what its log then says. Free of I/O."""

from dataclasses import replace
from datetime import datetime, timedelta

from hullbox.domain.cluster import Placement
from hullbox.domain.lifecycle import UNREQUESTED_CAUSES, Cause, Downtime, LifecyclePolicy, Memory, State, VmStatus
from hullbox.domain.sandbox import NEVER, Event, Sandbox

_SHORTEST_FRESH_LIFETIME_SECONDS = 300
_WHY = {
    Cause.TIMEOUT: ": its timeout passed",
    Cause.IDLE: ": it was idle",
    Cause.DRAIN: ": the server was drained",
}


def new_rest(policy: LifecyclePolicy, cause: Cause, now: datetime, memory: Memory = Memory.KEPT) -> Downtime:
    return Downtime(cause, now, memory, retention_end(policy, now))


def retention_end(policy: LifecyclePolicy, now: datetime) -> datetime | None:
    return now + timedelta(seconds=policy.retention_seconds) if policy.retention_seconds else None


def fresh_lifetime_seconds(sandbox: Sandbox) -> int:
    return max(sandbox.policy.lifetime_seconds or 0, _SHORTEST_FRESH_LIFETIME_SECONDS)


def remaining_seconds(sandbox: Sandbox) -> float:
    """What was left of a parked sandbox's timeout, or a fresh one if nothing was."""
    left = (sandbox.expires_at - sandbox.owner_pause.since).total_seconds() if sandbox.owner_pause else 0
    return left if left > 0 else fresh_lifetime_seconds(sandbox)


def postponed(sandbox: Sandbox, delay: timedelta) -> Sandbox:
    if (rest := sandbox.owner_pause) is None:
        expires_at = sandbox.timeout_at + delay if sandbox.timeout_at else NEVER
        return replace(sandbox, started_at=sandbox.started_at + delay, expires_at=expires_at)
    return replace(sandbox, downtime=replace(rest, delete_at=rest.delete_at and rest.delete_at + delay))


def observed(sandbox: Sandbox, condition: VmStatus, now: datetime) -> tuple[Sandbox, Event | None]:
    """The record brought into line with what the worker holds, which must be something."""
    settled = replace(sandbox, state=condition.state, intent=None)
    if condition.state == State.RUNNING:
        woke = None if sandbox.state == State.RUNNING else Event(now, "info", "Sandbox woke", kind="woke")
        return replace(settled, downtime=None), woke
    rest = sandbox.downtime or new_rest(sandbox.policy, Cause.CRASH, now)
    if sandbox.state == condition.state and (condition.has_memory or rest.memory != Memory.KEPT):
        return replace(settled, downtime=rest), None
    if condition.loss:
        rest = replace(rest, cause=Cause.CRASH if rest.cause in UNREQUESTED_CAUSES else rest.cause, memory=Memory.LOST)
        message = f"Sandbox stopped: {condition.loss}. Its memory was lost, and it boots from its disk when it wakes"
        return replace(settled, downtime=rest), Event(now, "error", message, kind="suspended")
    rest = replace(rest, memory=Memory.KEPT if condition.has_memory else Memory.DROPPED)
    return replace(settled, downtime=rest), rest_event(condition.state, rest, now)


def is_superseded(condition: VmStatus, place: Placement) -> bool:
    """Whether the worker has only what an earlier stay of the sandbox left there."""
    return place.is_snapshot_current and condition.stored is not None and condition.stored.id != place.snapshot_id


def place_after(place: Placement, condition: VmStatus, now: datetime) -> Placement:
    """In a cluster, a sandbox leaves its worker as soon as the bucket has it as it is."""
    stored_id = condition.stored.id if condition.stored and condition.state == State.SUSPENDED else ""
    if stored_id == place.pending_snapshot_id:
        return vacated(replace(place, snapshot_id=stored_id, snapshot_at=now))
    if stored_id == place.snapshot_id and place.is_snapshot_current:
        return vacated(place)
    return replace(place, is_snapshot_current=False, pending_snapshot_id=None)


def vacated(place: Placement) -> Placement:
    return replace(place, worker=None, epoch=place.epoch + 1, is_snapshot_current=True, pending_snapshot_id=None)


def returned(sandbox: Sandbox, has_memory: bool, now: datetime) -> tuple[Sandbox, Event]:
    """The record of a sandbox that is gone from its worker, set back to what was last saved of it."""
    assert sandbox.placement.snapshot_at
    rest = sandbox.owner_pause or new_rest(sandbox.policy, Cause.CRASH, now)
    rest = replace(rest, memory=Memory.KEPT if has_memory else Memory.LOST)
    saved_at = sandbox.placement.snapshot_at.isoformat(timespec="seconds")
    message = f"Sandbox returned to its last durable snapshot, of {saved_at}, since its worker was lost"
    event = Event(now, "error", message, {"saved_at": saved_at, "memory": rest.memory.value}, "suspended")
    return replace(
        sandbox, state=State.SUSPENDED, intent=None, downtime=rest, placement=vacated(sandbox.placement)
    ), event


def rest_event(state: State, rest: Downtime, now: datetime) -> Event:
    message, fields = f"Sandbox {state}{_WHY.get(rest.cause, '')}", {"memory": rest.memory.value}
    return Event(now, "info", message, fields, "paused" if state == State.PAUSED else "suspended")
