"""Controls a sandbox that has a VM: it freezes and thaws the VM, and notices when the VM ends."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from enum import Enum, auto

from hullbox.agent_client import scripts
from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Dialer
from hullbox.config.settings import Settings
from hullbox.domain.errors import UnavailableError, VmError
from hullbox.domain.measures import VmFailure
from hullbox.guest.protocol import RefusedError
from hullbox.tasks.controllers import Controllers
from hullbox.worker.sandboxes.activity import Activity
from hullbox.worker.sandboxes.history_reader import HistoryReader
from hullbox.worker.sandboxes.liveness import Liveness
from hullbox.worker.sandboxes.volume_mounts import VolumeMounts
from hullbox.worker.sandboxes.warm_marker import WarmVmMarker
from hullbox.worker.vm.console import PANICKED
from hullbox.worker.vm.counters import VmmCounters
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vm.manager import VmManager

_PAUSE_MARKER = "paused"
_ANSWER_TIMEOUT_SECONDS = 10
_EXIT_TIMEOUT_SECONDS = 5
_FLUSH_BEFORE_PAUSE_SECONDS = 5


class FreezeReason(Enum):
    """Says why a VM is frozen. Several reasons can hold at once."""

    PAUSE = auto()
    """The engine has paused the sandbox."""
    WARM = auto()
    """The VM waits in a pool."""
    SAVE = auto()
    """A snapshot is being taken."""
    FULL_DISK = auto()
    """The guest was writing while the host's disk was nearly full."""
    LOW_MEMORY = auto()
    """The VM was growing while the host had nearly no memory left."""


class RunningSandbox:
    """Represents a sandbox that has a VM. The VM runs whenever there is no reason for it to be frozen.

    A pause and a wait in a pool are also marked by files in the VM's directory, so that they outlast the worker.
    `is_lease_held` is false while a cluster's watchdog keeps all VMs from running.
    """

    def __init__(self, vm_manager: VmManager, vm: Vm, settings: Settings, is_lease_held: Callable[[], bool]) -> None:
        self.vm = vm
        self.mounts = VolumeMounts(settings)
        self.warm_marker = WarmVmMarker(vm.resources.directory)
        counters = VmmCounters(vm.resources.pid, vm.resources.uid)
        self.cpu_seconds = counters.cpu_seconds
        self.activity = Activity(counters)
        self.history_reader = HistoryReader(self.activity, lambda: self.vm.agent.history.recording())
        self.liveness = Liveness(
            counters,
            vm.resources.console,
            ask_agent=lambda: self.vm.agent.hello(),
            is_held_up=lambda: bool(self.freeze_reasons) or not is_lease_held(),
        )
        self.is_suspending = False
        self._hang_timeout_seconds = settings.hang_timeout_seconds
        self._has_hung = False
        self._vm_manager = vm_manager
        self._pause_marker = vm.resources.directory / _PAUSE_MARKER
        self._freeze_lock = asyncio.Lock()
        self._end_watcher = Controllers()
        self._has_ended = False

        self.freeze_reasons: set[FreezeReason] = set()
        if self._pause_marker.exists():
            self.freeze_reasons.add(FreezeReason.PAUSE)
        if self.warm_marker.is_set:
            self.freeze_reasons.add(FreezeReason.WARM)

    @property
    def is_paused(self) -> bool:
        return FreezeReason.PAUSE in self.freeze_reasons

    @property
    def has_ended(self) -> bool:
        """Tell whether the VMM has exited, the guest has halted or hung, or `stop` has been called."""
        return self._has_ended or self.vm.resources.exited.is_set()

    @property
    def loss(self) -> str:
        """Say what has ended a VM that nobody asked to end."""
        if cause := self.vm.resources.console.shutdown_cause():
            return cause
        if self._has_hung:
            return f"it hung, and answered nothing for {self._hang_timeout_seconds} s"
        return "its VMM died"

    @property
    def failure(self) -> VmFailure:
        """Give the kind of `loss`."""
        if cause := self.vm.resources.console.shutdown_cause():
            return VmFailure.PANICKED if cause == PANICKED else VmFailure.SHUT_DOWN
        return VmFailure.HUNG if self._has_hung else VmFailure.VMM_DIED

    @property
    def accepts_connections(self) -> bool:
        if self.is_paused or self.is_suspending or self.warm_marker.is_set:
            return False
        return not self.vm.resources.exited.is_set()

    @property
    def can_be_claimed(self) -> bool:
        """Tell whether this is a warm VM that is ready and that nobody has claimed."""
        if self.is_suspending or self.has_ended:
            return False
        return self.warm_marker.is_unclaimed and FreezeReason.WARM in self.freeze_reasons

    async def finish_adoption(self) -> None:
        """Freeze or thaw an adopted VM to match its markers, and serve its volumes again.

        The earlier worker may have been in the middle of anything, so the VM's real state is unknown.
        """
        with suppress(VmError):
            async with self._freeze_lock:
                if self.freeze_reasons:
                    await self._vm_manager.pause(self.vm)
                else:
                    await self._resume_and_set_clock()
            await self._vm_manager.limit_disk(self.vm)
        if not self.warm_marker.is_set:
            self.mounts.reconnect(self.vm)

    async def make_warm(self, *, is_built_in: bool) -> None:
        """Turn a VM that has just started into a warm VM, which is frozen until it is claimed.

        It runs a few commands first. The first commands after a restore are slow, since they fault memory in.
        """
        self.warm_marker.set()
        async with self._vm_manager.deadline(self.vm.resources, "run a shell"):
            await scripts.exercise(self.vm.agent, with_profile=is_built_in)
        await self.freeze(FreezeReason.WARM)

    async def activate(self) -> None:
        """Resume a warm VM that has been claimed, and give it its claimant's identity. This may be repeated."""
        assert self.warm_marker.claimant
        self.vm.resources.set_priority(low=False)
        async with self._freeze_lock:
            await self._vm_manager.resume(self.vm)
            self.freeze_reasons.discard(FreezeReason.WARM)
        self.vm = await self._vm_manager.identify(self.vm, self.warm_marker.claimant)
        self.warm_marker.clear()
        self.activity.mark_used()

    async def freeze(self, reason: FreezeReason) -> None:
        async with self._freeze_lock:
            await self._vm_manager.pause(self.vm)
            self.freeze_reasons.add(reason)

    async def thaw(self, reason: FreezeReason) -> None:
        """Withdraw one reason for the VM to be frozen. The VM runs again if that was the only one."""
        async with self._freeze_lock:
            if self.freeze_reasons == {reason}:
                await self._resume_and_set_clock()
            self.freeze_reasons.discard(reason)

    async def pause(self) -> None:
        """Freeze the VM. The guest first gets a short time to flush, since it may be saved while it is frozen."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.flush(required=False), _FLUSH_BEFORE_PAUSE_SECONDS)
        self._pause_marker.touch()
        try:
            await self.freeze(FreezeReason.PAUSE)
        except VmError:
            self._pause_marker.unlink()
            raise

    async def unpause(self) -> None:
        self._pause_marker.unlink(missing_ok=True)
        await self.thaw(FreezeReason.PAUSE)
        self.activity.mark_used()

    async def flush(self, *, required: bool) -> None:
        """Have the guest write its cached data, so that its disk is whole without its memory.

        If the flush is `required`, a paused guest is thawed for it, and a failure raises `UnavailableError`.
        Otherwise a guest that is frozen or does not answer is passed over.
        """
        try:
            if required and self.is_paused:
                async with self._temporarily_unpaused():
                    await self._ask_guest_to_flush()
            else:
                await self._ask_guest_to_flush()
        except (AgentError, RefusedError) as error:
            if required:
                raise UnavailableError(f"The sandbox does not answer, and was left as it is. {error}") from None

    def watch_for_end(self, on_end: Callable[[], None]) -> None:
        """Call `on_end` when the VMM exits or the guest halts or hangs, unless `stop` or `release` comes first.

        If the watching itself fails, it starts again. Such a failure says nothing about the VM.
        """

        async def wait_and_report() -> None:
            await self._wait_for_end()
            self._has_ended = True
            # A change that waits for this VMM holds the sandbox's lock, and ends when the VMM does.
            self.vm.resources.kill()
            on_end()

        self._end_watcher.run_until_done(f"watch the VM of sandbox {self.vm.resources.name}", wait_and_report)

    async def exits_soon(self) -> bool:
        """Tell whether the VMM has died. One that is killed hangs up a moment before its exit is seen."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.vm.resources.exited.wait(), _EXIT_TIMEOUT_SECONDS)
        return self.vm.resources.exited.is_set()

    async def stop(self) -> None:
        """End the sandbox's background tasks and kill its VM. The VM's directory stays."""
        self._has_ended = True
        await self._stop_background_tasks()
        await self.vm.resources.stop()

    async def release(self) -> None:
        """End the sandbox's background tasks, and leave its VM running for the next worker to adopt."""
        await self._stop_background_tasks()
        self.vm.resources.release()

    async def _stop_background_tasks(self) -> None:
        await self._end_watcher.stop()
        await self.mounts.stop()

    async def _wait_for_end(self) -> None:
        endings = [self.vm.resources.exited.wait(), self.liveness.wait_for_halt()]
        if self._hang_timeout_seconds:
            endings.append(self._wait_for_hang())
        waiters = [asyncio.create_task(ending) for ending in endings]
        try:
            done, _ = await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for waiter in waiters:
                waiter.cancel()

    async def _wait_for_hang(self) -> None:
        await self.liveness.wait_for_hang(self._hang_timeout_seconds)
        self._has_hung = True

    async def _ask_guest_to_flush(self) -> None:
        if self.freeze_reasons:
            raise AgentError("It is frozen")
        # A flush may take long, so a short call comes first, to find a guest that hangs.
        await self._agent_with_timeout(_ANSWER_TIMEOUT_SECONDS).hello()
        await self.vm.agent.flush()

    @asynccontextmanager
    async def _temporarily_unpaused(self) -> AsyncIterator[None]:
        await self.thaw(FreezeReason.PAUSE)
        try:
            yield
        finally:
            await self.freeze(FreezeReason.PAUSE)

    async def _resume_and_set_clock(self) -> None:
        await self._vm_manager.resume(self.vm)
        # The VM runs again even if its guest does not answer.
        with suppress(AgentError, RefusedError):
            await self._agent_with_timeout(_ANSWER_TIMEOUT_SECONDS).set_clock()

    def _agent_with_timeout(self, timeout_seconds: float) -> Agent:
        self.liveness.expect_answer()
        return Agent(Dialer(self.vm.resources.tcp_socket, timeout_seconds))
