"""Takes checkpoints of the sandboxes whose policy asks for them at an interval."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.sandboxes.checkpoint import Trigger
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.engine.checkpoints.service import CheckpointService
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import SandboxStore


@dataclass
class _Progress:
    """Holds what the controller remembers of one sandbox. The times are the event loop's."""

    interval_began_at: float
    taken_at: float | None = None
    """This is when the last checkpoint that succeeded was begun."""
    is_taking: bool = False
    failure: str = ""


class IntervalController:
    """Takes a checkpoint at the end of each interval in which a running sandbox was used.

    An unused sandbox gets none, since that would only push out the checkpoints that differ.
    """

    def __init__(
        self, dependencies: EngineDependencies, store: SandboxStore, state: StateChanger, service: CheckpointService
    ) -> None:
        self._workers = dependencies.workers
        self._tasks = dependencies.tasks
        self._store = store
        self._state = state
        self._service = service
        self._progress: WeakKeyDictionary[WorkerHandle, dict[str, _Progress]] = WeakKeyDictionary()

    def schedule(self, sandbox: Sandbox) -> None:
        """Make sure that this sandbox's interval is being counted."""
        if sandbox.policy.checkpoints.interval_seconds and sandbox.is_running:
            self._workers.schedule(sandbox.placement.worker, WorkerTask.TAKE_CHECKPOINTS)

    async def take_due(self, worker: WorkerHandle) -> None:
        policies = await self._store.lifecycle_policies(worker.number)
        intervals = {
            sandbox_id: policy.checkpoints.interval_seconds
            for sandbox_id, policy in policies.items()
            if policy.checkpoints.interval_seconds
        }
        now = asyncio.get_running_loop().time()
        earlier = self._progress.get(worker, {})
        progress = self._progress[worker] = {name: earlier.get(name) or _Progress(now) for name in intervals}
        if not intervals:
            return

        due_ids = [name for name, seconds in intervals.items() if progress[name].interval_began_at + seconds <= now]
        for sandbox_id in due_ids:
            progress[sandbox_id].interval_began_at = now
        next_due_at = min(progress[name].interval_began_at + seconds for name, seconds in intervals.items())
        worker.timers[WorkerTask.TAKE_CHECKPOINTS].set_in(next_due_at - now)
        if not due_ids:
            return

        for sandbox_id, idle_seconds in (await worker.client.idle_seconds(due_ids)).items():
            own = progress[sandbox_id]
            was_used = own.taken_at is None or idle_seconds < now - own.taken_at
            if was_used and not own.is_taking:
                own.is_taking = True
                self._tasks.start(self._take(sandbox_id, own))

    async def _take(self, sandbox_id: str, progress: _Progress) -> None:
        try:
            async with self._state.locked(None, sandbox_id) as sandbox:
                if sandbox.state == State.RUNNING and sandbox.policy.checkpoints.interval_seconds:
                    began_at = asyncio.get_running_loop().time()
                    await self._service.take(sandbox, Trigger.INTERVAL)
                    progress.taken_at = began_at
                    progress.failure = ""
        except SandboxNotFoundError:
            pass  # It was deleted while this waited for its lock.
        except HullboxError as error:
            await self._log_once(sandbox_id, progress, error)
        finally:
            progress.is_taking = False

    async def _log_once(self, sandbox_id: str, progress: _Progress, error: HullboxError) -> None:
        """Tell the sandbox's owner of a failure, but not again at each interval while the cause lasts."""
        if progress.failure != type(error).__name__:
            progress.failure = type(error).__name__
            event = Event(datetime.now(UTC), "error", f"An automatic checkpoint was not taken. {error}")
            with suppress(HullboxError):
                await self._store.add_event(sandbox_id, event)
