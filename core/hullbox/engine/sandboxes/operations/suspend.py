"""Pauses a sandbox, which freezes its VM, and suspends one, which saves its VM and ends it."""

from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.errors import UnavailableError
from hullbox.domain.sandboxes.lifecycle import UNREQUESTED_CAUSES, Cause, Intent, Memory, State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.guests.history import GuestHistory
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.snapshots.storage import SnapshotStorage


class SandboxSuspender:
    """Stops a sandbox so that it can be woken later. The caller holds the sandbox's lock."""

    def __init__(
        self, storage: SnapshotStorage, records: SandboxRecords, state: StateChanger, history: GuestHistory
    ) -> None:
        self._storage = storage
        self._records = records
        self._state = state
        self._history = history

    async def pause(self, sandbox: Sandbox) -> Sandbox:
        await self._history.save(sandbox)
        downtime = transitions.new_downtime(sandbox.policy, Cause.REQUEST, datetime.now(UTC))
        intended = replace(sandbox, intent=Intent.PAUSE, downtime=downtime)
        return await self._state.change(sandbox, intended, lambda worker: worker.pause(intended))

    async def suspend(
        self,
        sandbox: Sandbox,
        cause: Cause,
        *,
        memory: bool = True,
        require_agent: bool = False,
        if_idle_seconds: int = 0,
        why: str = "",
    ) -> Sandbox:
        """Return when the sandbox is stored durably.

        With `require_agent`, this fails if the guest does not write out its disk cache first. With `if_idle_seconds`,
        the worker leaves the sandbox running if it has been used within that time. `why` goes into the sandbox's
        log, in place of the words for the cause.
        """
        if cause not in UNREQUESTED_CAUSES:
            if _is_suspended_by_server(sandbox) and sandbox.placement.worker is not None:
                sandbox = _require_durable(await self._state.refresh(sandbox))
            if _is_suspended_by_server(sandbox):
                return await self._convert_to_owner_pause(sandbox, cause, memory)
            # Asking the guest counts as use, which is why an idle sandbox's history is not stored.
            await self._history.save(sandbox)

        intended = replace(
            sandbox,
            intent=Intent.SUSPEND,
            downtime=sandbox.owner_pause or transitions.new_downtime(sandbox.policy, cause, datetime.now(UTC)),
            placement=self._storage.placement_for_suspend(sandbox.placement),
        )
        suspended = await self._state.change(
            sandbox, intended, lambda worker: worker.suspend(intended, memory, require_agent, if_idle_seconds), why=why
        )
        return _require_durable(suspended)

    async def _convert_to_owner_pause(self, sandbox: Sandbox, cause: Cause, memory: bool) -> Sandbox:
        """Turn a suspend that the server made into one that the owner has asked for.

        To its owner the sandbox was running. Only its record changes, because its guest has written out its cache.
        """
        assert sandbox.downtime
        now = datetime.now(UTC)
        stored_memory = sandbox.downtime.memory
        if stored_memory == Memory.KEPT and not memory:
            stored_memory = Memory.DROPPED
        downtime = transitions.new_downtime(sandbox.policy, cause, now, stored_memory)
        event = transitions.downtime_event(sandbox.state, downtime, now)
        return await self._records.save(replace(sandbox, downtime=downtime), event)


def _is_suspended_by_server(sandbox: Sandbox) -> bool:
    return sandbox.state == State.SUSPENDED and sandbox.downtime is not None and not sandbox.owner_pause


def _require_durable(sandbox: Sandbox) -> Sandbox:
    if sandbox.state == State.SUSPENDED and sandbox.placement.worker is not None:
        raise UnavailableError(
            "The sandbox has stopped, and its disk is not in the object storage yet. Try again shortly."
        )
    return sandbox
