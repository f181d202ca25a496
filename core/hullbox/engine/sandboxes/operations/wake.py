"""Wakes a paused or suspended sandbox, with its memory or from its disk alone."""

import asyncio
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import SandboxStoppedError, UnavailableError, UnusableSnapshotError, VmError
from hullbox.domain.sandboxes.lifecycle import Cause, Intent, LifecyclePolicy, Memory, State, state_after
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sandbox import Event, Sandbox, expiry
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.guests.start_command import StartCommand
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.tasks.shared_attempts import SharedAttempts

_KEEP_FAILURE_SECONDS = 60
_BOOT_HINT = " It is kept. To boot it from its disk, wake or connect with `memory: false`."


@dataclass(frozen=True)
class _WakeTerms:
    """Holds what a sandbox's record gets along with the intent to wake it."""

    lifetime_seconds: float
    policy: LifecyclePolicy
    size: Size


class SandboxWaker:
    """Makes a stopped sandbox run again. Except for `wake_for_use`, the caller holds the sandbox's lock."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        state: StateChanger,
        suspender: SandboxSuspender,
        start_command: StartCommand,
        disks: DiskGrower,
    ) -> None:
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._maintenance = dependencies.maintenance
        self._max_lifetime_seconds = dependencies.settings.max_lifetime_seconds
        self._records = records
        self._state = state
        self._suspender = suspender
        self._start_command = start_command
        self._disks = disks
        self._attempts = SharedAttempts[Sandbox](dependencies.tasks, _seconds_to_keep)
        self._share_failure = dependencies.siblings.tell_others("keep a failed wake", self._keep_failure)
        self._forget_in_siblings = dependencies.siblings.tell_others("forget a failed wake", self._attempts.forget)

    async def wake(
        self,
        sandbox: Sandbox,
        lifetime_seconds: float,
        *,
        memory: bool = True,
        policy: LifecyclePolicy | None = None,
        size: Size | None = None,
    ) -> Sandbox:
        """Restore the sandbox's memory if it has any and that is wanted, and otherwise boot it from its disk.

        The lifetime applies only after an owner pause. In any other downtime, the timeout has never stopped counting.
        A boot is at `size` if that is given, which `SizeChooser` must have accepted.
        A new `policy` is stored together with the wake, so a wake that fails leaves the old one.
        """
        terms = _WakeTerms(lifetime_seconds, policy or sandbox.policy, sandbox.machine.size)
        if memory and sandbox.downtime and sandbox.downtime.memory == Memory.KEPT:
            self._require_wakeable(sandbox)
            sandbox = await self._start_vm(sandbox, terms, memory=True)
            if sandbox.is_running:
                return sandbox
            # The worker has lost the memory. It has not booted in its place, so that the loss is logged first.

        self._require_wakeable(sandbox)
        if sandbox.state == State.PAUSED:
            sandbox = await self._suspender.suspend(sandbox, Cause.REQUEST, memory=False, require_agent=True)
        sandbox = await self._start_vm(sandbox, replace(terms, size=size or terms.size), memory=False)
        if sandbox.is_running:
            await self._start_command.run(sandbox)
        return sandbox

    async def wake_for_use(self, sandbox_id: str, *, verify: bool = False) -> Sandbox:
        """Return when the sandbox runs. If its owner has paused it, raise `SandboxStoppedError`.

        With `verify`, the worker is asked even if the record says that the sandbox is running. Anyone can cause this
        call by visiting a port, so callers share one attempt, and for a while they share its failure too.
        """
        attempt = self._attempts.join(sandbox_id, partial(self._attempt, sandbox_id, verify))
        await asyncio.wait([attempt])
        return attempt.result()

    def forget_failure(self, sandbox_id: str) -> None:
        self._attempts.forget(sandbox_id)
        self._forget_in_siblings(sandbox_id)

    async def _attempt(self, sandbox_id: str, verify: bool) -> Sandbox:
        try:
            return await self._lock_and_wake(sandbox_id, verify)
        except VmError as error:
            self._share_failure(sandbox_id, type(error), str(error))
            raise

    def _keep_failure(self, sandbox_id: str, error_class: type[VmError], message: str) -> None:
        """Treat a sibling's failed attempt as one of this process."""

        async def fail() -> Sandbox:
            raise error_class(message)

        self._attempts.join(sandbox_id, fail)

    async def _lock_and_wake(self, sandbox_id: str, verify: bool) -> Sandbox:
        async with self._state.locked(None, sandbox_id) as sandbox:
            if verify and sandbox.is_running:
                sandbox = await self._state.refresh(sandbox)
            if sandbox.is_running:
                return sandbox
            if not sandbox.wakes_on_use:
                raise SandboxStoppedError(sandbox_id)
            if sandbox.downtime and sandbox.downtime.cause == Cause.REFUSED:
                return await self.wake(sandbox, transitions.remaining_seconds(sandbox))
            return await self.wake(sandbox, transitions.fresh_lifetime_seconds(sandbox))

    def _require_wakeable(self, sandbox: Sandbox) -> None:
        state_after(sandbox.state, Intent.WAKE)
        self._maintenance.require_off()

    async def _start_vm(self, sandbox: Sandbox, terms: _WakeTerms, *, memory: bool) -> Sandbox:
        """Have a worker start the sandbox's VM. If it cannot, say why in the sandbox's log."""
        try:
            if self._storage.is_on_worker or sandbox.placement.worker is not None:
                woken = await self._call_worker(sandbox, terms, memory)
            else:
                request = PlacementRequest(terms.size.memory_mib, sandbox.placement.snapshot_id, memory)
                woken = await self._workers.place(request, partial(self._start_on, sandbox.id, terms, memory))
        except (UnusableSnapshotError, VmError) as error:
            message = str(error)
            if isinstance(error, UnusableSnapshotError):
                message = f"What was saved of the sandbox cannot be used: {error}."
            if memory:
                message += _BOOT_HINT
            await self._record_failure(sandbox.id, message)
            raise type(error)(message) from None
        self.forget_failure(sandbox.id)
        return await self._disks.try_to_finish(woken)

    async def _start_on(self, sandbox_id: str, terms: _WakeTerms, memory: bool, worker: WorkerHandle) -> Sandbox:
        """Wake a sandbox that is only in object storage, on the worker that has been chosen for it."""
        # Read it again, because an attempt on a worker that had no room has raised its epoch.
        sandbox = await self._records.get(None, sandbox_id)
        if sandbox.placement.worker is not None:
            raise UnavailableError("The sandbox's worker is not answering. Try again shortly.")
        placement = replace(sandbox.placement, worker=worker.number, epoch=sandbox.placement.epoch + 1)
        return await self._call_worker(replace(sandbox, placement=placement), terms, memory)

    async def _call_worker(self, sandbox: Sandbox, terms: _WakeTerms, memory: bool) -> Sandbox:
        lifetime = None
        if sandbox.policy.lifetime_seconds is not None:
            lifetime = min(terms.lifetime_seconds, self._max_lifetime_seconds)

        def with_timeout_restarted(record: Sandbox) -> Sandbox:
            if not sandbox.owner_pause:
                return record
            now = datetime.now(UTC)
            return replace(record, started_at=now, expires_at=expiry(now, lifetime))

        def on_success(record: Sandbox) -> tuple[Sandbox, Event]:
            message = "Sandbox woke" if memory else "Sandbox booted from its disk, without its memory"
            fields = {}
            if terms.size != sandbox.machine.size:
                fields = {"vcpus": str(terms.size.vcpus), "memory_mib": str(terms.size.memory_mib)}
            return with_timeout_restarted(record), Event(datetime.now(UTC), "info", message, fields, kind="woke")

        # The intent has the new timeout and size too, in case the reconciler is the one to record the result.
        resized = transitions.resized_for_wake(sandbox, terms.size)
        intended = with_timeout_restarted(replace(resized, intent=Intent.WAKE, policy=terms.policy))
        if sandbox.owner_pause:
            intended = replace(intended, resumed_at=intended.started_at)
        identity = self._records.guest_identity(sandbox)
        return await self._state.change(
            sandbox, intended, lambda worker: worker.wake(intended, identity, memory), on_success
        )

    async def _record_failure(self, sandbox_id: str, message: str) -> None:
        """Log the failure, and treat the downtime as an owner pause from now on.

        Otherwise a sandbox that the server had suspended would look as if it ran, and its timeout would delete it.
        """
        sandbox = await self._records.get(None, sandbox_id)
        if sandbox.downtime is None or sandbox.downtime.cause == Cause.REFUSED or sandbox.intent:
            return
        now = datetime.now(UTC)
        downtime = sandbox.owner_pause or replace(sandbox.downtime, cause=Cause.REFUSED, since=now, delete_at=None)
        await self._records.save(replace(sandbox, downtime=downtime), Event(now, "error", message))


def _seconds_to_keep(attempt: asyncio.Task[Sandbox]) -> float:
    has_vm_failed = not attempt.cancelled() and isinstance(attempt.exception(), VmError)
    return _KEEP_FAILURE_SECONDS if has_vm_failed else 0
